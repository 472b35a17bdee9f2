"""Executions: starting, reading and cancelling workflows."""

from http import HTTPStatus
from typing import Any

from aws_lambda_powertools.event_handler import Response

from stackstep.api import paging, plan_view, views
from stackstep.api.routing import STACK, api_call, respond, router, start
from stackstep.api.shapes import ExecutionAction, NewExecution
from stackstep.engine.changes import heal_preview, proposal
from stackstep.engine.runs import cancel, handover, planning
from stackstep.model.errors import InvalidInput, NotFound
from stackstep.model.run import Run
from stackstep.model.stack import Stack
from stackstep.workflows import registry


@router.post(STACK + "/executions")
def start_execution(stack: str, body: NewExecution) -> Response[Any]:
    """Start a workflow or, with dry_run, list its operations."""
    cloud, found, request = api_call().cloud, api_call().stack, body.request()
    if body.dry_run and body.workflow in registry.PLANNED:
        return respond(HTTPStatus.OK, plan_view.plan(cloud, found, proposal.propose(cloud, found, request)))
    if body.dry_run:
        intent = planning.interpret(cloud, found, request)
        if body.workflow == "heal":
            return respond(HTTPStatus.OK, plan_view.plan(cloud, found, heal_preview.propose(cloud, found, request)))
        if registry.is_change(intent.request):
            raise InvalidInput(
                f"What this {intent.request.workflow} does depends on what it finds, so it has no dry run."
            )
        calls = planning.planned_calls(cloud, found, intent)
        operations, more = paging.fill_page(map(views.planned_call, calls), limit=1_000_000)
        return respond(HTTPStatus.OK, {"operations": operations, "more": more})
    run = start(found, request)
    current = cloud.store.stacks.get(found.id) if found.run else None  # it may be queued behind that run
    view = views.execution(cloud, current or found, run)
    return respond(HTTPStatus.CREATED, {"execution": view}, Location=api_call().url_of(found, "executions", run.id))


@router.get(STACK + "/executions")
def list_executions(stack: str) -> dict[str, Any]:
    """List the workflows that have run."""
    cloud = api_call().cloud
    current = handover.reconcile(cloud, api_call().stack)
    return {"executions": [views.execution(cloud, current, run) for run in cloud.store.stacks.runs(current)]}


@router.get(STACK + "/executions/<execution>")
def show_execution(stack: str, execution: str) -> dict[str, Any]:
    """Show an execution."""
    return {"execution": views.execution(api_call().cloud, *_find(execution))}


@router.post(STACK + "/executions/<execution>/actions")
def act_on_execution(stack: str, execution: str, body: ExecutionAction) -> dict[str, Any]:
    """Cancel an execution."""
    current, run = _find(execution)
    run = cancel.request(api_call().store, current, run, force=body.action == "force-cancel")
    return {"execution": views.execution(api_call().cloud, current, run)}


def _find(run_id: str) -> tuple[Stack, Run]:
    stack = handover.reconcile(api_call().cloud, api_call().stack)
    run = api_call().store.stacks.run(stack, run_id)
    if run is None:
        raise NotFound(f"The Execution ({run_id}) could not be found.")
    return stack, run
