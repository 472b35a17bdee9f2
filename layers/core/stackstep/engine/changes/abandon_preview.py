"""The proposal of an abandonment. All is kept, apart from the secrets that only Stackstep's records hold."""

from stackstep.engine.changes.proposal import Proposal
from stackstep.engine.cloud import Cloud
from stackstep.engine.stacks import loading
from stackstep.engine.stacks.abandon import inventory
from stackstep.model.lifecycle import Action, Change, Loss
from stackstep.model.run import Request
from stackstep.model.stack import Stack


def propose(cloud: Cloud, stack: Stack, request: Request) -> Proposal:
    current = loading.current_stack(cloud, stack)
    staying = {each.instance for each in inventory.own(cloud.store, stack, current.instances)}
    changes = {}
    for name, record in current.instances.items():
        has_secret = record.exists and inventory.generated(cloud.store, current.definition_of(name), record)
        if has_secret or name in staying:
            loses = (Loss.SECRET,) if has_secret else ()
            changes[name] = Change(Action.DELETE, loses=loses, kept="Retain" if name in staying else "")
    return Proposal(stack, request, current, changes, deletes_replaced=False)


def of_components(cloud: Cloud, proposal: Proposal) -> dict[str, Proposal | None]:
    children = inventory.components(cloud.store, proposal.stack, proposal.current.instances)
    return {name: propose(cloud, child, proposal.request) for name, child in children}
