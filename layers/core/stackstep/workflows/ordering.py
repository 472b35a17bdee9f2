"""Puts instances' steps in dependency order."""

from collections.abc import Callable

from stackstep.model import graph
from stackstep.model.definition import Definition
from stackstep.model.plan import Plan, Task


def targets_first(definition: Definition) -> dict[str, list[str]]:
    return {placement.id: placement.prerequisites for placement in definition.instances.values()}


def sources_first(definition: Definition) -> dict[str, list[str]]:
    return graph.reverse(targets_first(definition))


def arrange(order: dict[str, list[str]], task_of: Callable[[str], Task]) -> Plan:
    """A plan in which an instance without steps stays only if it passes on an order between others."""
    tasks: dict[str, Task] = {}
    for instance in graph.in_order(order):
        task = task_of(instance)
        after = tuple(other for other in order[instance] if other in tasks)
        if task.steps or after:
            tasks[instance] = Task(task.steps, after, task.action)
    needed: set[str] = set()
    for instance, task in reversed(tasks.items()):
        if task.steps or instance in needed:
            needed.update((instance, *task.after))
    return Plan({instance: task for instance, task in tasks.items() if instance in needed})
