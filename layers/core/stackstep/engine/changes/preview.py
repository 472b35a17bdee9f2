"""Works out `plan`: the decisions that a run would reach, taking the values that it has yet to make as unknown."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from stackstep.engine.changes.decide import Terms, decide, known_parts, with_what_is_known
from stackstep.engine.cloud import Cloud
from stackstep.engine.evaluation.scope import Scope
from stackstep.engine.stacks import snapshots
from stackstep.model import graph
from stackstep.model.errors import InvalidInput, StackstepError
from stackstep.model.expressions import UnknownValue
from stackstep.model.instance import Instance
from stackstep.model.lifecycle import Action, Change
from stackstep.model.run import Request
from stackstep.model.stack import Stack
from stackstep.resources.base import Context
from stackstep.resources.registry import with_ways
from stackstep.store.properties import Entry
from stackstep.workflows import registry, update_phases
from stackstep.workflows.comparison import RELINKED, Comparison, relinking_scripts
from stackstep.workflows.current_stack import CurrentStack
from stackstep.workflows.ordering import followed, with_waits


def changes(
    cloud: Cloud,
    stack: Stack,
    current: CurrentStack,
    request: Request,
    *,
    reinstalled: Mapping[str, Change] | None = None,
    is_running: bool = False,
    is_retry: bool = False,
    known: Mapping[str, Change] | None = None,
) -> dict[str, Change]:
    """Decide for every instance, in order. With `is_running`, errors are left for the run to report.

    `reinstalled` are the instances that a heal's checks have found unhealthy. `known` has changes that are not
    to be decided again.
    """
    scope, found = PlanScope(cloud, stack.at(current.revision), current), reinstalled or {}
    current, parameters = dataclasses.replace(current, expected=scope.changes), registry.parameters_of(request)
    definition, comparison = current.definition, Comparison(current, parameters, is_new_change=not is_retry)
    asked = update_phases.asked_to_reinstall(definition, parameters) if reinstalled is None else found
    reinstalls, seeds = comparison.reinstalls(asked), snapshots.seeds(cloud.store, stack, request)
    terms = Terms(current.guard, current.may_reinstall, current.keeps_healthy, seeds)

    def planned(name: str) -> Change | None:
        if name in found and name in reinstalls:
            return replace(found[name], action=Action.REINSTALL, is_certain=True)
        return Change(Action.REINSTALL, tuple(reinstalls[name])) if name in reinstalls else comparison.change_of(name)

    for name in graph.in_order(with_waits(definition.prerequisites, followed(definition))):
        if known and name in known:
            scope.changes[name] = known[name]
            continue
        record = current.instances[name]
        try:
            with scope.describing_together():
                change = decide(scope, record, planned(name), terms)
        except StackstepError as error:
            if not is_running:
                raise InvalidInput(scope.redactor().error(f"resources.{name}: {error}")) from None
            change = planned(name) or Change(Action.KEEP)
        if with_container := _with_container(current, name, change):
            change = decide(scope, record, with_container, terms)
        scope.changes[name] = change
        scope.changes[name] = _with_links(current, comparison, name)
    removal = graph.in_order(current.removal_order()) if current.leftovers else []
    leaving = (name for name in removal if name not in definition.instances)
    records = (current.instances[name] for name in leaving if current.instances[name].exists)
    decided = scope.changes | {each.id: decide(scope, each, Change(Action.DELETE), terms) for each in records}

    def context_of(name: str) -> Context:
        return scope.context(current.instances[name])

    try:
        with scope.describing_together():
            return with_ways(context_of, known_parts, current, decided, comparison.in_the_way, request.imports)
    except StackstepError:  # the instance whose value is wrong reports that when its turn comes
        return decided


def objection(cloud: Cloud, stack: Stack, current: CurrentStack, planned: Mapping[str, Change]) -> str:
    """Why a type would refuse an update in place, if one would."""
    scope = PlanScope(cloud, stack.at(current.revision), current)
    scope.changes |= planned
    for name, change in planned.items():
        if change.action is not Action.UPDATE or not current.definition.node_of(name).builtin:
            continue
        resource_type = scope.type_of(name)
        if set(change.causes).isdisjoint(resource_type.checked_in_plans):
            continue
        try:
            context, _, _ = with_what_is_known(scope.context(current.instances[name]), resource_type)
            resource_type(context).check_update()
        except InvalidInput as error:
            return scope.redactor().error(f"{name}: {error}")
    return ""


def _with_links(current: CurrentStack, comparison: Comparison, name: str) -> Change:
    """Turn the change into an update if relationship scripts will unlink or establish."""
    change = current.expected[name]
    if change.action not in (Action.KEEP, Action.UPDATE) or current.definition.can_be_replaced(name):
        return change
    both = (current.definition_of(name).links_of(name), current.definition.links_of(name))
    before, after = ({target for target in links if relinking_scripts(links[target])} for links in both)
    undone, made = comparison.relinks(name)
    returning = [current.expected[each] for each in after if current.expected[each].action is Action.REINSTALL]
    causes = change.causes if change.action is Action.UPDATE else ()
    if undone & before or made & after or any(each.is_certain for each in returning):
        return Change(Action.UPDATE, (*causes, RELINKED), restarts=change.restarts)
    return Change(Action.UPDATE, (RELINKED,), is_certain=False) if returning and not causes else change


def _with_container(current: CurrentStack, name: str, change: Change) -> Change | None:
    """The instance's reinstall, if that of its container brings it about."""
    container = current.definition.container_of(name)
    if container is None or current.expected[container].action is not Action.REINSTALL:
        return None
    if not current.instances[name].exists or (change.action is Action.REINSTALL and change.is_certain):
        return None
    return Change(Action.REINSTALL, (f"in {container}", *change.causes), current.expected[container].is_certain)


