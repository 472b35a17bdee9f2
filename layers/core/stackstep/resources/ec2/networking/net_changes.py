"""Decides when a network needs a new VPC. Its ranges and its zone follow from other resources, and cannot change."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network

from stackstep.aws.ec2 import VPC, ranges_of
from stackstep.model import ranges
from stackstep.model.definition import Node
from stackstep.model.private_state import PrivateState
from stackstep.model.references import named_by
from stackstep.model.topology import Subnet, Topology
from stackstep.resources.base import Context
from stackstep.resources.ec2 import placement
from stackstep.resources.ec2.networking import layout
from stackstep.resources.ec2.networking.prerequisites import RANGE_KEYS

_BARRED = (
    " (AWS adds no range from 10.0.x or 172.31.x to a VPC like this one, but would add one from 10.1.x or 172.30.x)"
)


class NetState(PrivateState):
    primary_range: str = ""
    """A VPC keeps this one for good."""


def subnet_ranges(context: Context, net: Node) -> dict[str, IPv4Network]:
    """By node, the ranges of a network's IPv4 subnets in this stack."""
    subnets = (each for each in layout.of(context.definition.nodes).subnets_of(net) if not each.external_id)
    given = {each.name: context.evaluate({key: each.properties.get(key) for key in RANGE_KEYS}) for each in subnets}
    found = {name: ranges.of_subnet(values, context.definition.origins.of(name)) for name, values in given.items()}
    return {name: cidr for name, cidr in found.items() if cidr}


def revise(context: Context, changes: dict[str, bool]) -> dict[str, bool]:
    return changes | dict.fromkeys(_causes(context), True)


def _causes(context: Context) -> Iterator[str]:
    instance, revision, known = context.instance, context.stack.revision, context.store.networks.read()
    if instance.revision > revision and any(old.revision >= revision for old in instance.replaced):
        yield "a rollback"  # the new VPC might do, but the old one has the servers
    elif network := known.networks.get(instance.physical_id):
        if placement.zone_named_for_network(context, context.node) not in (None, network.zone):
            yield "its servers' zone"
        wanted, present = subnet_ranges(context, context.node), known.subnets_in(network.id)
        # In the plan of a move, an entry still has its node's old name.
        placements = (each for name in wanted for each in context.definition.instances_by_node[name])
        nodes = {context.look_up(each.id).physical_id: each.node for each in placements}
        own = (each for each in present if each.stack == context.stack.name)
        going = [each for each in own if str(wanted.get(nodes.get(each.id, each.node))) != each.cidr]
        added = [cidr for cidr in wanted.values() if all(each in going or each.cidr != str(cidr) for each in present)]
        lacks_room = _lacks_room(known, network.id, added, going)
        if lacks_room or _strands_a_server(context, going) or _blocks_a_peer(context, going):
            is_barred = any(ranges.is_barred([IPv4Network(NetState(instance).primary_range)], each) for each in added)
            yield f"its subnets' ranges{_BARRED * is_barred}"


def _lacks_room(known: Topology, vpc: str, added: Sequence[IPv4Network], going: Sequence[Subnet]) -> bool:
    """An old subnet is deleted only after the new ones are made, so it is still in the way."""
    peers = known.with_peers([vpc]) - {vpc}
    taken = [cidr for link in known.links.values() if link.vpc in peers for cidr in link.vpc_ranges]
    held = [IPv4Network(each) for each in ranges_of(found)] if added and (found := VPC.get(vpc)) else []
    for cidr in added if held else ():
        if not ranges.can_hold(held, cidr):
            return True
        held += [] if any(map(cidr.subnet_of, held)) else [cidr]
    return ranges.overlap(added, [*taken, *(each.cidr for each in going)])


def _strands_a_server(context: Context, going: Sequence[Subnet]) -> bool:
    """What names only the network does not move with its subnet, and would keep that from being deleted."""
    stack = layout.of(context.definition.nodes)
    for interface in stack.all_interfaces if going else ():
        is_on_it = interface.net and interface.net.name == context.node.name
        if is_on_it and not named_by(interface.names, stack.nodes, layout.SUBNET):
            for each in context.definition.instances_by_node[interface.owner.name]:
                made = context.store.instances.attributes(context.look_up(each.id))
                subnets = {*(made.get("networks") or ()), made.get("vip_subnet_id")}
                subnets |= {address["subnet_id"] for address in made.get("fixed_ips", ())}
                if any(subnet.id in subnets for subnet in going):
                    return True
    return False


def _blocks_a_peer(context: Context, going: Sequence[Subnet]) -> bool:
    """Two VPCs cannot be peered if they overlap, even in a range that is no longer used."""
    stack = layout.of(context.definition.nodes)
    kept = [NetState(context.instance).primary_range, *(each.cidr for each in going)]
    for links in stack.routed:
        nets = {each.name: each for _, subnet in links if (each := stack.net_of(subnet))}
        others = nets.values() if nets.pop(context.node.name, None) else ()
        if ranges.overlap(kept, [cidr for net in others for cidr in subnet_ranges(context, net).values()]):
            return True
    return False
