"""A plan: each instance's steps, and which instances it waits for."""

import functools
from enum import StrEnum
from typing import Any

from msgspec import Struct

from stackstep.model import graph
from stackstep.model.definition import Side
from stackstep.model.lifecycle import State


class Phase(StrEnum):
    """The parts of a run, each a named state of the workflow machine."""

    QUEUE = "queue"
    CREATE = "create"
    INSTALL = "install"
    ROLLBACK = "rollback"
    UNINSTALL = "uninstall"
    STOP = "stop"
    """The first half of a restart."""
    OPERATE = "operate"
    REMOVE = "remove"


class Pair(Struct, frozen=True, array_like=True):
    """One end's operation for one link between two instances."""

    relationship: int
    target: str
    side: Side


class Step(Struct, frozen=True, omit_defaults=True):
    """Enter a state, say something, run an operation, say something, leave in a state. Each part is optional."""

    enter: State | None = None
    opening: str = ""
    operation: str = ""
    pairs: tuple[Pair, ...] = ()
    """For a relationship operation, the calls that run at once."""
    closing: str = ""
    leave: State | None = None
    ignore_failure: bool = False


class Task(Struct, frozen=True, omit_defaults=True):
    """One instance's share of a plan."""

    steps: tuple[Step, ...] = ()
    after: tuple[str, ...] = ()
    action: str = ""
    """Heat's name for what the steps amount to, if they change the instance's status."""


class Routes:
    """A plan's order as numbered gates. Tasks that wait for the same instances stand behind one gate."""

    END = 0
    """The gate that every task arrives at, or is excused from when it can no longer start."""

    def __init__(self, tasks: dict[str, Task]) -> None:
        waiting: dict[tuple[str, ...], list[str]] = {}
        for instance, task in tasks.items():
            if task.after:
                waiting.setdefault(task.after, []).append(instance)
        self.members = [{member: place for place, member in enumerate(group)} for group in (tasks, *waiting)]
        self.behind = [[], *waiting.values()]
        self.gates_after: dict[str, list[int]] = {instance: [] for instance in tasks}
        for gate, members in enumerate(self.members):
            for member in members:
                self.gates_after[member].append(gate)
        self.dependants = graph.reverse({instance: task.after for instance, task in tasks.items()})


class Plan(Struct, frozen=True, omit_defaults=True, dict=True):
    tasks: dict[str, Task]
    """By instance, each after all that it waits for."""
    inputs: dict[str, Any] = {}
    """Given to every script, over its own."""

    @functools.cached_property
    def routes(self) -> Routes:
        return Routes(self.tasks)
