"""cloudify.nodes.Component, a stack that is made, updated and removed with its parent; and cloudify.nodes.Blueprint."""

import functools
import itertools
import json
import uuid
from collections.abc import Mapping
from typing import Any

from msgspec import structs

from stackstep.model import drift, limits
from stackstep.model.definition import ARCHIVE
from stackstep.model.errors import Conflict, NameTaken
from stackstep.model.expressions import call
from stackstep.model.functions.conversions import SchemaError
from stackstep.model.instance import Waiting
from stackstep.model.lifecycle import APPLY, CHECK, CHECK_DRIFT, CREATE, DELETE, HEAL, RESUME, START, SUSPEND, Loss
from stackstep.model.losses import always
from stackstep.model.private_state import PrivateState
from stackstep.model.schema import Property, TypeSchema, ignored
from stackstep.model.stack import Stack
from stackstep.model.traits import Trait
from stackstep.resources.base import Children, Context, Done, Failed, Outcome, ResourceType
from stackstep.resources.cloudify import own_secrets
from stackstep.resources.cloudify.shared_resource import SAME_MANAGER


class ComponentState(PrivateState):
    child_name: str = ""
    asked_name: str = ""
    """The deployment's id as it was given, with a + if it was to be numbered."""


def _children(context: Context) -> Children:
    assert context.children
    return context.children


def _child(context: Context) -> Stack | None:
    child = context.store.stacks.get(context.instance.physical_id) if context.instance.physical_id else None
    return child if child and not child.removed_at else None


def _asked_name(context: Context) -> str:
    deployment = context.properties["resource_config"]["deployment"] or {}
    return str(deployment.get("id") or context.instance.id) + "+" * bool(deployment.get("auto_inc_suffix"))


def _create(context: Context) -> Outcome:
    state, asked = ComponentState(context.instance), _asked_name(context)
    numbered = (f"{asked[:-1]}-{number}" for number in itertools.count(1))
    if not state.child_name:
        state.child_name = (
            next(name for name in numbered if not context.store.stacks.find(name)) if asked[-1] == "+" else asked
        )
    state.asked_name, context.instance.physical_id = asked, str(uuid.uuid5(context.incarnation, "stack"))
    context.save()
    _put_secrets(context)
    try:
        _children(context).create(context, state.child_name)
    except NameTaken:
        if asked[-1] != "+":
            raise Conflict(
                f"A stack named {asked} exists already. Give the component another id, or auto_inc_suffix."
            ) from None
        state.child_name = ""
        return context.later()
    return Done(_attributes(context, {}))


def _put_secrets(context: Context) -> None:
    for name, value in (context.properties["secrets"] or {}).items():
        own_secrets.put(context, name, value if isinstance(value, str) else json.dumps(value))


def _attributes(context: Context, capabilities: Any) -> dict[str, Any]:
    blueprint = {"id": context.properties["resource_config"]["blueprint"]["id"]}
    return {
        "deployment": {"id": ComponentState(context.instance).child_name},
        "blueprint": blueprint,
        "capabilities": capabilities,
    }


def _capabilities(context: Context) -> Any:
    return context.evaluate(call("get_capabilities", context.instance.physical_id))


def _run_and_read(workflow: str, context: Context) -> Outcome:
    outcome = _children(context).run(context, workflow)
    return Done(_attributes(context, _capabilities(context))) if isinstance(outcome, Done) else outcome


def _start(context: Context) -> Outcome:
    return _run_and_read("install", context) if context.action == "CREATE" else Done()


def _update(context: Context) -> Outcome:
    if context.changed <= {"capabilities"}:
        return Done(_attributes(context, _capabilities(context)))
    if not context.instance.progress.waiting:
        _put_secrets(context)
    if isinstance(outcome := _run_and_read("update", context), Done):
        own_secrets.keep_only(context, context.properties["secrets"] or ())
    return outcome


def _revise(context: Context, changes: dict[str, bool]) -> dict[str, bool]:
    """Another name means another stack. And its attribute follows the stack's capabilities."""
    if "resource_config" in changes and "resource_config" not in context.unknown:
        return changes | {"resource_config": _asked_name(context) != ComponentState(context.instance).asked_name}
    child = None if changes or context.instance.status.endswith("_FAILED") else _child(context)
    is_stale = child and not child.purge_began and _capabilities(context) != context.attributes.get("capabilities")
    return {"capabilities": False} if is_stale else changes


def _check(context: Context) -> Outcome:
    if _child(context) is None:
        return Failed("Its stack has been removed.")
    return context.children.run(context, "check") if context.children else Done()


def _drift(context: Context) -> Outcome:
    if (child := _child(context)) is None:
        return Done(differences=[drift.gone()])
    if not isinstance(outcome := _children(context).run(context, "drift"), Done):
        return outcome
    found = [
        structs.replace(each, within=drift.view(name, each)["instance"])
        for name, record in context.store.instances.all(child.id).items()
        for each in drift.recorded(record)
    ]
    return Done(differences=found)


def _delete(context: Context) -> Outcome:
    child = _child(context)
    # As in any rollback, what is half installed is undone first, by operations that may fail.
    is_half_installed = child and child.status in ("CREATE_IN_PROGRESS", "CREATE_FAILED", "ROLLBACK_IN_PROGRESS")
    if is_half_installed and isinstance(outcome := _children(context).run(context, "rollback"), Waiting):
        return outcome
    if child and not isinstance(outcome := _children(context).run(context, "uninstall"), Done):
        return outcome
    own_secrets.keep_only(context, ())
    return context.forget()


