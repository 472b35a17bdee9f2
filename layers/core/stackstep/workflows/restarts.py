"""Stopping the nodes on a machine before it is stopped, and starting them after, so that `started` stays true."""

from stackstep.model.definition import Definition
from stackstep.model.lifecycle import START, STOP, Action, State
from stackstep.model.plan import Announce, Mark, RunOperation, Step
from stackstep.workflows.current_stack import CurrentStack


def is_on_server(definition: Definition, instance: str) -> bool:
    """Whether its scripts start something on a machine that Stackstep itself stops and starts."""
    start = definition.node_of(instance).operations.get(START)
    return bool(start and not start.is_builtin and definition.server_of(instance))


def stopping(current: CurrentStack, instance: str) -> list[Step]:
    """The steps that stop an instance whose machine is about to be restarted by an update, or was by a heal."""
    record, definition = current.instances[instance], current.definition_of(instance)
    is_running = record.state is State.STARTED and record.status != "SUSPEND_COMPLETE"
    if not (is_running and instance in current.definition.instances and is_on_server(definition, instance)):
        return []
    host = definition.server_of(instance) or ""
    was_restarted = current.instances[host].meta.needs_start
    if not (was_restarted or (host in current.expected and current.expected[host].restarts)):
        return []
    opening = "Stopping node instance, because its machine is restarted"
    if STOP not in definition.node_of(instance).operations:
        return [Mark(needs_start=True), Announce(opening=opening)]
    # After a heal, what the script stops has probably died with the machine, so the script may fail.
    return [Mark(needs_start=True), RunOperation(STOP, opening=opening, ignore_failure=was_restarted)]


def starting(current: CurrentStack, instance: str) -> list[Step]:
    if not current.instances[instance].meta.needs_start:
        return []
    staying = (Action.KEEP, Action.UPDATE)
    start = RunOperation(START, opening="Starting node instance again", only=staying)
    return [*([start] if is_on_server(current.definition, instance) else []), Mark(needs_start=False, only=staying)]
