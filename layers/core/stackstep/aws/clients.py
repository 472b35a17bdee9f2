"""boto3 clients, made on first use and kept for the life of the process."""

import functools
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

_CONFIG = Config(
    retries={"mode": "standard", "max_attempts": 6},
    connect_timeout=5,
    read_timeout=20,
    parameter_validation=False,  # the service checks them again
)
# Without these, boto3 presigns with SigV2 in older regions, and for the global name, which redirects a new bucket.
_S3_CONFIG = _CONFIG.merge(Config(signature_version="s3v4", s3={"addressing_style": "virtual"}))


@functools.cache
def client(service: Any) -> Any:
    return boto3.client(service, config=_S3_CONFIG if service == "s3" else _CONFIG)


def code_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
