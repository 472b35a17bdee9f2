"""Which VPC and zone things go in.

OpenStack ties neither a security group to a network nor, in practice, a volume to a zone, and EC2 does both. So each is
put where the template will use it, which is read from the definition before the servers exist.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from stackstep.model import expressions
from stackstep.model.definition import Node
from stackstep.resources import names
from stackstep.resources.base import Context

ATTACHMENT = "OS::Cinder::VolumeAttachment"


def network_name(network: Mapping[str, Any]) -> str | None:
    """Of an entry of a server's networks, or of a port."""
    first: Mapping[str, Any] = next(iter(network.get("fixed_ips") or ()), {})
    given = [
        first.get("subnet"),
        first.get("subnet_id"),
        *map(network.get, ("subnet", "network", "network_id", "uuid")),
    ]
    return next((name for name in given if name and isinstance(name, str)), None)


def subnet_id(context: Context, name: str | None) -> str | None:
    """None for the default subnets."""
    subnet = name and names.resolve(context.cloud, "network", name, context.warn)
    return None if subnet == names.DEFAULT else subnet


def zone_named(context: Context, name: Any) -> str | None:
    zone = names.resolve(context.cloud, "zone", name, context.warn) if name and isinstance(name, str) else None
    return None if zone == names.DEFAULT else zone


def vpc_of_group(context: Context) -> str:
    """That of the first server or port that uses it and names a network."""
    users = (node for node in _nodes(context).values() if context.node.name in _mentioned(node, "security_groups"))
    return context.cloud.ec2.subnet(next(filter(None, (_subnet_of(context, user) for user in users)), None)).vpc


def zone_of_volume(context: Context) -> str:
    if zone := zone_named(context, context.properties["availability_zone"]):
        return zone
    for server in _attached(context, "volume_id", "instance_uuid"):
        if subnet := _subnet_of(context, server):
            return context.cloud.ec2.subnet(subnet).zone
        if zone := zone_named(context, server.properties.get("availability_zone")):
            return zone
    return context.cloud.ec2.subnet(None).zone


def zone_of_server(context: Context, *, has_subnet: bool) -> str | None:
    """None leaves the choice to EC2."""
    zone = zone_named(context, context.properties["availability_zone"])
    volumes = [] if zone or has_subnet else list(_attached(context, "instance_uuid", "volume_id"))
    if not volumes:
        return zone
    named = (zone_named(context, volume.properties.get("availability_zone")) for volume in volumes)
    return next(filter(None, named), None) or context.cloud.ec2.subnet(None).zone


def network_of_port(context: Context, index: int) -> str | None:
    """The name of the network behind the port in one of a server's entries."""
    networks = context.node.properties.get("networks")
    ports = _referenced(context, networks[index]) if isinstance(networks, list) and index < len(networks) else []
    given = (port.properties.get(key) for port in ports for key in ("network", "network_id"))
    return next((name for name in given if isinstance(name, str)), None)


def _subnet_of(context: Context, node: Node) -> str | None:
    networks = node.properties.get("networks")
    first = networks[0] if isinstance(networks, list) and networks else {}
    for entry in (node.properties, first, *(port.properties for port in _referenced(context, first))):
        known = {key: value for key, value in entry.items() if not expressions.is_call(value)}
        if name := network_name(known):
            return subnet_id(context, name)
    return None


def _attached(context: Context, own_key: str, other_key: str) -> Iterator[Node]:
    for node in _nodes(context).values():
        if node.builtin == ATTACHMENT and context.node.name in _mentioned(node, own_key):
            yield from _referenced(context, node.properties.get(other_key))


def _referenced(context: Context, expression: Any) -> list[Node]:
    return [_nodes(context)[name] for name in expressions.nodes_in(expression) if name in _nodes(context)]


def _mentioned(node: Node, key: str) -> list[str]:
    return expressions.nodes_in(node.properties.get(key))


def _nodes(context: Context) -> Mapping[str, Node]:
    return context.definition.nodes
