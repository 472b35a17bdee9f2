"""Decides what a workflow does to one instance, and what that loses. Every preview and the run call `decide`."""

import dataclasses
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from stackstep.engine.changes import read_attributes
from stackstep.engine.evaluation.scope import Scope
from stackstep.model import expressions, losses, time_limit
from stackstep.model.definition import Node
from stackstep.model.expressions import UnknownValue
from stackstep.model.instance import Instance
from stackstep.model.lifecycle import CREATE, HALF_REMOVED, UNHEALTHY, Action, Change, State
from stackstep.model.losses import Guard, Subject
from stackstep.model.schema import Property, conform
from stackstep.model.snapshots import FROM_SNAPSHOT, CopyState
from stackstep.resources.base import Context, ResourceType
from stackstep.resources.registry import held_by
from stackstep.workflows.comparison import can_update


@dataclass(frozen=True)
class Terms:
    """What the request lets a change do."""

    guard: Guard
    may_reinstall: bool = False
    """It may reinstall a node because an attribute that its scripts read has changed."""
    keeps_healthy: bool = False
    """It keeps an installed resource that holds anything of value, where it would replace it."""
    seeded: Container[str] = ()
    """The volumes that a restore makes again. Only one that it has made from the snapshot is kept."""


def decide(scope: Scope, record: Instance, planned: Change | None, terms: Terms) -> Change:
    """`planned` is what follows from the files and the request alone. The rest depends on the properties' values.

    A run calls it when the instance's task starts. A preview's scope takes what is yet to be made as unknown.
    """
    time_limit.check()
    if planned and planned.action in (Action.REINSTALL, Action.DELETE):
        change = planned
    else:
        change = _merged(planned, _by_values(scope, record, terms))
    wanted = scope.definition.node_of(record.id) if record.id in scope.definition.instances else None
    if not record.exists:
        return change
    made_by = scope.made_by(record)
    node = made_by.node_of(record.id)
    change = losses.judge(change, Subject(record, node, wanted, held_by(made_by, node)), terms.guard)
    return replace(change, restriction=_restriction(wanted, record, change))


def _merged(planned: Change | None, found: Change) -> Change:
    if planned is None or found.action not in (Action.KEEP, Action.UPDATE):
        return found
    if planned.action is Action.UPDATE:
        followed = found.causes if found.action is Action.UPDATE else ()
        return Change(Action.UPDATE, tuple(dict.fromkeys([*planned.causes, *followed])), restarts=found.restarts)
    if found.action is Action.KEEP:
        return replace(found, causes=(*planned.causes, *found.causes))
    return found


def _restriction(node: Node | None, record: Instance, change: Change) -> str:
    """Heat's reason, if the environment's restricted_actions forbid this change to something that was installed."""
    deed = {Action.UPDATE: "update", Action.REPLACE: "replace"}.get(change.action)
    is_forbidden = node and deed in node.restricted and record.state is State.STARTED
    return f"{deed} is restricted for resource." if is_forbidden else ""


def _by_values(scope: Scope, record: Instance, terms: Terms) -> Change:
    """The change that follows from comparing the applied properties with the values that they would have now."""
    definition, is_seeded = scope.definition, record.id in terms.seeded
    if not definition.node_of(record.id).builtin:
        return _follow(scope, record, terms) if record.exists else Change(Action.CREATE)
    # What an unfinished restore has made must not displace the volume with the newer data.
    is_abandoned = not is_seeded and CopyState(record).restored_in > scope.stack.settled
    way_back = _way_back(scope, record, is_seeded=False) if is_abandoned else None
    if way_back:
        return way_back
    difference = _Difference(scope, record, is_seeded=is_seeded) if record.exists else None
    is_installed = record.state is State.STARTED
    if difference and record.meta.is_unhealthy and not terms.keeps_healthy:
        difference.changes[UNHEALTHY] = True
    if difference and is_installed and not difference.replacing:
        following = _follow(scope, record, terms)
        if difference.changes and following.action is not Action.REINSTALL:
            return difference.change(Action.UPDATE, list(difference.changes))
        return following
    if difference and terms.keeps_healthy and is_installed and not difference.type.is_disposable:
        return Change(Action.KEEP, tuple(difference.replacing), is_stale=True)
    if way_back := _way_back(scope, record, is_seeded=is_seeded):
        return way_back
    if difference and not difference.changes and record.state not in HALF_REMOVED:
        return _follow(scope, record, terms)
    if difference is None or not (record.holds_resource or is_installed):
        return Change(Action.CREATE)
    action = Action.REPLACE if definition.can_be_replaced(record.id) else Action.REINSTALL
    change = difference.change(action, difference.replacing or list(difference.changes) or ["an unfinished delete"])
    return replace(change, old_goes_first=difference.is_in_the_way or record.state in HALF_REMOVED)


def _way_back(scope: Scope, record: Instance, *, is_seeded: bool) -> Change | None:
    """The change that takes back a replaced resource, if one is just what is wanted."""
    for old in reversed(record.replaced):
        is_whole = old.state is State.STARTED and not old.is_in_the_way and scope.definition.can_be_replaced(record.id)
        is_abandoned = CopyState(old).restored_in > scope.stack.settled
        if is_whole and not is_abandoned and not _Difference(scope, record.as_it_was(old), is_seeded=is_seeded).changes:
            return Change(Action.RESTORE, restores=old.generation)
    return None


