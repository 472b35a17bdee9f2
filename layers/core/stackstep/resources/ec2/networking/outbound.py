"""Gives a machine behind a router's gateway a public address to go out by. It stands in for Neutron's source NAT.

It is the default, since a NAT gateway costs as much as ten addresses, and a subnet cannot use one beside floating ones.
The address lets nothing in, since the interface has the private copies of its groups. EC2 assigns one only to a machine
with one interface, so any other gets an Elastic IP address, which is found by its tag.
"""

import time
from collections.abc import Collection, Iterable

from stackstep.aws.ec2 import (
    ADDRESS,
    INTERFACE,
    MACHINE,
    NETWORK_TAG,
    OWNER_TAG,
    Described,
    Machine,
    call,
    tags_of,
    unless_gone,
)
from stackstep.model.topology import Subnet, Topology, Way
from stackstep.resources.base import Context
from stackstep.resources.ec2.lifecycle import Permissions
from stackstep.resources.ec2.resource import VISIBLE_WITHIN_SECONDS, NotYet

PERMISSIONS = Permissions(
    describe=["DescribeAddresses", "DescribeInstances", "DescribeNetworkInterfaces"],
    create=["AllocateAddress"],
    change=["AssociateAddress", "DisassociateAddress", "ReleaseAddress", "ModifyNetworkInterfaceAttribute"],
)


def topology_of(context: Context, interfaces: Collection[Described]) -> Topology | None:
    """The topology, if one of the interfaces is on a stack's network."""
    networks, subnets = context.store.networks, {each.get("SubnetId", "") for each in interfaces}
    return networks.read() if any(networks.get(Subnet, subnet) for subnet in subnets) else None


def settle(context: Context, known: Topology, machine: Machine) -> None:
    """Give a machine the address if it needs one, and take it away if not."""
    way_out = next((each for each in machine.interfaces if known.way_out(each["SubnetId"]) is not Way.NONE), None)
    if way_out and not known.gives_addresses(way_out["SubnetId"]):
        way_out = None
    first, spares = machine.interfaces[0], _spares(machine)
    if first is not way_out and first["SubnetId"] in known.subnets and _is_assigned(first):
        assign(first, False)
    chosen = None
    if way_out and machine.interfaces[1:]:
        holder = way_out["NetworkInterfaceId"]
        chosen = next((each for each in spares if each.get("NetworkInterfaceId") == holder), None)
        if not (chosen or _has_public_address(way_out)):
            free = next((each for each in spares if not each.get("AssociationId")), None)
            if not (free or context.store.networks.note_spare_request(machine.id)):
                return
            chosen = free or _allocate(context, machine, way_out)
            call("associate_address", AllocationId=chosen["AllocationId"], NetworkInterfaceId=holder)
            latest = MACHINE.get(machine.id)
            if latest and latest.is_gone:  # the machine's delete may have missed this address
                spares, chosen = [*spares, ADDRESS.get(chosen["AllocationId"]) or chosen], None
    elif way_out and not _has_public_address(way_out):
        assign(way_out, True)
        keep_to_floating(context, way_out)  # one may have come meanwhile
    _release([each for each in spares if each is not chosen])
    if spares and not chosen:
        context.store.networks.forget_spare_request(machine.id)


def settle_all(context: Context, vpcs: Collection[str]) -> None:
    """Settle the running machines in these VPCs. The others are settled when they start."""
    attachments = (each.get("Attachment", {}) for each in INTERFACE.search({"vpc-id": vpcs})) if vpcs else ()
    ids = sorted({each["InstanceId"] for each in attachments if each.get("InstanceId")})
    for start in range(0, len(ids), 200):  # the most values that a filter takes
        known = context.store.networks.read()
        for machine in MACHINE.search({"instance-id": ids[start : start + 200]}):
            if machine.state == "running" and tags_of(machine).get(OWNER_TAG) == context.ec2.deployment:
                settle(context, known, machine)


def addresses_of(known: Topology, machine: Machine) -> set[str]:
    """Its public addresses that are only for going out."""
    own = (each for each in machine.interfaces if each["SubnetId"] in known.subnets)
    return {*assigned_to(own), *(each["PublicIp"] for each in _spares(machine))}


