"""What a change loses for good, and the one rule for whether it may.

A type says what goes with it. `judge` adds that to a change, with the refusal of a protection or of a missing consent.
Every preview and every run passes its changes through it.
"""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from stackstep.model.consent import Consent, Protection
from stackstep.model.definition import Node
from stackstep.model.instance import Instance
from stackstep.model.lifecycle import DESTRUCTIVE, Action, Change, Loss, State

Loses = Callable[[Mapping[str, Any]], Sequence[Loss]]
"""Gives what is lost with a resource, from its properties as expressions."""
_WORDS = {Loss.MACHINE: "machine", Loss.DATA: "data", Loss.ADDRESS: "public address", Loss.SECRET: "generated secret"}
_KEEPS_MOST = ("Retain", "Snapshot", "Delete")


def always(*losses: Loss) -> Loses:
    return lambda properties: losses


def in_words(losses: Sequence[str]) -> str:
    return " and ".join(_WORDS[Loss(each)] for each in losses)


def deletion_policy(made_by: Node, wanted: Node | None) -> str:
    """The policy by which a resource goes. One that new files give holds too, if it keeps more."""
    if wanted is None or wanted.builtin != made_by.builtin:
        return made_by.deletion_policy
    return min(made_by.deletion_policy, wanted.deletion_policy, key=_KEEPS_MOST.index)


@dataclass(frozen=True)
class Subject:
    """The resource that a change would do away with."""

    record: Instance
    node: Node
    """The node that it was made by."""
    wanted: Node | None
    """The node of that name in the present files, if there is one."""
    holds: Sequence[Loss]
    """What its type says is lost with it."""


@dataclass(frozen=True)
class Guard:
    """What stands between a change and a loss."""

    stack: str = "STACK"
    protection: Protection = field(default_factory=Protection)
    consent: Consent | None = None
    """None if the request named no plan. It then does what it says."""
    component: str | None = None
    """For a component's stack: the protected node of `stack` that it belongs to."""


def judge(change: Change, subject: Subject, guard: Guard) -> Change:
    """The change, with what it loses and keeps, and why it may not be made, if it may not."""
    record, node = subject.record, subject.node
    # What is half installed has served nobody yet, unless it was there before the stack.
    if change.action not in DESTRUCTIVE or not (record.state is State.STARTED or record.meta.imported_as):
        return change
    policy = deletion_policy(node, subject.wanted)
    if node.external_id:
        return _guarded(replace(change, kept="Retain"), subject, guard)
    losses = {*subject.holds, *([Loss.DATA] if node.has_scripts else [])}
    if policy == "Retain":
        losses &= {Loss.SECRET}  # that is only in our own record
    change = replace(change, loses=tuple(sorted(losses)), kept="" if policy == "Delete" else policy)
    return _guarded(change, subject, guard)


def _guarded(change: Change, subject: Subject, guard: Guard) -> Change:
    name, protection = subject.record.id, guard.protection
    if subject.node.is_spare:  # a rollout made it only to delete it again
        return change
    if change.action is not Action.RESTORE:
        node = protection.over(subject.node.name)
        if node or (protection.is_whole and (change.loses or change.action is not Action.DELETE)):
            deed = f"{change.action} {name}" + (f" ({', '.join(change.causes)})" if change.causes else "")
            return replace(change, refusal=protected(guard.stack, deed, node or guard.component))
    if change.loses and guard.consent and not guard.consent.covers(subject.record.first_id):
        return replace(change, refusal=unplanned(name, change))
    return change


def protected(stack: str, deed: str, node: str | None = None) -> str:
    subject = f"{node} of {stack}" if node else f"Stack {stack}"
    command = f"stackstep protect --off -s {stack}" + (f" {shlex.quote(node)}" if node else "")
    return f"{subject} is protected, and this would {deed}. Lift that with: {command}"


def unplanned(name: str, change: Change) -> str:
    causes = f" ({', '.join(change.causes)})" if change.causes else ""
    return (
        f"This would {change.action} {name}{causes} and lose its {in_words(change.loses)}, which the plan did not list."
        " It is left as it is. Plan again, or ask for that with stackstep mark-unhealthy."
    )
