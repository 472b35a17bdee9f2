"""Turns a request into what will run, and gives each phase its plan. A retry continues the last run's plan."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from stackstep.engine.changes import preview
from stackstep.engine.cloud import Cloud
from stackstep.engine.stacks.loading import current_stack
from stackstep.engine.stacks.refusals import check_states
from stackstep.model.errors import Conflict
from stackstep.model.instance import Instance
from stackstep.model.lifecycle import DELETE, UNRESOLVED
from stackstep.model.plan import Phase, Plan
from stackstep.model.run import Failure, Request, Resumption, Run, Status
from stackstep.model.stack import Stack
from stackstep.store.stores import Stores
from stackstep.workflows import dry_run, forgetting, hooks, ordering, registry, resumption
from stackstep.workflows.operations import full_name
from stackstep.workflows.phases import CHANGE_PHASES

_SETTINGS = ("timeout", "task_retries", "task_retry_interval", "max_concurrency")


@dataclass(frozen=True)
class Intent:
    """What a request will do. For a retry, that is the earlier request and the place to continue from."""

    request: Request
    resumes: Resumption | None = None
    cause: Failure | None = None
    action: str = ""
    """Heat's action, such as CREATE, if the run changes the stack's status."""
    takes_down: bool = False
    removes: tuple[str, ...] = ()
    """The nodes that it uninstalls or forgets instances of."""
    runs_delete: bool = False
    """It deletes those by running that one operation."""
    notice: str = ""

    @property
    def first_phase(self) -> Phase | None:
        return self.resumes.phase if self.resumes else registry.WORKFLOWS[self.request.workflow].phase


def interpret(cloud: Cloud, stack: Stack, request: Request) -> Intent:
    """Work out what a request will do, or raise if it cannot run. Nothing has been changed by then."""
    definition = cloud.store.stacks.definition(stack)
    registry.check(request, cloud.store.stacks.definition(stack.at(request.revise.wanted if request.revise else None)))
    if stack.run is None:  # otherwise it is refused as busy
        check_states(cloud, stack, request)
    intent = _retry(cloud.store, stack, request) if request.workflow == registry.RETRY else Intent(request)
    if any(operation.refusal for operation in definition.operations()):
        dry_run.refuse_unsupported(current_stack(cloud, stack), planned_calls(cloud, stack, intent))
    return _with_effects(cloud, stack, intent)


def _with_effects(cloud: Cloud, stack: Stack, intent: Intent) -> Intent:
    request, definition = intent.request, cloud.store.stacks.definition(stack)
    workflow, selected = registry.WORKFLOWS[request.workflow], registry.selected(request, definition)
    action, notice = "ROLLBACK" if intent.cause else workflow.action, ""
    takes_down = workflow.phase is Phase.UNINSTALL and len(selected) == len(definition.instances)
    if workflow.phase is Phase.UNINSTALL and not takes_down:
        action = "UPDATE"  # DELETE_COMPLETE would say that nothing is left
    elif workflow.phase is Phase.ROLLBACK and registry.is_full_rollback(request):
        takes_down = True
    elif workflow.phase is Phase.ROLLBACK and not intent.resumes:
        records = current_stack(cloud, stack).instances
        if not any(records[name].state in UNRESOLVED for name in selected):
            action, notice = "", "Nothing to roll back: no chosen instance is creating, configuring or starting."
    elif workflow.operation and not any(workflow.operation in definition.node_of(n).operations for n in selected):
        notice = f"No chosen instance has the operation {workflow.operation}."
    elif request.workflow == "forget":
        notice = forgetting.left_behind(definition, current_stack(cloud, stack).instances, selected)
    operation = workflow.operation or request.parameters.get("operation", "")
    deleted = [name for name in selected if operation and full_name(definition.node_of(name), operation) == DELETE]
    going = selected if workflow.phase is Phase.UNINSTALL or request.workflow == "forget" else deleted
    removes = tuple({definition.instances[name].node for name in going})
    return dataclasses.replace(
        intent, action=action, takes_down=takes_down, removes=removes, runs_delete=bool(deleted), notice=notice
    )


def planned_calls(cloud: Cloud, stack: Stack, intent: Intent) -> Iterator[dry_run.PlannedCall]:
    current = current_stack(cloud, stack)
    remainder = _remainder(cloud.store, stack, intent.resumes, current.instances)
    return dry_run.calls(intent.request, current, intent.first_phase, remainder)


def plan_for(cloud: Cloud, stack: Stack, run: Run, records: Mapping[str, Instance]) -> Plan:
    """The plan of the run's present phase, which is made once."""
    assert run.phase
    if plan := cloud.store.stacks.plan(stack.id, run.epoch):
        return plan
    plan = _remainder(cloud.store, stack, run.resumes, records) if len(run.phases) == 1 else None
    if plan is None:
        current = current_stack(cloud, stack, records)
        current = registry.as_seen_by(run.request, current)
        request = registry.undo_request(run.request) if run.cause and run.phase in CHANGE_PHASES else run.request
        if run.phase in (Phase.IN_PLACE, Phase.RELEASE) and current.definition.has_scripts:
            expected = preview.changes(cloud, stack, current, request, is_running=True)
            current = dataclasses.replace(current, expected=expected)
        plan = registry.plan(run.phase, request, current)
        if current.definition.has_hooks and not run.cause:  # an automatic rollback waits for nobody
            plan = hooks.with_hooks(plan, run.phase, request.workflow, current)
        plan = ordering.large_nodes_by_id(plan, current.definition)
    return cloud.store.stacks.fix_plan(stack.id, run.epoch, plan)


def _remainder(store: Stores, stack: Stack, resumes: Resumption | None, records: Mapping[str, Instance]) -> Plan | None:
    if resumes is None or resumes.epoch is None or not (plan := store.stacks.plan(stack.id, resumes.epoch)):
        return None
    return resumption.remainder(plan, resumes.epoch, store.stacks.definition(stack), records)


def _retry(store: Stores, stack: Stack, asked: Request) -> Intent:
    last = stack.last
    if last is None or last.status is Status.SUCCEEDED:
        why = f"its last workflow, {last.request.workflow}, succeeded" if last else "no workflow has ended on it"
        raise Conflict(
            f"Stack {stack.name} has nothing to retry: {why}."
            f" An install goes on from where it stands with: stackstep run install -s {stack.name}"
        )
    settings = {name: getattr(asked, name) for name in _SETTINGS if getattr(asked, name) is not None}
    request = replace(last.request, force=asked.force or last.request.force, supersedes=False, **settings)
    if last.cause and last.phase in (Phase.UNINSTALL, Phase.CLEAN_UP) and last.outcome is Status.SUCCEEDED:
        return Intent(request)  # it was rolled back, so it begins again
    resumes = last.resumes
    if last.phase in CHANGE_PHASES:  # these are planned afresh, since a failure may call for a reinstall
        resumes = Resumption(Phase.RELEASE if last.phase is Phase.CONVERGE else last.phase)
    elif last.phase and store.stacks.plan(stack.id, last.epoch):
        resumes = Resumption(last.phase, last.epoch)
    elif last.phase and (resumes is None or len(last.phases) > 1):
        resumes = Resumption(last.phase)
    return Intent(request, resumes, last.cause)
