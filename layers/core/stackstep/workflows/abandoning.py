"""Plans the workflow abandon, which lets go of a whole stack and leaves all that it has made running."""

from stackstep.model.definition import Definition
from stackstep.model.lifecycle import ABANDON, State
from stackstep.model.plan import Announce, Plan, RunOperation, Task
from stackstep.workflows import sequences
from stackstep.workflows.current_stack import CurrentStack
from stackstep.workflows.lifecycle import Instances, Parameters
from stackstep.workflows.ordering import arrange

_CLOSING = Announce(closing="Abandoned node instance", leave=State.DELETED)


def everything(definition: Definition, instances: Instances, selected: set[str]) -> set[str]:
    return {name for name in definition.instances if instances[name].exists}


def plan_abandon(current: CurrentStack, parameters: Parameters) -> Plan:
    """No script runs. Resources that a replacement has set aside are let go too."""

    def task_of(name: str) -> Task:
        record = current.instances[name]
        if not (record.exists or record.replaced):
            return Task()
        operations = [RunOperation(ABANDON, replaced=old.generation) for old in reversed(record.replaced)]
        if current.node_of(name).builtin:
            operations.append(RunOperation(ABANDON))
        steps = sequences.ignoring_failure([*operations, _CLOSING], parameters["ignore_failure"])
        return Task(tuple(steps), action="DELETE", revision=current.revision_of(name))

    return arrange(current.removal_order(), task_of)
