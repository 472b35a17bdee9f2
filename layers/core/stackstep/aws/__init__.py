"""One adapter for each AWS service, and the stores built on them. Only this package imports boto3."""