def assigned_to(interfaces: Iterable[Described]) -> set[str]:
    return {_public_address(each) for each in interfaces if _is_assigned(each)}


def is_spare(address: Described) -> bool:
    """Whether an Elastic IP address is only for going out."""
    return NETWORK_TAG in tags_of(address)


def has_more_addresses(interface: Described) -> bool:
    return len(interface.get("PrivateIpAddresses", ())) > 1


def keep_to_floating(context: Context, interface: Described) -> None:
    """Groups hold for a whole interface. So one with a floating address on a later address may have no other way in."""
    if not has_more_addresses(interface):
        return
    found = ADDRESS.search({"network-interface-id": interface[INTERFACE.id_key]})
    held = [each for each in found if not is_spare(each)]
    inner = {each.get("PrivateIpAddress") for each in held}
    if inner - {interface["PrivateIpAddress"]}:
        make_way(context, interface)
        assign(interface, False)
    if inner and interface["PrivateIpAddress"] not in inner:
        context.warn(
            f"{interface[INTERFACE.id_key]} can no longer go out from {interface['PrivateIpAddress']}, since that would"
            " open a second public address. Send from the address that has the floating one, or give this one its own."
        )


def make_way(context: Context, interface: Described) -> None:
    """Give up the Elastic IP address that an interface goes out by, since a floating one is to take its place."""
    if machine_id := interface.get("Attachment", {}).get("InstanceId"):
        spares = ADDRESS.made_with(_token(machine_id))
        held = [each for each in spares if each.get("NetworkInterfaceId") == interface["NetworkInterfaceId"]]
        _release(held)
        if held:
            context.store.networks.forget_spare_request(machine_id)


def release(context: Context, machine_id: str) -> None:
    """Give up a machine's Elastic IP addresses."""
    _release_requested(context, machine_id, context.store.networks.spare_requested_at(machine_id))


def release_for_good(context: Context, machine_id: str) -> None:
    """Give up those of a deleted machine. A worker that last saw it running must not get it another."""
    _release_requested(context, machine_id, context.store.networks.close_spare_requests(machine_id))


def _release_requested(context: Context, machine_id: str, requested_at: float) -> None:
    """An address that was asked for just now is waited for, or it would stay."""
    spares = ADDRESS.made_with(_token(machine_id))
    if not spares and time.time() < requested_at + VISIBLE_WITHIN_SECONDS:
        raise NotYet(f"EC2 does not show the new address that {machine_id} goes out by.")
    _release(spares)
    if requested_at:
        context.store.networks.forget_spare_request(machine_id)


def release_unused(vpc: str) -> None:
    _release([each for each in ADDRESS.tagged(NETWORK_TAG, vpc) if not each.get("AssociationId")])


def _spares(machine: Machine) -> list[Described]:
    return ADDRESS.made_with(_token(machine.id)) if machine.interfaces[1:] else []


def _allocate(context: Context, machine: Machine, interface: Described) -> Described:
    copied = ("Name", "stackstep:stack", "stackstep:node")
    tags = {key: value for key, value in tags_of(machine).items() if key in copied}
    tagging = context.ec2.tagging(_token(machine.id), tags | {NETWORK_TAG: interface["VpcId"]}, ADDRESS.name)
    return dict(call(ADDRESS.create, Domain="vpc", TagSpecifications=tagging))


def _release(addresses: Collection[Described]) -> None:
    for address in addresses:
        if address.get("AssociationId"):
            unless_gone("disassociate_address", AssociationId=address["AssociationId"])
        ADDRESS.remove(address["AllocationId"])


def assign(interface: Described, is_wanted: bool) -> None:
    change = {"NetworkInterfaceId": interface["NetworkInterfaceId"], "AssociatePublicIpAddress": is_wanted}
    call("modify_network_interface_attribute", **change)


def _public_address(interface: Described) -> str:
    return str(interface.get("Association", {}).get("PublicIp", ""))


def _has_public_address(interface: Described) -> bool:
    return any(map(_public_address, (interface, *interface.get("PrivateIpAddresses", ()))))


def _is_assigned(interface: Described) -> bool:
    """Whether it has one of EC2's own addresses, and not an Elastic IP address."""
    return bool(interface.get("Association", {}).get("IpOwnerId") == "amazon")


def _token(machine_id: str) -> str:
    return f"out-{machine_id}"
