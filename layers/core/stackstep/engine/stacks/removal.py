"""Deleting an uninstalled stack's data."""

import time

from stackstep.engine.cloud import Cloud
from stackstep.engine.stacks import snapshots
from stackstep.engine.stacks.abandon import disowning
from stackstep.model.stack import Stack
from stackstep.resources import sharing
from stackstep.workflows.registry import workflow_of


def purge(cloud: Cloud, stack: Stack) -> bool:
    """Delete for as long as there is time, and say whether all is gone but the record of the removal."""
    store, deadline = cloud.store, cloud.work_deadline()
    if not snapshots.purge(store, stack, deadline):
        return False
    if stack.run and workflow_of(stack.run.request).abandons:
        disowning.disown(cloud, stack)
    sharing.end_use(store, stack)
    store.runner_pool.forget(stack.id)
    store.plugins.forget(stack.id)
    if not stack.removed_at:  # once it is, its name may be another's
        store.secret_grants.forget(stack.name)
    stores = (
        store.channels,
        store.jobs,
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
