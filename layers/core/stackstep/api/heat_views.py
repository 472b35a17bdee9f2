"""Stacks, resources and events in Heat's shapes."""

import time
from collections.abc import Mapping
from typing import Any

from stackstep.api.doors import Visit
from stackstep.engine.scope import Scope
from stackstep.formats.hot.parameters import PROJECT
from stackstep.model.definition import Definition, Output
from stackstep.model.errors import StackstepError
from stackstep.model.records import Event, Instance, Stack


def timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def stack_summary(visit: Visit, stack: Stack) -> dict[str, Any]:
    return {
        "id": stack.id,
        "stack_name": stack.name,
        "stack_status": stack.status,
        "stack_status_reason": stack.reason,
        "description": stack.description,
        "creation_time": timestamp(stack.created_at),
        "updated_time": timestamp(stack.updated_at),
        "deletion_time": timestamp(stack.removed_at),
        "tags": stack.tags,
        "parent": None,
        "stack_owner": None,
        "stack_user_project_id": PROJECT,
        "links": [{"href": visit.url_of(stack), "rel": "self"}],
        "format": stack.format,
    }


def stack_detail(visit: Visit, stack: Stack, definition: Definition) -> dict[str, Any]:
    return stack_summary(visit, stack) | {
        "template_description": definition.description,
        "parameters": definition.parameters,
        "timeout_mins": stack.timeout and -(-stack.timeout // 60),
        "disable_rollback": not stack.rolls_back,
        "used_by": sorted(set(stack.users.values())),
        "capabilities": [],
        "notification_topics": [],
    }


def output(scope: Scope, key: str, among: Mapping[str, Output]) -> dict[str, Any]:
    declared = among[key]
    view = {"output_key": key, "description": declared.description or "No description given"}
    try:
        return view | {"output_value": scope.evaluate(declared.value)}
    except StackstepError as error:
        return view | {"output_value": None, "output_error": str(error)}


def resource(visit: Visit, definition: Definition, instance: Instance, required_by: list[str]) -> dict[str, Any]:
    return {
        "resource_name": instance.id,
        "logical_resource_id": instance.id,
        "physical_resource_id": instance.physical_id,
        "resource_type": definition.node_of(instance.id).type,
        "resource_status": instance.status,
        "resource_status_reason": instance.reason,
        "creation_time": timestamp(instance.created_at),
        "updated_time": timestamp(instance.updated_at or instance.created_at),
        "required_by": required_by,
        "links": [
            {"href": visit.url_of(visit.stack, "resources", instance.id), "rel": "self"},
            {"href": visit.url_of(visit.stack), "rel": "stack"},
        ],
    }


def event(visit: Visit, logged: Event) -> dict[str, Any]:
    stack = visit.stack
    name = logged.instance or stack.name
    return {
        "id": logged.id,
        "event_time": timestamp(logged.time),
        "resource_name": name,
        "logical_resource_id": name,
        "physical_resource_id": logged.physical_id if logged.instance else stack.id,
        "resource_status": logged.status,
        "resource_status_reason": logged.message,
        "links": [
            {"href": visit.url_of(stack, "resources", name, "events", logged.id), "rel": "self"},
            {"href": visit.url_of(stack, "resources", name), "rel": "resource"},
            {"href": visit.url_of(stack), "rel": "stack"},
        ],
    }
