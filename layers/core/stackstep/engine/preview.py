"""The plan of a change: the rulings that a run would reach, with what is yet to be made taken as unknown."""

from collections.abc import Mapping, Sequence
from typing import Any

from stackstep.aws.cloud import Cloud
from stackstep.aws.properties import Entry
from stackstep.engine.judging import NotYet, Ruling, judge
from stackstep.engine.scope import Scope
from stackstep.model import graph
from stackstep.model.errors import InvalidInput, StackstepError
from stackstep.model.instance import Instance
from stackstep.model.lifecycle import Verdict
from stackstep.model.stack import Stack
from stackstep.workflows import changes
from stackstep.workflows.comparison import Comparison
from stackstep.workflows.ordering import in_turns
from stackstep.workflows.standing import Standing


def rulings(cloud: Cloud, stack: Stack, standing: Standing, parameters: Mapping[str, Any]) -> dict[str, Ruling]:
    """For every instance, in the order of their turns."""
    definition, comparison = standing.definition, Comparison(standing, parameters, is_new_change=True)
    reinstalls = comparison.reinstalls(changes.asked_to_reinstall(definition, parameters))
    scope = _Foresight(cloud, stack.at(standing.revision), standing)
    for name in graph.in_order(in_turns(definition, "UPDATE")):
        record = standing.instances[name]
        try:
            ruling = Ruling(Verdict.REINSTALL, tuple(reinstalls[name])) if name in reinstalls else judge(scope, record)
        except StackstepError as error:
            raise InvalidInput(f"resources.{name}: {error}") from None
        if ruling.verdict in (Verdict.KEEP, Verdict.UPDATE):
            is_relinked = definition.node_of(name).has_scripts and any(comparison.relinks(name))
            if causes := comparison.updates.get(name, []) + ["relationships"] * is_relinked:
                ruling = Ruling(Verdict.UPDATE, tuple(dict.fromkeys([*causes, *ruling.causes])))
        if ruling.verdict is Verdict.KEEP and name in comparison.skipped:
            ruling = Ruling(Verdict.KEEP, tuple(comparison.skipped[name]))
        scope.rulings[name] = ruling
    leaving = (name for name in graph.in_order(standing.removal_order()) if name not in definition.instances)
    return scope.rulings | {name: Ruling(Verdict.DELETE) for name in leaving if standing.instances[name].exists}


class _Foresight(Scope):
    def __init__(self, cloud: Cloud, stack: Stack, standing: Standing) -> None:
        super().__init__(cloud, stack, standing.instances, standing.definition)
        self.rulings: dict[str, Ruling] = {}

    def instance(self, instance_id: str) -> Instance:
        record, ruling = super().instance(instance_id), self.rulings.get(instance_id, Ruling(Verdict.KEEP))
        if former := record.find_former(ruling.restores):
            return record.as_it_was(former)
        if ruling.verdict not in (Verdict.KEEP, Verdict.UPDATE):
            raise NotYet(will_differ=ruling.is_certain)
        return record

    def attributes(self, instance_id: str) -> dict[str, Any]:
        if self.definition.node_of(instance_id).computed is None:
            self._require_unchanged([instance_id])
        return super().attributes(instance_id)

    def written(self, instance_ids: Sequence[str], key: str) -> dict[str, Entry]:
        self._require_unchanged(instance_ids)
        return super().written(instance_ids, key)

    def _require_unchanged(self, instance_ids: Sequence[str]) -> None:
        verdicts = {self.rulings[name].verdict for name in instance_ids if name in self.rulings}
        if verdicts - {Verdict.KEEP, Verdict.RESTORE}:
            raise NotYet

    def _note_use(self, provider: Stack) -> None:
        """A plan changes nothing."""
