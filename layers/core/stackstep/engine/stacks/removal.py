"""Deleting a stack's data: what nothing can use any more after each run, and all of it after a removal."""

import time

from stackstep.engine.cloud import Cloud
from stackstep.engine.stacks import snapshot_deletion
from stackstep.engine.stacks.abandon import inventory
from stackstep.model.run import Run
from stackstep.model.stack import Stack
from stackstep.resources import sharing
from stackstep.workflows.registry import workflow_of

RECENT_REVISIONS = 5
"""These stay even if unused, since a request that read the stack's record a moment ago may still load them."""


def purge(cloud: Cloud, stack: Stack) -> bool:
    """Delete for as long as there is time, and say whether all is gone but the record of the removal."""
    store, deadline = cloud.store, cloud.work_deadline()
    if not snapshot_deletion.purge(store, stack, deadline):
        return False
    if stack.run and workflow_of(stack.run.request).abandons:
        inventory.disown(cloud, stack)
    sharing.end_use(store, stack)
    store.runner_pool.forget(stack.id)
    store.plugins.forget(stack.id)
    if not stack.removed_at:  # once it is, its name may be another's
        store.secret_grants.forget(stack.name)
    stores = (
        store.channels,
        store.jobs,
        store.workspaces,
        store.properties,
        store.instances,
        store.gates,
        store.scaling,
        store.secret_uses,
        store.stacks,
    )
    while any(each.purge_page(stack.id) for each in stores) or store.events.purge_page(stack):
        if time.time() > deadline:
            return False
    return True


def prune(cloud: Cloud, stack: Stack, run: Run) -> None:
    store = cloud.store
    if stack.last is None or stack.purge_began:
        return
    # A retry continues the run's last plan or, if it made none, the one that the run itself was to continue.
    epochs = {run.epoch, run.resumes.epoch if run.resumes else None, stack.carried_in}
    store.stacks.prune(stack.id, "plans", lambda epoch: epoch in epochs or epoch > stack.epoch)
    revise = run.request.revise
    if revise and revise.wanted > RECENT_REVISIONS:
        records = store.instances.all(stack.id).values()
        used = {stack.revision, stack.settled, revise.base, *stack.with_secrets}
        used |= {store.stacks.revision_of(stack, record) for record in records}
        used |= {old.revision for each in records for old in each.replaced}
        used |= {snapshot.revision for snapshot in store.snapshots.all(stack.id)}
        oldest = revise.wanted - RECENT_REVISIONS
        store.stacks.prune(stack.id, "revisions", lambda number: number in used or number > oldest)