def _follow(scope: Scope, record: Instance, terms: Terms) -> Change:
    """Decide for an instance whose own properties are the same, but whose scripts may read changed attributes."""
    differing, unknown = read_attributes.compare(scope, record)
    causes = tuple(read_attributes.describe(scope.definition, name) for name in (*differing, *unknown))
    is_installed = record.state is State.STARTED
    if causes and is_installed and can_update(scope.definition.node_of(record.id)):
        return Change(Action.UPDATE, causes, bool(differing))
    if causes and terms.may_reinstall:
        return Change(Action.REINSTALL, causes, bool(differing))
    return Change(Action.KEEP, causes) if is_installed else Change(Action.CREATE)


def with_what_is_known(context: Context, resource_type: type[ResourceType]) -> tuple[Context, dict[str, Any], set[str]]:
    """A context for a plan, the known properties as they were written, and the unknown ones that may not differ."""
    rules, unknown, uncertain = resource_type.schema.bare_rules, set[str](), set[str]()
    written: dict[str, Any] = dict.fromkeys(name for name in rules if name not in context.node.properties)
    for name, rule in rules.items():
        if name in written:
            continue
        try:
            written |= conform({name: rule}, {name: context.evaluate(context.node.properties.get(name))})
        except UnknownValue as pending:
            if not (rule.ignored or name in context.baseline.ignored):
                unknown.add(name)
            if not pending.will_differ:
                uncertain.add(name)
    declared = resource_type.schema.properties or {}
    known = {name: declared[name] for name in written}
    values = conform(known, context.baseline.effective(known, written))
    defaults = {name: rule.default for name, rule in declared.items()}
    parts = {name: known_parts(context, context.node.properties.get(name)) for name in unknown}
    planned = dataclasses.replace(context, unknown=frozenset(unknown), partly_known=parts) if unknown else context
    return planned.with_properties(defaults | values), written, uncertain


def known_parts(context: Context, expression: Any) -> Any:
    """The value, with an expression left in each place that is not known yet."""
    if isinstance(expression, list):
        return [known_parts(context, item) for item in expression]
    if isinstance(expression, dict) and not expressions.is_call(expression):
        return {key: known_parts(context, item) for key, item in expression.items()}
    try:
        return context.evaluate(expression)
    except UnknownValue:
        return expression


class _Difference:
    """The difference between the properties that a built-in type was last given and those it would get now."""

    def __init__(self, scope: Scope, record: Instance, *, is_seeded: bool) -> None:
        self._lacks_seed = is_seeded and CopyState(record).restored_in != scope.stack.revision
        self._node = node = scope.definition.node_of(record.id)
        self.type = scope.type_of(record.id)
        self._uncertain: set[str] = set()
        self._written: dict[str, Any] = {}
        self.changes: dict[str, bool] = {}
        """Each changed property, and whether it replaces the resource."""
        self._old = old = scope.made_by(record).node_of(record.id)
        self.is_in_the_way = any(scope.definition.claimants.get(claim, set()) - {node.name} for claim in old.claims)
        if old.builtin != node.builtin:
            self.changes = {"type": True}
        elif CREATE in old.switched_off and record.meta.applied is None:  # nothing was made
            self.changes = {} if CREATE in node.switched_off else {"operation create": True}
        elif node.external_id or old.external_id:
            self.changes = {} if node.external_id == record.physical_id else {"external_id": True}
        elif self.type.schema.properties is not None and node.computed is None:
            context, self._written, self._uncertain = with_what_is_known(scope.context(record), self.type)
            self._compare(context)

    @property
    def replacing(self) -> list[str]:
        return [name for name, replaces in self.changes.items() if replaces]

    def change(self, action: Action, causes: list[str]) -> Change:
        is_certain = any(cause.partition(".")[0] not in self._uncertain for cause in causes)
        restarts = action is Action.UPDATE and not set(causes).isdisjoint(self.type.restarted_by)
        return Change(action, tuple(causes), is_certain, restarts=restarts)

    def _differs(self, context: Context, name: str, rule: Property) -> bool:
        if rule.ignored:
            return False
        if name in context.baseline.ignored:  # it is honoured now, but never replaces what was made without it
            return rule.updatable and self._old.properties.get(name) != self._node.properties.get(name)
        recorded = (context.instance.meta.applied or {}).get(name)
        return name in context.unknown or not context.baseline.matches(recorded, name, rule, self._written[name])

    def _compare(self, context: Context) -> None:
        if context.was_deleted:  # so there are no applied values to compare with
            self.changes = {"it was deleted": True}
            return
        meta, rules = context.instance.meta, self.type.schema.properties or {}
        given = {*self._node.properties, *self._old.properties, *(meta.applied or ())}  # a type has many more
        differing = [name for name, rule in rules.items() if name in given and self._differs(context, name, rule)]
        self.changes = dict.fromkeys(meta.unfinished, False) | {name: not rules[name].updatable for name in differing}
        if self._lacks_seed:
            self.changes[FROM_SNAPSHOT] = True
        if not set(meta.claims).isdisjoint(self.type.claims({**context.properties, **context.partly_known})):
            try:
                self.is_in_the_way |= self.type(context).claims_clash()
            except UnknownValue:
                self.is_in_the_way = True
        known = set(self.changes)
        try:
            self.changes = self.type(context).revise(self.changes)
        except UnknownValue:
            self.changes["its targets"] = False
            self._uncertain.add("its targets")
        if context.unknown:
            self._uncertain |= {name.partition(".")[0] for name in self.changes.keys() - known}
