"""Secrets Manager, which holds the token of the OpenStack door."""

from stackstep.aws.clients import client


def read_secret(arn: str) -> str:
    return str(client("secretsmanager").get_secret_value(SecretId=arn)["SecretString"])