def _abandon(context: Context) -> Outcome:
    """Its secrets stay, since what runs on may use them."""
    if _child(context) and not isinstance(outcome := _children(context).run(context, "abandon"), Done):
        return outcome
    return context.forget()


def _cancel(context: Context) -> str:
    _children(context).cancel(context)
    return ""


def _review(properties: Mapping[str, Any], stack_timeout: int | None) -> list[str]:
    config = properties.get("resource_config") or {}
    if (config.get("deployment") or {}).get("external_resource"):
        cause = "A component makes its own stack. For one that exists, use cloudify.nodes.SharedResource."
        raise SchemaError(("resource_config", "deployment", "external_resource"), cause, code="unsupported")
    blueprint = config.get("blueprint")
    if blueprint and not (blueprint["id"] or blueprint["blueprint_archive"]):
        raise SchemaError(
            ("resource_config", "blueprint"), "It needs an id or a blueprint_archive.", code="missing_value"
        )
    return []


def _store_blueprint(context: Context) -> Done:
    config = context.properties["resource_config"]
    name = config["id"] or context.instance.id
    if not config["external_resource"]:
        if not context.instance.physical_id and context.store.blueprints.has(name):
            raise Conflict(f"The blueprint '{name}' exists already, and would be deleted with this node.")
        context.instance.physical_id = name
        context.save()
        _children(context).store_blueprint(context, name)
    return Done({"blueprint": {"id": name}})


def _remove_blueprint(context: Context) -> Done:
    if context.instance.physical_id:
        context.store.blueprints.remove(context.instance.physical_id)
    return context.forget()


_BLUEPRINT = {
    "id": Property("string", "The name of a blueprint from `stackstep blueprints add`."),
    "external_resource": Property("boolean", "Use that one, and no archive.", default=False),
    "blueprint_archive": Property("string", "A zip or tar archive: a path in the folder or, with --allow-urls, a URL."),
    "main_file_name": Property("string", "The blueprint in that archive.", default="blueprint.yaml"),
    "labels": Property("any", "It has no effect."),
}
_DEPLOYMENT = {
    "id": Property("string", "The stack's name. Without it, the instance's id."),
    "auto_inc_suffix": Property("boolean", "Add -1, or the next number that is free.", default=False),
    "inputs": Property("map", "The blueprint's inputs."),
    "labels": Property("list", "Labels for the stack, as in [{env: test}].", items=Property("map")),
    "external_resource": Property("boolean", "It must be false.", default=False),
    **dict.fromkeys(("logs", "display_name", "runtime_only_evaluation"), Property("any", "It has no effect.")),
}
_COMMON = {
    ARCHIVE: Property("map", "Set by Stackstep, so that a change of the blueprint is an update.", updatable=True),
    **limits.unsupported("client", SAME_MANAGER),
    **ignored("add plugins with stackstep plugins add.", "plugins"),
}
_PLAIN_START = limits.only_keys(
    dict.fromkeys(("allow_custom_parameters", "force", "queue", "timeout", "interval")),
    "Its stack is installed at once, and with no parameters.",
)
_CONFIG = {
    "blueprint": Property("map", required=True, fields=_BLUEPRINT),
    "deployment": Property("map", fields=_DEPLOYMENT),
    "executions_start_args": Property("any", limit=_PLAIN_START),
}

TYPES = (
    ResourceType(
        TypeSchema(
            "cloudify.nodes.Component",
            "A stack of its own, made, updated and removed with this one. cloudify.nodes.ServiceComponent is the same.",
            properties={
                "resource_config": Property(
                    "map", "Its blueprint and its inputs.", required=True, fields=_CONFIG, updatable=True
                ),
                "secrets": Property("map", "Secrets to set first, and to delete with it.", updatable=True),
                **_COMMON,
            },
            attributes={"deployment": "{id: NAME}", "blueprint": "{id: NAME}", "capabilities": "Those of its stack."},
            review=_review,
            traits=(Trait.COMPONENT,),
            claims=lambda properties, reference: [reference or "its name"],  # the old one may have the same name
            loses=always(Loss.DATA),
        ),
        lasting={
            CREATE: _create,
            START: _start,
            APPLY: _update,
            DELETE: _delete,
            CHECK: _check,
            HEAL: functools.partial(_run_and_read, "heal"),
            SUSPEND: lambda context: _children(context).run(context, "suspend"),
            RESUME: functools.partial(_run_and_read, "resume"),
            CHECK_DRIFT: lambda context: _children(context).run(context, "check_drift"),
        },
        interrupt=_cancel,
        abandon=_abandon,
        drift=_drift,
        drift_takes_time=True,
        repair=functools.partial(_run_and_read, "heal"),
        revise=_revise,
    ),
    ResourceType(
        TypeSchema(
            "cloudify.nodes.Blueprint",
            "Adds a blueprint to the deployment's, until the node is deleted.",
            properties={
                "resource_config": Property("map", "The blueprint.", required=True, fields=_BLUEPRINT),
                **limits.unsupported("secrets", limits.never("Set them with stackstep secrets set.")),
                **_COMMON,
            },
            attributes={"blueprint": "{id: NAME}"},
            traits=(Trait.STORED_BLUEPRINT,),
            claims=lambda properties, reference: [reference or "its name"],
        ),
        lasting={CREATE: _store_blueprint, APPLY: _store_blueprint, DELETE: _remove_blueprint},
        is_disposable=True,
    ),
)
