"""Which instances a workflow deletes, if it is not a change of the stack's files or health."""

from typing import NamedTuple

from stackstep.model.definition import Definition
from stackstep.model.lifecycle import DELETE
from stackstep.model.plan import Phase
from stackstep.model.run import Request
from stackstep.workflows import registry
from stackstep.workflows.current_stack import CurrentStack
from stackstep.workflows.operations import full_name


class Removal(NamedTuple):
    certain: list[str]
    if_failed: list[str]
    is_whole: bool


def takes_down(request: Request, definition: Definition) -> bool:
    """Whether it uninstalls everything, even if nothing fails."""
    phase = registry.workflow_of(request).phase
    if phase is Phase.UNINSTALL:
        return len(registry.selected(request, definition)) == len(definition.instances)
    return phase is Phase.ROLLBACK and registry.is_full_rollback(request)


def of(request: Request, current: CurrentStack) -> Removal:
    workflow, definition = registry.workflow_of(request), current.definition
    existing = [name for name, record in current.instances.items() if record.exists]
    if takes_down(request, definition):
        return Removal(existing, [], is_whole=True)
    selected = registry.selected(request, definition)
    if workflow.phase is not Phase.UNINSTALL:
        operation = workflow.operation or request.parameters.get("operation", "")
        selected = {name for name in selected if operation and full_name(definition.node_of(name), operation) == DELETE}
    return Removal([name for name in existing if name in selected], existing if request.rollback else [], False)
