"""Which VPC and zone things go in.

OpenStack ties neither a security group to a network nor, in practice, a volume to a zone, and EC2 does both. So each is
put where the template will use it, which is read from the definition before the servers exist.
"""

import ipaddress
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from stackstep.aws import ec2
from stackstep.model import expressions, limits, topology
from stackstep.model.definition import Node
from stackstep.model.errors import InvalidInput
from stackstep.model.functions.conversions import SchemaError
from stackstep.model.lifecycle import State
from stackstep.model.references import named_by, read_by
from stackstep.model.schema import Nodes, Path
from stackstep.model.traits import Trait
from stackstep.resources.base import Context
from stackstep.resources.ec2 import catalog
from stackstep.resources.ec2.networking import layout
from stackstep.resources.ec2.networking.layout import GROUP, PORT, VOLUME, Layout
from stackstep.resources.ec2.zones import offerings
from stackstep.resources.ec2.zones.known import LiveZoning, blocks_of, zone_of

DESCRIBES = ("DescribeSubnets", "DescribeInstances", "DescribeNetworkInterfaces", "DescribeVolumes", offerings.DESCRIBE)
"""The IAM actions that this module calls."""
_DEFAULT_SUBNETS = {"default-for-az": "true"}
_NETWORK_KEYS = ("subnet", "subnet_id", "network", "network_id", "uuid", "port")


def network_name(network: Mapping[str, Any]) -> str | None:
    """The name or id of the network in a port's properties, or in one entry of a server's networks."""
    fixed = network.get("fixed_ips")
    first = fixed[0] if fixed and isinstance(fixed, list) and isinstance(fixed[0], dict) else {}
    given = [first.get("subnet"), first.get("subnet_id")]
    given += map(network.get, ("subnet", "vip_subnet", "network", "network_id", "uuid"))
    return next((name for name in given if name and isinstance(name, str)), None)


def require_networks(context: Context) -> None:
    """Refuse a server or a port whose network was to come from a function that gave nothing."""
    is_port = context.node.builtin == PORT
    given = _naming_part(context.node.properties) if is_port else context.node.properties.get("networks")
    entries = [context.written] if is_port else context.written.get("networks")
    is_computed = not expressions.is_constant(given)
    is_lost = entries is None and is_computed
    for entry in entries or ():
        tried = [entry[key] for key in _NETWORK_KEYS if key in entry]
        is_lost |= not (network_name(entry) or entry.get("port")) and (None in tried or bool(tried and is_computed))
    if is_lost:
        raise InvalidInput(
            "Its network is null or empty. Give a subnet id or a name in the catalog."
            " For the default VPC, leave the network out."
        )


def fixed_addresses(network: Mapping[str, Any]) -> list[str]:
    """The IPv4 addresses that a port, a load balancer or one entry of a server's networks asks for."""
    given = [network.get("fixed_ip"), network.get("vip_address")]
    given += [each.get("ip_address") for each in network.get("fixed_ips") or ()]
    return [address.strip() for address in given if address and ":" not in address]


def address_mistakes(network: Any, path: Path = ()) -> Iterator[SchemaError]:
    """Those of the same addresses that EC2 cannot give. It is given values or expressions."""
    if not limits.is_written_map(network):
        return
    given: list[tuple[Path, Any]] = [((*path, key), network.get(key)) for key in ("fixed_ip", "vip_address")]
    fixed = network.get("fixed_ips")
    for index, each in enumerate(fixed if isinstance(fixed, list) else ()):
        if limits.is_written_map(each):
            given.append(((*path, "fixed_ips", index, "ip_address"), each.get("ip_address")))
    for place, address in given:
        if address in (None, "") or not expressions.is_constant(address):
            continue
        try:
            if ipaddress.ip_address(str(address).strip()).version == 6:
                yield SchemaError(place, "EC2 would not give it this IPv6 address. Leave it out.", code="unsupported")
        except ValueError:
            yield SchemaError(place, "This is not an address, such as 10.0.0.5.")


