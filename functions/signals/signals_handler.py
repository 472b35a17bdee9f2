"""The signals function. It serves every signed URL."""

from typing import Any

import boto3  # noqa: F401 (loaded now, and not in the first request)

from stackstep.api.signed import serve
from stackstep.aws.garbage import collect_rarely
from stackstep.engine.cloud import from_environment

collect_rarely()


def handle(event: dict[str, Any], context: object) -> dict[str, Any]:
    return serve(from_environment(), event)
