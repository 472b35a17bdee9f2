"""The token authorizer of the OpenStack door."""

import os
from typing import Any

import boto3  # noqa: F401 (loaded now, and not in the first request)

from stackstep.api.authorizer import authorize


def handle(event: dict[str, Any], context: object) -> dict[str, Any]:
    return authorize(os.environ["STACKSTEP_TOKEN_SECRET"], event["authorizationToken"], event["methodArn"])