def subnet_of(context: Context, network: Mapping[str, Any]) -> str | None:
    """The subnet of a port, a load balancer or one entry of a server's networks. None stands for the default ones."""
    if not (name := network_name(network)):
        return None
    found = catalog.made_network(context.store, context.stack.name, name) or catalog.look_up(context, "network", name)
    if found.startswith("vpc-"):
        return _subnet_in(context, found, fixed_addresses(network))
    return None if found == catalog.DEFAULT else found


def _subnet_in(context: Context, vpc: str, addresses: list[str]) -> str:
    """The subnet that has the first address, or else the network's first."""
    found = {each.id: each.cidr for each in context.store.networks.read().subnets_in(vpc)}
    found = found or dict(sorted((each["SubnetId"], each["CidrBlock"]) for each in ec2.SUBNET.search({"vpc-id": vpc})))
    if not found:
        raise InvalidInput(f"The network {vpc} has no IPv4 subnet, and an EC2 interface needs one.")
    # The stack's present subnets come first, in its order. The others may be about to go.
    own = context.ids_of(_layout(context).all(layout.SUBNET)) if len(found) > 1 else []
    ordered = [each for each in (*own, *found) if each in found]
    try:
        wanted = [ipaddress.ip_address(address) for address in addresses[:1]]
    except ValueError:
        raise InvalidInput(f"'{addresses[0]}' is not an address.") from None
    holding = (each for each in ordered for address in wanted if address in ipaddress.ip_network(found[each]))
    return next(holding, ordered[0])


def zone_named(context: Context, name: Any) -> str | None:
    zone = catalog.look_up(context, "zone", name) if name and isinstance(name, str) else None
    return None if zone == catalog.DEFAULT else zone


def needs(nodes: Nodes) -> Iterator[tuple[str, str]]:
    """Yield (resource, prerequisite) for each group or volume that must read another resource to be placed."""
    stack = layout.of(nodes)
    for node in stack.all(PORT, Trait.SERVER):
        network = _network_of(node, nodes)[1]
        for group in named_by(node.properties.get("security_groups"), nodes, GROUP):
            yield from ((group.name, source.name) for source in read_by(network, nodes))
        for volume in named_by(stack.volumes_of(node), nodes, VOLUME) if node.builtin != PORT else ():
            zone = volume.properties.get("availability_zone")
            yield from ((node.name, source.name) for source in read_by(zone, nodes))
            place = [network, node.properties.get("availability_zone")]
            yield from ((volume.name, source.name) for source in read_by(place, nodes))


def vpc_of_group(context: Context) -> str:
    """The VPC of the first server or port that uses the group and names a network."""
    users = (node for node in _nodes(context).values() if _names_it(context, node))
    return context.ec2.subnet(next(filter(None, (_subnet_of(context, user) for user in users)), None)).vpc


def group_has_no_vpc(context: Context) -> bool:
    """Whether nothing in the stack uses the group, in an account that has no default VPC to put it in."""
    return not (any(_names_it(context, node) for node in _nodes(context).values()) or context.ec2.has_default_subnet())


def zone_of_volume(context: Context, otherwise: str = "") -> str:
    if zone := zone_named(context, context.properties["availability_zone"]):
        return zone
    stack, volume = _layout(context), context.node
    mappers = stack.referring_to(volume, " ".join(layout.MAPPING_KEYS), Trait.SERVER)
    attachments = stack.referring_to(volume, "volume_id", layout.ATTACHMENT)
    zones = itertools.chain(
        (_zone_of_node(context, server) for server in mappers),
        (_zone_for_attaching(context, each.properties.get("instance_uuid")) for each in attachments),
    )
    attached_to = (stack.first(each, "instance_uuid", Trait.SERVER) for each in attachments)
    server = next(itertools.chain(mappers, attached_to), None)
    return next(filter(None, zones), None) or otherwise or _default_zone(context, server)


