"""What can be told about a change from the two definitions alone. The rest takes values, and is judged as it runs."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from stackstep.model import expressions, graph
from stackstep.model.definition import Node, Relationship
from stackstep.model.instance import UNFINISHED
from stackstep.model.lifecycle import HALF_REMOVED, UPDATE_OPERATIONS, State, Verdict
from stackstep.workflows.standing import Standing

RELINKED = "relationships"
"""The cause of a change that only unlinks and establishes."""


def can_update(node: Node) -> bool:
    return any(operation in node.operations for operation in UPDATE_OPERATIONS)


class Comparison:
    def __init__(self, standing: Standing, parameters: Mapping[str, Any], *, is_new_change: bool = False) -> None:
        self._is_new_change = is_new_change
        self._standing = standing
        self._wanted = standing.definition
        self._records = standing.instances
        self.updates: dict[str, list[str]] = {}
        """The instances whose update scripts are to run, each with the causes."""
        self.skipped: dict[str, list[str]] = {}
        """Those that have changed, and that skip_reinstall leaves as they are."""
        self._reinstalls: dict[str, list[str]] = {}
        for name in self._wanted.instances:
            if self._records[name].exists:
                self._sort(name, may_reinstall=not parameters.get("skip_reinstall"))

    def reinstalls(self, also: Iterable[str] = ()) -> dict[str, list[str]]:
        """With all that they contain, each with the causes."""
        found = {name: ["asked for"] for name in also if self._records[name].exists} | self._reinstalls
        for name in list(found):
            found = {inner: [f"in {name}"] for inner in self.contents(name) if self._records[inner].exists} | found
        return found

    def contents(self, instance: str) -> set[str]:
        return graph.reachable(self._contained, instance)

    @property
    def in_the_way(self) -> set[str]:
        """Removed instances that hold what another is about to take, with the removed ones that depend on them."""
        standing = self._standing
        wanted = {claim for node in self._wanted.nodes.values() for claim in node.claims}
        leftovers = set(standing.leftovers)
        holders = {
            name for name in leftovers if not wanted.isdisjoint(standing.definition_of(name).node_of(name).claims)
        }
        order = standing.removal_order() if holders else {}
        return leftovers & holders.union(*(graph.reachable(order, name) for name in holders))

    def relinks(self, instance: str) -> tuple[set[str], set[str]]:
        """The targets to unlink from, and those to establish. If any link to a target differs, all are made again."""
        before, after = self._standing.definition_of(instance).links_of(instance), self._wanted.links_of(instance)
        undone = set(self._records[instance].unlinked)
        differing = {target for target in (*before, *after) if before.get(target) != after.get(target)}
        differing |= {target for target in before.keys() & after.keys() if self._is_outdated(target, after[target])}
        wanted = {*differing, *undone, *self._records[instance].linking} & after.keys()
        return (differing & before.keys()) - undone, wanted

    def _is_outdated(self, target: str, links: Mapping[str, Relationship]) -> bool:
        """Whether scripts made the links to something that is replaced, or from attributes that may be updated."""
        ruling = self._standing.forecast.get(target)
        if ruling is None or not (inputs := [script.inputs for link in links.values() for script in link.scripts]):
            return False
        if ruling.verdict is Verdict.UPDATE and ruling.causes != (RELINKED,):
            return self._wanted.instances[target].node in expressions.nodes_in(inputs)
        return ruling.verdict in (Verdict.REPLACE, Verdict.RESTORE)

    @functools.cached_property
    def _contained(self) -> dict[str, list[str]]:
        containers = {name: self._standing.definition_of(name).container_of(name) for name in self._records}
        return graph.reverse({name: [outer] if outer in containers else [] for name, outer in containers.items()})

    def _sort(self, name: str, *, may_reinstall: bool) -> None:
        record, before = self._records[name], self._standing.definition_of(name)
        old, new = before.node_of(name), self._wanted.node_of(name)
        if record.is_condemned and not (self._is_new_change and record.state is State.STARTED):
            self._reinstalls[name] = ["an unfinished reinstall"]
            return
        if before.is_plain(name) and self._wanted.is_plain(name):
            return
        properties, operations = _differing(old.properties, new.properties), _differing(old.operations, new.operations)
        fixed = [key for key in properties if new.in_place.get(key) is False]
        fixed += ["type"] * ((old.type, old.builtin) != (new.type, new.builtin))
        fixed += ["container"] * (before.container_of(name) != self._wanted.container_of(name))
        fixed += ["an unfinished uninstall"] * (record.state in HALF_REMOVED)
        if record.state is not State.STARTED:  # nothing half installed is changed in place
            fixed += [key for key in properties if new.in_place.get(key)]
            fixed += [RELINKED] * (before.links_of(name) != self._wanted.links_of(name))
        causes = [key for key in properties if key not in new.in_place]
        causes += [f"operation {operation.rpartition('.')[2]}" for operation in operations]
        if not fixed and record.state is State.STARTED and can_update(new):
            if causes := causes or record.memo.get(UNFINISHED, []):
                self.updates[name] = causes
        elif fixed or (causes and may_reinstall):
            self._reinstalls[name] = fixed + causes
        elif causes:
            self.skipped[name] = causes


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [key for key in {**old, **new} if old.get(key) != new.get(key)]
