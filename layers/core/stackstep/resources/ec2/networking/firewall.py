"""Which EC2 security groups an interface gets for those that a template names."""

from collections.abc import Sequence

from stackstep.aws.ec2 import Described, Refused, call
from stackstep.model import drift, topology
from stackstep.model.drift import Difference
from stackstep.model.topology import DEFAULT_GROUP, NO_FILTER, NO_GROUP, Subnet, Topology
from stackstep.resources.base import Context
from stackstep.resources.ec2 import catalog
from stackstep.resources.ec2.lifecycle import Permissions
from stackstep.resources.ec2.networking import copies, layout, other_stacks

PERMISSIONS = copies.PERMISSIONS.plus(
    Permissions(
        describe=["DescribeSubnets"],
        change=["ModifyNetworkInterfaceAttribute"],
        use={"ModifyNetworkInterfaceAttribute": ["security-group"]},
    )
)


def group_ids(
    context: Context,
    names: Sequence[str],
    subnet: str | None,
    port_security: bool | None = None,
    *,
    is_public: bool = False,
) -> list[str]:
    """The groups of an interface in a subnet. An empty list leaves it to the VPC's default group."""
    networks, subnet = context.store.networks, subnet or context.ec2.defaults.subnet
    if own := subnet and networks.get(Subnet, subnet):
        known = networks.read()
        groups = _on_own_network(context, known, names, own.vpc, port_security)
        other_stacks.note_use(context, own, *map(known.groups.get, groups))
        return copies.provide(context, known, list(dict.fromkeys(groups)), own.vpc, is_public=is_public)
    names = [catalog.group_for(context, name) for name in names]
    return [_on_other_network(context, name, subnet) for name in names or context.ec2.defaults.security_groups]


def differences(
    context: Context, interface: Described, names: Sequence[str], port_security: bool | None = None
) -> list[Difference]:
    """Compare an interface's groups with those that it is to have. A copy counts as its original."""
    known, subnet = context.store.networks.read(), interface["SubnetId"]
    if own := known.subnets.get(subnet):
        wanted = _on_own_network(context, known, names, own.vpc, port_security)
    else:
        given = [catalog.group_for(context, name) for name in names] or context.ec2.defaults.security_groups
        wanted = [_meaning_elsewhere(context, known, name, subnet) for name in given or [DEFAULT_GROUP]]
    present = _groups_of(interface) or [context.ec2.group_named(DEFAULT_GROUP, subnet)]
    return drift.compare("security_groups", sorted({*wanted}), sorted({*map(known.original_of, present)}))


def source_check_differences(
    context: Context, interface: Described, port_security: bool | None = None, *, has_pairs: bool = False
) -> list[Difference]:
    is_on = has_port_security(context.store.networks.read(), interface["VpcId"], port_security) and not has_pairs
    return drift.compare("source_dest_check", is_on, interface.get("SourceDestCheck", True))


def identify(context: Context, known: Topology, name: str) -> str:
    """The id of the group that a name means on a stack's network. As on OpenStack, any group will do."""
    name = catalog.group_for(context, name)
    if name.startswith("sg-"):
        return known.original_of(name)
    if group := topology.find(known.groups, name, context.stack.name):
        return group.id
    return name if name == DEFAULT_GROUP else context.ec2.group_named(name, None)


def has_port_security(known: Topology, vpc: str, own_setting: bool | None) -> bool:
    network = known.networks.get(vpc)
    return own_setting if own_setting is not None else network is None or network.has_port_security


def set_groups(context: Context, interface: Described, names: Sequence[str], port_security: bool | None = None) -> None:
    subnet, present = interface["SubnetId"], _groups_of(interface)
    recorded = context.store.networks.read().copies.values()
    is_public = any(copy.is_public for copy in recorded if copy.group_id in present)
    ids = group_ids(context, names, subnet, port_security, is_public=is_public)
    _assign(interface, ids or [context.ec2.group_named("default", subnet)])


def set_public(context: Context, known: Topology, interface: Described, is_public: bool) -> None:
    """Swap the groups of an interface on a stack's network for their public or private copies."""
    groups = list(dict.fromkeys(map(known.original_of, _groups_of(interface))))
    _assign(interface, copies.provide(context, known, groups, interface["VpcId"], is_public=is_public))


def set_source_check(interface: Described, is_on: bool) -> None:
    if interface.get("SourceDestCheck", True) != is_on:
        change = {"NetworkInterfaceId": interface["NetworkInterfaceId"], "SourceDestCheck": {"Value": is_on}}
        call("modify_network_interface_attribute", **change)


def _on_own_network(
    context: Context, known: Topology, names: Sequence[str], vpc: str, port_security: bool | None
) -> list[str]:
    # As in Neutron, a port's empty list means no group, and a server's means the default one.
    wants_none = context.node.builtin == layout.PORT and context.written.get("security_groups") == []
    unnamed = NO_GROUP if wants_none else DEFAULT_GROUP
    unnamed = unnamed if has_port_security(known, vpc, port_security) else NO_FILTER
    return [identify(context, known, name) for name in names] or [unnamed]


def _meaning_elsewhere(context: Context, known: Topology, name: str, subnet: str) -> str:
    """The group that `_on_other_network` takes a name for, or the name if there is no such group any more."""
    try:
        return known.original_of(name if name.startswith("sg-") else context.ec2.group_named(name, subnet))
    except Refused as refusal:
        if not refusal.code.endswith("NotFound"):
            raise
        return group.id if (group := topology.find(known.groups, name, context.stack.name)) else name


def _on_other_network(context: Context, name: str, subnet: str | None) -> str:
    """Here rules count as they are written, since the network's owner decides what can reach it."""
    try:
        return name if name.startswith("sg-") else context.ec2.group_named(name, subnet)
    except Refused:
        known = context.store.networks.read()
        if (group := topology.find(known.groups, name, context.stack.name)) is None:
            raise
        other_stacks.note_use(context, group)
        return copies.provide(context, known, [group.id], context.ec2.subnet(subnet).vpc, is_public=True)[0]


def _groups_of(interface: Described) -> list[str]:
    return [group["GroupId"] for group in interface.get("Groups", ())]


def _assign(interface: Described, ids: Sequence[str]) -> None:
    call("modify_network_interface_attribute", NetworkInterfaceId=interface["NetworkInterfaceId"], Groups=ids)