def zone_of_server(context: Context, *, has_subnet: bool) -> str | None:
    """The zone that a server must be in, which may be that of its volumes. None leaves the choice to EC2."""
    zone = zone_named(context, context.properties["availability_zone"])
    volumes = [] if zone or has_subnet else _layout(context).volumes_of(context.node)
    zones = (_zone_of_attached(context, volume) for volume in volumes)
    return (next(filter(None, zones), None) or _default_zone(context, context.node)) if volumes else zone


def part_of(context: Context, network: Mapping[str, Any]) -> str:
    """The EC2 subnet for a new port or one entry of a server's networks: its subnet's part in the server's zone."""
    subnet = subnet_of(context, network)
    if subnet and context.store.networks.get(topology.Subnet, subnet) is None:
        return subnet
    parts = _parts_open_to(context, network)
    server = _layout(context).server_of(context.node)
    if server is None or len({part.zone for part in parts}) == 1:
        return parts[0].id
    zone = _zone_among(context, server, parts)
    return next(part.id for part in parts if part.zone == zone)


def port_revised(context: Context, changes: dict[str, bool]) -> dict[str, bool]:
    """An interface cannot leave its zone, so a port is replaced to follow its server to another."""
    fixed, server = context.attributes.get("fixed_ips"), _layout(context).server_of(context.node)
    if not (fixed and server) or any(changes.values()):
        return changes
    if not any(_layout(context).zones_named_for(server)):  # few do, and a zoning for each port is slow
        return changes
    zoning = LiveZoning(context)
    zone = zoning.zone_named(server)
    blocks = blocks_of(zoning.known, fixed[0]["subnet_id"]) if zone else {}
    is_there = zone in blocks and ipaddress.ip_address(fixed[0]["ip_address"]) in blocks[zone]
    return changes | ({"its server's zone": True} if blocks and not is_there else {})


def require_volume_in_place(context: Context) -> None:
    """Refuse to move a server away from a volume, since only a new, empty volume could follow it."""
    zoning, present, volume = LiveZoning(context), context.attributes.get("availability_zone"), context.node
    attachments = zoning.stack.referring_to(volume, "volume_id", layout.ATTACHMENT)
    servers = zoning.stack.referring_to(volume, " ".join(layout.MAPPING_KEYS), Trait.SERVER)
    servers = servers + [
        server for each in attachments for server in zoning.stack.named(each, "instance_uuid", Trait.SERVER)
    ]
    for server in servers if present else ():
        zone = zoning.zone_named(server)
        if zone and zone != present:
            raise InvalidInput(
                f"{server.name} is to be in {zone}, and its volume {volume.name} cannot leave {present}. Keep the"
                " server's zone. Or rename the volume, to replace it with an empty one or one from a snapshot."
            )


class _Part(NamedTuple):
    id: str
    zone: str
    is_first_choice: bool = True
    """False for the further subnets of a network, which only a server that names a zone may come to."""


def _parts_open_to(context: Context, network: Mapping[str, Any]) -> list[_Part]:
    """The EC2 subnets that an interface may be in."""
    subnet = subnet_of(context, network) or context.ec2.defaults.subnet
    if not subnet:
        found = (_Part(each["SubnetId"], each["AvailabilityZone"]) for each in ec2.SUBNET.search(_DEFAULT_SUBNETS))
        return sorted(found, key=lambda part: part.zone) or [_Part(context.ec2.subnet(None).id, "")]
    if context.store.networks.get(topology.Subnet, subnet) is None:
        return [_Part(subnet, context.ec2.subnet(subnet).zone)]
    known, addresses = context.store.networks.read(), fixed_addresses(network)
    own = sorted(known.server_parts_of(subnet), key=lambda part: part.id != subnet)
    if addresses:
        own = [part for part in own if _holds(part.block or part.cidr, addresses[0])] or own[:1]
    parts = [_Part(part.id, zone_of(known, part)) for part in own]
    named = catalog.made_network(context.store, context.stack.name, network_name(network) or subnet)
    if named == own[0].vpc and not addresses:
        order = context.ids_of(_layout(context).all(layout.SUBNET))
        others = [part for part in known.server_parts_in(own[0].vpc) if part not in own]
        others.sort(key=lambda part: [*order, known.whole(part.id)].index(known.whole(part.id)))
        parts += [_Part(part.id, zone_of(known, part), is_first_choice=False) for part in others]
    return parts


