"""AWS's own types. Each resource is made as a CloudFormation stack of its own."""
