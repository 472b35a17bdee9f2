"""Decides what a workflow does to one instance, and what that loses. Every preview and the run call `decide`."""

import dataclasses
from collections.abc import Container
from dataclasses import dataclass

from stackstep.engine.changes import diff
from stackstep.engine.evaluation.scope import Scope
from stackstep.model import losses
from stackstep.model.definition import Node
from stackstep.model.instance import Instance
from stackstep.model.lifecycle import Action, Change, State
from stackstep.model.losses import Guard, Subject
from stackstep.resources.registry import held_by


@dataclass(frozen=True)
class Terms:
    """What the request lets a change do."""

    guard: Guard
    may_reinstall: bool = False
    """It may reinstall a node because an attribute that its scripts read has changed."""
    keeps_healthy: bool = False
    """It keeps an installed resource that holds anything of value, where it would replace it."""
    seeded: Container[str] = ()
    """The volumes that it makes again from a snapshot."""


def decide(scope: Scope, record: Instance, planned: Change | None, terms: Terms) -> Change:
    """`planned` is what follows from the files and the request alone. The rest depends on the properties' values.

    A run calls it when the instance's task starts. A preview's scope takes what is yet to be made as unknown.
    """
    if planned and planned.action in (Action.REINSTALL, Action.DELETE):
        change = planned
    else:
        found = diff.compare(
            scope,
            record,
            may_reinstall=terms.may_reinstall,
            keeps_healthy=terms.keeps_healthy,
            is_seeded=record.id in terms.seeded,
        )
        change = _merged(planned, found)
    wanted = scope.definition.node_of(record.id) if record.id in scope.definition.instances else None
    if not record.exists:
        return change
    made_by = scope.definition
    if record.revision != scope.stack.revision:
        made_by = scope.store.stacks.definition(scope.stack.at(record.revision))
    node = made_by.node_of(record.id)
    change = losses.judge(change, Subject(record, node, wanted, held_by(made_by, node)), terms.guard)
    return dataclasses.replace(change, restriction=_restriction(wanted, record, change))


def _merged(planned: Change | None, found: Change) -> Change:
    if planned is None or found.action not in (Action.KEEP, Action.UPDATE):
        return found
    if planned.action is Action.UPDATE:
        followed = found.causes if found.action is Action.UPDATE else ()
        return Change(Action.UPDATE, tuple(dict.fromkeys([*planned.causes, *followed])), restarts=found.restarts)
    if found.action is Action.KEEP:
        return dataclasses.replace(found, causes=(*planned.causes, *found.causes))
    return found


def _restriction(node: Node | None, record: Instance, change: Change) -> str:
    """Heat's reason, if the environment's restricted_actions forbid this change to something that was installed."""
    deed = {Action.UPDATE: "update", Action.REPLACE: "replace"}.get(change.action)
    is_forbidden = node and deed in node.restricted and record.state is State.STARTED
    return f"{deed} is restricted for resource." if is_forbidden else ""