def _holds(block: str, address: str) -> bool:
    try:
        return ipaddress.ip_address(address) in ipaddress.ip_network(block)
    except ValueError:
        raise InvalidInput(f"'{address}' is not an address.") from None


def _zone_among(context: Context, server: Node, parts: list[_Part]) -> str:
    """A server's zone. Its ports and volumes ask before it exists, and each must get the same answer."""
    zoning, zones = LiveZoning(context), list(dict.fromkeys(part.zone for part in parts if part.is_first_choice))
    if named := zoning.zone_named(server):
        if all(part.zone != named for part in parts):
            raise InvalidInput(f"{server.name} is in {named}, and its subnet only in {' and '.join(zones)}.")
        return named
    for open_to in reversed(list(_zones_of_interfaces(zoning, context, server))):
        zones = [zone for zone in open_to if zone in zones] or zones
    if len(zones) == 1:
        return zones[0]
    settled = (zone for zone in _zones_of_what_exists(zoning, context, server) if zone in zones)
    return next(settled, None) or offerings.best_first(zones, zoning.flavors_of([server]), zoning.offered)[0]


def _zones_of_interfaces(zoning: LiveZoning, context: Context, server: Node) -> Iterator[list[str]]:
    """For each interface of a server that has several, the zones that it can be in, as far as that is known."""
    networks = server.properties.get("networks")
    entries = networks if isinstance(networks, list) else zoning.value(networks) or []
    for entry in entries if len(entries) > 1 else ():
        port = next(iter(named_by(entry, _nodes(context), PORT)), None)
        if port and not port.external_id and context.node.name != server.name:
            entry = port.properties
        given = zoning.value(_naming_part(entry, with_addresses=True)) or {}
        if given.get("port"):
            yield [each["AvailabilityZone"] for each in [ec2.INTERFACE.get(given["port"])] if each]
        elif network_name(given):
            yield [part.zone for part in _parts_open_to(context, given) if part.is_first_choice]


def _zones_of_what_exists(zoning: LiveZoning, context: Context, server: Node) -> Iterator[str]:
    """Its volumes come first, since their data cannot follow it."""
    yield zoning.zone_of_disks(server) or ""
    ports = (each.owner for each in zoning.stack.interfaces(server) if each.owner is not server)
    for port_id in (each for port in ports for each in zoning.ids_of(port)):
        yield (ec2.INTERFACE.get(port_id) or {}).get("AvailabilityZone", "")
    yield zoning.zone_of_machine(server) or ""


def _default_zone(context: Context, server: Node | None) -> str:
    """That of a default subnet, which offers the server's flavor if any does."""
    zoning = LiveZoning(context)
    if not (server or context.ec2.has_default_subnet()):  # a volume needs a zone, and no subnet
        return ec2.zones()[0]
    zones = (part.zone for part in _parts_open_to(context, {}))
    return offerings.best_first(zones, zoning.flavors_of([server]), zoning.offered)[0]


def network_of_port(context: Context, index: int) -> str | None:
    """The name of the network behind the port in one of a server's entries."""
    networks, nodes = context.node.properties.get("networks"), _nodes(context)
    entry = networks[index] if isinstance(networks, list) and index < len(networks) else None
    ports = (nodes[name] for name in expressions.nodes_in(entry) if name in nodes)
    given = (port.properties.get(key) for port in ports for key in ("network", "network_id"))
    return next((name for name in given if isinstance(name, str)), None)


def _zone_for_attaching(context: Context, server: Any) -> str | None:
    """The zone of the server that an expression names, whether or not it exists yet."""
    for node in named_by(server, _nodes(context), Trait.SERVER):
        if zone := _zone_of_node(context, node):
            return zone
    machine_id = _existing_id(context, server)
    machine = ec2.MACHINE.get(machine_id) if machine_id.startswith("i-") else None
    return machine.zone if machine else None


