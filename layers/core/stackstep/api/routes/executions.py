"""Executions: starting, reading and cancelling workflows."""

from http import HTTPStatus
from typing import Any

from aws_lambda_powertools.event_handler import Response

from stackstep.api import plan_view, replies, views
from stackstep.api.routing import STACK, api_call, named_run, reconciled_stack, respond, router, start
from stackstep.api.shapes import ExecutionAction, NewExecution
from stackstep.engine.runs import agreement, cancel, planning, retries
from stackstep.model import time_limit
from stackstep.model.run import Request
from stackstep.model.stack import Stack
from stackstep.workflows import aliases, registry


@router.post(STACK + "/executions")
def start_execution(stack: str, body: NewExecution) -> Response[Any]:
    """Start a workflow or, with dry_run, show its plan: its changes or its operations, and what it loses."""
    cloud, found = api_call().cloud, api_call().stack
    request = aliases.resolved(body.request(), cloud.store.stacks.compiled(found))
    if body.dry_run:
        return respond(HTTPStatus.OK, _dry_run(found, request))
    run = start(found, request)
    current = cloud.store.stacks.get(found.id) if found.run else None  # it may be queued behind that run
    view = views.execution(cloud, current or found, run)
    return respond(HTTPStatus.CREATED, {"execution": view}, Location=api_call().url_of(found, "executions", run.id))


@router.get(STACK + "/executions")
def list_executions(stack: str) -> dict[str, Any]:
    """List the workflows that have run."""
    cloud = api_call().cloud
    current = reconciled_stack()
    return {"executions": [views.execution(cloud, current, run) for run in cloud.store.stacks.runs(current)]}


@router.get(STACK + "/executions/<execution>")
def show_execution(stack: str, execution: str) -> dict[str, Any]:
    """Show an execution."""
    return {"execution": views.execution(api_call().cloud, *named_run(execution))}


@router.post(STACK + "/executions/<execution>/actions")
def act_on_execution(stack: str, execution: str, body: ExecutionAction) -> dict[str, Any]:
    """Cancel an execution, have its failed scripts retried now, or stop retrying them."""
    current, run = named_run(execution)
    if body.action in ("retry-now", "stop-retrying"):
        run = retries.request(api_call().store, current, run, stop=body.action == "stop-retrying")
    else:
        run = cancel.request(api_call().store, current, run, force=body.action == "force-cancel")
    return {"execution": views.execution(api_call().cloud, current, run)}


def _dry_run(stack: Stack, request: Request) -> dict[str, Any]:
    cloud = api_call().cloud
    review = agreement.review(cloud, stack, request)
    if registry.is_change(review.proposal.request):
        return plan_view.plan(cloud, review)
    kept = {each.instance for each in review.kept if each.change.kept == "Retain"}
    intent = planning.interpret(cloud, stack, request)
    time_limit.check()
    calls = planning.planned_calls(cloud, stack, intent)
    shown = (views.planned_call(each, is_kept=each.call.instance in kept) for each in calls)
    operations, more = replies.fill_page(shown, limit=1_000_000)
    warnings = [intent.notice] if intent.notice else []
    return {"operations": operations, "more": more, "warnings": warnings} | plan_view.terms(cloud, review)
