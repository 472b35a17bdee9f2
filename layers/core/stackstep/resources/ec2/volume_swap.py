"""Stops a machine while a restore exchanges or detaches its volumes, since EC2 never detaches a mounted one.

Each attachment that finds the machine running stops it. Those wait for the machine's other attachments before they
start it, so that it boots once, with all its volumes.
"""

import time
from collections.abc import Callable

from stackstep.aws.ec2 import MACHINE, Refused, call
from stackstep.model import graph
from stackstep.model.definition import Node
from stackstep.model.private_state import PrivateState
from stackstep.model.references import named_by
from stackstep.model.run import Status
from stackstep.model.traits import Trait
from stackstep.resources.base import Context, Done, Failed, Outcome
from stackstep.resources.ec2.networking import outbound

_STOP_SECONDS = 540
"""It is less than the time that an attachment has to detach."""
_WAIT_SECONDS = 900


class SwapState(PrivateState):
    stopped_machine: str = ""
    """The machine that it has stopped and has yet to start. After a failure, the next update does that."""
    swapped_in: int | None = None
    """The epoch in which it last detached or exchanged its volume."""


def while_stopped(context: Context, machine_id: str, swap: Callable[[], Outcome]) -> Outcome:
    """`machine_id` is the machine that holds the old volume, or empty once that is detached."""
    state, epoch = SwapState(context.instance), context.instance.progress.epoch
    if state.swapped_in != epoch:
        if machine_id and not _stop(context, machine_id):
            if time.time() > context.started_at + _STOP_SECONDS:
                return Failed(f"{machine_id} did not stop, so its volume was not detached.")
            return context.later()
        outcome = swap()
        if not isinstance(outcome, Done):
            return outcome
        state.swapped_in = epoch
    stopped = state.stopped_machine
    if stopped and (_awaits_others(context, stopped) or not _start(context, stopped)):
        return context.later()
    state.stopped_machine = ""
    return Done()


def _stop(context: Context, machine_id: str) -> bool:
    """Whether the exchange can go on."""
    machine = MACHINE.get(machine_id)
    if machine and machine.state == "running":
        SwapState(context.instance).stopped_machine = machine_id
        context.save()
        try:
            call("stop_instances", InstanceIds=[machine_id])
        except Refused as refusal:  # not every machine can be stopped, and the volume may not be mounted
            context.warn(f"{machine_id} goes on running. {refusal}")
            return True
        context.emit("progress", f"Stopping {machine_id}, to detach its volume")
        return False
    return machine is None or machine.state not in ("pending", "stopping")


def _start(context: Context, machine_id: str) -> bool:
    """Whether it runs again, or is gone."""
    machine = MACHINE.get(machine_id)
    if machine and machine.state == "stopped":
        call("start_instances", InstanceIds=[machine_id])
    elif machine and machine.state == "running":
        known = outbound.topology_of(context, machine.interfaces)
        if known:  # the stop has taken the address that it goes out by
            outbound.settle(context, known, machine)
    return machine is None or machine.is_gone or machine.state == "running"


def _awaits_others(context: Context, machine_id: str) -> bool:
    """An attachment that comes after one of the others cannot be awaited. It stops the machine again."""
    run, definition, epoch = context.stack.run, context.definition, context.instance.progress.epoch
    if (run and run.failure) or time.time() > context.started_at + _WAIT_SECONDS:
        return False
    peers = _attachments_of_server(context)
    if context.action != "UPDATE":  # it is being deleted, and only those that are too have a task in this phase
        peers = set(filter(context.is_being_deleted, peers))
    later = {name for peer in peers for name in graph.reachable(definition.dependants, peer) if name != peer}
    for record in map(context.look_up, sorted(peers - later - {context.instance.id})):
        has_ended = record.progress.epoch == epoch and record.progress.status is not Status.RUNNING
        if record.physical_id.endswith(machine_id) and not has_ended and SwapState(record).swapped_in != epoch:
            return True
    return False


def _attachments_of_server(context: Context) -> set[str]:
    definition = context.definition

    def servers_of(node: Node) -> set[str]:
        return {each.name for each in named_by(node.properties.get("instance_uuid"), definition.nodes, Trait.SERVER)}

    servers = servers_of(context.node)
    attachments = (node for node in definition.nodes.values() if node.is_a(Trait.ATTACHMENT))
    peers = (node for node in attachments if servers_of(node) & servers)
    return {each.id for node in peers for each in definition.instances_by_node[node.name]}
