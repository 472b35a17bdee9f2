"""Neutron's ports and floating addresses, as network interfaces and Elastic IP addresses."""

from typing import Any

from stackstep.aws import ec2_objects
from stackstep.aws.ec2_objects import ADDRESS, INTERFACE, Described
from stackstep.model.errors import InvalidInput
from stackstep.model.lifecycle import CREATE, DELETE
from stackstep.model.schema import Property, TypeSchema
from stackstep.resources import owning, whereabouts
from stackstep.resources.base import Context, Done, Outcome, ResourceType


def _create_port(context: Context) -> Outcome:
    properties, ec2 = context.properties, context.cloud.ec2

    def request() -> dict[str, Any]:
        subnet = ec2.subnet(whereabouts.subnet_id(context, whereabouts.network_name(properties))).id
        addresses = [each["ip_address"] for each in properties["fixed_ips"] if each["ip_address"]]
        return {
            "SubnetId": subnet,
            "Groups": [ec2.group_id(group, subnet) for group in properties["security_groups"]],
            "PrivateIpAddresses": [{"PrivateIpAddress": ip, "Primary": ip == addresses[0]} for ip in addresses],
        }

    found = owning.obtain(context, INTERFACE, request, owning.standard_tags(context, properties["name"]))
    return context.later() if found is None or found["Status"] == "pending" else _port_attributes(context, found)


def _port_attributes(context: Context, found: Described) -> Done:
    addresses = [each["PrivateIpAddress"] for each in found.get("PrivateIpAddresses", ())] or [
        found["PrivateIpAddress"]
    ]
    return Done(
        {
            "name": context.properties["name"] or context.physical_name,
            "fixed_ips": [{"subnet_id": found["SubnetId"], "ip_address": address} for address in addresses],
            "mac_address": found.get("MacAddress"),
            "network_id": found["SubnetId"],
            "security_groups": [group["GroupId"] for group in found.get("Groups", ())],
        }
    )


def _create_address(context: Context) -> Outcome:
    found = owning.obtain(context, ADDRESS, lambda: {"Domain": "vpc"}, owning.standard_tags(context, None))
    if found and context.properties["port_id"]:
        found = associate(
            context, found["AllocationId"], context.properties["port_id"], context.properties["fixed_ip_address"]
        )
    return _address_attributes(found) if found else context.later()


def _address_attributes(found: Described) -> Done:
    port, inner = found.get("NetworkInterfaceId") or None, found.get("PrivateIpAddress") or None
    return Done({"floating_ip_address": found["PublicIp"], "port_id": port, "fixed_ip_address": inner})


def associate(context: Context, address_id: str, port: str, private_address: str | None) -> Described:
    address = owning.existing(context, ADDRESS, address_id)
    if address.get("NetworkInterfaceId") == port:
        return address
    ec2_objects.associate(address_id, port, private_address)
    return (ADDRESS.get(address_id) or address) | {"NetworkInterfaceId": port}


def _delete_address(context: Context) -> Outcome:
    def let_go(address: Described) -> bool:
        ec2_objects.disassociate(address)
        return True

    return owning.dispose(context, ADDRESS, let_go)


def _create_association(context: Context) -> Done:
    address, port = context.properties["floatingip_id"], context.properties["port_id"]
    if not address.startswith("eipalloc-") or not port.startswith("eni-"):
        raise InvalidInput(
            "floatingip_id must be an allocation id (eipalloc-...), and port_id an interface's (eni-...)."
        )
    context.instance.physical_id = f"{address}:{port}"
    context.save()
    associate(context, address, port, context.properties["fixed_ip_address"])
    return Done()


def _delete_association(context: Context) -> Done:
    address_id, _, port = context.instance.physical_id.partition(":")
    address = ADDRESS.get(address_id) if address_id else None
    if address and address.get("NetworkInterfaceId") == port:  # another may have taken it over
        ec2_objects.disassociate(address)
    return context.forget()


def _ignored(names: str, reason: str) -> dict[str, Property]:
    return dict.fromkeys(names.split(), Property("any", ignored=reason))


_SUBNET = Property("string", "A subnet id, or a name in the catalog.")
_FIXED_IP = {"subnet": _SUBNET, "subnet_id": _SUBNET, "ip_address": Property("string")}
_INNER = {"fixed_ip_address": Property("string", "Which of the port's addresses it leads to.")}
_POOL = Property("string", "Accepted, since Heat requires it. The address comes from Amazon's pool.")

PORT = ResourceType(
    TypeSchema(
        "OS::Neutron::Port",
        "A network interface. A server that uses one gets no public address without a floating one.",
        properties={
            "network": _SUBNET,
            "network_id": Property("string", "The old name of network."),
            "fixed_ips": Property(
                "list",
                "Its subnet, which wins over network, and addresses.",
                default=[],
                items=Property("map", fields=_FIXED_IP),
            ),
            "security_groups": Property("list", "Ids or names.", default=[], items=Property("string")),
            "name": Property("string", "Its Name tag."),
            **_ignored(
                "admin_state_up allowed_address_pairs binding:vnic_type device_id device_owner dns_name mac_address"
                " port_security_enabled propagate_uplink_status qos_policy replacement_policy tags value_specs",
                "EC2 has no such setting.",
            ),
        },
        attributes={
            "name": "Its name.",
            "fixed_ips": "A list of {subnet_id, ip_address}.",
            "mac_address": "Its MAC address.",
            "network_id": "The subnet's id.",
            "security_groups": "Their ids.",
        },
    ),
    lasting={
        CREATE: owning.patiently(_create_port),
        DELETE: owning.patiently(lambda context: owning.dispose(context, INTERFACE)),
    },
    adopt=lambda context: _port_attributes(context, owning.existing(context, INTERFACE, context.instance.physical_id)),
)

FLOATING_IP = ResourceType(
    TypeSchema(
        "OS::Neutron::FloatingIP",
        "An Elastic IP address.",
        properties={
            "floating_network": _POOL,
            "floating_network_id": _POOL,
            "port_id": Property("string", "The port to associate it with."),
            **_INNER,
            "floating_ip_address": Property(
                "any", refused="EC2 chooses the address. Use one that you have by external_id."
            ),
            **_ignored("floating_subnet dns_domain dns_name value_specs", "EC2 has no such setting."),
        },
        attributes={
            "floating_ip_address": "The public address.",
            "port_id": "Its own port_id.",
            "fixed_ip_address": "That port's address.",
        },
    ),
    lasting={CREATE: owning.patiently(_create_address), DELETE: owning.patiently(_delete_address)},
    adopt=lambda context: _address_attributes(owning.existing(context, ADDRESS, context.instance.physical_id)),
)

ASSOCIATION = ResourceType(
    TypeSchema(
        "OS::Neutron::FloatingIPAssociation",
        "Leads an Elastic IP address to a port.",
        properties={
            "floatingip_id": Property("string", "get_resource of the address.", required=True),
            "port_id": Property(
                "string", "get_resource of a port, or the port in a server's addresses.", required=True
            ),
            **_INNER,
        },
        attributes={},
    ),
    lasting={CREATE: owning.patiently(_create_association), DELETE: owning.patiently(_delete_association)},
)
