"""Deleting the plans and revisions that nothing can use any more, so that a stack's storage does not grow for ever."""

from stackstep.engine.cloud import Cloud
from stackstep.model.run import Run
from stackstep.model.stack import Stack

RECENT_REVISIONS = 5
"""These stay even if unused, since a request that read the stack's record a moment ago may still load them."""


def prune(cloud: Cloud, stack: Stack, run: Run) -> None:
    store = cloud.store
    if stack.last is None or stack.purge_began:
        return
    # A retry continues the run's last plan or, if it made none, the one that the run itself was to continue.
    epochs = {run.epoch, run.resumes.epoch if run.resumes else None}
    store.stacks.prune(stack.id, "plans", lambda epoch: epoch in epochs or epoch > stack.epoch)
    revise = run.request.revise
    if revise and revise.wanted > RECENT_REVISIONS:
        records = store.instances.all(stack.id).values()
        used = {stack.revision, stack.settled, revise.base, *stack.with_secrets}
        used |= {record.revision for record in records} | {old.revision for each in records for old in each.replaced}
        used |= {snapshot.revision for snapshot in store.snapshots.all(stack.id)}
        oldest = revise.wanted - RECENT_REVISIONS
        store.stacks.prune(stack.id, "revisions", lambda number: number in used or number > oldest)
