"""Routes to preview a create or an update, to update a stack or apply a saved plan, and to protect a stack."""

import uuid
from typing import Any

from aws_lambda_powertools.event_handler import Response

from stackstep.api import heat_previews, plan_view, starts
from stackstep.api.routing import STACK, api_call, begun_earlier, new_id, router
from stackstep.api.shapes import Agreement, NewStack, Protection, StackUpdate
from stackstep.engine.account import quota_check
from stackstep.engine.changes import imports, plan_warnings
from stackstep.engine.runs import agreement
from stackstep.engine.stacks import creation, refusals, revisions, updating
from stackstep.model import tags
from stackstep.model.errors import NameTaken, StalePlan
from stackstep.model.records import ID_PATTERN
from stackstep.store.bucket import INCOMING
from stackstep.store.saved_plans import DAYS, SavedPlan


@router.route(STACK, ["PUT", "PATCH"])
def update_stack(stack: str, body: StackUpdate) -> Response[Any]:
    """Update a stack. PATCH keeps the template, files, values and tags that it leaves out."""
    return starts.update(api_call().stack, body, is_patch=_is_patch())


@router.route(STACK + "/preview", ["PUT", "PATCH"])
def preview_update(stack: str, body: StackUpdate, show_nested: bool = False, save: bool = False) -> dict[str, Any]:
    """Show what an update would change and lose, and why. With save, keep the request to be applied later."""
    found = api_call().stack
    review, plan = starts.plan_update(found, body, is_patch=_is_patch())
    if save and not plan["refusal"]:
        plan |= starts.save(body, review.digest, found, is_patch=_is_patch())
    return {
        "resource_changes": heat_previews.resource_changes(api_call(), review.proposal, with_nested=show_nested)
    } | plan


@router.post("/stacks/preview")
def preview_stack(body: NewStack, save: bool = False) -> dict[str, Any]:
    """Show what a new stack would hold. It is refused for what a create would be."""
    cloud, target = api_call().cloud, body.target(new_id("stack"))
    creation.check_name(target.name)
    definition = revisions.compile_revision(cloud.store, body.sources(cloud.store.bucket), target).definition
    stack = creation.new_stack(target, definition, body.request())
    stack.tags = tags.check_all(body.tag_list())
    refusals.check_new(stack, definition, body.request())
    creation.check_named(cloud.store, definition)
    takeovers = imports.review_new(cloud, stack, definition, body.request())
    of_quotas = quota_check.of_new_stack(cloud, stack, definition, body.request(), takeovers)
    billed = {name: node.billed for name, node in definition.nodes.items() if node.billed}
    notes = {name: node.notes for name, node in definition.nodes.items() if node.notes}
    plan: dict[str, Any] = {
        "stack": heat_previews.new_stack(api_call(), stack, definition),
        "billed": billed,
        "notes": notes,
        "warnings": [*of_quotas, *plan_warnings.of_new_stack(cloud.store, stack, definition)],
        "file_warnings": definition.warnings,
    }
    plan |= plan_view.takeovers(takeovers)
    if save:
        plan |= starts.save(body, starts.digest_of_new(definition))
    return plan


@router.put(STACK + "/protection")
def set_protection(stack: str, body: Protection) -> dict[str, Any]:
    """Make a stack or one node refuse removal, full rollback and replacement, or lift that."""
    updating.protect(api_call().store, api_call().stack, is_on=body.protected, node=body.node)
    return body.model_dump(exclude_none=True)


def _is_patch() -> bool:
    return bool(router.current_event.http_method == "PATCH")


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
    api_call().this_try.tidying.append(lambda: store.saved_plans.remove(plan))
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
    # Its files may no longer compile, which would hide the cause.
    if stack.revision != saved.revision and not begun_earlier(stack):
        raise agreement.stale(stack)
    return starts.update(stack, StackUpdate.model_validate(given | {"digest": saved.digest}), is_patch=saved.is_patch)
