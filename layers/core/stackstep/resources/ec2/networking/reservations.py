"""Keeps EC2 from handing out a subnet's addresses that are outside its pools, or that the template gives to someone."""

import contextlib
import ipaddress
from collections.abc import Iterator
from ipaddress import IPv4Network

from stackstep.aws.ec2 import Described, Refused, call, search, unless_gone
from stackstep.model import ranges
from stackstep.resources.base import Context
from stackstep.resources.ec2.lifecycle import Permissions
from stackstep.resources.ec2.networking import layout

PERMISSIONS = Permissions(
    describe=["GetSubnetCidrReservations", "DeleteSubnetCidrReservation"], change=["CreateSubnetCidrReservation"]
)
_OURS = "Reserved by Stackstep"


def align(context: Context, subnet: Described) -> None:
    """The reservations are explicit ones, so an interface that asks for such an address still gets it."""
    cidr, pools = IPv4Network(subnet["CidrBlock"]), ranges.pools(context.properties)
    reserved = [*(ranges.outside(cidr, pools) if pools else ()), *_fixed_addresses(context, cidr)]
    wanted, present = {str(each) for each in ipaddress.collapse_addresses(reserved)}, _present(subnet)
    for each in sorted(present.keys() - wanted):
        unless_gone("delete_subnet_cidr_reservation", SubnetCidrReservationId=present[each])
    for each in sorted(wanted - present.keys()):
        try:
            reservation = {"SubnetId": subnet["SubnetId"], "Cidr": each, "ReservationType": "explicit"}
            call("create_subnet_cidr_reservation", **reservation, Description=_OURS)
        except Refused:
            if each not in _present(subnet):  # if it is there, the SDK sent the request twice
                raise


def _present(subnet: Described) -> dict[str, str]:
    found = search("get_subnet_cidr_reservations", "SubnetIpv4CidrReservations", {}, SubnetId=subnet["SubnetId"])
    return {each["Cidr"]: each["SubnetCidrReservationId"] for each in found if each.get("Description") == _OURS}


def _fixed_addresses(context: Context, cidr: IPv4Network) -> Iterator[IPv4Network]:
    first, last = ranges.assignable(cidr)
    for interface in layout.of(context.definition.nodes).all_interfaces:
        is_in_it = any(each.name == context.node.name for each in interface.subnets)
        for _, given in interface.addresses if is_in_it else ():
            with contextlib.suppress(ValueError):
                if isinstance(given, str) and first <= ipaddress.IPv4Address(given.strip()) <= last:
                    yield IPv4Network(given.strip())
