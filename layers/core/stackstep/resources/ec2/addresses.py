"""A machine's addresses, as the attributes of Nova's server."""

from typing import Any

from stackstep.aws.ec2 import Described, Machine
from stackstep.model.topology import Topology
from stackstep.resources.base import Context
from stackstep.resources.ec2 import placement
from stackstep.resources.ec2.networking import exposure, outbound


def of(context: Context, machine: Machine) -> dict[str, Any]:
    """An address that is only for going out is left out, since nothing reaches the machine by it."""
    known = outbound.topology_of(context, machine.interfaces) or Topology(())
    unlisted = outbound.addresses_of(known, machine) if known.subnets else set()
    kept_private = exposure.ExposureState(context.instance).private_interfaces
    unlisted |= outbound.assigned_to(each for each in machine.interfaces if each["NetworkInterfaceId"] in kept_private)
    networks, by_network = context.properties["networks"], dict[str, list[dict[str, Any]]]()
    each_interface = [
        [entry for entry in _entries(machine, index, each) if entry["addr"] not in unlisted]
        for index, each in enumerate(machine.interfaces)
    ]
    for index, (interface, entries) in enumerate(zip(machine.interfaces, each_interface, strict=True)):
        is_listed = index < len(networks)
        name = is_listed and (placement.network_name(networks[index]) or placement.network_of_port(context, index))
        # Heat lists a network by its name and its id. Templates that name none expect OpenStack's usual one.
        network = known.networks.get(interface.get("VpcId", ""))
        labels = (network.name, network.id) if network else (name or "private",)
        for label in dict.fromkeys((*labels, interface.get("SubnetId", ""))):
            by_network.setdefault(label, []).extend(entries)
    first = {(each["version"], each["OS-EXT-IPS:type"]): each["addr"] for each in next(iter(each_interface), [])[::-1]}
    private = first.get((4, "fixed"), "")
    return {
        "accessIPv4": first.get((4, "floating"), private),
        "accessIPv6": first.get((6, "fixed"), ""),
        "first_address": private,
        "ip": private,
        "addresses": by_network,
        "networks": {label: [entry["addr"] for entry in entries] for label, entries in by_network.items()},
    }


def _entries(machine: Machine, index: int, interface: Described) -> list[dict[str, Any]]:
    public = (None if index else machine.get("PublicIpAddress")) or interface.get("Association", {}).get("PublicIp")
    found = [(interface.get("PrivateIpAddress"), 4, "fixed"), (public, 4, "floating")]
    found += [(each["Ipv6Address"], 6, "fixed") for each in interface.get("Ipv6Addresses", ())]
    common = {"OS-EXT-IPS-MAC:mac_addr": interface.get("MacAddress", ""), "port": interface["NetworkInterfaceId"]}
    return [{"addr": ip, "version": version, "OS-EXT-IPS:type": kind, **common} for ip, version, kind in found if ip]
