"""A stack of many servers, each with a port and a floating address. Costs are measured on it."""

from tests.support.networks import attribute, balanced, floating, routed, ssh_group
from tests.support.templates import hot, ref, resource, server


def fleet(count, *, is_balanced=False, first_name="first"):
    """`first_name` changes one server in place."""
    resources = (balanced(members=()) if is_balanced else routed()) | {"ssh": ssh_group()}
    for n in range(count):
        port = resource("OS::Neutron::Port", network=ref("lan"), security_groups=[ref("ssh")])
        machine = server(networks=[{"port": ref(f"port{n}")}], name=f"web{n}" if n else first_name)
        resources |= {f"port{n}": port, f"server{n}": machine, f"address{n}": floating(ref(f"port{n}"))}
        if is_balanced:
            member = {"pool": ref("pool"), "address": attribute(f"server{n}", "first_address"), "protocol_port": 80}
            resources[f"member{n}"] = resource("OS::Octavia::PoolMember", **member)
    return hot(resources)


def plain_fleet(count, **properties):
    """The same on a network that exists, which is all that the fake EC2 has."""
    member = {
        "port": resource("OS::Neutron::Port", network="private"),
        "server": server(networks=[{"port": ref("port")}], **properties),
        "address": floating(ref("port")),
    }
    group = resource("OS::Heat::ResourceGroup", count=count, resource_def={"type": "member.yaml"})
    return hot({"all": group}) | {"files": {"member.yaml": hot(member)}}
