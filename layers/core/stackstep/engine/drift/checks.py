"""Runs a built-in type's drift check, reads the result of a script's, and records what they find."""

import contextlib
import json
from collections.abc import Iterable

from stackstep.engine.draft import Draft
from stackstep.engine.evaluation.scope import Scope
from stackstep.engine.phase import RunningPhase
from stackstep.engine.readings import Readings
from stackstep.model import drift
from stackstep.model.definition import Node, Operation
from stackstep.model.drift import Difference
from stackstep.model.errors import StackstepError
from stackstep.model.instance import Instance
from stackstep.model.jobs import Call, Ending, Result
from stackstep.model.lifecycle import CHECK, DRIFT
from stackstep.model.plan import Announce, Defer, Mark, RunOperation, Step
from stackstep.model.plugins import reports_drift
from stackstep.model.run import Request
from stackstep.resources.base import Context, Done, Outcome
from stackstep.resources.registry import type_of
from stackstep.workflows import drifting, registry


def run_builtin(phase: RunningPhase, draft: Draft, scope: Scope, context: Context) -> Outcome:
    """All the instances that one invocation checks share what it has read."""
    outcome = phase.readings.perform(DRIFT, scope.type_of(draft.instance.id), context)
    if isinstance(outcome, Done) and outcome.differences:
        with contextlib.suppress(StackstepError):  # This tells the scope of the secrets in the properties.
            context.evaluate(context.node.properties)
        redactor = scope.redactor()
        _record(draft, [drift.masked(each, redactor) for each in outcome.differences])
    return outcome


def only_reads(phase: RunningPhase, instance: str, step: Step) -> bool:
    """Whether a step ends at once, and changes nothing but the instance's record."""
    if not isinstance(step, RunOperation):
        return isinstance(step, Announce | Mark | Defer)
    if step.operation not in (CHECK, DRIFT):
        return False
    definition = phase.definition_for(instance)
    node = definition.node_of(instance)
    is_builtin = bool(node.builtin) and node.operations.get(step.operation, Operation()).is_builtin
    return is_builtin and not type_of(definition, node).drift_takes_time


def is_survey(phase: RunningPhase, instance: str) -> bool:
    """Whether its task only reads, and waits for no other. Those begin together, so they can share what they read."""
    task = phase.plan.tasks[instance]
    has_check = task.action == "CHECK" or any(isinstance(step, RunOperation) for step in task.steps)
    return has_check and not task.after and all(only_reads(phase, instance, step) for step in task.steps)


def is_gone(scope: Scope, readings: Readings, record: Instance) -> bool:
    """Whether a quick check finds that the resource no longer exists."""
    resource_type = scope.type_of(record.id)
    if resource_type.drift_takes_time:
        return False
    outcome = readings.perform(DRIFT, resource_type, scope.context(record.copy()))
    return isinstance(outcome, Done) and drift.gone() in outcome.differences


def is_reported(request: Request, step: RunOperation, call: Call, result: Result) -> bool:
    """Whether a script's result reports drift. A plugin does that by failing."""
    if result.ending in (Ending.FAILED, Ending.ABORT) and call.operation.task:
        is_check = registry.workflow_of(request).records_drift and step.operation.endswith(".check_drift")
        return is_check and reports_drift(result.message)
    return result.ending is Ending.DONE and result.is_drift


def note_report(request: Request, draft: Draft, node: Node, step: RunOperation, call: Call, result: Result) -> None:
    """Record the drift that a script has reported or, in a workflow that records none, warn of it."""
    try:
        returned = json.loads(result.message)
    except ValueError:  # The message was cut short, or a secret in it was masked.
        returned = result.message
    if registry.workflow_of(request).records_drift:
        name = f"{drift.SCRIPTED}.{call.target}" if call.target else drift.SCRIPTED
        _record(draft, [Difference(name, None, returned, drifting.remedy_for_scripts(node))])
    else:
        draft.emit("warning", f"It has drifted: {json.dumps(returned, ensure_ascii=False)}", step.operation)


def forget(instance: Instance) -> None:
    instance.meta.drift = ()


def _record(draft: Draft, found: Iterable[Difference]) -> None:
    earlier = len(draft.instance.meta.drift)
    drift.record(draft.instance, found)
    for difference in drift.recorded(draft.instance)[earlier:]:
        draft.emit("drift", drift.describe(difference))
        draft.notices.add("drift")
