"""Puts a stack's tags on its objects in AWS. The tagging machine does that, so it needs no lock and no Lambda waits.

Whoever changes the tags, or may have made objects, sets `former_tags` and then starts the machine.
"""

import collections
import uuid
from collections.abc import Mapping
from typing import Any

from stackstep.aws import elb
from stackstep.aws.ec2 import NETWORK_TAG, OWNER_TAG, STACK_TAG, Described, Kind, Refused
from stackstep.engine.cloud import Cloud
from stackstep.engine.stacks.ownership import holders_by_token, token_in
from stackstep.model.instance import Instance
from stackstep.model.records import Event
from stackstep.model.run import Run
from stackstep.model.stack import Stack
from stackstep.resources.ec2.lifecycle import Ec2State, Ec2Type
from stackstep.resources.ec2.tags import stack_tags
from stackstep.resources.registry import EC2_KINDS, TYPES


def note_new_objects(cloud: Cloud, stack: Stack, run: Run) -> Stack:
    """Called as a run ends. An object is made with the tags, but what comes with it or was imported is not."""

    def note(latest: Stack) -> bool:
        latest.former_tags = latest.former_tags or []
        return True

    is_due = stack.shared_tags and run.action in ("CREATE", "UPDATE", "ROLLBACK") and _has_objects(cloud, stack)
    return (is_due and cloud.store.stacks.mutate(stack, note)) or stack


def start_spreading(cloud: Cloud, stack: Stack, name: str = "") -> None:
    if is_pending(cloud, stack):
        cloud.tagging_machine.start(f"{stack.id}-{name or uuid.uuid4()}", {"stack": stack.id})


def is_pending(cloud: Cloud, stack: Stack) -> bool:
    return stack.former_tags is not None and not stack.purge_began and _has_objects(cloud, stack)


def spread(cloud: Cloud, stack_id: str) -> dict[str, Any]:
    """Bring the objects in line, then read the tags again. The machine calls this until it answers that it is done."""
    stack = cloud.store.stacks.get(stack_id)
    if stack is None or not is_pending(cloud, stack):
        return {"stack": stack_id, "done": True}
    holders = holders_by_token(cloud.store, stack)
    for kind in EC2_KINDS:
        try:
            _spread_over(kind, cloud, stack, holders)
        except Refused as refusal:
            if refusal.code.endswith("NotFound"):  # it was deleted just now
                return {"stack": stack_id, "done": False}
            cloud.store.events.append(
                stack.id, [Event("warning", f"The stack's tags are not on everything. {refusal}")]
            )

    def settle(latest: Stack) -> bool:
        if latest.tags != stack.tags:  # another execution may have set the new ones before this one set the old
            latest.former_tags = sorted({*(latest.former_tags or ()), *stack.tags})
        elif not (latest.run and latest.run.action):  # that run may still make something with earlier tags
            latest.former_tags = None
        return not latest.purge_began

    settled = cloud.store.stacks.mutate(stack, settle)
    return {"stack": stack_id, "done": settled is None or settled.tags == stack.tags}


def _spread_over(kind: Kind, cloud: Cloud, stack: Stack, holders: Mapping[str, Instance]) -> None:
    """Objects that need the same change get it in one call."""
    changes = collections.defaultdict(list)
    for found in _objects(kind, stack, holders):
        live = kind.tags_of(found)
        holder = holders.get(token_in(live))
        if live.get(OWNER_TAG) == cloud.name and (holder or NETWORK_TAG in live):
            metadata = Ec2State(holder).tag_keys if holder else ()
            wanted = stack_tags(stack.tags, metadata)
            stale = (key for tag in stack.former_tags or () for key in stack_tags([tag], metadata))
            missing = [(key, value) for key, value in wanted.items() if live.get(key) != kind.tag_value(value)]
            changes[tuple(missing), tuple(sorted({*stale} & live.keys() - wanted.keys()))].append(found)
    for (added, removed), objects in changes.items():
        if removed:
            kind.remove_tags(objects, removed)
        if added:
            kind.set_tags(objects, dict(added))


def _objects(kind: Kind, stack: Stack, holders: Mapping[str, Instance]) -> list[Described]:
    if kind is not elb.LISTENER:
        return [each for each in kind.tagged(STACK_TAG, stack.name) if not kind.is_gone(each)]
    ids = (each.physical_id for each in holders.values() if ":listener/" in each.physical_id)  # there is no search
    return list(filter(None, map(kind.get, ids)))


def _has_objects(cloud: Cloud, stack: Stack) -> bool:
    types = {node.builtin for node in cloud.store.stacks.definition(stack).nodes.values()}
    return any(isinstance(TYPES.get(name), Ec2Type) for name in types)
