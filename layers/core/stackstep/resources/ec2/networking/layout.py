"""How a stack's networks, routers and servers fit together, read from its definition before any of them exists."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from stackstep.model import expressions, graph
from stackstep.model.definition import Node
from stackstep.model.limits import is_written_map
from stackstep.model.references import named_by
from stackstep.model.schema import Nodes, Path
from stackstep.model.traits import Trait

NET = "OS::Neutron::Net"
SUBNET = "OS::Neutron::Subnet"
ROUTER = "OS::Neutron::Router"
ROUTER_INTERFACE = "OS::Neutron::RouterInterface"
ROUTER_GATEWAY = "OS::Neutron::RouterGateway"
PORT = "OS::Neutron::Port"
GROUP = "OS::Neutron::SecurityGroup"
RULE = "OS::Neutron::SecurityGroupRule"
FLOATING_IP = "OS::Neutron::FloatingIP"
ASSOCIATION = "OS::Neutron::FloatingIPAssociation"
NOVA_FLOATING_IP = "OS::Nova::FloatingIP"
NOVA_ASSOCIATION = "OS::Nova::FloatingIPAssociation"
KEY_PAIR = "OS::Nova::KeyPair"
SERVER_GROUP = "OS::Nova::ServerGroup"
VOLUME = "OS::Cinder::Volume"
ATTACHMENT = "OS::Cinder::VolumeAttachment"
BALANCING = ("OS::Octavia::", "OS::Neutron::LBaaS::")
BALANCERS = tuple(f"{family}LoadBalancer" for family in BALANCING)
LISTENERS = tuple(f"{family}Listener" for family in BALANCING)
POOLS = tuple(f"{family}Pool" for family in BALANCING)
MEMBERS = tuple(f"{family}PoolMember" for family in BALANCING)
MONITORS = tuple(f"{family}HealthMonitor" for family in BALANCING)
NETWORK_KEYS = ("subnet", "subnet_id", "vip_subnet", "network", "network_id", "uuid")
"""The properties that name a network, the more exact ones first."""
RANGE_KEYS = ("cidr", "ip_version", "prefixlen", "allocation_pools")
"""The properties that decide a subnet's range."""
MAPPING_KEYS = ("block_device_mapping", "block_device_mapping_v2")


class Interface(NamedTuple):
    """A port, a load balancer's address, or one entry of a server's networks."""

    owner: Node
    path: Path
    names: list[Any]
    """The expressions that name its network, the more exact ones first."""
    net: Node | None
    """None if that is not in the stack."""
    subnets: list[Node]
    """Those of the stack that it may be in."""
    addresses: list[tuple[Path, Any]]


