"""What AWS cannot do is refused by validate, with the way round it. What it does differently gives a warning."""

import pytest

from stackstep.model.errors import InvalidInput
from tests.support.networks import attribute, balanced, floating, network, routed, server_on
from tests.support.templates import compiled, hot, ref, resource, server

VIP = attribute("balancer", "vip_port_id")


def subnet(cidr, **more):
    return resource("OS::Neutron::Subnet", network=ref("lan"), cidr=cidr, **more)


def fixed(address):
    return routed() | {"web": server(networks=[{"network": ref("lan"), "fixed_ip": address}])}


@pytest.mark.parametrize(
    ("resources", "cause"),
    [
        (routed(cidr="10.0.0.0/29"), "smallest subnet is a /28. Widen it"),
        (routed(cidr="ten"), "not a range of addresses"),
        (routed(cidr="169.254.0.0/24"), "A VPC cannot have this range"),
        (routed() | {"more": subnet("192.168.0.0/24")}, "Give this subnet a network of its own"),
        (routed() | {"more": subnet("10.1.0.128/25")}, "overlaps lan_subnet"),
        (routed() | network("wan", "10.1.0.0/23"), "overlap, so EC2 cannot route"),
        (routed(allocation_pools=[{"start": "10.2.0.5", "end": "10.2.0.9"}]), "lie within 10.1.0.0/24"),
        (fixed("10.1.0.3"), "keeps a subnet's first four addresses.*from 10.1.0.4 to 10.1.0.254"),
        (
            routed(allocation_pools=[{"start": "10.1.0.2", "end": "10.1.0.4"}]) | {"a": server_on(), "b": server_on()},
            "it has 1 to give",
        ),
        (fixed("10.2.0.9"), "It is outside it"),
        ({"lan": resource("OS::Neutron::Net"), "web": server_on()}, "has no subnet"),
        ({"lan": resource("OS::Neutron::Net", admin_state_up=False)}, "cannot switch this off"),
        (
            {"key": resource("OS::Nova::KeyPair", name="k", public_key="ecdsa-sha2-nistp256 AAAA")},
            "ssh-keygen -t ed25519",
        ),
        ({"web": resource("OS::Nova::Server", flavor="t3.small")}, "'image' is required"),
        ({"web": server(image=None, block_device_mapping_v2=[{"volume_size": 5}])}, "nothing to boot from"),
        (
            {"group": resource("OS::Nova::ServerGroup")}
            | {f"s{n}": server(scheduler_hints={"group": ref("group")}) for n in range(8)},
            "Use soft-anti-affinity",
        ),
        (balanced(listener={"allowed_cidrs": ["10.0.0.0/8"]}), "admits all who can reach it"),
        (balanced(listener={"protocol": "TERMINATED_HTTPS"}), "Certificate Manager"),
        (balanced(listener={"protocol": "UDP"}) | {"public": floating(VIP)}, "Over UDP"),
        (balanced(balancer={"vip_address": "10.1.0.9"}) | {"public": floating(VIP)}, "Leave vip_address out"),
        (balanced(pool={"tls_enabled": True}), "without TLS"),
        (balanced(web_member={"address": "203.0.113.9"}), "only over private addresses"),
        (balanced() | network("wan", "10.2.0.0/24", router=None) | {"web": server_on("wan")}, "No router joins"),
    ],
)
def test_refusals(resources, cause):
    with pytest.raises(InvalidInput, match=cause):
        compiled(hot(resources))


@pytest.mark.parametrize(
    ("resources", "warning"),
    [
        (routed(cidr="10.0.0.0/8"), "it gets 10.0.0.0/16"),
        (routed(gateway_ip="10.1.0.254"), "the gateway is 10.1.0.1"),
        (
            network(router=None)
            | {"port": resource("OS::Neutron::Port", network=ref("lan")), "ip": floating(ref("port"))},
            "leads nowhere",
        ),
        (balanced(monitor={"delay": 3}), "so 5 is used"),
        ({"web": server(config_drive=True)}, "no config drive"),
    ],
)
def test_warnings(resources, warning):
    assert any(warning in each for each in compiled(hot(resources)).warnings)


def test_a_server_waits_for_its_way_out_though_it_names_only_the_network():
    definition = compiled(hot(routed() | {"web": server(networks=[{"network": "lan"}])}))
    assert {"lan", "lan_subnet", "lan_link", "router"} <= set(definition.prerequisites["web"])


def test_only_a_server_that_goes_out_without_a_floating_address_is_billed_for_one():
    ported = {"port": resource("OS::Neutron::Port", network=ref("lan")), "ip": floating(ref("port"))}
    servers = {"inner": server_on(), "outer": server(networks=[{"port": ref("port")}]), "alone": server_on("island")}
    nodes = compiled(hot(routed() | network("island", "10.9.0.0/24", router=None) | ported | servers)).nodes
    assert [name for name in servers if nodes[name].billed] == ["inner"]


@pytest.mark.parametrize("default", [{}, {"default": ""}])
def test_a_refused_property_may_come_from_a_parameter_that_is_left_empty(default):
    address = resource(
        "OS::Neutron::FloatingIP", floating_network="public", floating_ip_address={"get_param": "wanted"}
    )
    template = hot({"address": address}, parameters={"wanted": {"type": "string", **default}})
    assert list(compiled(template, target=None).nodes) == ["address"]
