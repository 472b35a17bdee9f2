"""Called with batches of the table's stream, and by the API to send undelivered ones again."""

from typing import Any

import boto3  # noqa: F401 (loaded now, and not in the first request)

from stackstep.aws.garbage import collect_rarely
from stackstep.notifications.notifier import from_environment

collect_rarely()


def handle(event: dict[str, Any], context: object) -> dict[str, Any]:
    return from_environment().handle(event)
