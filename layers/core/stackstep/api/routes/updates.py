"""Routes to update a stack, to preview an update, and to protect a stack."""

from http import HTTPStatus
from typing import Any

from aws_lambda_powertools.event_handler import Response
from msgspec.structs import replace

from stackstep.api import heat_previews, plan_view, views
from stackstep.api.routing import STACK, api_call, respond, router, start
from stackstep.api.shapes import NewStack, Protection, StackUpdate
from stackstep.engine.changes import imports
from stackstep.engine.changes.proposal import propose
from stackstep.engine.stacks import aws_tags, creation, refusals, revisions, updating
from stackstep.formats.sources import Sources
from stackstep.model import tags
from stackstep.model.stack import Stack
from stackstep.store.bucket import INCOMING


@router.route(STACK, ["PUT", "PATCH"])
def update_stack(stack: str, body: StackUpdate) -> Response[Any]:
    """Update a stack. PATCH keeps the template, files, values and tags that it leaves out."""
    cloud, request, wanted = api_call().cloud, body.request(api_call().stack), tags.check_all(body.tag_list())
    keeps_tags = body.tags is None and router.current_event.http_method == "PATCH"
    run = start(api_call().stack, replace(request, supersedes=api_call().is_openstack), _sources(body))

    def remember(latest: Stack) -> bool:
        latest.timeout, latest.rolls_back = request.timeout or latest.timeout, request.rollback
        latest.max_concurrency = request.max_concurrency or latest.max_concurrency
        if not keeps_tags and set(wanted) != set(latest.tags):
            latest.retag(wanted)
        elif not keeps_tags and api_call().is_openstack:
            latest.tags = wanted  # only their order may differ, which is no news
        return not latest.purge_began

    current = cloud.store.stacks.mutate(api_call().stack, remember) or api_call().stack
    aws_tags.start_spreading(cloud, current)
    if body.upload:
        cloud.store.bucket.delete(f"{INCOMING}{body.upload}")
    return respond(HTTPStatus.ACCEPTED, {"execution": views.execution(cloud, current, run)})


@router.route(STACK + "/preview", ["PUT", "PATCH"])
def preview_update(stack: str, body: StackUpdate, show_nested: bool = False) -> dict[str, Any]:
    """Show what an update would change, and why."""
    proposal = propose(api_call().cloud, api_call().stack, body.request(api_call().stack), _sources(body))
    changes = plan_view.plan(api_call().cloud, api_call().stack, proposal)
    return {"resource_changes": heat_previews.resource_changes(api_call(), proposal, with_nested=show_nested)} | changes


@router.post("/stacks/preview")
def preview_stack(body: NewStack) -> dict[str, Any]:
    """Show what a new stack would hold. It is refused for what a create would be."""
    cloud, target = api_call().cloud, body.target()
    creation.check_name(target.name)
    definition = revisions.compile_revision(cloud.store, body.sources(cloud.store.bucket), target).definition
    stack = creation.new_stack(target, definition, body.request())
    stack.tags = tags.check_all(body.tag_list())
    refusals.check_new(stack, definition, body.request())
    creation.check_named(cloud.store, definition)
    billed = {name: node.billed for name, node in definition.nodes.items() if node.billed}
    notes = {name: node.notes for name, node in definition.nodes.items() if node.notes}
    takeovers = plan_view.takeovers(imports.review_new(cloud, stack, definition, body.request()))
    return {
        "stack": heat_previews.new_stack(api_call(), stack, definition),
        "billed": billed,
        "notes": notes,
    } | takeovers


@router.put(STACK + "/protection")
def set_protection(stack: str, body: Protection) -> dict[str, Any]:
    """Make a stack or one node refuse removal, full rollback and replacement, or lift that."""
    updating.protect(api_call().store, api_call().stack, is_on=body.protected, node=body.node)
    return body.model_dump(exclude_none=True)


def _sources(body: StackUpdate) -> Sources:
    cloud = api_call().cloud
    if router.current_event.http_method == "PUT":
        return body.sources(cloud.store.bucket)
    return body.over(revisions.sources_of(cloud.store, api_call().stack), cloud.store)
