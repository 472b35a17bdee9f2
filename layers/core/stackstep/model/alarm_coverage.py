"""How many machines an alarm may come to watch, as far as that can be told before its stack runs."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from stackstep.model import alarm_rules, expressions
from stackstep.model.definition import Definition, Node, Placement
from stackstep.model.functions.conversions import SchemaError, convert_or_none
from stackstep.model.traits import Trait

_CHOOSING = ("resource_id", "matching_metadata", "query")


def most_machines(definition: Definition, alarm: Node) -> float:
    """A group that a policy scales counts at its largest. What only the running stack can tell counts as none."""
    given = {key: alarm.properties.get(key) for key in _CHOOSING}
    if not expressions.is_constant(given):
        return 0
    try:
        filters = alarm_rules.filters_of(expressions.constant(given))
    except SchemaError:  # the type's own check reports it
        return 0
    actions = [alarm.properties.get(key) for key in alarm_rules.ACTIONS.values()]
    scaled = {_group_of(policy) for policy in _policies_in(actions, definition.nodes)}
    if alarm_rules.MACHINE_ID in filters or (not filters and None in scaled):
        return 0
    servers = [each for each in definition.instances.values() if definition.nodes[each.node].is_a(Trait.SERVER)]
    if filters:
        servers = [each for each in servers if filters.items() <= _metering(definition.nodes[each.node]).items()]
    elif scaled:
        servers = [each for each in servers if scaled & {each.node, *each.copies}]

    growing = {_group_of(node) for node in definition.nodes.values() if node.is_a(Trait.SCALING_POLICY)}
    limits = {name: scale.highest for name, scale in definition.scales.items() if name in growing}
    # An alarm inside a group's member is taken to watch that member.
    own = {group for each in definition.instances_by_node[alarm.name] for group in each.copies}
    largest = {name: math.inf if limit is None else limit for name, limit in limits.items() if name not in own}
    sizes = {name: max(map(len, definition.scales[name].copies.values()), default=0) for name in largest}
    count = sum(_growth(server, largest, sizes) for server in servers)
    # An empty group has no member to look at, so one that the alarm scales is taken to be what it watches.
    return round(count or sum(largest[name] for name in largest if name in scaled and not sizes[name]), 6)


def _growth(server: Placement, largest: Mapping[str, float], sizes: Mapping[str, int]) -> float:
    return math.prod(largest[name] / sizes[name] for name in {server.node, *server.copies} if name in largest)


def _metering(server: Node) -> dict[str, str]:
    metadata = server.properties.get("metadata") or {}
    if isinstance(metadata, dict) and not expressions.is_call(metadata):
        metadata = {key: value for key, value in metadata.items() if expressions.is_constant(value)}
    known = expressions.constant(metadata) if expressions.is_constant(metadata) else {}
    return alarm_rules.metering_of(convert_or_none("map", known) or {})


def _policies_in(expression: Any, nodes: Mapping[str, Node]) -> Iterator[Node]:
    """The policies that it reads, also through the outputs of nested templates."""
    seen, pending = set(), [expression]
    while pending:
        for name in expressions.nodes_in(pending.pop()):
            if name in nodes and name not in seen:
                seen.add(name)
                pending.append(nodes[name].computed)
    return (nodes[name] for name in seen if nodes[name].is_a(Trait.SCALING_POLICY))


def _group_of(policy: Node) -> str | None:
    group: Any = policy.properties.get("auto_scaling_group_id")
    if expressions.is_call(group) and group[expressions.CALL] == "get_resource":
        group = group["args"][0]
    return group if isinstance(group, str) else None
