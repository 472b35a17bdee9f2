"""Deployments: they run a config on servers at the actions that it names."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from stackstep.model import software
from stackstep.model.definition import Node
from stackstep.model.errors import InvalidInput
from stackstep.model.expressions import is_call
from stackstep.model.functions.conversions import SchemaError
from stackstep.model.lifecycle import CREATE, CUSTOM_ACTIONS, DELETE, RESUME, SUSPEND
from stackstep.model.records import Callback
from stackstep.model.schema import Property, TypeSchema
from stackstep.model.software import RESULTS, Config
from stackstep.resources import configs, firing
from stackstep.resources.base import Context, Done, Outcome, ResourceType
from stackstep.resources.firing import Firing, Member


def _members(context: Context) -> list[Member]:
    properties = context.properties
    servers = properties["servers"] if "servers" in properties else {context.instance.id: properties["server"]}
    return [Member(number, name, str(server)) for number, (name, server) in enumerate(servers.items())]


def _config(context: Context) -> Config:
    config_id = context.properties["config"]
    if config_id is None:
        return Config(configs.UNGROUPED)
    stored = context.cloud.configs.get(config_id)
    if stored is None:
        raise InvalidInput("The property config must be the id of a config, as get_resource gives it.")
    context.instance.memo["config_name"] = stored.name
    return context.cloud.configs.content(stored)


def _act(action: str, context: Context) -> Outcome:
    config, members = _config(context), _members(context)
    if action == "CREATE":
        context.instance.physical_id = str(context.incarnation)
    run = Firing(context, action, config, members)
    outcome = run.proceed() if config.fires_on(action, context.properties["actions"]) else None
    if isinstance(outcome, Callback):
        return outcome
    attributes = _attributes(context, config, members, run.results)
    return replace(outcome, attributes=attributes) if outcome else Done(attributes)


def _attributes(
    context: Context, config: Config, members: list[Member], results: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    """An output keeps its value until it is reported again."""
    names, earlier = [*RESULTS, *(output["name"] for output in config.outputs)], context.attributes
    if "servers" not in context.properties:
        return {name: earlier.get(name) for name in names} | results.get(context.instance.id, {})
    by_member = {}
    for name in names:
        key = f"{name}s" if name in RESULTS else name
        by_member[key] = {m.name: results.get(m.name, {}).get(name, earlier.get(key, {}).get(m.name)) for m in members}
    return by_member


def _delete(context: Context) -> Outcome:
    memo = context.instance.memo
    if context.instance.physical_id and not memo.get("is_deleted") and _can_still_run(context):
        outcome = _act("DELETE", context)
        if not isinstance(outcome, Done):
            return outcome
        memo["is_deleted"] = True
        context.save()  # the reply is about to go, and the script must not be waited for again
    return _release(context)


def _release(context: Context) -> Done:
    memo = context.instance.memo
    firing.withdraw(context, list(memo.get("hosts", ())))
    context.cloud.deployments.remove(firing.deployment_id(context, name) for name in memo.get("hosts", ()))
    if "channel" in memo:
        context.cloud.channels.close(context.stack.id, memo["channel"])
    return context.forget()


def _can_still_run(context: Context) -> bool:
    try:
        _config(context)
    except InvalidInput:
        context.warn("No DELETE script is run: the config or the server is gone.")
        return False
    return True


def _relate(node: Node, referenced: Callable[[Any], Node | None]) -> list[str]:
    servers = node.properties.get("servers")
    named = list(servers.values()) if isinstance(servers, dict) and not is_call(servers) else []
    for server in filter(None, map(referenced, [node.properties.get("server"), *named])):
        user_data_format = server.properties.get("user_data_format")
        if (
            server.builtin == "OS::Nova::Server"
            and user_data_format != "SOFTWARE_CONFIG"
            and not is_call(user_data_format)
        ):
            cause = f"{server.name} needs user_data_format: SOFTWARE_CONFIG, which installs the agent."
            raise SchemaError(("servers" if named else "server",), cause)
    config = referenced(node.properties.get("config"))
    return [CUSTOM_ACTIONS + action for action in configs.custom_actions(config)] if config else []


_TRANSPORTS = ("CFN_SIGNAL", "TEMP_URL_SIGNAL", "HEAT_SIGNAL", "ZAQAR_SIGNAL", firing.NO_SIGNAL)
_COMMON = {
    "config": Property("string", "get_resource of the config."),
    "input_values": Property("map", "Values for its inputs.", default={}),
    "name": Property("string", "A server runs its deployments in the order of their names."),
    "actions": Property(
        "list",
        "When it runs. A component decides that itself.",
        default=software.DEFAULT_ACTIONS,
        items=Property("string", allowed=software.ACTIONS),
    ),
    "signal_transport": Property(
        "string",
        "NO_SIGNAL does not wait. The others are served by a signed URL.",
        default=_TRANSPORTS[0],
        allowed=_TRANSPORTS,
    ),
}
_ONE = {"server": Property("string", "get_resource of the server.", required=True)}
_MANY = {"servers": Property("map", "get_resource of each server, by a name of your choice.", required=True)}
_STRUCTURED = {
    "input_key": Property("string", "In the config, {KEY: name} stands for an input's value.", default="get_input"),
    "input_values_validate": Property(
        "string", "STRICT refuses an unknown input.", default="LAX", allowed=("LAX", "STRICT")
    ),
}


def _deployment(name: str, properties: dict[str, Property]) -> ResourceType:
    description = (
        "Runs a config on several servers. The attributes deploy_stdouts, deploy_stderrs, deploy_status_codes and"
        " each output are maps by server."
        if "servers" in properties
        else "Runs a config on a server. Attributes: deploy_stdout, deploy_stderr, deploy_status_code, each output."
    )
    actions = {CREATE: "CREATE", SUSPEND: "SUSPEND", RESUME: "RESUME"}
    return ResourceType(
        TypeSchema(f"OS::Heat::{name}", description, properties | _COMMON, None, relate=_relate),
        lasting={operation: functools.partial(_act, action) for operation, action in actions.items()}
        | {DELETE: _delete},
        custom=lambda operation, context: _act(operation.removeprefix(CUSTOM_ACTIONS), context),
        interrupt=firing.give_up,
        release=_release,
        has_fixed_attributes=True,
    )


TYPES = tuple(
    _deployment(f"{kind}Deployment{suffix}", servers | more)
    for kind, more in (("Software", {}), ("Structured", _STRUCTURED))
    for suffix, servers in (("", _ONE), ("Group", _MANY), ("s", _MANY))
)
