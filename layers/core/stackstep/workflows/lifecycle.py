"""Plans for install, uninstall and rollback."""

from collections.abc import Mapping
from typing import Any

from stackstep.model.definition import Definition
from stackstep.model.lifecycle import UNRESOLVED, State
from stackstep.model.plan import Plan, Task
from stackstep.model.records import Instance
from stackstep.workflows import sequences
from stackstep.workflows.ordering import arrange, sources_first, targets_first
from stackstep.workflows.selection import select

Instances = Mapping[str, Instance]
Parameters = Mapping[str, Any]
_NEVER_LINKED = {State.UNINITIALIZED, State.DELETED}


def plan_install(definition: Definition, instances: Instances, parameters: Parameters) -> Plan:
    selected = select(definition, parameters)
    arriving = {instance for instance in selected if instances[instance].state is not State.STARTED}

    def task_of(instance: str) -> Task:
        node, placement, state = definition.node_of(instance), definition.instances[instance], instances[instance].state
        if instance in selected:
            return Task(
                tuple(sequences.install(node, placement, state)), action="CREATE" if instance in arriving else ""
            )
        return Task(tuple(sequences.links(node, placement, "establish", arriving) if state is State.STARTED else ()))

    return arrange(targets_first(definition), task_of)


def plan_uninstall(definition: Definition, instances: Instances, parameters: Parameters) -> Plan:
    selected = select(definition, parameters)
    leaving = {instance for instance in selected if instances[instance].state not in _NEVER_LINKED}
    ignore = bool(parameters.get("ignore_failure"))

    def task_of(instance: str) -> Task:
        node, placement, record = definition.node_of(instance), definition.instances[instance], instances[instance]
        if instance in selected:
            steps = sequences.uninstall(node, placement, record)
        else:
            steps = [] if record.state in _NEVER_LINKED else sequences.links(node, placement, "unlink", leaving)
        return Task(tuple(sequences.ignoring_failure(steps, ignore)), action="DELETE" if instance in selected else "")

    return arrange(sources_first(definition), task_of)


def plan_rollback(definition: Definition, instances: Instances, parameters: Parameters) -> Plan:
    stuck = {instance for instance in select(definition, parameters) if instances[instance].state in UNRESOLVED}

    def task_of(instance: str) -> Task:
        node, placement, state = definition.node_of(instance), definition.instances[instance], instances[instance].state
        if instance in stuck:
            return Task(tuple(sequences.rollback(node, placement, state)), action="ROLLBACK")
        steps = [] if state in _NEVER_LINKED else sequences.links(node, placement, "unlink", stuck)
        return Task(tuple(sequences.ignoring_failure(steps)))

    return arrange(sources_first(definition), task_of)