class Layout:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self._by_type: dict[str, list[Node]] = {}
        for node in sorted(nodes.values(), key=lambda node: node.builtin):
            for kind in (node.builtin, *node.traits):
                self._by_type.setdefault(kind, []).append(node)
        self._interfaces: dict[str, list[Interface]] = {}
        # With functools.cache, a layout would refer to itself, and keep a large stack's nodes in memory for long.
        self._referrers: dict[tuple[str, str, tuple[str, ...]], dict[str, list[Node]]] = {}

    def all(self, *types: str) -> list[Node]:
        """Here and below, each of `types` is a type's name or a trait."""
        return [node for name in types for node in self._by_type.get(name, ())]

    def named(self, node: Node, keys: str, *types: str) -> list[Node]:
        """The nodes of these types that one of a node's properties refers to. `keys` are separated by spaces."""
        return named_by([node.properties.get(key) for key in keys.split()], self.nodes, *types)

    def first(self, node: Node | None, keys: str, *types: str) -> Node | None:
        return next(iter(self.named(node, keys, *types)), None) if node else None

    def referring_to(self, target: Node, keys: str, *types: str) -> list[Node]:
        """The nodes of these types that refer to `target` in one of these properties."""
        asked = (target.builtin, keys, types)
        if asked not in self._referrers:
            self._referrers[asked] = self._index(*asked)
        return self._referrers[asked].get(target.name, [])

    def net_of(self, subnet: Node) -> Node | None:
        return self.first(subnet, "network network_id", NET)

    def subnets_of(self, net: Node) -> list[Node]:
        return self.referring_to(net, "network network_id", SUBNET)

    def subnets_behind(self, link: Node) -> list[Node]:
        """The subnet that a router's interface is on, as far as the stack has it."""
        ports = (self._interface(port, (), port.properties) for port in self.named(link, "port port_id", PORT))
        return self.named(link, "subnet subnet_id", SUBNET) or [each for port in ports for each in port.subnets[:1]]

    def links_of(self, subnet: Node) -> list[Node]:
        return [link for link, subnets in self._links if any(each is subnet for each in subnets)]

    def router_of(self, link: Node) -> Node | None:
        return self.first(link, "router router_id", ROUTER)

    def gateways_of(self, router: Node) -> list[Node]:
        """The nodes that give it a gateway, which may be the router itself."""
        own = [router] if router.properties.get("external_gateway_info") is not None else []
        return own + self.referring_to(router, "router_id", ROUTER_GATEWAY)

    @functools.cached_property
    def routed(self) -> list[list[tuple[Node, Node]]]:
        """For each router, in the stack or not, its interfaces with their subnets."""
        found: dict[str, list[tuple[Node, Node]]] = {}
        for link, subnets in self._links:
            router, given = self.router_of(link), link.properties.get("router") or link.properties.get("router_id")
            key = router.name if router else f" {link.name if expressions.is_unknown(given) else given}"
            found.setdefault(key, []).extend((link, subnet) for subnet in subnets)
        return list(found.values())

    def interfaces(self, node: Node) -> list[Interface]:
        if self.nodes.get(node.name) is not node:
            return self._interfaces_of(node)
        if node.name not in self._interfaces:
            self._interfaces[node.name] = self._interfaces_of(node)
        return list(self._interfaces[node.name])

    def _interfaces_of(self, node: Node) -> list[Interface]:
        if not node.is_a(Trait.SERVER):
            return [self._interface(node, (), node.properties)]
        found, networks = [], node.properties.get("networks") or []
        for index, entry in enumerate(networks if isinstance(networks, list) else [networks]):
            ports = named_by(entry.get("port") if is_written_map(entry) else entry, self.nodes, PORT)
            found += self.interfaces(ports[0]) if ports else [self._interface(node, ("networks", index), entry)]
        return found

    @functools.cached_property
    def all_interfaces(self) -> list[Interface]:
        users = self.all(PORT, Trait.SERVER, *BALANCERS)
        return [each for node in users for each in self.interfaces(node) if each.owner is node]

    def volumes_of(self, server: Node) -> list[Any]:
        """The expressions that give the volumes which are attached to a server, by a mapping or by an attachment."""
        attachments = self.referring_to(server, "instance_uuid", ATTACHMENT)
        found = [attachment.properties.get("volume_id") for attachment in attachments]
        for mapping in filter(None, map(server.properties.get, MAPPING_KEYS)):
            entries = mapping if isinstance(mapping, list) else [mapping]
            found += [entry.get("volume_id") if is_written_map(entry) else entry for entry in entries]
        return [each for each in found if each]

    def servers_in_zone_of(self, net: Node) -> list[Node]:
        """The servers on a network, and on those that must share its zone since a server is on both."""
        edges = self._membership
        together = graph.reachable(edges, net.name) if net.name in edges else ()
        return [server for server in self.all(Trait.SERVER) if server.name in together]

    def server_of(self, owner: Node) -> Node | None:
        """The server that has an interface's owner as its port, or that is the owner itself."""
        return owner if owner.is_a(Trait.SERVER) else self._servers_by_port.get(owner.name)

    def spreading(self, server: Node) -> Node | None:
        """The innermost group around a server that spreads its members over zones."""
        return next((group for group in self._around(server) if group.zones), None)

    def kept_in_service(self, node: Node) -> dict[str, str]:
        """By each group around a node that has a min_in_service, the member that the node belongs to."""
        groups = (
            each.name for each in self._around(node) if any(rule.min_in_service for rule in each.batching.values())
        )
        return {group: node.name.removeprefix(f"{group}/").partition("/")[0] for group in groups}

    def empty_groups_on(self, subnet: Node) -> list[Node]:
        """The groups that have no server yet, and that refer to a subnet or its network."""
        ends = (subnet, self.net_of(subnet))
        names = {each.name for end in ends if end for each in (end, *self._around(end))}
        return [group for group in self._empty_groups if any(each.target in names for each in group.relationships)]

    def zones_named_for(self, server: Node) -> Iterator[tuple[Node, Any]]:
        """The server and those of its volumes that give a zone, each with the expression that does."""
        for node in (server, *named_by(self.volumes_of(server), self.nodes, VOLUME)):
            if zone := node.properties.get("availability_zone"):
                yield node, zone

    def is_routers(self, port: Node) -> bool:
        """Whether a port only stands for a router's end of a subnet."""
        return bool(self.referring_to(port, "port port_id", ROUTER_INTERFACE))

    def balancer_of(self, member: Node) -> Node | None:
        pool = self.first(member, "pool", *POOLS)
        return self.first(self.first(pool, "listener", *LISTENERS) or pool, "loadbalancer", *BALANCERS)

    def floating_of(self, balancer: Node) -> Node | None:
        """The floating address or the association that is to lead to a load balancer."""
        return next(iter(self.referring_to(balancer, "port_id", FLOATING_IP, ASSOCIATION)), None)

    @functools.cached_property
    def _links(self) -> list[tuple[Node, list[Node]]]:
        return [(link, self.subnets_behind(link)) for link in self.all(ROUTER_INTERFACE)]

    def _around(self, node: Node) -> Iterator[Node]:
        """The nested templates and groups that it is in, the innermost first."""
        name = node.name.rpartition("/")[0]
        while name in self.nodes:
            yield self.nodes[name]
            name = name.rpartition("/")[0]

    @functools.cached_property
    def _empty_groups(self) -> list[Node]:
        filled = {group.name for server in self.all(Trait.SERVER) for group in self._around(server)}
        return [group for group in self.all(Trait.GROUP) if group.name not in filled]

    @functools.cached_property
    def _servers_by_port(self) -> dict[str, Node]:
        return {each.owner.name: server for server in self.all(Trait.SERVER) for each in self.interfaces(server)}

    @functools.cached_property
    def _membership(self) -> dict[str, list[str]]:
        edges: dict[str, list[str]] = {}
        for server in self.all(Trait.SERVER):
            for net in (each.net for each in self.interfaces(server) if each.net):
                edges.setdefault(server.name, []).append(net.name)
                edges.setdefault(net.name, []).append(server.name)
        return edges

    def _index(self, target_type: str, keys: str, types: tuple[str, ...]) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self.all(*types):
            for target in self.named(node, keys, target_type):
                found.setdefault(target.name, []).append(node)
        return found

    def _interface(self, owner: Node, path: Path, entry: Any) -> Interface:
        fields: Mapping[str, Any] = entry if is_written_map(entry) else {"network": entry}
        fixed = fields.get("fixed_ips") or []
        fixed = fixed if isinstance(fixed, list) else [fixed]
        fixed = [each if is_written_map(each) else {"subnet": each} for each in fixed]
        names = [each[key] for each in (*fixed, fields) for key in NETWORK_KEYS if each.get(key)]
        addresses: list[tuple[Path, Any]] = [((*path, key), fields.get(key)) for key in ("fixed_ip", "vip_address")]
        addresses += [((*path, "fixed_ips", n, "ip_address"), each.get("ip_address")) for n, each in enumerate(fixed)]
        subnets = named_by(names, self.nodes, SUBNET)
        net = next(filter(None, (*map(self.net_of, subnets), *named_by(names, self.nodes, NET))), None)
        subnets = subnets or (self.subnets_of(net) if net else [])
        return Interface(owner, path, names, net, subnets, [(place, each) for place, each in addresses if each])


_latest: list[Layout] = []


def of(nodes: Nodes) -> Layout:
    """The layout of nodes that no longer change. The last is kept, since each review and each resource asks for it."""
    kept = next((each for each in _latest if each.nodes is nodes), None) or Layout(nodes)
    _latest[:] = [kept]
    return kept


def hints_of(properties: Mapping[str, Any]) -> Any:
    """A network's hints of zones. Templates from before Heat had the property give them in value_specs."""
    specs = properties.get("value_specs")
    older = specs.get("availability_zone_hints") if isinstance(specs, dict) else None
    return properties.get("availability_zone_hints") or older
