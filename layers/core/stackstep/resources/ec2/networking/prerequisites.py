"""What must exist before a resource on a stack's own network, though the template does not say so.

Heat adds some of these too. The rest let a server go out from its first boot, and until its last signal.
"""

from collections.abc import Iterator

from stackstep.model.definition import Node
from stackstep.model.references import named_by, read_by
from stackstep.model.schema import Nodes
from stackstep.model.traits import Trait
from stackstep.resources.ec2.networking import layout, names
from stackstep.resources.ec2.networking.layout import Layout

RANGE_KEYS = ("cidr", "ip_version", "prefixlen", "allocation_pools")
"""The properties that decide a subnet's range."""


def needs(nodes: Nodes) -> Iterator[tuple[str, str]]:
    stack = Layout(nodes)
    for node, others in _by_node(stack):
        yield from ((node.name, other.name) for other in others)


def _by_node(stack: Layout) -> Iterator[tuple[Node, list[Node]]]:
    nodes, named = stack.nodes, (layout.NET, layout.SUBNET, layout.ROUTER, layout.GROUP, layout.KEY_PAIR)
    for node in stack.all(*names.USERS):
        yield node, named_by(names.references_in(node), nodes, *named)
    for net in stack.all(layout.NET):
        ranges = [subnet.properties.get(key) for subnet in stack.subnets_of(net) for key in RANGE_KEYS]
        zones = [zone for server in stack.servers_in_zone_of(net) for _, zone in stack.zones_named_for(server)]
        yield net, read_by([ranges, zones], nodes)
    for interface in stack.all_interfaces:
        yield interface.owner, interface.subnets
    for server in stack.all(Trait.SERVER):
        subnets = [subnet for interface in stack.interfaces(server) for subnet in interface.subnets]
        yield from ((volume, subnets) for volume in named_by(stack.volumes_of(server), nodes, layout.VOLUME))
    for interface in stack.all_interfaces:
        links = [link for subnet in interface.subnets for link in stack.links_of(subnet)]
        routers = filter(None, map(stack.router_of, links))
        yield interface.owner, [*links, *(each for router in routers for each in stack.gateways_of(router))]
    for balancer in stack.all(*layout.BALANCERS):
        if floating := stack.floating_of(balancer):
            yield balancer, read_by(floating.properties.get("floatingip_id"), nodes)
