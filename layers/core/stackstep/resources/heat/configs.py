"""Configs: scripts and settings that a deployment or a server's user data refers to."""

from collections.abc import Callable, Mapping
from typing import Any

import yaml

from stackstep.model import multipart, software
from stackstep.model.definition import Node
from stackstep.model.errors import near_miss
from stackstep.model.expressions import is_call
from stackstep.model.functions.conversions import SchemaError
from stackstep.model.lifecycle import CREATE, DELETE
from stackstep.model.schema import Property, TypeSchema
from stackstep.model.software import COMPONENT, UNGROUPED, Config
from stackstep.resources.base import Context, Done, ResourceType


def _software(context: Context) -> Config:
    properties = context.properties
    group, content = properties.get("group"), properties.get("config")
    if properties.get("configs") is not None:
        group, content = COMPONENT, {"configs": software.component_entries(properties["configs"])}
    return Config(str(group), content, properties["options"], properties["inputs"], properties["outputs"])


def _cloud_config(context: Context) -> Config:
    return Config(UNGROUPED, "#cloud-config\n" + yaml.safe_dump(context.properties["cloud_config"]))


def _multipart(context: Context) -> Config:
    parts = context.properties["parts"]
    split = (
        multipart.parts_of(context.store.configs.text_of(part["config"]), part["filename"], part["subtype"])
        for part in parts
    )
    return Config(context.properties["group"], multipart.join(part for pieces in split for part in pieces))


def _check_component(node: Node, referenced: Callable[[Any], Node | None]) -> list[str]:
    configs = node.properties.get("configs")
    if configs is not None and node.properties.get("config") is not None:
        raise SchemaError(("configs",), "Give config or configs, not both.")
    custom_actions(node)
    return []


def _review(properties: Mapping[str, Any], stack_timeout: int | None) -> list[str]:
    entries = software.component_entries(properties["configs"]) if properties.get("configs") else []
    custom = [action for entry in entries for action in entry["actions"] if action not in software.ACTIONS]
    hints = {action: near_miss(action, software.ACTIONS, cutoff=0.8) for action in custom}
    return [
        f"'{action}' is a custom action, so it runs only on demand.{hint}" for action, hint in hints.items() if hint
    ]


def custom_actions(config: Node) -> list[str]:
    """The actions that a component names beside Heat's five."""
    configs = config.properties.get("configs")
    if configs is None or is_call(configs) or (isinstance(configs, list) and any(map(is_call, configs))):
        return []
    entries = software.component_entries(configs, compiled=True)
    return [action for entry in entries for action in entry["actions"] if action not in software.ACTIONS]


def _delete(context: Context) -> Done:
    context.store.configs.remove(str(context.incarnation))
    return context.forget()


def _config_type(
    name: str, description: str, properties: Mapping[str, Property], build: Callable[[Context], Config]
) -> ResourceType:
    attributes = {"config": "The config."} if name != "SoftwareComponent" else {}
    attributes |= {"configs": "The list of {actions, config, tool}."} if "configs" in properties else {}

    def create(context: Context) -> Done:
        config = build(context)
        context.instance.physical_id = str(context.incarnation)
        context.store.configs.add(context.instance.physical_id, context.physical_name, config, context.stack.id)
        values = config.config if config.group == COMPONENT and isinstance(config.config, dict) else {}
        return Done({key: values.get(key) if key == "configs" else config.config for key in attributes})

    schema = TypeSchema(
        f"OS::Heat::{name}", description, properties, attributes, review=_review, relate=_check_component
    )
    return ResourceType(schema, immediate={CREATE: create, DELETE: _delete}, abandon=_delete, is_disposable=True)


_NAMED = {
    "name": Property("string", required=True),
    "description": Property("string"),
    "type": Property("string", default="String", allowed=tuple(software.INPUT_KINDS)),
}
_INPUT = _NAMED | {"default": Property("any"), "replace_on_change": Property("boolean", default=False)}
_OUTPUT = _NAMED | {"error_output": Property("boolean", default=False)}
INTERFACE = {
    "inputs": Property("list", "What a deployment may give it.", default=[], items=Property("map", fields=_INPUT)),
    "outputs": Property("list", "What it reports.", default=[], items=Property("map", fields=_OUTPUT)),
    "options": Property("map", "Settings for the hook.", default={}),
}
_GROUP = {"group": Property("string", "The hook that runs it, such as script.", default=UNGROUPED)}
_CONFIGS = "A list of {actions, config, tool}, or a map of scripts by action."
_PART = {
    "config": Property("string", "A config's id, or text.", required=True),
    "filename": Property("string"),
    "type": Property("string", default="text", allowed=("text", "multipart")),
    "subtype": Property("string", "By default, told from the first line."),
}

TYPES = (
    _config_type(
        "SoftwareConfig",
        "A script, or other text.",
        {"config": Property("string", "The text.", default=""), "configs": Property("any", _CONFIGS)}
        | _GROUP
        | INTERFACE,
        _software,
    ),
    _config_type(
        "StructuredConfig",
        "A config that is a map.",
        {"config": Property("map", "The map.", default={})} | _GROUP | INTERFACE,
        _software,
    ),
    _config_type(
        "SoftwareComponent",
        "A script for each action of the stack's life.",
        {"configs": Property("any", _CONFIGS, required=True)} | INTERFACE,
        _software,
    ),
    _config_type(
        "CloudConfig",
        "Settings for cloud-init.",
        {"cloud_config": Property("map", "The settings.", default={})},
        _cloud_config,
    ),
    _config_type(
        "MultipartMime",
        "Several configs as one piece of user data.",
        {"parts": Property("list", "In order.", default=[], items=Property("map", fields=_PART))} | _GROUP,
        _multipart,
    ),
)
