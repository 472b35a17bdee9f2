"""What routers become on EC2: routes in each subnet's own table, peering connections, and NAT gateways."""

import functools
import time
from collections.abc import Collection, Iterator, Mapping

from stackstep.aws.ec2 import NETWORK_TAG, OWNER_TAG, SUBNET, Described, Kind, Refused, call, call_unless, unless_gone
from stackstep.model.drift import Difference
from stackstep.model.errors import InvalidInput
from stackstep.model.topology import INTERNET, Subnet, Topology, Way
from stackstep.resources.base import Context
from stackstep.resources.ec2.lifecycle import Permissions
from stackstep.resources.ec2.networking import nat
from stackstep.resources.ec2.networking.reconcile import Fix


class _Peerings(Kind):
    def is_gone(self, found: Described) -> bool:
        return _status(found) not in ("initiating-request", "pending-acceptance", "provisioning", "active")

    def _delete(self, object_id: str) -> None:
        call_unless(self.delete, "InvalidStateTransition", VpcPeeringConnectionId=object_id)


PEERING = _Peerings(
    "vpc-peering-connection",
    "VpcPeeringConnections",
    "VpcPeeringConnectionId",
    "create_vpc_peering_connection",
    "delete_vpc_peering_connection",
)
ROUTE_TABLE = Kind("route-table", "RouteTables", "RouteTableId", "create_route_table", "delete_route_table")
INTERNET_GATEWAY = Kind(
    "internet-gateway", "InternetGateways", "InternetGatewayId", "create_internet_gateway", "delete_internet_gateway"
)
PERMISSIONS = Permissions(
    describe=["DescribeVpcPeeringConnections", "DescribeRouteTables", "DescribeInternetGateways", "DescribeSubnets"],
    create=["CreateVpcPeeringConnection"],
    change=[
        *("AcceptVpcPeeringConnection", "DeleteVpcPeeringConnection"),
        *("CreateRoute", "ReplaceRoute", "DeleteRoute", "ModifySubnetAttribute"),
    ],
    use={"CreateVpcPeeringConnection": ["vpc"], "AcceptVpcPeeringConnection": ["vpc"]},
).plus(nat.PERMISSIONS)
_TRIES_AT_PEERING = 3
_SECONDS_LEFT_TO_NEWER = 30

Pair = frozenset[str]


