"""Applying a plan that a preview has saved."""

import uuid
from typing import Any

from aws_lambda_powertools.event_handler import Response

from stackstep.api import starts
from stackstep.api.routing import api_call, router
from stackstep.api.shapes import Agreement, NewStack, StackUpdate
from stackstep.engine.runs import agreement
from stackstep.model.errors import NameTaken, StalePlan
from stackstep.model.records import ID_PATTERN
from stackstep.store.bucket import INCOMING
from stackstep.store.saved_plans import DAYS, SavedPlan


@router.post("/plans/<plan>/apply")
def apply_plan(plan: str, body: Agreement) -> Response[Any]:
    """Create or update a stack exactly as a preview with save=true has shown. A plan can be applied once."""
    store = api_call().store
    saved = store.saved_plans.get(plan) if ID_PATTERN.fullmatch(plan) else None
    if saved is None or saved.digest != body.digest:
        raise StalePlan(
            f"This deployment has no such plan. It was applied already, is over {DAYS} days old, or was made for"
            " another deployment. Plan again."
        )
    given = saved.body
    if saved.folder is not None:
        given = given | {"upload": str(uuid.uuid4())}
        store.bucket.put(INCOMING + given["upload"], saved.folder)
    answer = _update(saved, given) if saved.stack else _create(saved, given)
    store.saved_plans.remove(plan)
    return answer


def _create(saved: SavedPlan, given: dict[str, Any]) -> Response[Any]:
    try:
        return starts.create(NewStack.model_validate(given), saved.digest)
    except NameTaken:
        raise StalePlan(f"The plan is stale: it creates {given['stack_name']}, which exists now. Plan again.") from None


def _update(saved: SavedPlan, given: dict[str, Any]) -> Response[Any]:
    stack = api_call().store.stacks.get(saved.stack)
    if stack is None or stack.purge_began:
        raise StalePlan("The plan is stale: the stack that it was made for has been removed. Plan again.")
    if stack.revision != saved.revision:  # its files may no longer compile, which would hide the cause
        raise agreement.stale(stack)
    return starts.update(stack, StackUpdate.model_validate(given | {"digest": saved.digest}), is_patch=saved.is_patch)
