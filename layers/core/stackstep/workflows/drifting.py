"""Plans the workflow drift, and the first phase of a heal that repairs what it found."""

from collections.abc import Sequence

from stackstep.model import drift, graph
from stackstep.model.definition import Definition, Node, Operation
from stackstep.model.drift import Difference, Remedy
from stackstep.model.instance import Instance
from stackstep.model.lifecycle import (
    CHECK,
    CHECK_DRIFT,
    DRIFT,
    HEAL_OPERATIONS,
    REPAIR,
    UPDATE_OPERATIONS,
    Action,
    State,
)
from stackstep.model.plan import Mark, Plan, RunOperation, Step, Task
from stackstep.model.traits import Trait
from stackstep.workflows import sequences
from stackstep.workflows.current_stack import CurrentStack
from stackstep.workflows.lifecycle import Instances, Parameters
from stackstep.workflows.ordering import arrange
from stackstep.workflows.selection import select


def plan_drift(definition: Definition, instances: Instances, parameters: Parameters) -> Plan:
    """The checks wait for nothing, so one that fails does not keep the others from running."""
    chosen = select(definition, parameters)

    def task_of(name: str) -> Task:
        node, record = definition.node_of(name), instances[name]
        steps: list[Step] = [Mark(resets_drift=True)] if record.meta.drift and name in chosen else []
        if name in chosen and record.state is State.STARTED:
            # These kinds always have an id, unless their delete operation was run by hand.
            has_object = record.physical_id or node.is_a(Trait.IMPORTABLE, *definition.aws_types)
            if node.builtin and has_object and node.computed is None:
                steps.append(RunOperation(DRIFT))
            if not record.is_suspended:  # its scripts may need a machine that is stopped
                is_scripted = not node.operations.get(CHECK_DRIFT, Operation()).is_builtin
                if is_scripted:
                    steps.append(RunOperation(CHECK_DRIFT))
                steps += sequences.links(node, definition.instances[name], "check_drift")
        return Task(tuple(steps))

    return arrange({name: [] for name in definition.instances}, task_of)


def remedy_for_scripts(node: Node) -> Remedy:
    return Remedy.IN_PLACE if _mending_scripts(node) else Remedy.REPLACE


def to_repair(record: Instance) -> list[Difference]:
    found = drift.recorded(record) if record.state is State.STARTED else []
    return [each for each in found if each.remedy is not Remedy.NONE]


def needs_replacing(record: Instance) -> bool:
    return any(each.remedy is Remedy.REPLACE and not each.within for each in to_repair(record))


def repairing(current: CurrentStack, name: str, last_resort: Sequence[Step]) -> Task:
    """The task that puts an instance back. `last_resort` reinstalls it, or says why not."""
    node, record = current.definition.node_of(name), current.instances[name]
    found = to_repair(record)
    scripted = [each for each in found if each.property.startswith(drift.SCRIPTED) and not each.within]
    if any(each.remedy is Remedy.REPLACE for each in scripted):
        return Task(tuple(last_resort), decision=Action.REINSTALL)
    if needs_replacing(record):  # it is checked once more, since nothing is replaced on old news
        return Task((RunOperation(CHECK, otherwise=Action.REINSTALL), *last_resort), decision=Action.KEEP)
    steps: list[Step] = []
    if node.is_a(Trait.SERVER) and any(each.property in ("state", "flavor") for each in found):
        steps.append(Mark(needs_start=True))
    if len(scripted) < len(found):
        # What it refers to may be about to be replaced. It then follows that in the next phase.
        awaited = graph.reachable(current.definition.prerequisites, name)
        may_fail = any(needs_replacing(current.instances[each]) for each in awaited)
        steps.append(RunOperation(REPAIR, opening="Repairing drift", ignore_failure=may_fail))
    steps += map(RunOperation, _mending_scripts(node) if scripted else ())
    return Task((*steps, Mark(resets_drift=True)) if found else ())


def _mending_scripts(node: Node) -> list[str]:
    """As in Cloudify, drift calls for a node's update operations. Without any, its heal operations are tried."""
    updating, healing = (
        [name for name in names if name in node.operations and not node.operations[name].is_builtin]
        for names in (UPDATE_OPERATIONS, HEAL_OPERATIONS)
    )
    return updating or healing
