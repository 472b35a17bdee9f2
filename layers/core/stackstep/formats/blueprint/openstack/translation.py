"""Turns each of the plugin's nodes into a node of a built-in type, and adds those that relationships stand for."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from stackstep.formats.blueprint import operations
from stackstep.formats.blueprint.openstack import declarations, existing, networks, security, servers, volumes
from stackstep.formats.blueprint.openstack.declarations import Kind
from stackstep.formats.blueprint.openstack.stack import Joint, Resource, Stack, attribute
from stackstep.formats.blueprint.openstack.written import Setting, Settings, Written, place_of, values_of
from stackstep.formats.blueprint.resolver import Resolver
from stackstep.formats.document import Place
from stackstep.formats.sources import Target
from stackstep.model import expressions
from stackstep.model.definition import Facade, Node, Placement
from stackstep.model.references import instance_among
from stackstep.model.schema import TypeSchema

_TRANSLATORS: dict[Kind, Callable[[Written, Settings, Stack], Resource]] = {
    Kind.NETWORK: networks.network,
    Kind.SUBNET: networks.subnet,
    Kind.ROUTER: networks.router,
    Kind.PORT: networks.port,
    Kind.ADDRESS: networks.address,
    Kind.GROUP: security.group,
    Kind.RULE: security.rule,
    Kind.KEY_PAIR: security.key_pair,
    Kind.VOLUME: volumes.volume,
    Kind.SERVER: servers.server,
    Kind.SERVER_GROUP: servers.group,
}
_LABELS = ("id", "description", "project_id", "tenant_id")
"""Settings that are dropped where the built-in type lacks them. On AWS they would change nothing."""
_OF_COMPUTE = ("ip", "os_family", "install_agent", "cloudify_agent", "agent_config")
_LOGINS = ("agent_config", "cloudify_agent")


@dataclasses.dataclass(frozen=True)
class Translated:
    place: Place
    schema: TypeSchema | None
    properties: dict[str, Any]
    facade: Facade
    mappings: dict[str, operations.Mapping]
    external_id: str | None = None
    has_agent: bool = False


class Translation:
    def __init__(
        self,
        resolver: Resolver,
        places: Mapping[str, Place],
        properties: Mapping[str, dict[str, Any]],
        target: Target | None,
    ) -> None:
        self._catalog = resolver.catalog
        names = [name for name in places if declarations.declared_among(resolver.types_of(name))]
        written = {}
        for name in names:
            with places[name].findings.noting():
                written[name] = Written(name, places[name], properties[name], resolver)
        self._stack = Stack(written, target)
        self._devices: dict[str, Any] = {}
        for node in written.values():
            with node.place.findings.noting():
                self._join(node)
        self.nodes: dict[str, Translated] = {}
        for name, node in written.items():
            with node.place.findings.noting():
                self.nodes[name] = self._translate(node)
        self.failed = [name for name in names if name not in self.nodes]
        self.joints: dict[str, Joint] = {}
        """A joint has one instance for each of its source's."""
        for name, joint in self._stack.joints.items():
            if name in places:
                raise places[name].error(f"This name is needed for a relationship of {joint.source}. Take another.")
            if joint.source in self.nodes and joint.tie.target in self.nodes:
                self.joints[name] = joint
                self.nodes[name] = self._of_joint(joint)

    def is_reversed(self, source: str, target: str) -> bool:
        """Whether a relationship's target is to wait for its source."""
        nodes = self._stack.nodes
        server = nodes.get(target) if target in self.nodes and source in self.nodes else None
        if server is None or server.is_external or server.kind is not Kind.SERVER:
            return False
        return any(port.name == source for port, _ in servers.late_ports(server, self._stack))

    def waits(self, targets: Mapping[str, list[str]]) -> Iterator[tuple[str, str]]:
        """In Cloudify a node's relationships are established before its dependants begin."""
        yield from (pair for pair in self._stack.waits if all(name in self.nodes for name in pair))
        of_source: dict[str, list[str]] = {}
        for name, joint in self.joints.items():
            of_source.setdefault(joint.source, []).append(name)
        for name, needed in targets.items():
            if name not in self.joints:
                yield from ((name, joint) for source in needed for joint in of_source.get(source, ()))

    def with_logins(self, nodes: Mapping[str, Node]) -> dict[str, Node]:
        """Show a server's key and password if a plugin works on it. Ansible's logs in with them."""
        found = dict(nodes)
        for name in _worked_on_by_plugins(nodes) & self._stack.nodes.keys() & nodes.keys():
            facade, written = self.nodes[name].facade, self._stack.nodes[name].properties
            logins = {key: written[key] for key in _LOGINS if key in written}
            found[name] = replace(nodes[name], facade=replace(facade, properties=facade.properties | logins))
        return found

    def check_pairs(self, placements: Mapping[str, Placement]) -> None:
        """Refuse instances that would have to share what only one can hold, before any is made."""
        by_node: dict[str, list[Placement]] = {name: [] for name in self.nodes}
        for placement in placements.values():
            by_node.setdefault(placement.node, []).append(placement)
        for holder, held, tie in self._stack.exclusive:
            if holder in self.failed or held in self.failed:
                continue
            meant = [instance_among(by_node[held], placements, [each]) for each in by_node[holder]]
            if None in meant or len(set(meant)) < len(meant):
                raise tie.place.error(
                    f"Each instance of {holder} needs a {held} of its own, and there would be {len(by_node[holder])}"
                    f" of {holder} and {len(by_node[held])} of {held}. Put both in one scaling group, and scale that."
                )

    def _join(self, node: Written) -> None:
        for tie in node.ties:
            has_scripts = any(
                each.implementation
                for side in ("source_interfaces", "target_interfaces")
                for each in operations.merge_interfaces([], tie.place[side]).values()
            )
            if has_scripts and tie.name == "port_connected_to_server":
                cause = "The port is made before its server. Move these operations to a server_connected_to_port."
                raise tie.place.error(cause, "unsupported")
        if node.kind in (Kind.SUBNET, Kind.PORT):
            networks.join(node, self._stack)
        elif node.kind is Kind.SERVER:
            self._devices |= volumes.attach_to(node, self._stack)

    def _translate(self, node: Written) -> Translated:
        if node.is_external:
            resource = existing.resource(node, self._stack)
        elif node.kind not in _TRANSLATORS:
            cause = f"Name one by use_external_resource, and say what it means: stackstep catalog set {node.kind}"
            raise node.place["type"].error(f"{declarations.not_translated(node.type)} {cause}", "unsupported")
        else:
            resource = _TRANSLATORS[node.kind](node, dict(node.settings), self._stack)
        schema = self._catalog[resource.builtin] if resource.builtin else None
        rules = (schema.properties or {}) if schema else {}
        settings = {key: each for key, each in resource.settings.items() if key in rules or key not in _LABELS}
        for key in [key for key in settings if key not in rules]:
            cause = f"{node.name} becomes {resource.builtin}, which has nothing for '{key}'. Leave it out."
            node.place.findings.note(settings.pop(key).place.error(cause, "unknown_property"))
        if node.is_partly_unknown and not node.is_external:
            required = (key for key, rule in rules.items() if rule.required)
            settings = dict.fromkeys(required, Setting(expressions.UNKNOWN, node.place)) | settings
        return Translated(
            place_of(node.place, settings),
            schema,
            values_of(settings) | _own_properties(node),
            Facade(_shown_properties(node), self._runtime_properties(node, resource, schema)),
            node.scripts,
            resource.external_id,
            has_agent=node.kind is Kind.SERVER and servers.has_agent(node),
        )

    def _runtime_properties(self, node: Written, resource: Resource, schema: TypeSchema | None) -> dict[str, Any]:
        """What the plugin sets, beyond the attributes that the built-in type has under the same names."""
        identity = self._stack.reference(node) if schema or not node.identity else node.identity.value
        name = node.settings.get("name") if node.is_external else resource.settings.get("name")
        if name is None and schema and "name" in (schema.attributes or ()):
            known_as = attribute(node, "name")
        else:
            known_as = name.value if name else identity
        found = {"id": identity, "name": known_as, "type": node.kind.value}
        found |= {f"external_{key}": value for key, value in found.items()}
        if node.kind is Kind.VOLUME:
            found["device_name"] = self._devices.get(node.name)
        return found | resource.runtime_properties

    def _of_joint(self, joint: Joint) -> Translated:
        place = joint.tie.place.holding({"type": joint.builtin})
        return Translated(place, self._catalog[joint.builtin], values_of(joint.settings), Facade(), {})


def _worked_on_by_plugins(nodes: Mapping[str, Node]) -> set[str]:
    """The nodes that have a plugin's operation, and both ends of the relationships that have one."""
    found = set()
    for name, node in nodes.items():
        if any(each.plugin for each in node.operations.values()):
            found.add(name)
        for link in node.relationships:
            if any(each.plugin for each in (*link.source_operations.values(), *link.target_operations.values())):
                found |= {name, link.target}
    return found


def _own_properties(node: Written) -> dict[str, Any]:
    """Those that a derived type adds, so that an update sees them change. No built-in type takes one for its own."""
    known = {*node.plugin_properties, *_OF_COMPUTE}
    return {f"own {name}": value for name, value in node.properties.items() if name not in known}


def _shown_properties(node: Written) -> dict[str, Any]:
    """Without what logs in to OpenStack or to a server, whose secrets need not exist."""
    shown: dict[str, Any] = node.properties | {name: {} for name in declarations.CREDENTIALS}
    for name in _LOGINS:
        if isinstance(shown.get(name), dict):
            shown[name] = {key: value for key, value in shown[name].items() if key not in ("key", "password")}
    return shown
