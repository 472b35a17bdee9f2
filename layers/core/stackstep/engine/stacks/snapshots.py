"""The life of a stack's snapshots: admitting one, and recording how its run ended."""

import contextlib

import msgspec

from stackstep.engine.cloud import Cloud
from stackstep.model.errors import Conflict, NotFound
from stackstep.model.run import Request, Run, Status
from stackstep.model.snapshots import MAX_SNAPSHOTS, CopyState, StackSnapshot, Stage, VolumeCopy
from stackstep.model.stack import Stack
from stackstep.store.bucket import MissingObject
from stackstep.store.stores import Stores
from stackstep.workflows import registry


def require(store: Stores, stack: Stack, snapshot_id: str) -> StackSnapshot:
    snapshot = store.snapshots.get(stack.id, snapshot_id)
    if snapshot is None:
        raise NotFound(f"The Snapshot ({snapshot_id[:100]}) for Stack ({stack.name}) could not be found.")
    return snapshot


def restored_by(request: Request) -> str:
    """The id of the snapshot that a request restores, if it is a restore."""
    return str(registry.parameters_of(request)["snapshot_id"]) if registry.workflow_of(request).restores else ""


def require_complete(store: Stores, stack: Stack, snapshot_id: str) -> StackSnapshot:
    snapshot = require(store, stack, snapshot_id)
    if snapshot.stage is not Stage.COMPLETE:
        raise Conflict(f"The snapshot {snapshot.label} is {snapshot.stage}. Only a complete one can be restored.")
    return snapshot


def admit(store: Stores, stack: Stack, request: Request) -> None:
    """Raise if a request would take one snapshot too many, or restore one that it cannot."""
    if registry.workflow_of(request).takes_snapshot and len(store.snapshots.all(stack.id)) >= MAX_SNAPSHOTS:
        raise Conflict(
            f"A stack can have {MAX_SNAPSHOTS} snapshots, and {stack.name} has that many."
            f" Delete one first: stackstep snapshots delete -s {stack.name} SNAPSHOT"
        )
    if registry.workflow_of(request).restores:
        require_complete(store, stack, restored_by(request))


def seeds(store: Stores, stack: Stack, request: Request) -> dict[str, VolumeCopy]:
    """By instance, what a request makes volumes from. It is empty for all but a restore."""
    snapshot_id = restored_by(request)
    return store.snapshots.copies(stack.id, snapshot_id) if snapshot_id else {}


def seeds_of_run(store: Stores, stack: Stack, run: Run) -> dict[str, VolumeCopy]:
    """A restore that is being rolled back makes nothing from the snapshot."""
    return {} if run.cause else seeds(store, stack, run.request)


def begin(store: Stores, stack: Stack, run: Run) -> None:
    """Record the snapshot that a run takes, before anything is copied. It is safe to repeat."""
    if registry.workflow_of(run.request).takes_snapshot:
        name = registry.parameters_of(run.request)["name"] or None
        store.snapshots.add(
            stack.id, StackSnapshot(id=run.id, name=name, created_at=run.started_at, revision=stack.revision)
        )


def conclude(cloud: Cloud, stack: Stack, run: Run) -> None:
    """Record how the snapshot that a run took has ended."""
    if not registry.workflow_of(run.request).takes_snapshot:
        return
    store = cloud.store
    begin(store, stack, run)
    states = {name: CopyState(record) for name, record in store.instances.all(stack.id).items()}
    copies = {
        name: msgspec.convert(state.copy, VolumeCopy)
        for name, state in states.items()
        if state.copied_for == run.id and state.copy
    }
    store.snapshots.put_copies(stack.id, run.id, copies)

    def close(snapshot: StackSnapshot) -> bool:
        if snapshot.stage is not Stage.IN_PROGRESS:
            return False
        snapshot.volumes, snapshot.size = len(copies), sum(copy.size for copy in copies.values())
        if run.outcome is Status.SUCCEEDED:
            snapshot.stage, snapshot.reason = Stage.COMPLETE, "Stack SNAPSHOT completed successfully"
        else:
            halted = "Cancelled" if run.outcome is Status.CANCELLED else run.timeout_reason
            cause = run.failure.reason if run.failure else halted
            billed = " What it has copied is billed until you delete the snapshot." if copies else ""
            snapshot.stage, snapshot.reason = Stage.FAILED, f"{cause.rstrip('.')}.{billed}"
        return True

    store.snapshots.mutate(stack.id, run.id, close)


def copies_of(store: Stores, stack: Stack, snapshot: StackSnapshot) -> dict[str, VolumeCopy]:
    """Empty while it is being taken."""
    with contextlib.suppress(MissingObject):
        return store.snapshots.copies(stack.id, snapshot.id)
    return {}
