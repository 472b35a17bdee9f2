"""Instances, in Heat's view as resources and in ours."""

from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from aws_lambda_powertools.event_handler import Response

from stackstep.api import heat_views, paging, views
from stackstep.api.routing import STACK, respond, router, visit
from stackstep.engine import intake
from stackstep.engine.scope import Scope
from stackstep.model.errors import InvalidInput
from stackstep.model.records import Instance
from stackstep.workflows.ordering import sources_first


def _everything() -> tuple[Scope, list[Instance]]:
    cloud, stack = visit().cloud, visit().stack
    records = cloud.instances.all(stack.id)
    definition = cloud.stacks.definition(stack)
    instances = [
        records.get(instance_id) or Instance.new(stack, definition, instance_id) for instance_id in definition.instances
    ]
    return Scope(cloud, stack, records), instances


def _one(name: str) -> tuple[Scope, Instance]:
    scope = Scope(visit().cloud, visit().stack)
    return scope, scope.instance(scope.definition.placement(unquote(name)).id)


@router.get(STACK + "/resources")
def list_resources(stack: str) -> dict[str, Any]:
    scope, instances = _everything()
    required_by = sources_first(scope.definition)
    return {
        "resources": [
            heat_views.resource(visit(), scope.definition, i, required_by[i.id])
            for i in instances
            if i.status != "DELETE_COMPLETE"
        ]
    }


@router.get(STACK + "/resources/<name>")
def show_resource(stack: str, name: str) -> dict[str, Any]:
    scope, instance = _one(name)
    view = heat_views.resource(visit(), scope.definition, instance, sources_first(scope.definition)[instance.id])
    return {"resource": view | {"description": "", "attributes": scope.attributes(instance.id)}}


@router.get(STACK + "/resources/<name>/metadata")
def show_metadata(stack: str, name: str) -> dict[str, Any]:
    scope, instance = _one(name)
    return {"metadata": scope.evaluate(scope.definition.node_of(instance.id).metadata) or {}}


@router.post(STACK + "/resources/<name>/signal")
def signal_resource(stack: str, name: str) -> Response[Any]:
    scope, instance = _one(name)
    is_deployment = len(instance.memo.get("members", ())) == 1
    channel_id = instance.memo["channel"] if is_deployment else instance.memo.get("method") and instance.physical_id
    channel = scope.cloud.channels.get(scope.stack.id, channel_id) if channel_id else None
    if channel is None:
        raise InvalidInput(f"The resource {instance.id} takes no signals. A handle does, and a deployment that waits.")
    body = b"" if router.current_event.body in (None, "null") else str(router.current_event.body).encode()
    if is_deployment:
        intake.receive_reply(scope.cloud, scope.stack, channel, 0, body)
    else:
        intake.receive(scope.cloud, scope.stack, channel, body)
    return respond(HTTPStatus.OK)


@router.get(STACK + "/instances")
def list_instances(stack: str, marker: str = "") -> dict[str, Any]:
    scope, instances = _everything()
    start = [instance.id for instance in instances].index(scope.definition.placement(marker).id) + 1 if marker else 0
    written = scope.cloud.properties.all(scope.stack.id) if scope.definition.has_scripts else {}
    found, more = paging.fill_page(views.instance(scope, i, written.get(i.id, {})) for i in instances[start:])
    return {"instances": found, "next_marker": found[-1]["id"] if more else None}


@router.get(STACK + "/signals")
def list_signals(stack: str) -> dict[str, Any]:
    return {"handles": views.signals(*_everything())}


@router.get(STACK + "/agents")
def list_agents(stack: str) -> dict[str, Any]:
    scope, instances = _everything()
    return {"agents": [views.agent(scope, instance) for instance in instances if "host" in instance.memo]}
