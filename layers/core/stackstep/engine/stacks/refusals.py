"""Refusing a request that the stack's state rules out, before anything has run."""

import shlex

from stackstep.engine.cloud import Cloud
from stackstep.engine.stacks.loading import current_stack
from stackstep.model.definition import Definition
from stackstep.model.errors import Busy, Conflict, some_of
from stackstep.model.instance import Instance
from stackstep.model.run import Request, Run
from stackstep.model.stack import Stack
from stackstep.store.stores import Stores
from stackstep.workflows import dry_run, registry
from stackstep.workflows.current_stack import CurrentStack


def check_states(cloud: Cloud, stack: Stack, request: Request) -> None:
    needs_one_revision = request.workflow in (
        "install",
        "suspend",
        "check",
        "check_status",
        "scale",
        "heal",
        "drift",
        "forget",
        "reinstall",
    )
    if needs_one_revision and stack.revision != stack.settled and current_stack(cloud, stack).is_mid_change:
        was_scale = cloud.store.stacks.original(stack) == cloud.store.stacks.original(stack.at(stack.settled))
        if was_scale and request.workflow == "scale" and registry.parameters_of(request)["delta"] < 0:
            return  # it drops the unfinished members first
        raise Conflict(
            f"The last change of {stack.name} did not finish. Continue it, or update the stack again:"
            f" stackstep run update -s {stack.name}" + ". A scale-in takes back a scale-out." * was_scale
        )
    registry.check_states(request, cloud.store.stacks.definition(stack), lambda: current_stack(cloud, stack).instances)
    if registry.is_full_rollback(request) and not registry.is_change(request):
        _refuse_if_imported(cloud.store, stack)
    if request.workflow == "drift" and stack.status in ("CREATE_FAILED", "DELETE_FAILED", "ROLLBACK_FAILED"):
        raise Conflict(f"Stack {stack.name} is {stack.status}. Finish that first: stackstep retry -s {stack.name}")
    if request.workflow in ("install", "check", "check_status", "heal") and stack.status.startswith("SUSPEND_"):
        raise Conflict(f"Stack {stack.name} is suspended. First: stackstep run resume -s {stack.name}")


def _refuse_if_imported(store: Stores, stack: Stack) -> None:
    if imported := [name for name, record in store.instances.all(stack.id).items() if record.meta.imported_as]:
        raise Conflict(
            f"A full rollback would delete {some_of(imported, 5)}, which was there before the stack. To keep it, first:"
            f" stackstep forget -s {stack.name} NODE. To delete it with the rest: stackstep down -s {stack.name}"
        )


def check_parents(store: Stores, stack: Stack) -> None:
    """Refuse to take down a component that a parent protects. A parent's own workflow was checked when it began."""
    while stack.parent and (parent := store.stacks.get(stack.parent.stack)) and not parent.run:
        placement = store.stacks.definition(parent).instances.get(stack.parent.instance)
        if placement and parent.protection.covers(placement.node):
            raise protected(parent, f"take down its component {stack.name}", parent.protection.over(placement.node))
        stack = parent


def busy(stack: Stack, run: Run) -> Conflict:
    return Busy(
        f"Stack {stack.name} is busy with the workflow {run.request.workflow} (execution {run.id})."
        f" Wait for it, or stop it with: stackstep cancel -s {stack.name}"
    )


def protected(stack: Stack, deed: str, node: str | None = None) -> Conflict:
    return Conflict(
        f"{f'{node} of {stack.name}' if node else f'Stack {stack.name}'} is protected, and this would {deed}."
        f" Lift that with: stackstep protect --off -s {stack.name}" + (f" {shlex.quote(node)}" if node else "")
    )


def check_new(stack: Stack, definition: Definition, request: Request) -> None:
    """Refuse a request that cannot run on a new stack, before that stack is stored."""
    registry.check(request, definition)
    if request.workflow == registry.RETRY or registry.is_change(request):
        raise Conflict(f"A new stack has nothing to {request.workflow}.")
    if any(operation.refusal for operation in definition.operations()):
        records = {name: Instance.new(stack, definition, name) for name in definition.instances}
        current = CurrentStack(definition, records)
        dry_run.refuse_unsupported(current, dry_run.calls(request, current, registry.WORKFLOWS[request.workflow].phase))
