"""Stacks and their outputs."""

import uuid
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import unquote

from aws_lambda_powertools.event_handler import Response
from aws_lambda_powertools.event_handler.openapi.params import Query

from stackstep.api import heat_views, paging, views
from stackstep.api.routing import STACK, respond, router, visit
from stackstep.api.shapes import NewStack, NewUpload, StackAction
from stackstep.aws.bucket import INCOMING
from stackstep.engine import creation, handover, runs
from stackstep.engine.scope import Scope
from stackstep.formats import document
from stackstep.model import tags
from stackstep.model.errors import InvalidInput, NotFound, near_miss
from stackstep.model.records import Request, Stack


@router.post("/stacks")
def create_stack(body: NewStack) -> Response[Any]:
    cloud, request = visit().cloud, body.request()
    stack = creation.create(cloud, body.sources(cloud.bucket), body.target(), request, body.tag_list())
    run = runs.start(cloud, stack, request)
    if body.upload:
        cloud.bucket.delete(f"{INCOMING}{body.upload}")
    url = visit().url_of(stack)
    created = {"id": stack.id, "links": [{"href": url, "rel": "self"}]}
    return respond(
        HTTPStatus.CREATED, {"stack": created, "execution": views.execution(cloud, stack, run)}, Location=url
    )


@router.post("/uploads")
def begin_upload(body: NewUpload) -> Response[Any]:
    upload = str(uuid.uuid4())
    url = visit().cloud.bucket.url("put_object", INCOMING + upload, ContentLength=body.size)
    return respond(HTTPStatus.CREATED, {"upload": upload, "url": url})


@router.get("/stacks")
def list_stacks(limit: Annotated[int | None, Query(ge=1)] = None, marker: str = "") -> dict[str, Any]:
    cloud, query = visit().cloud, router.current_event.multi_value_query_string_parameters
    after = cloud.stacks.require(marker).name if marker else ""
    stacks = (stack for stack in cloud.stacks.search(tags.Search(query), after) if _passes(stack, query))
    page, more = paging.fill_page((heat_views.stack_summary(visit(), stack) for stack in stacks), limit)
    return {"stacks": page, "next_marker": page[-1]["id"] if more else None}


def _passes(stack: Stack, query: dict[str, list[str]]) -> bool:
    action, _, status = stack.status.partition("_")
    fields = {"id": {stack.id}, "name": {stack.name}, "action": {action}, "status": {status, stack.status}}
    return all(not values.isdisjoint(query[key]) for key, values in fields.items() if key in query)


@router.get(STACK)
def show_stack(stack: str, resolve_outputs: bool = True) -> dict[str, Any]:
    scope = Scope(visit().cloud, handover.reconcile(visit().cloud, visit().stack))
    view = heat_views.stack_detail(visit(), scope.stack, scope.definition)
    if resolve_outputs:
        view["outputs"] = [heat_views.output(scope, key, scope.definition.outputs) for key in scope.definition.outputs]
    return {"stack": view}


@router.route(STACK, ["PUT", "PATCH"])
def update_stack(stack: str) -> None:
    raise InvalidInput("Stackstep cannot update a stack. Delete it and create it again.")


@router.delete(STACK)
def delete_stack(stack: str) -> Response[Any]:
    runs.start(visit().cloud, visit().stack, Request("uninstall", remove=True))
    return respond(HTTPStatus.NO_CONTENT)


@router.post(STACK + "/actions")
def act_on_stack(stack: str, body: StackAction) -> Response[Any]:
    action, current = body.name(), visit().stack
    if not action.startswith("cancel"):
        runs.start(visit().cloud, current, Request(action))
    elif current.run is None:
        raise InvalidInput(f"Cancelling a stack when it is {current.status} is not supported.")
    else:
        runs.cancel(visit().cloud, current, current.run, force=False)
    return respond(HTTPStatus.OK)


@router.get(STACK + "/template")
def show_template(stack: str) -> dict[str, Any]:
    original = visit().cloud.stacks.original(visit().stack)
    return dict(document.load(original.name, original.text, []).value)


@router.get(STACK + "/outputs")
def list_outputs(stack: str) -> dict[str, Any]:
    scope = Scope(visit().cloud, visit().stack)
    return {"outputs": [heat_views.output(scope, key, scope.definition.outputs) for key in scope.definition.outputs]}


@router.get(STACK + "/capabilities")
def list_capabilities(stack: str) -> dict[str, Any]:
    scope = Scope(visit().cloud, visit().stack)
    return {"capabilities": [heat_views.output(scope, key, scope.definition.shared) for key in scope.definition.shared]}


@router.get(STACK + "/outputs/<key>")
def show_output(stack: str, key: str) -> dict[str, Any]:
    scope, key = Scope(visit().cloud, visit().stack), unquote(key)
    if key not in scope.definition.outputs:
        raise NotFound(f"Specified output key {key} not found.{near_miss(key, scope.definition.outputs)}")
    return {"output": heat_views.output(scope, key, scope.definition.outputs)}
