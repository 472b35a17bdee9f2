"""Runs the scripts of one of a stack's slots."""

from typing import Any

from stackstep_scripting.runner import serve_in_lambda


def handle(event: dict[str, Any], context: Any) -> dict[str, int]:
    return {"jobs": serve_in_lambda(event["url"], context.get_remaining_time_in_millis() / 1000)}
