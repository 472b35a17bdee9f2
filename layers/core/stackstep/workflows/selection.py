"""The three filters by which a workflow picks its instances."""

from collections.abc import Mapping
from typing import Any

from stackstep.model.definition import Definition
from stackstep.model.errors import InvalidInput, unknown
from stackstep.model.schema import Property

_NAME = Property("string")
FILTERS = {
    "type_names": Property("list", "Only instances of these types or their subtypes.", default=[], items=_NAME),
    "node_ids": Property("list", "Only instances of these nodes.", default=[], items=_NAME),
    "node_instance_ids": Property("list", "Only these instances.", default=[], items=_NAME),
}


def select(definition: Definition, parameters: Mapping[str, Any]) -> set[str]:
    """The instances that pass every filter. A filter that picks nothing is a mistake, so it is refused."""
    types, nodes, instances = (set(parameters.get(name) or ()) for name in FILTERS)
    known_types = {name for node in definition.nodes.values() for name in node.type_hierarchy}
    for kind, given, known in (
        ("type", types, known_types),
        ("node", nodes, set(definition.nodes)),
        ("instance", instances, set(definition.instances)),
    ):
        if wrong := given - known:
            raise InvalidInput(unknown(kind, min(wrong), known))
    selected = {
        placement.id
        for placement in definition.instances.values()
        if (not types or not types.isdisjoint(definition.nodes[placement.node].type_hierarchy))
        and (not nodes or placement.node in nodes)
        and (not instances or placement.id in instances)
    }
    if not selected and (types or nodes or instances):
        raise InvalidInput("No instance passes all the filters: type_names, node_ids and node_instance_ids intersect.")
    return selected
