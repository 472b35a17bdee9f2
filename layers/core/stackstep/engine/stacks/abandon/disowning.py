"""The last step of an abandonment: our tags come off the stack's objects, and its networks leave the topology."""

import contextlib
from collections.abc import Collection, Iterator, Sequence

from stackstep.aws import elb
from stackstep.aws.ec2 import (
    GROUP,
    NETWORK_TAG,
    NODE_TAG,
    OWNER_TAG,
    SNAPSHOT,
    STACK_TAG,
    Described,
    Kind,
    Refused,
    tags_of,
)
from stackstep.engine.cloud import Cloud
from stackstep.engine.stacks.abandon import inventory
from stackstep.model.errors import some_of
from stackstep.model.records import Event
from stackstep.model.stack import Stack
from stackstep.model.topology import Copy, Entry, Topology
from stackstep.resources.registry import EC2_KINDS
from stackstep.store.abandoned import Left

_OURS = "stackstep:"


def disown(cloud: Cloud, stack: Stack) -> None:
    """It is safe to repeat. Each object is on record before it loses the tags by which it is found."""
    store = cloud.store
    listed = store.abandoned.get(stack.id)
    ids = {each.physical_id for each in listed.resources} if listed else set()
    entries = list(_entries(store.networks.read(), stack.name, ids))
    objects = {kind: _objects(cloud, kind, stack, ids, entries) for kind in (*EC2_KINDS, SNAPSHOT)}
    parts = [
        Left(tags_of(each).get(NODE_TAG, ""), kind.name, _id_of(kind, each), "part")
        for kind, found in objects.items()
        for each in found
        if each.get("KeyName") not in ids or kind.name != "key-pair"  # a key pair is on record by its name
    ]
    for child_id, component in listed.components.items() if listed else ():
        if inner := store.abandoned.get(child_id):
            parts += inventory.within(component, inner.resources)
    if store.stacks.require(stack.id).removed_at:  # what a late duplicate has found may be a new stack's of that name
        return
    store.abandoned.add(stack, parts)
    for kind, found in objects.items():
        if refused := _untag(kind, found):
            message = f"AWS refused to take the {_OURS} tags off {some_of(refused, 20)}. Remove them yourself."
            store.events.append(stack, [Event("warning", message, stack.run.id if stack.run else "")])
    for entry in entries:
        store.networks.delete(type(entry), entry.id)


def _entries(known: Topology, stack_name: str, ids: Collection[str]) -> Iterator[Entry]:
    """The copies of its groups go too. Otherwise another stack would bring them in line with no rules at all."""
    kinds = (known.networks, known.subnets, known.routers, known.gateways, known.links, known.groups, known.rules)
    yield from (copy for copy in known.copies.values() if copy.vpc in ids or copy.group in ids)
    for entries in kinds:
        yield from (entry for entry in entries.values() if entry.stack == stack_name or entry.id in ids)


def _objects(cloud: Cloud, kind: Kind, stack: Stack, ids: Collection[str], entries: Sequence[Entry]) -> list[Described]:
    """Those that were made for the stack's resources, and those that serve its networks."""
    if kind is elb.LISTENER:  # there is no search
        listeners = filter(None, (kind.get(each) for each in sorted(ids) if ":listener/" in each))
        found = [each | {"Tags": [{"Key": k, "Value": v} for k, v in kind.tags_of(each).items()]} for each in listeners]
    else:
        found = kind.tagged(STACK_TAG, stack.name)
        for vpc in sorted(each for each in ids if each.startswith("vpc-")):
            found += kind.tagged(NETWORK_TAG, vpc)
    if kind is GROUP:
        found += filter(None, (kind.get(each.group_id) for each in entries if isinstance(each, Copy)))
    ours = (each for each in found if tags_of(each).get(OWNER_TAG) == cloud.name and not kind.is_gone(each))
    return list({_id_of(kind, each): each for each in ours}.values())


def _untag(kind: Kind, objects: Sequence[Described]) -> list[str]:
    """Gives the ids of those that keep their tags. All keys go in one call, since the next would not be allowed."""

    def keys_of(some: Sequence[Described]) -> list[str]:
        return sorted({key for each in some for key in tags_of(each) if key.startswith(_OURS)})

    with contextlib.suppress(Refused):  # one object may spoil a whole batch
        kind.untag_all(objects, keys_of(objects))
        return []
    refused = []
    for each in objects:
        try:
            kind.untag_all([each], keys_of([each]))
        except Refused:
            latest = kind.get(each[kind.id_key])
            if latest and OWNER_TAG in kind.tags_of(latest):
                refused.append(_id_of(kind, each))
    return refused


def _id_of(kind: Kind, found: Described) -> str:
    return str(found[kind.id_key])
