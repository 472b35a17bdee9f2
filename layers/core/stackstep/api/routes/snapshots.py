"""Heat's routes for a stack's snapshots. To preview a restore, or to bind it to a plan, start it as a workflow."""

from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from aws_lambda_powertools.event_handler import Response
from pydantic import BaseModel

from stackstep.api import heat_views
from stackstep.api.routing import STACK, api_call, reconciled_stack, respond, router, start
from stackstep.engine.stacks import inspection, snapshot_deletion, snapshots
from stackstep.formats import document
from stackstep.model.run import Request
from stackstep.model.snapshots import StackSnapshot, not_covered
from stackstep.model.stack import Stack

_SNAPSHOT = STACK + "/snapshots/<snapshot>"


class NewSnapshot(BaseModel):
    name: str | None = None


@router.post(STACK + "/snapshots")
def create_snapshot(stack: str, body: NewSnapshot | None = None) -> dict[str, Any]:
    """Start a snapshot of the stack's definition and volumes. Its id is also that of its execution."""
    store, found = api_call().store, api_call().stack
    run = start(found, Request("snapshot", {"name": body.name} if body and body.name else {}))
    latest = store.stacks.require(found.id)
    if latest.run and latest.run.id == run.id:  # the engine may not have begun
        snapshots.begin(store, latest, run)
    return _summary(snapshots.require(store, latest, run.id))


@router.get(STACK + "/snapshots")
def list_snapshots(stack: str) -> dict[str, Any]:
    """List the stack's snapshots, the oldest first, without their data."""
    return {"snapshots": [_summary(each) for each in api_call().store.snapshots.all(reconciled_stack().id)]}


@router.get(_SNAPSHOT)
def show_snapshot(stack: str, snapshot: str) -> dict[str, Any]:
    """Show a snapshot, with its template, its parameters and its volumes. Hidden values are masked."""
    found = reconciled_stack()
    record = snapshots.require(api_call().store, found, unquote(snapshot))
    return {"snapshot": _summary(record) | {"data": _data(found, record)}}


@router.delete(_SNAPSHOT)
def delete_snapshot(stack: str, snapshot: str) -> None:
    """Delete a snapshot, with its EBS snapshots. One of many volumes is listed as DELETE_IN_PROGRESS meanwhile."""
    cloud, found = api_call().cloud, reconciled_stack()
    snapshot_deletion.begin(cloud, found, snapshots.require(cloud.store, found, unquote(snapshot)))


@router.post(_SNAPSHOT + "/restore")
def restore_snapshot(stack: str, snapshot: str) -> Response[Any]:
    """Update the stack to the snapshot's definition, and replace its volumes by ones with the snapshot's data."""
    start(api_call().stack, Request("restore", {"snapshot_id": unquote(snapshot)}))
    return respond(HTTPStatus.ACCEPTED)


def _summary(snapshot: StackSnapshot) -> dict[str, Any]:
    action, _, status = snapshot.stage.partition("_")
    return {
        "id": snapshot.id,
        "name": snapshot.name,
        "action": action,
        "status": status,
        "status_reason": snapshot.reason or None,
        "creation_time": heat_views.timestamp(snapshot.created_at),
        "data": None,
        "volumes": snapshot.volumes,
        "size": snapshot.size,
    }


def _data(stack: Stack, snapshot: StackSnapshot) -> dict[str, Any]:
    store, then = api_call().store, stack.at(snapshot.revision)
    definition, source = store.stacks.compiled(then), inspection.source(store, then, hides_user_data=False)
    # The stack's redactor may have forgotten what so old a revision hides.
    redactor = store.redactors.of(stack).plus(definition.all_hidden, definition.names)
    resources = {
        name: {
            "name": name,
            "type": definition.node_of(name).type,
            "resource_id": copy.volume_id,
            "resource_data": {"snapshot_id": copy.snapshot_id, "size": copy.size},
        }
        for name, copy in snapshots.copies_of(store, stack, snapshot).items()
    }
    return {
        "id": stack.id,
        "name": stack.name,
        "template": redactor.names(document.load(source["name"], source["text"]).value),
        "environment": {"parameters": redactor.names(definition.parameters)},
        "resources": resources,
        "not_covered": not_covered(definition),
    }
