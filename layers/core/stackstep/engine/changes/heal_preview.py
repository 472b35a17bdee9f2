"""The dry run of a heal. It runs the built-in checks, which only read, and no scripts."""

import dataclasses
import time

from stackstep.engine.changes import preview
from stackstep.engine.changes.proposal import Proposal
from stackstep.engine.cloud import Cloud
from stackstep.engine.evaluation.scope import Scope
from stackstep.engine.stacks import loading
from stackstep.model.instance import Instance, Pause
from stackstep.model.lifecycle import CHECK, HEAL, UNHEALTHY, Action, Change, State
from stackstep.model.plan import Fail, Mark, Task
from stackstep.model.run import Request
from stackstep.model.stack import Stack
from stackstep.resources.base import Failed
from stackstep.workflows import drifting, healing, registry
from stackstep.workflows.current_stack import CurrentStack

_CHECKING_SECONDS = 15  # API Gateway waits for 29


def propose(cloud: Cloud, stack: Stack, request: Request) -> Proposal:
    current, parameters = loading.current_stack(cloud, stack), registry.parameters_of(request)
    scope, deadline = preview.PlanScope(cloud, stack, current), time.time() + _CHECKING_SECONDS
    tasks, unhealthy, objection = healing.plan_diagnosis(current, parameters).tasks, {}, ""
    for name, task in tasks.items():
        if parameters["repair_drift"]:
            change = _repair(current.instances[name])
        else:
            change = _diagnose(scope, current, name, task, may_check=time.time() < deadline)
        if change:
            unhealthy[name] = change
            refusals = [step.reason for step in task.steps if isinstance(step, Fail)]
            if refusals and change.action is Action.REINSTALL and change.is_certain:
                objection = objection or f"{name}: {refusals[0]}"
        elif Mark(must_reinstall=True) in task.steps:
            unhealthy[name] = Change(Action.REINSTALL, ("asked for",))
    lost = [name for name, change in unhealthy.items() if change.action is Action.REINSTALL and change.is_certain]
    sparing = dataclasses.replace(current, keeps_healthy=True)
    changes = preview.changes(cloud, stack, sparing, Request("update", {"reinstall_list": lost}))
    covered = healing.covered(current, parameters)
    for name, change in changes.items():
        if change.action is Action.CREATE:
            changes[name] = change if name in covered else Change(Action.KEEP)
        elif name in lost or (name in unhealthy and change.action is Action.KEEP):
            changes[name] = unhealthy[name]
    return Proposal(None, current, changes, False, lambda names: changes, objection=objection)


def _repair(record: Instance) -> Change | None:
    causes = (".".join(filter(None, (each.within, each.property))) for each in drifting.to_repair(record))
    change = Change(
        Action.REINSTALL if drifting.needs_replacing(record) else Action.UPDATE, tuple(dict.fromkeys(causes))
    )
    restarts = change.action is Action.UPDATE and "flavor" in change.causes
    return dataclasses.replace(change, restarts=restarts) if change.causes else None


def _diagnose(scope: Scope, current: CurrentStack, name: str, task: Task, *, may_check: bool) -> Change | None:
    """What a heal would do to an instance, or None if it is healthy."""
    node, record = current.definition.node_of(name), current.instances[name]
    if task.decision is not Action.KEEP:
        cause = (
            UNHEALTHY
            if record.meta.is_unhealthy
            else "asked for"
            if record.state is State.STARTED
            else f"it is {record.state}"
        )
        return Change(task.decision, (cause,)) if task.decision else None
    if not (node.operations[CHECK].is_builtin and may_check):
        cause = "if its check fails" if may_check else "if its check fails, which there was no time to run"
        return Change(Action.UPDATE if HEAL in node.operations else Action.REINSTALL, (cause,), is_certain=False)
    outcome = scope.type_of(name).perform(CHECK, scope.context(record.copy()))
    if isinstance(outcome, Pause):
        return Change(Action.REINSTALL, ("if its check fails, which has no answer from AWS yet",), is_certain=False)
    if not isinstance(outcome, Failed):
        return None
    is_mended = HEAL in node.operations and (outcome.is_repairable or not node.operations[HEAL].is_builtin)
    return Change(Action.UPDATE if is_mended else Action.REINSTALL, (scope.redactor().error(outcome.reason),))