def survey(
    context: Context, vpcs: Collection[str], *, tended: Collection[str] | None = None, around: str = ""
) -> Iterator[Fix]:
    """How the routes and peering connections of these VPCs differ from what the topology asks for.

    Given `tended`, only those VPCs get a NAT gateway that they lack, so that a quota met in one fails no other.
    Given `around`, it covers only that VPC and the others' ways to it, so that a router's interfaces share the work.
    """
    if not vpcs:
        return
    near = [around] if around else vpcs
    connections: dict[Pair, list[Described]] = {}
    for each in PEERING.tagged(OWNER_TAG, context.ec2.deployment):
        pair = frozenset(each[end]["VpcId"] for end in ("RequesterVpcInfo", "AccepterVpcInfo"))
        if not pair.isdisjoint(vpcs):
            connections.setdefault(pair, []).append(each)
    tables = {each["RouteTableId"]: each for each in ROUTE_TABLE.search({"vpc-id": vpcs})}
    subnets = {each["SubnetId"]: each for each in SUBNET.search({"vpc-id": near})}
    targets: dict[Pair, str] = {
        frozenset([attachment["VpcId"]]): each["InternetGatewayId"]
        for each in INTERNET_GATEWAY.search({"attachment.vpc-id": near})
        for attachment in each["Attachments"]
    }
    known = context.store.networks.read()
    wanted = known.peerings(near)
    live = {
        pair: sorted((each for each in found if not PEERING.is_gone(each)), key=_preferred)
        for pair, found in connections.items()
    }
    targets |= {pair: found[0][PEERING.id_key] for pair, found in live.items() if _is_active(found)}
    newer = _newer_than(known, around)
    for pair in sorted(wanted - targets.keys(), key=sorted):
        fixes = _peering_fixes(context, pair, next(iter(live.get(pair, ())), None), connections.get(pair, []))
        yield from (fix if pair.isdisjoint(newer) else fix._replace(apply=None) for fix in fixes)
    live = {pair: found for pair, found in live.items() if not pair.isdisjoint(near)}
    ours = {each[PEERING.id_key] for pair in live for each in connections[pair]}
    nats = {vpc: nat.gateways_in(context, known, vpc) for vpc in near}
    ours |= {each[nat.GATEWAY.id_key] for found in nats.values() for each in found}
    for subnet in (each for vpc in sorted(near) for each in known.parts_in(vpc)):
        own = nats[subnet.vpc]
        # Whoever deleted a gateway just as it came to be needed must make another.
        is_tended = tended is None or subnet.vpc in tended or any(each["State"] == "deleting" for each in own)
        if is_tended and known.way_out(subnet.id) is Way.NAT and not nat.ready(own):
            yield from nat.making(context, known, subnet, own)
        if subnet.route_table in tables and subnet.id in subnets:
            yield from _route_fixes(known, subnet, tables[subnet.route_table], targets, ours, nat.ready(own))
            yield from _address_fixes(subnets[subnet.id], known.gives_addresses(subnet.id))
        elif known.routes(subnet.id):
            yield Fix(f"EC2 does not show {subnet.id} or its route table.")
    for subnet in (each for vpc in sorted(set(vpcs) - set(near)) for each in known.parts_in(vpc)):
        if subnet.route_table in tables:
            yield from _route_fixes(known, subnet, tables[subnet.route_table], targets, ours, None, around)
        elif around in known.routes(subnet.id).values():
            yield Fix(f"EC2 does not show {subnet.id} or its route table.")
    for pair, found in live.items():
        for extra in (each[PEERING.id_key] for each in found[pair in wanted :]):
            yield Fix(f"No router needs the peering connection {extra}.", functools.partial(PEERING.remove, extra))


def _newer_than(known: Topology, vpc: str) -> set[str]:
    """Of two interfaces that are made at once, the newer peers their VPCs. The older steps in if that one stalls."""
    own = max(((link.made_at, link.id) for link in known.links.values() if link.vpc == vpc), default=None)
    since = time.time() - _SECONDS_LEFT_TO_NEWER
    busy = (link for link in known.links.values() if not link.is_peered and link.made_at > since)
    return {link.vpc for link in busy if own and (link.made_at, link.id) > own}


def _is_active(connections: list[Described]) -> bool:
    return bool(connections) and _status(connections[0]) == "active"


def _peering_fixes(context: Context, pair: Pair, chosen: Described | None, earlier: list[Described]) -> Iterator[Fix]:
    first, second = sorted(pair)

    def ask() -> None:
        failed = [each for each in earlier if _status(each) == "failed"]
        if len(failed) >= _TRIES_AT_PEERING:
            raise InvalidInput(f"EC2 cannot peer {first} with {second}: {failed[0]['Status'].get('Message')}")
        # The tags are the same whoever asks, so that EC2 takes a repeated request for the same connection.
        tagging = context.ec2.tagging(f"{first}/{second}", {NETWORK_TAG: first}, PEERING.name)
        ends = {"VpcId": first, "PeerVpcId": second}
        call_unless(PEERING.create, "VpcPeeringConnectionAlreadyExists", **ends, TagSpecifications=tagging)

    if chosen is None:
        yield Fix(f"{first} and {second} are not peered.", ask, first, Difference("peering", [first, second], None))
    elif _status(chosen) == "pending-acceptance":
        done_already = ("InvalidStateTransition", "VpcPeeringConnectionAlreadyExists")
        connection = {PEERING.id_key: chosen[PEERING.id_key]}
        accept = functools.partial(call_unless, "accept_vpc_peering_connection", *done_already, **connection)
        yield Fix(f"The peering connection {chosen[PEERING.id_key]} is not accepted.", accept)
    yield Fix(f"The peering connection of {first} and {second} is not active.")


