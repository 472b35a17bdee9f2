"""Deletes a stack's snapshots. A snapshot's record goes last, so that whatever is still billed is still listed.

EC2 deletes five EBS snapshots a second, so the deletion machine takes a snapshot of many volumes.
"""

import contextlib
import math
import time
import uuid
from typing import Any

import msgspec
from msgspec import Struct

from stackstep.aws.ec2 import SNAPSHOT, Refused, Throttled
from stackstep.engine.cloud import Cloud
from stackstep.engine.stacks import snapshots
from stackstep.model.errors import Busy, Conflict, InvalidInput
from stackstep.model.records import Event
from stackstep.model.run import Status
from stackstep.model.snapshots import StackSnapshot, Stage
from stackstep.model.stack import Stack
from stackstep.resources.ec2 import volume_copies
from stackstep.resources.ec2.resource import VISIBLE_WITHIN_SECONDS
from stackstep.store.stores import Stores
from stackstep.workflows import registry

_VOLUMES_IN_A_REQUEST = 20
_STEP_SECONDS = 120
"""The engine function has 300."""


class Deletion(Struct):
    """The deletion machine's state."""

    stack: str
    snapshot: str
    after: str = ""
    """The EBS snapshots are tried in the order of their ids, so that those that EC2 refuses hold up no others."""
    refusal: str = ""
    done: bool = False


def begin(cloud: Cloud, stack: Stack, snapshot: StackSnapshot) -> None:
    """It takes no lock. A small snapshot is gone when this returns."""
    for run in filter(None, (stack.run, stack.successor)):
        if run.id == snapshot.id and snapshot.stage is Stage.IN_PROGRESS:
            raise InvalidInput(
                f"Deleting in-progress snapshot is not supported. First: stackstep cancel -s {stack.name}"
            )
        if snapshots.restored_by(run.request) == snapshot.id:
            raise Busy(f"The snapshot {snapshot.label} is being restored. Wait for that.")
    store, deletion = cloud.store, Deletion(stack.id, snapshot.id)
    _mark(store, deletion, Stage.DELETING, "If this does not end, delete the snapshot again.")
    if snapshot.volumes > _VOLUMES_IN_A_REQUEST:
        cloud.deletion_machine.start(f"{snapshot.id}-{uuid.uuid4()}", msgspec.to_builtins(deletion))
        return
    refusals = _delete_copies(store, stack, snapshot, deletion, math.inf)
    _conclude(store, stack, snapshot, deletion)
    if refusals:
        raise Conflict(refusals[0])


def advance(store: Stores, deletion: Deletion) -> Any:
    """The deletion machine calls this until it answers that it is done."""
    stack, snapshot = store.stacks.get(deletion.stack), store.snapshots.get(deletion.stack, deletion.snapshot)
    if stack and snapshot:
        with contextlib.suppress(Throttled):  # the machine pauses, and goes on from here
            _delete_copies(store, stack, snapshot, deletion, time.time() + _STEP_SECONDS)
        latest = store.stacks.get(stack.id)
        if deletion.done and latest and not latest.purge_began:  # a removal deletes the record, and ends the log
            _conclude(store, latest, snapshot, deletion)
    else:
        deletion.done = True
    return msgspec.to_builtins(deletion)


def give_up(store: Stores, deletion: Deletion) -> None:
    reason = "Its deletion kept failing. The engine function's log has the cause. Delete the snapshot again."
    _mark(store, deletion, Stage.DELETE_FAILED, reason)


def purge(store: Stores, stack: Stack, deadline: float) -> bool:
    """Delete the snapshots of a stack that is being removed, and say whether there was time for all.

    A removal that lets go of the stack's resources lets go of the EBS snapshots too, unless they are being deleted.
    """
    assert stack.run
    for snapshot in store.snapshots.all(stack.id):
        if registry.workflow_of(stack.run.request).lets_go and snapshot.stage is not Stage.DELETING:
            copies = snapshots.copies_of(store, stack, snapshot).items()
            said = [
                f"The EBS snapshot {copy.snapshot_id} of {name} is kept, and is still billed." for name, copy in copies
            ]
        else:
            deletion = Deletion(stack.id, snapshot.id)
            refusals = _delete_copies(store, stack, snapshot, deletion, deadline)
            if not deletion.done:
                return False
            said = [*refusals, f"Deleted the snapshot {snapshot.label}"]
        store.events.append(stack, [Event("warning", message, stack.run.id) for message in said])
        store.snapshots.remove(stack.id, snapshot.id)
    return True


def _conclude(store: Stores, stack: Stack, snapshot: StackSnapshot, deletion: Deletion) -> None:
    if deletion.refusal:
        _mark(store, deletion, Stage.DELETE_FAILED, deletion.refusal)
    else:
        store.snapshots.remove(stack.id, snapshot.id)
        store.events.mention(stack, Event("progress", f"Deleted the snapshot {snapshot.label}"))


def _mark(store: Stores, deletion: Deletion, stage: Stage, reason: str) -> None:
    def change(latest: StackSnapshot) -> bool:
        latest.stage, latest.reason = stage, reason
        return True

    store.snapshots.mutate(deletion.stack, deletion.snapshot, change)


def _delete_copies(
    store: Stores, stack: Stack, snapshot: StackSnapshot, deletion: Deletion, deadline: float
) -> list[str]:
    """Note the progress in `deletion`, and give a sentence for each EBS snapshot that EC2 refused to delete."""
    ids, refusals = volume_copies.find(snapshot.id).keys() | _perhaps_hidden(store, stack, snapshot), []
    for each in sorted(each for each in ids if each > deletion.after):
        try:
            SNAPSHOT.remove(each)
        except Refused as refusal:
            if SNAPSHOT.get(each):  # what someone else has just deleted has no tag, and is refused as not ours
                refusals.append(f"The EBS snapshot {each} is kept, and is still billed. {refusal}")
                deletion.refusal = deletion.refusal or refusals[0]
        deletion.after = each
        if time.time() > deadline:
            return refusals
    deletion.done = True
    return refusals


def _perhaps_hidden(store: Stores, stack: Stack, snapshot: StackSnapshot) -> set[str]:
    """EC2 may not yet show what was begun just before a snapshot failed."""
    run, now = store.stacks.run(stack, snapshot.id), time.time()
    if run is None or run.status is Status.SUCCEEDED or now > (run.ended_at or now) + VISIBLE_WITHIN_SECONDS:
        return set()
    return {copy.snapshot_id for copy in snapshots.copies_of(store, stack, snapshot).values()}
