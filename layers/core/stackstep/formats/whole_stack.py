"""The checks that need a whole stack, alike for both formats."""

import collections
import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from stackstep.formats.document import Place
from stackstep.formats.quotes import Quotes
from stackstep.formats.sources import Sources, Target
from stackstep.model import expressions, graph, limits, time_limit
from stackstep.model.alarm_rules import MAX_MACHINES, most_machines, too_many
from stackstep.model.definition import Definition, Node, Scale
from stackstep.model.errors import unknown
from stackstep.model.schema import BILLED, NOTE, UNMET, WARNING, Catalog, Nodes, Path, Remark, TypeSchema
from stackstep.model.traits import Trait

Review = Callable[[Nodes], Iterable[Remark]]


class Precedent:
    """Says whether a stack already has a property that cannot be done as written, and so may keep it."""

    def __init__(self, sources: Sources, target: Target | None) -> None:
        self._is_checked_later = sources.is_checked_later
        self._before: Nodes = target.previous.nodes if target and target.previous else {}
        self._remarks = functools.cache(self._review_before)

    def allows(self, review: Review, remark: Remark, nodes: Nodes) -> bool:
        """A resource may keep the value that it has. A new member of a group may follow the other members."""
        if self._is_checked_later:
            return True
        earlier = self._remarks(review).get(_kind_of(remark), {})
        if remark.node not in self._before:
            return bool(earlier)
        return _value_at(nodes[remark.node].properties, remark.path) in earlier.get(remark.node, ())

    def _review_before(self, review: Review) -> dict[tuple[str, ...], dict[str, list[Any]]]:
        """By kind of remark and by node, the values that the stack has now."""
        found: dict[tuple[str, ...], dict[str, list[Any]]] = collections.defaultdict(dict)
        for remark in review(self._before) if self._before else ():
            if remark.code == UNMET:
                value = _value_at(self._before[remark.node].properties, remark.path)
                found[_kind_of(remark)].setdefault(remark.node, []).append(value)
        return found


def _kind_of(remark: Remark) -> tuple[str, ...]:
    """Neither a member's number nor a place in a list counts."""
    family = re.sub(r"/\d+(?=/|$)", "/*", remark.node)
    return (family, remark.message, *(step for step in remark.path if isinstance(step, str)))


def _value_at(value: Any, path: Path) -> Any:
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):  # a function gives the rest
            break
    return value


def resolve_names(catalog: Catalog, nodes: Nodes, refer: Callable[[str], Any]) -> dict[str, Node]:
    """The nodes, with a reference wherever one gives the name of another. `refer` writes the format's reference."""
    resolved = dict(nodes)
    for resolve in dict.fromkeys(schema.resolve_names for schema in _schemas(catalog, nodes) if schema.resolve_names):
        resolved |= {name: replace(resolved[name], properties=new) for name, new in resolve(resolved, refer).items()}
    return resolved


def unwritten_needs(catalog: Catalog, nodes: Nodes, targets: Mapping[str, list[str]]) -> Iterator[tuple[str, str]]:
    """Pairs of which the first must wait for the second, though the file does not say so. They go in `targets`."""
    for needs in dict.fromkeys(schema.needs for schema in _schemas(catalog, nodes) if schema.needs):
        yield from where_possible(list(needs(nodes)), targets)


def where_possible(waits: Iterable[tuple[str, str]], targets: Mapping[str, list[str]]) -> Iterator[tuple[str, str]]:
    """Those of the pairs that are new and make no cycle. They go in `targets`."""
    for name, needed in waits:
        if needed != name and needed not in targets[name] and name not in graph.reachable(targets, needed):
            targets[name].append(needed)
            yield name, needed


def review(catalog: Catalog, nodes: Nodes, place_of: Callable[[str], Place], precedent: Precedent) -> dict[str, Node]:
    """Note mistakes and warnings, and return the nodes with what a plan says of each."""
    reviewed, quotes = dict(nodes), Quotes(place_of)
    of_types = dict.fromkeys(each for schema in _schemas(catalog, nodes) for each in schema.stack_reviews)
    reviews: list[Review] = [functools.partial(_beyond_limits, catalog), *of_types]
    for each in reviews:
        time_limit.check()
        for remark in each(nodes):
            name, path, message, code, quote = remark
            place, node = place_of(name)["properties"].at(path), reviewed[name]
            if code == BILLED:
                reviewed[name] = replace(node, billed=tuple(dict.fromkeys((*node.billed, message))))
            elif code == NOTE:
                reviewed[name] = replace(node, notes=(*node.notes, message))
            elif code == WARNING and quote:
                quotes.warn(remark, quote)
            elif code == WARNING:
                place.warn(message)
            elif code == UNMET and precedent.allows(each, remark, nodes):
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


def check_alarms(
    definition: Definition, sources: Sources, target: Target | None, place_of: Callable[[str], Place]
) -> None:
    """As with a property that cannot be done as written, a stack that has such an alarm already may keep it."""
    previous = target.previous if target else None
    for alarm in definition.nodes.values():
        most = most_machines(definition, alarm) if alarm.is_a(Trait.ALARM) else 0
        if most <= MAX_MACHINES:
            continue
        place, cause = place_of(alarm.name), too_many("any number" if math.isinf(most) else math.ceil(most))
        before = previous.nodes.get(alarm.name) if previous else None
        if sources.is_checked_later or (previous and before and most_machines(previous, before) > MAX_MACHINES):
            place.warn(f"Only a stack that has this already may keep it. {cause}")
        else:
            place.findings.note(place.error(cause, "unsupported"))


def _schemas(catalog: Catalog, nodes: Nodes) -> list[TypeSchema]:
    return [catalog[name] for name in dict.fromkeys(node.builtin for node in nodes.values()) if name]