def _route_fixes(
    known: Topology,
    subnet: Subnet,
    table: Described,
    targets: Mapping[Pair, str],
    ours: Collection[str],
    nat_gateway: str | None,
    only_to: str = "",
) -> Iterator[Fix]:
    """Given `only_to`, it covers only the routes that lead to that VPC, or should."""
    wanted = known.routes(subnet.id)
    present = {route["DestinationCidrBlock"]: route for route in table["Routes"] if "DestinationCidrBlock" in route}
    for destination, vpc in wanted.items():
        if only_to not in ("", vpc) and _target(present.get(destination, {})) not in ours:
            continue
        key = "GatewayId" if destination == INTERNET else "VpcPeeringConnectionId"
        target = targets.get(frozenset((subnet.vpc, vpc)))
        if destination == INTERNET and known.way_out(subnet.id) is Way.NAT:
            if nat_gateway is None:  # the old route serves until the gateway is ready
                continue
            key, target = nat.GATEWAY.id_key, nat_gateway
        if target is None:
            yield Fix(f"{subnet.vpc} has no {'internet gateway' if destination == INTERNET else f'way to {vpc}'}.")
        elif present.get(destination, {}).get(key) != target:
            route = {"RouteTableId": subnet.route_table, "DestinationCidrBlock": destination, key: target}
            add = functools.partial(_add_route, route, replaces=destination in present)
            difference = Difference(f"routes.{destination}", target, _target(present.get(destination, {})))
            yield Fix(f"{subnet.id} has no route to {destination} through {target}.", add, subnet.id, difference)
    for destination, route in present.items():
        # Other routes are an operator's own, such as one to a VPN.
        is_ours = (not only_to and route.get("GatewayId", "").startswith("igw-")) or _target(route) in ours
        is_dead = route.get("State") == "blackhole" and ("VpcPeeringConnectionId" in route or "NatGatewayId" in route)
        if destination not in wanted and (is_ours or is_dead):
            difference = Difference(f"routes.{destination}", None, _target(route))
            route = {"RouteTableId": subnet.route_table, "DestinationCidrBlock": destination}
            remove = functools.partial(unless_gone, "delete_route", **route)
            fault = f"{subnet.id} has a route to {destination}, which no router gives it."
            yield Fix(fault, remove, subnet.id, difference)


def _target(route: Described) -> str | None:
    return next((str(value) for key, value in route.items() if key.endswith("Id") and "Owner" not in key), None)


def _add_route(route: Described, *, replaces: bool) -> None:
    if not (replaces and _has_replaced(route)):
        call_unless("create_route", "RouteAlreadyExists", **route)


def _has_replaced(route: Described) -> bool:
    try:
        call("replace_route", **route)
    except Refused as refusal:
        # Someone has just deleted the route. EC2 has no code of its own for that.
        if "no route defined" not in str(refusal):
            raise
        return False
    return True


def _address_fixes(subnet: Described, is_wanted: bool) -> Iterator[Fix]:
    """A machine that gets its public address at launch can go out from its first boot."""
    if subnet["MapPublicIpOnLaunch"] != is_wanted:
        change = {"SubnetId": subnet["SubnetId"], "MapPublicIpOnLaunch": {"Value": is_wanted}}
        fault = f"{subnet['SubnetId']} {'gives no' if is_wanted else 'gives'} public addresses to new machines."
        difference = Difference("map_public_ip_on_launch", is_wanted, not is_wanted)
        yield Fix(fault, functools.partial(call, "modify_subnet_attribute", **change), subnet["SubnetId"], difference)


def _status(connection: Described) -> str:
    return str(connection["Status"]["Code"])


def _preferred(connection: Described) -> tuple[bool, str]:
    """Everyone picks the same one of two twins."""
    return _status(connection) not in ("active", "provisioning"), connection[PEERING.id_key]
