"""Called by the state machines, and by EventBridge when an execution is cut short or an alarm changes."""

from typing import Any

import boto3  # noqa: F401 (loaded now, and not in the first request)
from aws_lambda_powertools import Logger

from stackstep.aws.garbage import collect_rarely
from stackstep.engine.cloud import from_environment
from stackstep.engine.handlers.dispatch import dispatch, log_keys

logger = Logger()
collect_rarely()


def handle(event: dict[str, Any], context: object) -> Any:
    with logger.append_context_keys(**log_keys(event)):
        logger.info("Called")
        try:
            return dispatch(from_environment(), event)
        except Exception:
            logger.exception("The step failed")
            raise
