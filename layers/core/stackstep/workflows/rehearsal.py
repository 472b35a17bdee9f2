"""Goes through a workflow on paper, as if every operation succeeded."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from stackstep.model.definition import Definition
from stackstep.model.errors import InvalidInput
from stackstep.model.jobs import Call, calls_of
from stackstep.model.lifecycle import DELETE
from stackstep.model.plan import Phase, Plan, Step
from stackstep.model.records import Request
from stackstep.workflows import registry
from stackstep.workflows.lifecycle import Instances


class Rehearsed(NamedTuple):
    phase: Phase
    step: Step
    call: Call


def rehearse(
    request: Request, definition: Definition, instances: Instances, start: Phase | None, plan: Plan | None = None
) -> Iterator[Rehearsed]:
    """Every call, each after all that it waits for. `plan` is the first phase's, if a retry has made that already."""
    instances = dict(instances)
    for phase in registry.phases_from(start, request):
        tasks, plan = (plan or registry.plan(phase, request, definition, instances)).tasks, None
        for instance, task in tasks.items():
            for step in task.steps:
                yield from (Rehearsed(phase, step, call) for call in calls_of(definition, instance, step))
                record = replace(instances[instance], state=step.leave or step.enter or instances[instance].state)
                instances[instance] = replace(record, physical_id="", memo={}) if step.operation == DELETE else record


def refuse_the_impossible(definition: Definition, calls: Iterator[Rehearsed]) -> None:
    for _, step, call in calls:
        if call.operation.refusal and not step.ignore_failure:
            node = definition.instances[call.instance].node
            raise InvalidInput(f"The operation {step.operation} of {node} cannot run. {call.operation.refusal}")
