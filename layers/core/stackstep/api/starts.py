"""Creates or updates a stack for a request, whether that has just come or was saved with its plan."""

import functools
import hashlib
import uuid
from http import HTTPStatus
from typing import Any

import msgspec
from aws_lambda_powertools.event_handler import Response
from msgspec.structs import replace

from stackstep.api import plan_view, views
from stackstep.api.replies import uploaded
from stackstep.api.routing import api_call, begun_earlier, new_id, respond, router, start
from stackstep.api.shapes import NewStack, StackSettings, StackUpdate
from stackstep.engine.account import quota_check
from stackstep.engine.changes import imports
from stackstep.engine.changes.review import Review
from stackstep.engine.runs import agreement
from stackstep.engine.stacks import aws_tags, creation, revisions
from stackstep.formats.sources import Sources
from stackstep.model import tags
from stackstep.model.definition import ARCHIVE, Definition
from stackstep.model.errors import StalePlan
from stackstep.model.run import ANY_HARMLESS_PLAN
from stackstep.model.stack import Stack
from stackstep.store.bucket import INCOMING
from stackstep.store.saved_plans import SavedPlan

_IN_THE_WAY = ("refusal", "questions", "losses", "imports")
"""A plan with none of these is harmless. An import needs the caller to tag its objects first."""


def create(body: NewStack, digest: str = "") -> Response[Any]:
    cloud, request = api_call().cloud, body.request()
    takeovers: list[imports.Takeover] = []

    def check(stack: Stack, definition: Definition) -> None:
        if digest and digest != digest_of_new(definition):
            raise StalePlan("The plan is stale: a plugin or a stored blueprint that it uses has changed. Plan again.")
        takeovers.extend(imports.review_new(cloud, stack, definition, request))
        quota_check.of_new_stack(cloud, stack, definition, request, takeovers)

    sources = body.sources(cloud.store.bucket)
    stack = creation.create(cloud, sources, body.target(new_id("stack")), request, body.tag_list(), check=check)
    router.append_context(has_begun=True)
    run = start(stack, imports.completed(request, takeovers))
    _drop_upload(body)
    url = api_call().url_of(stack)
    created = {"stack": {"id": stack.id, "links": [{"href": url, "rel": "self"}]}}
    return respond(HTTPStatus.CREATED, created | {"execution": views.execution(cloud, stack, run)}, Location=url)


def update(stack: Stack, body: StackUpdate, *, is_patch: bool) -> Response[Any]:
    cloud, request, wanted = api_call().cloud, body.request(stack), tags.check_all(body.tag_list())
    keeps_tags = body.tags is None and is_patch
    request, shown = replace(request, supersedes=api_call().is_openstack), {}
    if body.digest == ANY_HARMLESS_PLAN and not begun_earlier(stack):
        review, shown["plan"] = plan_update(stack, body, is_patch=is_patch)
        if any(map(shown["plan"].get, _IN_THE_WAY)):
            raise StalePlan("The plan is not harmless, so nothing was changed. Preview it, and send its own digest.")
        request = agreement.bind(cloud, stack, replace(request, digest=review.digest), review)
        run = start(stack, request, review.proposal.sources)
    else:
        run = start(stack, request, sources_of(stack, body, is_patch=is_patch))

    def remember(latest: Stack) -> bool:
        latest.timeout, latest.rolls_back = request.timeout or latest.timeout, request.rollback
        latest.max_concurrency = request.max_concurrency or latest.max_concurrency
        if not keeps_tags and set(wanted) != set(latest.tags):
            latest.retag(wanted)
        elif not keeps_tags and api_call().is_openstack:
            latest.tags = wanted  # only their order may differ, which is no news
        return not latest.purge_began

    current = cloud.store.stacks.mutate(stack, remember) or stack
    aws_tags.start_spreading(cloud, current)
    _drop_upload(body)
    return respond(HTTPStatus.ACCEPTED, shown | {"execution": views.execution(cloud, current, run)})


def plan_update(stack: Stack, body: StackUpdate, *, is_patch: bool) -> tuple[Review, dict[str, Any]]:
    cloud, wanted = api_call().cloud, tags.check_all(body.tag_list())
    review = agreement.review(cloud, stack, body.request(stack), sources_of(stack, body, is_patch=is_patch))
    plan = plan_view.plan(cloud, review)
    if set(wanted) != set(stack.tags) and not (body.tags is None and is_patch):
        plan["other_changes"].append("tags")
        retagged = replace(stack, tags=wanted, shares_tags=True)  # an import is compared with the new tags
        plan |= plan_view.takeovers(imports.review(cloud, retagged, review.proposal.current, review.proposal.request))
    return review, plan


def sources_of(stack: Stack, body: StackUpdate, *, is_patch: bool) -> Sources:
    store = api_call().store
    return body.over(revisions.sources_of(store, stack), store) if is_patch else body.sources(store.bucket)


def digest_of_new(definition: Definition) -> str:
    """A new stack loses nothing. This covers what the deployment adds to its files, and no input."""
    nodes = [[name, node.type, node.properties.get(ARCHIVE)] for name, node in definition.nodes.items()]
    return hashlib.sha256(msgspec.json.encode([nodes, definition.plugins], order="deterministic")).hexdigest()[:32]


def save(body: StackSettings, digest: str, stack: Stack | None = None, *, is_patch: bool = False) -> dict[str, str]:
    """Keep a request for POST /plans/<id>/apply."""
    store, plan_id = api_call().store, str(uuid.uuid4())
    folder = uploaded(store.bucket, str(body.upload)) if body.upload else None
    given = body.model_dump(mode="json", exclude_unset=True)
    stack_id, revision = (stack.id, stack.revision) if stack else ("", 0)
    store.saved_plans.put(plan_id, SavedPlan(stack_id, digest, given, revision, is_patch, folder))
    return {"saved_plan": plan_id, "digest": digest}


def _drop_upload(body: StackSettings) -> None:
    if body.upload:
        api_call().this_try.tidying.append(
            functools.partial(api_call().store.bucket.delete, f"{INCOMING}{body.upload}")
        )
