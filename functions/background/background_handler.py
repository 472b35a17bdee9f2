"""Serves the API's requests that take too long to wait for."""

from typing import Any

import boto3  # noqa: F401 (loaded now, and not in the first request)

from stackstep.api.app import serve_in_background
from stackstep.aws.garbage import collect_rarely
from stackstep.engine.cloud import from_environment

collect_rarely()


def handle(event: dict[str, Any], context: Any) -> dict[str, bool]:
    return serve_in_background(from_environment(), event, context)
