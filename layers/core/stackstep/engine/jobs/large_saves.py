"""Makes a save of more keys than one transaction holds all or nothing.

Its changes go to S3 first, and its first transaction names them in the job. From then on the save is certain: whoever
takes the job out of its slot, after a cancel or the runner's death, first writes the rest.
"""

from typing import TypeVar

from msgspec.structs import replace

from stackstep.model.jobs import Job, PropertyChange, Slot
from stackstep.store.stores import Stores
from stackstep.store.table import TRANSACTION_SIZE

CHANGES_AT_ONCE = TRANSACTION_SIZE - 2
WRITES_PER_SAVE = 1000
"""`Job.applied` counts a save's transactions from a multiple of this."""

T = TypeVar("T")


def finish(store: Stores, stack_id: str, slot: Slot) -> Slot:
    """Write what is left of the saves that the slot's jobs have begun. Raises SlotLost if the slot has changed."""
    for job in slot.jobs:
        if job.unfinished_save:
            changes = store.bucket.load(job.unfinished_save, list[PropertyChange])
            left = batches(changes)[job.applied % WRITES_PER_SAVE :]
            for count, batch in enumerate(left, 1):
                saved = replace(job, applied=job.applied + count)
                if count == len(left):
                    saved.unfinished_save = ""
                slot = _write(store, stack_id, slot, saved, batch, claimant_of(job, changes))
    return slot


def claimant_of(job: Job, changes: list[PropertyChange]) -> str:
    """The job's id if it must claim its keys first, because those that can meet a conflict fill several batches."""
    return job.id if sum(change.version is not None for change in changes) > CHANGES_AT_ONCE else ""


def batches(items: list[T]) -> list[list[T]]:
    return [items[n : n + CHANGES_AT_ONCE] for n in range(0, len(items), CHANGES_AT_ONCE)]


def _write(store: Stores, stack_id: str, slot: Slot, job: Job, batch: list[PropertyChange], claimant: str) -> Slot:
    while True:  # a claimed key may be assigned meanwhile, and is then left out
        committed = store.jobs.commit(stack_id, slot, [job], store.properties.writes_for(stack_id, batch, claimant))
        if isinstance(committed, Slot):
            return committed