def _zone_of_node(context: Context, server: Node) -> str | None:
    if subnet := _subnet_of(context, server):
        owner, expression = _network_of(server, _nodes(context), with_addresses=True)
        entry = None if owner.external_id else _first_entry(LiveZoning(context).value(expression))
        parts = _parts_open_to(context, entry) if entry and not entry.get("port") else []
        if len({part.zone for part in parts}) > 1:
            return _zone_among(context, server, parts)
        return parts[0].zone if parts else context.ec2.subnet(subnet).zone
    return zone_named(context, _placing_value(context, server, server.properties.get("availability_zone")))


def _zone_of_attached(context: Context, volume: Any) -> str | None:
    """The zone of the volume that an expression names, if that is settled already."""
    volumes = named_by(volume, _nodes(context), VOLUME)
    for node in volumes:
        if zone := zone_named(context, _placing_value(context, node, node.properties.get("availability_zone"))):
            return zone
    volume_id = next((node.external_id for node in volumes if node.external_id), None) or _existing_id(context, volume)
    found = ec2.VOLUME.get(volume_id) if volume_id else None
    return found["AvailabilityZone"] if found else None


def _subnet_of(context: Context, node: Node) -> str | None:
    owner, expression = _network_of(node, _nodes(context))
    if owner.external_id and owner.builtin != PORT:
        machine = ec2.MACHINE.get(owner.external_id)
        return machine.interfaces[0].get("SubnetId") if machine and machine.interfaces else None
    entry = _first_entry(_placing_value(context, owner, expression))
    if port := owner.external_id or entry.get("port"):
        return (ec2.INTERFACE.get(port) or {}).get("SubnetId")
    return subnet_of(context, entry)


def _first_entry(networks: Any) -> dict[str, Any]:
    entry = next(iter(networks), None) if isinstance(networks, list) else networks
    return entry if isinstance(entry, dict) else {}


def _network_of(node: Node, nodes: Nodes, *, with_addresses: bool = False) -> tuple[Node, Any]:
    """The server or port that decides a node's first subnet, and the expression by which it does."""
    networks = node.properties.get("networks")
    first = networks[0] if isinstance(networks, list) and networks else networks
    port = node if node.builtin == PORT else next(iter(named_by(first, nodes, PORT)), None)
    return port or node, _naming_part(port.properties if port else first, with_addresses=with_addresses)


def _naming_part(entry: Any, *, with_addresses: bool = False) -> Any:
    """Keep only the keys that name a network. The others may read resources that do not exist yet."""
    if not isinstance(entry, dict) or expressions.is_call(entry):
        return entry
    fixed = entry.get("fixed_ips")
    if isinstance(fixed, list):
        fixed = [_naming_part(each, with_addresses=with_addresses) for each in fixed[:1]]
    keys = (*_NETWORK_KEYS, "fixed_ip", "ip_address") if with_addresses else _NETWORK_KEYS
    return {key: entry[key] for key in keys if key in entry} | {"fixed_ips": fixed}


def _placing_value(context: Context, owner: Node, expression: Any) -> Any:
    if missing := _missing(context, expression):
        raise InvalidInput(
            f"On EC2 it must be where {owner.name} is, and that depends on {missing[0]}, which is not made yet."
            f" Have it wait for {missing[0]}, or give {owner.name} its network and zone outright."
        )
    return context.evaluate(expression)


def _existing_id(context: Context, expression: Any) -> str:
    return "" if _missing(context, expression) else str(context.evaluate(expression) or "")


def _missing(context: Context, expression: Any) -> list[str]:
    """The instances that it reads and that are not installed."""
    records = context.records_of(read_by(expression, _nodes(context)))
    return [record.id for record in records if record.state is not State.STARTED]


def _names_it(context: Context, node: Node) -> bool:
    named = named_by(node.properties.get("security_groups"), _nodes(context), GROUP)
    return any(each.name == context.node.name for each in named)


def _layout(context: Context) -> Layout:
    return layout.of(_nodes(context))


def _nodes(context: Context) -> Nodes:
    return context.definition.nodes
