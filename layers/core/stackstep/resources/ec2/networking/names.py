"""Turns the name of a network, router, group or key pair of the same stack into a reference to it.

OpenStack takes a name wherever it takes an id. As a reference, it waits for what it names, and follows a replacement.
"""

import functools
import json
from collections.abc import Callable
from typing import Any

from stackstep.model import expressions
from stackstep.model.definition import Node
from stackstep.model.schema import Nodes
from stackstep.model.traits import Trait
from stackstep.resources.ec2.networking import layout
from stackstep.resources.ec2.networking.layout import Layout

_NAMED_IN = {
    **dict.fromkeys(("network", "network_id", "uuid"), layout.NET),
    **dict.fromkeys(("subnet", "subnet_id", "vip_subnet"), layout.SUBNET),
    **dict.fromkeys(("router", "router_id"), layout.ROUTER),
    **dict.fromkeys(("security_groups", "security_group", "remote_group"), layout.GROUP),
    "key_name": layout.KEY_PAIR,
}
USERS = (
    *(Trait.SERVER, layout.PORT, layout.SUBNET, layout.ROUTER_INTERFACE, layout.ROUTER_GATEWAY, layout.RULE),
    *(*layout.BALANCERS, *layout.MEMBERS),
)


def resolve(nodes: Nodes, refer: Callable[[str], Any]) -> dict[str, dict[str, Any]]:
    stack, owners = Layout(nodes), dict[tuple[str, str], list[Node]]()
    for node in stack.all(*dict.fromkeys(_NAMED_IN.values())):
        name, reading = node.properties.get("name"), refer(node.name)[expressions.CALL].replace("resource", "attr")
        for spelling in (name, expressions.call(reading, node.name, "name")):
            if spelling and not expressions.is_unknown(spelling):
                owners.setdefault((node.builtin, _text(spelling)), []).append(node)

    def resolved(user: Node, key: str, value: Any) -> Any:
        if isinstance(value, list) and key in ("networks", "fixed_ips", "security_groups"):
            return [resolved(user, key, item) for item in value]
        if isinstance(value, dict) and key in ("networks", "fixed_ips") and not expressions.is_call(value):
            return {inner: resolved(user, inner, item) for inner, item in value.items()}
        found = owners.get((_NAMED_IN.get(key, ""), _text(value)), []) if key in _NAMED_IN else []
        # Copies of a nested template each have their own.
        found = [each for each in found if _folder(each) == _folder(user)] or found
        return refer(found[0].name) if len(found) == 1 else value

    return {
        user.name: {key: resolved(user, key, value) for key, value in user.properties.items()}
        for user in stack.all(*USERS)
    }


def references_in(node: Node) -> list[Any]:
    """The parts of a node's properties in which `resolve` may have put a reference."""
    return [node.properties.get(key) for key in (*_NAMED_IN, "networks", "fixed_ips")]


_text = functools.partial(json.dumps, sort_keys=True)


def _folder(node: Node) -> str:
    return node.name.rpartition("/")[0]
