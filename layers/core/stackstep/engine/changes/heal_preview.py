"""The proposal of a heal or a repair. It runs the built-in checks, which only read, and no scripts."""

from msgspec.structs import replace

from stackstep.engine.changes import preview
from stackstep.engine.changes.proposal import Proposal
from stackstep.engine.cloud import Cloud
from stackstep.engine.drift import checks as drift_checks
from stackstep.engine.evaluation.scope import Scope
from stackstep.engine.readings import Readings
from stackstep.engine.stacks import loading
from stackstep.model import time_limit
from stackstep.model.instance import Pause
from stackstep.model.lifecycle import CHECK, HEAL, UNHEALTHY, Action, Change, Loss, State
from stackstep.model.plan import Fail, Task
from stackstep.model.run import Request
from stackstep.model.stack import Stack
from stackstep.resources.base import Failed
from stackstep.workflows import drifting, healing, registry, update_phases
from stackstep.workflows.current_stack import CurrentStack


def propose(cloud: Cloud, stack: Stack, request: Request, findings: dict[str, Change] | None = None) -> Proposal:
    """`findings` are those of the preview that was agreed to, so that the checks need not run again."""
    current = registry.as_seen_by(request, loading.current_stack(cloud, stack))
    parameters = registry.parameters_of(request)
    tasks = healing.plan_diagnosis(current, parameters).tasks
    if findings is None:
        findings = _findings(preview.PlanScope(cloud, stack, current), current, tasks, parameters["repair_drift"])
    covered = healing.covered(current, parameters)

    def after_reinstalling(names: list[str]) -> dict[str, Change]:
        changes = preview.changes(cloud, stack, current, request, reinstalled={name: findings[name] for name in names})
        for name, change in changes.items():
            if change.action is Action.CREATE and name not in covered:
                changes[name] = Change(Action.KEEP)
        return _without_what_is_gone(current, changes)

    lost = [name for name, found in findings.items() if found.action is Action.REINSTALL and found.is_certain]
    changes = after_reinstalling(lost)
    mended = {name: found for name, found in findings.items() if found.action is Action.UPDATE}
    changes |= {name: found for name, found in mended.items() if changes[name].action is Action.KEEP}
    # These are reinstalled if a script fails. A built-in type's failed heal replaces nothing.
    doubtful = [
        name
        for name, found in findings.items()
        if name not in lost and not parameters["repair_drift"]
        if update_phases.MARK_FOR_REINSTALL in tasks[name].steps and not _refusal_in(tasks[name])
        if found.action is Action.REINSTALL or not current.node_of(name).operations[HEAL].is_builtin
    ]

    def if_failed() -> dict[str, Change]:
        worst = after_reinstalling([*lost, *doubtful]) if doubtful else {}
        return {name: each for name, each in worst.items() if each.action not in (Action.KEEP, changes[name].action)}

    objection = next((f"{name}: {_refusal_in(tasks[name])}" for name in lost if _refusal_in(tasks[name])), "")
    return Proposal(stack, request, current, changes, if_failed, objection=objection, findings=findings)


def _refusal_in(task: Task) -> str:
    return next((step.reason for step in task.steps if isinstance(step, Fail)), "")


def _without_what_is_gone(current: CurrentStack, changes: dict[str, Change]) -> dict[str, Change]:
    """A machine that is gone cannot be lost, nor what scripts had put on it. An empty volume still needs consent."""
    gone = {name for name, change in changes.items() if change.is_gone}
    on_gone = {
        inner for name in gone for inner in current.contents(name) if current.definition.server_of(inner) in gone
    }
    for name in gone | on_gone:
        holds_data = Loss.DATA in current.subject(name).holds
        if not holds_data and (name in gone or not current.node_of(name).builtin):
            changes[name] = replace(changes[name], loses=())
    return changes


def _findings(scope: Scope, current: CurrentStack, tasks: dict[str, Task], is_repair: bool) -> dict[str, Change]:
    readings, findings = Readings(scope.store, scope.stack.name), {}
    for name, task in tasks.items():
        time_limit.check()
        may_check = not time_limit.is_half_gone()
        if is_repair:
            change = _repair(scope, readings, current, name, may_check=may_check)
        else:
            change = _diagnose(scope, readings, current, name, task, may_check=may_check)
        if change:
            findings[name] = change
    return findings


def _repair(scope: Scope, readings: Readings, current: CurrentStack, name: str, *, may_check: bool) -> Change | None:
    """The last drift check may be out of date, so only a new look says that there is nothing left to lose."""
    record = current.instances[name]
    change = drifting.planned_repair(record)
    if change and change.action is Action.REINSTALL and current.node_of(name).builtin and may_check:
        return replace(change, is_gone=drift_checks.is_gone(scope, readings, record))
    return change


def _diagnose(
    scope: Scope, readings: Readings, current: CurrentStack, name: str, task: Task, *, may_check: bool
) -> Change | None:
    """What a heal would do to an instance, or None if it is healthy."""
    node, record = current.definition.node_of(name), current.instances[name]
    if task.decision is None:
        return None
    if task.decision is not Action.KEEP:
        cause = "asked for" if record.state is State.STARTED else f"it is {record.state}"
        return Change(task.decision, (UNHEALTHY if record.meta.is_unhealthy else cause,))
    if not (node.operations[CHECK].is_builtin and may_check):
        cause = "if its check fails" if may_check else "if its check fails, which there was no time to run"
        return Change(Action.UPDATE if HEAL in node.operations else Action.REINSTALL, (cause,), is_certain=False)
    outcome = readings.perform(CHECK, scope.type_of(name), scope.context(record.copy()))
    if isinstance(outcome, Pause):
        return Change(Action.REINSTALL, ("if its check fails, which has no answer from AWS yet",), is_certain=False)
    if not isinstance(outcome, Failed) or outcome.is_inconclusive:
        return None
    causes = (scope.redactor().error(outcome.reason),)
    if HEAL in node.operations and (outcome.can_heal or not node.operations[HEAL].is_builtin):
        return Change(Action.UPDATE, causes)
    return Change(Action.REINSTALL, causes, is_gone=drift_checks.is_gone(scope, readings, record))
