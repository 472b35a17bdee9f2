"""Puts instances' steps in dependency order."""

import functools
import itertools
from collections.abc import Callable, Container, Mapping
from typing import Any

from msgspec.structs import replace

from stackstep.model import graph
from stackstep.model.definition import Definition, Node
from stackstep.model.plan import Plan, Sleep, Step, Task

_LARGE = 100
"""Up to this many instances keep the order of their indexes, since one query may cover them in any order."""


def in_turns(definition: Definition, action: str, unbatched: Container[str] = ()) -> dict[str, list[str]]:
    """Targets first, and each of a group's batches after the one before it."""
    order = dict(definition.prerequisites)
    firm = None
    for name, placement in definition.instances.items():
        node = definition.nodes[placement.node]
        awaited = [
            *(node.turns[action].after if action in node.turns and name not in unbatched else ()),
            *(node.follows if action == "UPDATE" else ()),
        ]
        if awaited:
            firm = firm or {(source, target) for source, targets in order.items() for target in targets}
            others = (other.id for each in awaited for other in definition.instances_by_node[each])
            order[name] = list(dict.fromkeys([*order[name], *others]))
    return order if firm is None else graph.without_cycles(order, firm)


def pause_of(node: Node, action: str) -> list[Step]:
    return [Sleep(turn.pause)] if (turn := node.turns.get(action)) and turn.pause else []


def sources_first(definition: Definition) -> dict[str, list[str]]:
    return graph.reverse(definition.prerequisites)


def order_asked_for(definition: Definition, parameters: Mapping[str, Any]) -> dict[str, list[str]]:
    if parameters.get("reverse_order"):
        return sources_first(definition)
    is_ordered = parameters.get("run_by_dependency_order")
    return definition.prerequisites if is_ordered else {instance: [] for instance in definition.instances}


def arrange(order: dict[str, list[str]], task_of: Callable[[str], Task]) -> Plan:
    """Make a plan in this order. An instance with no steps is kept only if it carries an order between others."""
    tasks: dict[str, Task] = {}
    for instance in graph.in_order(order):
        task = task_of(instance)
        after = tuple(other for other in order[instance] if other in tasks)
        if task.steps or after:
            tasks[instance] = replace(task, after=after)
    needed: set[str] = set()
    for instance, task in reversed(tasks.items()):
        if task.steps or instance in needed:
            needed.update((instance, *task.after))
    return Plan({instance: task for instance, task in tasks.items() if instance in needed})


def large_nodes_by_id(plan: Plan, definition: Definition) -> Plan:
    """Where very many instances of a scripted node start together, start them in the order of their ids.

    Those that a runner claims then have their runtime properties side by side in the table, for one query to read.
    """

    def peers(name: str) -> object:
        node = definition.node_of(name) if name in definition.instances else None
        return (node.name, plan.tasks[name].after) if node and not node.builtin else name

    groups = (list(group) for _, group in itertools.groupby(plan.tasks, peers))
    names = [name for group in groups for name in (sorted(group) if len(group) > _LARGE else group)]
    if names == list(plan.tasks):
        return plan
    places = {name: place for place, name in enumerate(names)}

    @functools.cache
    def in_place(after: tuple[str, ...]) -> tuple[str, ...]:  # so that a claim's arrivals at a gate are one write
        return tuple(sorted(after, key=places.__getitem__))

    return replace(
        plan, tasks={name: replace(plan.tasks[name], after=in_place(plan.tasks[name].after)) for name in names}
    )
