"""What a stack's record keeps of its policies' scales. It is written with the lock, so no call counts twice."""

import time

from stackstep.engine.cloud import Cloud
from stackstep.model.run import Run, Status
from stackstep.model.stack import Scaled, Stack


def note_start(stack: Stack, run: Run) -> None:
    if run.request.call:
        stack.last_call = max(stack.last_call, run.request.call.number)


def note_end(cloud: Cloud, stack: Stack, run: Run) -> None:
    """Start the cooldown. A failed scale has one too, or every call of a burst would fail in its turn."""
    if run.request.call:
        scaled = Scaled(time.time(), run.request.call.cooldown, has_failed=run.status is not Status.SUCCEEDED)
        stack.scaled[run.request.parameters["scalable_entity_name"]] = scaled
