"""What a restore adds to an update: a check that the snapshot's data is still there, and warnings."""

from stackstep.engine.changes.proposal import Proposal
from stackstep.engine.stacks import snapshots
from stackstep.model.errors import Conflict, some_of
from stackstep.model.lifecycle import Action
from stackstep.model.run import Request
from stackstep.model.snapshots import not_covered
from stackstep.model.stack import Stack
from stackstep.model.traits import Trait
from stackstep.resources.ec2 import volume_copies
from stackstep.store.stores import Stores
from stackstep.workflows import registry

_LISTED = 5


def revision_of(store: Stores, stack: Stack, request: Request) -> int:
    """The snapshot's revision. It raises unless all the snapshot's data is there."""
    snapshot = snapshots.require_complete(store, stack, snapshots.restored_by(request))
    copies = snapshots.seeds(store, stack, request)
    live = volume_copies.find(snapshot.id) if copies else {}
    gone = [
        f"{copy.snapshot_id} of {name}"
        for name, copy in copies.items()
        if live.get(copy.snapshot_id, {}).get("State") != "completed"
    ]
    if gone:
        raise Conflict(
            f"The snapshot {snapshot.label} cannot be restored, since EC2 no longer has {some_of(gone, _LISTED)}."
            " Nothing was changed."
        )
    return snapshot.revision


def warnings(proposal: Proposal) -> list[str]:
    if not registry.workflow_of(proposal.request).restores:
        return []
    definition = proposal.current.definition
    found = [
        f"This does not restore {what}: {some_of(names, _LISTED)}." for what, names in not_covered(definition).items()
    ]
    stopped = _restarted(proposal)
    if stopped:
        found.append(
            f"This stops and starts {some_of(stopped, _LISTED)}, to detach volumes."
            " A public address that is not a floating one changes by that."
        )
    return found


def _restarted(proposal: Proposal) -> list[str]:
    """The servers that stay, and have a volume detached."""
    records, changes = proposal.current.instances, proposal.changes
    machines = {
        records[name].physical_id.partition(":")[2]
        for name, change in changes.items()
        if change.action is not Action.KEEP and proposal.node_of(name).is_a(Trait.ATTACHMENT)
    }
    staying = (name for name, change in changes.items() if change.action in (Action.KEEP, Action.UPDATE))
    return [name for name in staying if records[name].physical_id and records[name].physical_id in machines]
