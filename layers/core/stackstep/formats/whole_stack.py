"""Lets built-in types look at a whole stack, alike for both formats."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from stackstep.formats.document import Place
from stackstep.formats.precedent import Precedent, Review
from stackstep.model import expressions, graph, limits
from stackstep.model.definition import Node, Scale
from stackstep.model.errors import unknown
from stackstep.model.schema import BILLED, NOTE, UNMET, WARNING, Catalog, Nodes, Remark, TypeSchema
from stackstep.model.traits import Trait


def resolve_names(catalog: Catalog, nodes: Nodes, refer: Callable[[str], Any]) -> dict[str, Node]:
    """The nodes, with a reference wherever one gives the name of another. `refer` writes the format's reference."""
    resolved = dict(nodes)
    for resolve in dict.fromkeys(schema.resolve_names for schema in _schemas(catalog, nodes) if schema.resolve_names):
        resolved |= {name: replace(resolved[name], properties=new) for name, new in resolve(resolved, refer).items()}
    return resolved


def unwritten_needs(catalog: Catalog, nodes: Nodes, targets: Mapping[str, list[str]]) -> Iterator[tuple[str, str]]:
    """Pairs of which the first must wait for the second, though the file does not say so. They go in `targets`."""
    for needs in dict.fromkeys(schema.needs for schema in _schemas(catalog, nodes) if schema.needs):
        for name, needed in list(needs(nodes)):
            if needed != name and needed not in targets[name] and name not in graph.reachable(targets, needed):
                targets[name].append(needed)
                yield name, needed


def review(catalog: Catalog, nodes: Nodes, place_of: Callable[[str], Place], precedent: Precedent) -> dict[str, Node]:
    """Note mistakes and warnings, and return the nodes with what a plan says of each."""
    reviewed = dict(nodes)
    of_types = dict.fromkeys(each for schema in _schemas(catalog, nodes) for each in schema.stack_reviews)
    reviews: list[Review] = [functools.partial(_beyond_limits, catalog), *of_types]
    for each in reviews:
        for remark in each(nodes):
            name, path, message, code = remark
            place, node = place_of(name)["properties"].at(path), reviewed[name]
            if code == BILLED:
                reviewed[name] = replace(node, billed=tuple(dict.fromkeys((*node.billed, message))))
            elif code == NOTE:
                reviewed[name] = replace(node, notes=(*node.notes, message))
            elif code == WARNING:
                place.warn(message)
            elif code == UNMET and precedent.excuses(each, remark, nodes):
                place.warn(f"Only a stack that has this already may keep it. {message}")
            else:
                place.findings.note(place.error(message, "unsupported" if code == UNMET else code))
    return reviewed


def _beyond_limits(catalog: Catalog, nodes: Nodes) -> Iterator[Remark]:
    for node in nodes.values():
        if node.builtin and not node.external_id and node.computed is None:
            for breach in limits.breaches(catalog[node.builtin], node.properties):
                yield Remark(node.name, breach.path, breach.cause, UNMET)


def check_policies(nodes: Nodes, scales: Mapping[str, Scale], place_of: Callable[[str], Place]) -> None:
    """Note each scaling policy that plainly names no group."""
    for node in (node for node in nodes.values() if node.is_a(Trait.SCALING_POLICY)):
        group: Any = node.properties.get("auto_scaling_group_id")
        if expressions.is_call(group) and group[expressions.CALL] == "get_resource":
            group = group["args"][0]
            if "OS::stack_id" in (nodes[group].computed or ()):  # a nested template may stand for a group
                continue
        if isinstance(group, str) and group not in scales:
            place = place_of(node.name)["properties"]["auto_scaling_group_id"]
            place.findings.note(place.error(unknown("group that scales", group, scales), "unknown_name"))


def _schemas(catalog: Catalog, nodes: Nodes) -> list[TypeSchema]:
    return [catalog[name] for name in dict.fromkeys(node.builtin for node in nodes.values()) if name]
