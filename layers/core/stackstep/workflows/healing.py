"""Heal: a change that keeps the revision, and mends or reinstalls what is unhealthy."""

from msgspec.structs import replace

from stackstep.model.lifecycle import CHECK, HEAL, HEAL_OPERATIONS, State, Verdict
from stackstep.model.plan import Plan, Step, Task
from stackstep.model.schema import Property
from stackstep.workflows import changes
from stackstep.workflows.lifecycle import Parameters
from stackstep.workflows.ordering import arrange
from stackstep.workflows.standing import Standing

PARAMETERS = {
    "node_instance_id": Property("string"),
    "diagnose_value": Property("any"),
    "ignore_failure": Property("boolean", default=True),
    "check_status": Property("boolean", default=True),
    "allow_reinstall": Property("boolean", default=True),
    "force_reinstall": Property("boolean", default=False),
}
_NOT_ALLOWED = Step(refusal="It is unhealthy, and allow_reinstall is false.", only=(Verdict.REINSTALL,))
_CANNOT_FOLLOW = Step(
    refusal="It cannot follow in place what was healed. Continue with the workflow update, which may reinstall it.",
    only=(Verdict.REINSTALL,),
)


def covered(standing: Standing, parameters: Parameters) -> set[str]:
    """The named instance's host with its contents, or everything that was ever installed."""
    if named := parameters["node_instance_id"]:
        outermost = standing.definition.placement(named).host or named
        return {outermost, *standing.contents(outermost)}
    return {name for name in standing.definition.instances if standing.instances[name].state is not State.UNINITIALIZED}


def plan_diagnosis(standing: Standing, parameters: Parameters) -> Plan:
    definition, chosen = standing.definition, covered(standing, parameters)
    last_resort = changes.CONDEMN if parameters["allow_reinstall"] or parameters["force_reinstall"] else _NOT_ALLOWED
    if standing.is_protected:
        last_resort = replace(_NOT_ALLOWED, refusal=changes.PROTECTED)

    def task_of(name: str) -> Task:
        task = diagnosis(name)
        return replace(task, steps=(*changes.reconsider(standing, name), *task.steps))

    def diagnosis(name: str) -> Task:
        node, record = definition.node_of(name), standing.instances[name]
        if name not in chosen:
            return Task()
        if parameters["force_reinstall"] or record.state is not State.STARTED:
            return Task((last_resort,), verdict=Verdict.REINSTALL)
        healing = changes.attempts(node, HEAL_OPERATIONS, Verdict.REINSTALL)
        if_unhealthy = Verdict.UPDATE if HEAL in node.operations else Verdict.REINSTALL
        if CHECK in node.operations and parameters["check_status"]:
            return Task((Step(operation=CHECK, otherwise=if_unhealthy), *healing, last_resort), verdict=Verdict.KEEP)
        is_suspect = record.status == "CHECK_FAILED" or (
            CHECK not in node.operations and parameters["node_instance_id"]
        )
        return Task((*healing, last_resort), verdict=if_unhealthy) if is_suspect else Task()

    return arrange(definition.prerequisites, task_of)


def plan_recovery(standing: Standing, parameters: Parameters) -> Plan:
    """A heal asks nothing, so it reinstalls only what it found unhealthy."""
    return changes.plan_converge(standing, parameters, covered(standing, parameters), (_CANNOT_FOLLOW,))