class PlanScope(Scope):
    """A scope in which the values of instances that the change will make or update are not known yet."""

    records_uses = False  # A plan must change nothing.

    def __init__(self, cloud: Cloud, stack: Stack, current: CurrentStack) -> None:
        super().__init__(cloud, stack, current.instances, current.definition)
        self.store = self.store.with_fixed_topology()
        self.changes: dict[str, Change] = {}

    def instance(self, instance_id: str) -> Instance:
        record, change = super().instance(instance_id), self.changes.get(instance_id, Change(Action.KEEP))
        if old := record.find_replaced(change.restores):
            return record.as_it_was(old)
        if change.action not in (Action.KEEP, Action.UPDATE):
            raise UnknownValue(will_differ=change.is_certain)
        return record

    def attributes(self, instance_id: str, wanted: str = "") -> dict[str, Any]:
        node = self.definition.node_of(instance_id)
        if node.builtin and wanted and self._is_stable(instance_id, wanted):
            known = super().attributes(instance_id, wanted)
            if known.get(wanted) is not None:
                return known
        if node.computed is None:
            self._require_unchanged([instance_id])
        return super().attributes(instance_id, wanted)

    def _is_stable(self, instance_id: str, attribute: str) -> bool:
        """Whether the instance's update in place, if it has one, leaves the attribute as it is."""
        resource_type, causes = self.type_of(instance_id), self.changes.get(instance_id, Change(Action.KEEP)).causes
        only_relabels = bool(causes) and set(causes) <= set(resource_type.labels) - {attribute}
        return attribute in resource_type.stable_attributes or only_relabels

    def _reference(self, instance_id: str) -> Any:
        node = self.definition.node_of(instance_id)
        if node.builtin and not node.external_id and self.type_of(instance_id).named_by:
            return self.evaluate(node.properties[self.type_of(instance_id).named_by], (instance_id,))
        return super()._reference(instance_id)

    def written(self, instance_ids: Sequence[str], key: str) -> dict[str, Entry]:
        self._require_unchanged(instance_ids)
        return super().written(instance_ids, key)

    def _require_unchanged(self, instance_ids: Sequence[str]) -> None:
        actions = {self.changes[name].action for name in instance_ids if name in self.changes}
        if actions - {Action.KEEP, Action.RESTORE}:
            raise UnknownValue
