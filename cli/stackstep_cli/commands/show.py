"""One stack or one instance in full."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from typer import Argument

from stackstep_cli import output, watching
from stackstep_cli.client import Client
from stackstep_cli.options import Common, StackName


def show(
    stack: StackName,
    common: Common,
    instance: Annotated[str | None, Argument(metavar="[INSTANCE]", show_default=False)] = None,
) -> None:
    """Show a stack's inputs, outputs and template, or one instance in full."""
    client = common.connect()
    found = client.get("stacks", stack, "instances", instance)["instance"] if instance else _stack(client, stack)
    if common.as_json:
        output.show_json(found)
        return
    for name, value in found.items():
        if value not in (None, "", [], {}):
            output.show(_field(name, value))


def _stack(client: Client, name: str) -> dict[str, Any]:
    stack = client.get("stacks", name, resolve_outputs=False)["stack"]
    source = client.get("stacks", name, "source")["source"]
    return {
        "name": stack["stack_name"],
        "id": stack["id"],
        "format": stack["format"],
        "status": stack["stack_status"],
        "reason": stack["stack_status_reason"],
        "created_at": stack["creation_time"],
        "updated_at": stack["updated_time"],
        "protected": stack["protected"],
        "protected_nodes": stack["protected_nodes"],
        "used_by": stack["used_by"],
        "component_of": stack["component_of"],
        "tags": stack["tags"],
        "labels": stack["labels"],
        "plugins": stack["plugins"],
        "inputs": {key: value for key, value in stack["parameters"].items() if not key.startswith("OS::")},
        "outputs": watching.outputs_of(client, name),
        "template_name": source["name"],
        "template": source["text"],
    }


def _field(name: str, value: Any) -> str:
    """One line, or a heading with indented lines for a map or a text of several lines."""
    if isinstance(value, Mapping):
        text = "\n".join(_field(key, item if isinstance(item, str) else _as_json(item)) for key, item in value.items())
    else:
        text = value if isinstance(value, str) else _as_json(value)
        if "\n" not in text:
            return f"{name}: {text}"
    return f"{name}:\n" + "\n".join(f"  {line}" for line in text.splitlines())


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
