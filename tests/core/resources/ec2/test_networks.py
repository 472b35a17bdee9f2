"""Networks, beyond what the random topologies cover: attributes, other stacks, drift, and ranges that change."""

import contextlib
from unittest import mock

import pytest

from stackstep.aws.ec2 import Refused
from stackstep.model.errors import Conflict, InvalidInput
from stackstep.model.run import Status
from stackstep.resources.ec2.networking import outbound
from tests.support.networks import attribute, floating, network, routed, server_on, ssh_group
from tests.support.random_stacks import with_names
from tests.support.reachability import Reachability
from tests.support.templates import hot, ref, resource, server


def interface(cloud, name="web"):
    return Reachability(cloud.ec2).of_machine(cloud.ids[name])[0]


def actions(cloud, resources):
    return {name: change.action.value for name, change in cloud.plan(hot(resources)).items()}


def test_attributes_are_neutrons_and_leave_out_the_address_for_going_out(cloud):
    pools = [{"start": "10.1.0.50", "end": "10.1.0.60"}]
    resources = routed(allocation_pools=pools, dns_nameservers=["9.9.9.9"]) | {
        "port": resource("OS::Neutron::Port", network=ref("lan")),
        "web": server(networks=[{"port": ref("port")}]),
    }
    outputs = {
        "by name": attribute("web", "networks", "lan"),
        "by id": attribute("web", "networks", ref("lan"), 0),
        "access": attribute("web", "accessIPv4"),
        "subnets": attribute("lan", "subnets"),
        "pools": attribute("lan_subnet", "allocation_pools"),
        "gateway": attribute("port", "subnets", 0, "gateway_ip"),
        "port": [attribute("port", name) for name in ("network_id", "device_id", "status")],
        "dns": attribute("port", "subnets", 0, "dns_nameservers"),
    }
    cloud.install(hot(resources, outputs))
    assert cloud.outputs == {
        **dict.fromkeys(("by id", "access"), "10.1.0.50"),
        "by name": ["10.1.0.50"],
        "subnets": [cloud.ids["lan_subnet"]],
        "pools": pools,
        "gateway": "10.1.0.1",
        "port": [cloud.ids["lan"], cloud.ids["web"], "ACTIVE"],
        "dns": ["9.9.9.9"],
    }
    [vpc] = cloud.ec2.describe_vpcs(VpcIds=[cloud.ids["lan"]])["Vpcs"]
    [options] = cloud.ec2.describe_dhcp_options(DhcpOptionsIds=[vpc["DhcpOptionsId"]])["DhcpOptions"]
    assert options["DhcpConfigurations"][0]["Values"] == [{"Value": "9.9.9.9"}]


def test_a_fixed_address_is_kept_for_its_owner(cloud):
    late = server(networks=[{"network": ref("lan"), "fixed_ip": "10.1.0.4"}], depends_on=["early"])
    cloud.install(hot(routed() | {"early": server_on(), "late": late}))
    assert [interface(cloud, name)["PrivateIpAddress"] for name in ("early", "late")] == ["10.1.0.5", "10.1.0.4"]


def test_a_routers_port_may_have_the_gateways_address(cloud):
    resources = routed() | {
        "end": resource("OS::Neutron::Port", network=ref("lan"), fixed_ips=[{"ip_address": "10.1.0.1"}]),
        "lan_link": resource("OS::Neutron::RouterInterface", router=ref("router"), port=ref("end")),
        "web": server_on(),
    }
    cloud.install(hot(resources))
    assert Reachability(cloud.ec2).goes_out(interface(cloud))
    assert cloud.remove() == []


def test_port_security_and_address_pairs_set_the_source_check(cloud):
    def template(**properties):
        return hot(
            routed()
            | {
                "port": resource("OS::Neutron::Port", network=ref("lan"), **properties),
                "web": server(networks=[{"port": ref("port")}]),
                "other": server_on(security_groups=[ref("ssh")]),
                "ssh": ssh_group(),
            }
        )

    def state():
        live = Reachability(cloud.ec2)
        assert live.open_address(interface(cloud), 80) is None
        return interface(cloud)["SourceDestCheck"], live.connects(interface(cloud, "other"), interface(cloud), 80)

    cloud.install(template(allowed_address_pairs=[{"ip_address": "0.0.0.0/0"}]))
    ids, states = cloud.ids, [state()]
    for properties in ({}, {"port_security_enabled": False}):
        cloud.succeed(cloud.update(template(**properties)))
        states.append(state())
    assert (states, cloud.ids) == ([(False, False), (True, False), (False, True)], ids)


def test_another_stack_uses_a_network_a_router_and_a_group_by_name(cloud):
    cloud.create(hot(routed() | {"ssh": ssh_group(name="ssh"), "web": server_on(security_groups=["ssh"])}), "base")
    cloud.succeed(cloud.run("install"))
    base, web = cloud.stack_id, interface(cloud)
    own = network("wan", "192.168.0.0/24")
    own["wan_link"]["properties"]["router"] = "edge"
    guests = {"near": server(networks=[{"network": "lan"}], security_groups=["ssh"]), "far": server_on("wan")}
    cloud.install(hot(own | guests))
    assert all(cloud.definition.nodes[name].billed for name in guests)
    live = Reachability(cloud.ec2)
    assert [live.connects(interface(cloud, name), web, 22) for name in guests] == [True, True]

    guest, cloud.stack_id = cloud.stack_id, base
    with pytest.raises(Conflict, match="shop"):
        cloud.start("uninstall")
    shared = routed() | {"ssh": ssh_group(name="ssh")}
    for going in ("ssh", "lan_link"):
        with pytest.raises(Conflict, match=f"delete {going}, which near of the stack shop relies on"):
            cloud.start_update(hot({name: each for name, each in shared.items() if name != going}))
    with pytest.raises(Conflict, match="of the stack shop relies on"):
        cloud.start_update(hot(shared | routed(cidr="10.3.0.0/24")))
    for record in cloud.cloud.store.instances.all(guest).values():  # as an earlier release stored them
        cloud.cloud.store.instances.mutate(guest, record, lambda each: bool(each.private_state.pop("relies_on", None)))
    with pytest.raises(Conflict, match="delete lan_link, which near of the stack shop relies on"):
        cloud.start_update(hot({name: each for name, each in shared.items() if name != "lan_link"}))
    unused = network("spare", "10.9.0.0/24")
    cloud.succeed(cloud.update(hot(shared | unused)))
    cloud.succeed(cloud.update(hot(shared)))
    assert cloud.run("uninstall", force=True).status is Status.FAILED
    assert Reachability(cloud.ec2).goes_out(
        live.of_machine(cloud.cloud.store.instances.all(guest)["far"].physical_id)[0]
    )
    cloud.stack_id = guest
    cloud.remove()
    cloud.stack_id = base
    assert cloud.remove() == []


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (resource("OS::Neutron::RouterInterface", router="theirs", subnet="lan"), "No stack has made a subnet 'lan'"),
        (resource("OS::Neutron::RouterGateway", router_id="theirs"), "No stack has made a router 'theirs'"),
        (resource("OS::Neutron::Subnet", network="theirs", cidr="10.0.0.0/24"), "No stack has made a network"),
        (resource("OS::Neutron::Subnet", network="lan", cidr="192.168.0.0/24"), "cannot have 192.168.0.0/24"),
        (resource("OS::Neutron::Subnet", network="lan", cidr="10.1.0.0/25"), "It overlaps subnet-"),
        (resource("OS::Neutron::SecurityGroupRule", security_group="default"), "does not change the rules of others"),
        (server(networks=[{"network": "lan"}], availability_zone="us-east-1c"), "lives in us-east-1a"),
        (server(networks=[{"network": "lan", "fixed_ip": "10.1.0.2"}]), "keeps a subnet's first four"),
        (
            resource("OS::Neutron::Port", network="lan", fixed_ips=[{"ip_address": "10.1.0.4"}]),
            "shop has 10.1.0.4 already",
        ),
        (server(networks=[{"network": "lan"}], security_groups=["forgotten"]), "no security group 'forgotten'"),
    ],
)
def test_a_plan_refuses_what_does_not_fit_what_exists(cloud, wrong, cause):
    cloud.install(hot(routed() | {"web": server_on()}))
    with pytest.raises(InvalidInput, match=cause):
        cloud.create(hot({"wrong": wrong}), "other")


def test_a_network_is_in_the_zone_that_its_servers_name(cloud):
    resources = routed() | {"web": server_on(), "db": server_on(availability_zone="us-east-1c")}
    cloud.install(hot(resources))
    assert interface(cloud)["AvailabilityZone"] == "us-east-1c"
    assert actions(cloud, resources | {"db": server_on(availability_zone="us-east-1b")})["lan"] == "replace"


def test_a_subnet_comes_and_goes_with_its_server_and_replaces_nothing(cloud):
    resources = routed() | {"web": server_on()}
    cloud.install(hot(resources))
    wider = resources | {"more": resource("OS::Neutron::Subnet", network=ref("lan"), cidr="10.8.0.0/24")}
    wider["db"] = server(networks=[{"subnet": ref("more")}])
    assert actions(cloud, wider) == dict.fromkeys(("more", "db"), "create")
    cloud.succeed(cloud.update(hot(wider)))
    assert actions(cloud, resources) == dict.fromkeys(("more", "db"), "delete")


def test_a_subnet_in_the_users_own_vpc_and_external_ids(cloud):
    [vpc] = cloud.ec2.describe_vpcs()["Vpcs"]
    resources = network(cidr="172.31.200.0/24", router=None) | {
        "lan": {"type": "OS::Neutron::Net", "external_id": vpc["VpcId"]}
    }
    resources |= {
        "router": resource("OS::Neutron::Router"),
        "ssh": ssh_group(),
        "web": server_on(security_groups=[ref("ssh")]),
    }
    resources["rule"] = resource("OS::Neutron::SecurityGroupRule", security_group=ref("ssh"), port_range_min=80)
    resources["link"] = resource("OS::Neutron::RouterInterface", router=ref("router"), subnet=ref("lan_subnet"))
    cloud.install(hot(resources))
    owner, ids = cloud.stack_id, cloud.ids
    borrowed = {name: {"type": each["type"], "external_id": ids[name]} for name, each in resources.items()}
    cloud.create(hot(borrowed, {"cidr": attribute("lan_subnet", "cidr")}), "guest")
    for workflow in ("install", "check"):
        cloud.succeed(cloud.run(workflow))
    assert cloud.outputs == {"cidr": "172.31.200.0/24"}
    before = cloud.in_ec2()
    assert before <= set(cloud.remove())
    cloud.stack_id = owner
    assert (cloud.remove(), cloud.ec2.describe_vpcs()["Vpcs"]) == ([], [vpc])


def test_a_group_that_is_in_ec2_keeps_a_rule_that_moves_into_it(cloud):
    def ports():
        [group] = cloud.ec2.describe_security_groups(GroupIds=[cloud.ids["group"]])["SecurityGroups"]
        return sorted(rule["FromPort"] for rule in group["IpPermissions"])

    def rule(port):
        return resource("OS::Neutron::SecurityGroupRule", security_group=ref("group"), port_range_min=port)

    cloud.install(hot({"group": resource("OS::Neutron::SecurityGroup"), "ssh": rule(22), "web": rule(80)}))
    assert ports() == [22, 80]
    cloud.succeed(cloud.update(hot({"group": ssh_group()})))
    assert (ports(), cloud.remove()) == ([22], [])


def test_a_stack_gains_a_network_and_its_group_follows_its_server_there(cloud):
    cloud.install(hot({"ssh": ssh_group(), "web": server(security_groups=[ref("ssh")])}))
    group = cloud.ids["ssh"]
    resources = routed() | {"ssh": ssh_group(), "web": server_on(security_groups=[ref("ssh")]), "other": server_on()}
    cloud.succeed(cloud.update(hot(resources)))
    live = Reachability(cloud.ec2)
    assert (cloud.ids["ssh"], live.open_address(interface(cloud), 22)) == (group, None)
    assert live.connects(interface(cloud, "other"), interface(cloud), 22)
    assert cloud.remove() == []


def test_check_finds_a_lost_route_and_an_opened_port_and_heal_mends_them(cloud):
    cloud.install(hot(routed() | {"ssh": ssh_group(), "web": server_on(security_groups=[ref("ssh")])}))
    ids, web = cloud.ids, interface(cloud)
    [table] = cloud.ec2.describe_route_tables(Filters=[{"Name": "association.subnet-id", "Values": [web["SubnetId"]]}])[
        "RouteTables"
    ]
    opened = {
        "GroupId": web["Groups"][0]["GroupId"],
        "IpPermissions": [{"IpProtocol": "-1", "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}],
    }
    for tamper, cause in (
        (
            lambda: cloud.ec2.delete_route(RouteTableId=table["RouteTableId"], DestinationCidrBlock="0.0.0.0/0"),
            "no route to 0.0.0.0/0",
        ),
        (lambda: cloud.ec2.authorize_security_group_ingress(**opened), "has an extra rule"),
    ):
        tamper()
        assert cause in cloud.run("check").failure.reason
        cloud.succeed(cloud.run("heal"))
        live = Reachability(cloud.ec2)
        assert (live.goes_out(web), live.open_address(web, 22), cloud.ids) == (True, None, ids)


def test_a_server_on_two_networks_can_go_out_again_after_a_restart(cloud):
    cloud.install(hot(routed() | network("back", "192.168.0.0/24", router=None) | {"web": server_on("lan", "back")}))
    for workflow in ("suspend", "resume"):
        cloud.succeed(cloud.run(workflow))
    assert Reachability(cloud.ec2).goes_out(interface(cloud))
    assert cloud.remove() == []


def test_a_blueprint_has_the_same_types(cloud):
    def node(kind, **properties):
        return {"type": kind, "properties": properties}

    def id_of(name):
        return {"get_attribute": [name, "resource_id"]}

    nodes = {
        "web": node(
            "OS::Nova::Server",
            image="ami-0123456789abcdef0",
            flavor="t3.small",
            networks=[{"port": id_of("port")}],
            key_name="key",
        ),
        "port": node("OS::Neutron::Port", network="lan"),
        "key": node("OS::Nova::KeyPair", name="key"),
        "lan": node("OS::Neutron::Net", name="lan"),
        "subnet": node("OS::Neutron::Subnet", network=id_of("lan"), cidr="192.168.7.0/24"),
        "router": node("OS::Neutron::Router", external_gateway_info={"network": "public"}),
        "link": node("OS::Neutron::RouterInterface", router=id_of("router"), subnet=id_of("subnet")),
        "balancer": node("OS::Octavia::LoadBalancer", vip_subnet=id_of("subnet")),
        "public": node(
            "OS::Neutron::FloatingIP", floating_network="public", port_id={"get_attribute": ["balancer", "vip_port_id"]}
        ),
    }
    blueprint = {"tosca_definitions_version": "cloudify_dsl_1_5", "node_templates": nodes}
    cloud.install(blueprint)
    [machine] = (each.physical_id for each in cloud.records.values() if each.node == "web")
    live = Reachability(cloud.ec2)
    assert live.goes_out(live.of_machine(machine)[0])
    assert (cloud.plan(blueprint), cloud.remove()) == ({}, [])


def test_an_account_without_a_default_vpc_has_networks_too(cloud):
    for subnet in cloud.ec2.describe_subnets()["Subnets"]:
        cloud.ec2.delete_subnet(SubnetId=subnet["SubnetId"])
    cloud.install(hot(routed() | {"ssh": ssh_group(), "web": server_on(security_groups=[ref("ssh")])}))
    assert interface(cloud)["AvailabilityZone"] == "us-east-1a"


def test_a_rollback_goes_back_to_the_network_that_has_the_servers(cloud):
    cloud.install(hot(routed() | {"web": server_on()}))
    ids = cloud.ids
    cloud.refuses = lambda operation: operation == "run_instances"
    cloud.update(hot(routed(cidr="10.1.1.0/24") | {"web": server_on()}), rollback=True)
    assert (cloud.stack.status, cloud.ids) == ("ROLLBACK_COMPLETE", ids)
    assert Reachability(cloud.ec2).goes_out(interface(cloud))


def test_a_group_of_subnets_grows_beside_a_port_with_a_fixed_address(cloud):
    def resources(count):
        member = resource("OS::Neutron::Subnet", network=ref("lan"), cidr="10.1%index%.0.0/24")
        port = resource("OS::Neutron::Port", network=ref("lan"), fixed_ips=[{"ip_address": "10.1.0.10"}])
        return routed() | {"port": port, "more": resource("OS::Heat::ResourceGroup", count=count, resource_def=member)}

    cloud.install(hot(resources(1)))
    assert actions(cloud, resources(2)) == {"more/1": "create"}


def test_the_plan_says_why_a_second_range_in_10_0_needs_a_new_network(cloud):
    cloud.install(hot(resources := routed(cidr="10.0.0.0/24")))
    more = resource("OS::Neutron::Subnet", network=ref("lan"), cidr="10.0.1.0/24")
    assert "would add one from 10.1.x" in cloud.plan(hot(resources | {"more": more}))["lan"].causes[0]


def test_a_protocol_without_ports_and_a_port_without_groups(cloud):
    ports = {
        name: resource("OS::Neutron::Port", network=ref("lan"), security_groups=groups)
        for name, groups in (("open", [ref("vrrp")]), ("shut", []))
    }
    cloud.install(hot(routed() | ports | {"vrrp": resource("OS::Neutron::SecurityGroup", rules=[{"protocol": 112}])}))
    cloud.succeed(cloud.run("check"))
    live = Reachability(cloud.ec2).interfaces
    groups = (
        cloud.ec2.describe_security_groups(GroupIds=[live[cloud.ids[name]]["Groups"][0]["GroupId"]])["SecurityGroups"][
            0
        ]
        for name in ports
    )
    assert [
        [rule["IpProtocol"] for rule in (*each["IpPermissions"], *each["IpPermissionsEgress"])] for each in groups
    ] == [["112", "-1"], []]


def test_a_rule_that_ec2_never_takes_does_not_hold_up_down(cloud):
    resources = routed() | {"ssh": ssh_group(), "web": server_on(security_groups=[ref("ssh")])}
    resources |= {
        f"rule{n}": resource("OS::Neutron::SecurityGroupRule", security_group=ref("ssh"), port_range_min=n)
        for n in (1, 2)
    }
    cloud.refuses = lambda operation: operation.startswith("authorize")
    cloud.create(hot(resources))
    assert cloud.run("install").status is Status.FAILED
    assert cloud.remove() == []


@pytest.mark.parametrize("subnet", [{}, {"cidr": None, "subnetpool": "pool"}])
def test_moved_networks_and_subnets_stay_as_they_are(cloud, subnet):
    template = hot(routed(**subnet) | {"web": server_on()})
    names = {name: f"new_{name}" for name in template["resources"]}
    cloud.install(template)
    before = sorted(cloud.ids.values())
    plan = cloud.dry_run("update", {}, with_names(template, names), moves=names)
    assert {each["change"] for each in plan["changes"]} == {"move"}
    cloud.succeed(cloud.update(with_names(template, names), moves=names))
    assert (sorted(cloud.ids.values()), cloud.plan(with_names(template, names)), cloud.drift()) == (before, {}, {})


def test_interfaces_that_are_made_at_once_share_the_peering(cloud):
    resources, pairs = routed(), 6
    for number in range(3):
        resources |= network(f"net{number}", f"10.{number + 2}.0.0/24")
    cloud.odds, cloud.only = 0.05, ["another worker in between"]
    cloud.install(hot(resources))
    assert cloud.remove() == []
    written = [operation for operation, _ in cloud.writes]
    assert written.count("create_vpc_peering_connection") == pairs
    assert pairs <= written.count("delete_vpc_peering_connection") <= 2 * pairs


def two_networks_and_a_server():
    port = resource("OS::Neutron::Port", network=ref("lan"))
    web = server(networks=[{"port": ref("port")}, {"network": ref("back")}])
    return routed() | network("back", "10.2.0.0/24"), {"port": port, "web": web}


def test_a_delete_waits_for_the_hidden_address_that_its_machine_goes_out_by(cloud, monkeypatch):
    networks, web = two_networks_and_a_server()
    cloud.install(hot(networks | web | {"address": floating(ref("port"))}))
    cloud.now += 100
    cloud.succeed(cloud.update(hot(networks | web)))
    assert len(cloud.ec2.describe_addresses()["Addresses"]) == 1
    cloud.lag = 1
    monkeypatch.setattr("tests.support.on_moto.NEW_FOR_SECONDS", 50)
    cloud.succeed(cloud.update(hot(networks)))
    assert cloud.ec2.describe_addresses()["Addresses"] == []


def test_a_deleted_machine_gets_no_address_from_a_worker_that_saw_it_running(cloud):
    networks, web = two_networks_and_a_server()
    cloud.install(hot(networks | web | {"address": floating(ref("port"))}))
    with mock.patch.object(outbound, "settle", wraps=outbound.settle) as settle:
        cloud.succeed(cloud.update(hot(networks | web)))
    seen_without_address = settle.call_args_list[0].args
    cloud.now += 100
    cloud.succeed(cloud.update(hot(networks)))
    with contextlib.suppress(Refused):
        outbound.settle(*seen_without_address)
    assert cloud.ec2.describe_addresses()["Addresses"] == []


def test_a_route_that_goes_just_before_it_is_replaced_is_made_anew(cloud):
    cloud.install(hot(routed() | network("back", "10.2.0.0/24") | {"web": server_on()}))
    ids, web = cloud.ids, interface(cloud)
    [table] = cloud.ec2.describe_route_tables(Filters=[{"Name": "association.subnet-id", "Values": [web["SubnetId"]]}])[
        "RouteTables"
    ]
    [peering] = cloud.ec2.describe_vpc_peering_connections()["VpcPeeringConnections"]
    route = {"RouteTableId": table["RouteTableId"], "DestinationCidrBlock": "0.0.0.0/0"}
    cloud.ec2.replace_route(**route, VpcPeeringConnectionId=peering["VpcPeeringConnectionId"])

    def delete_it_first(operation):
        if operation == "replace_route":
            cloud.ec2.delete_route(**route)

    cloud.refuses = delete_it_first
    cloud.succeed(cloud.run("heal"))
    assert "replace_route" in dict(cloud.writes)
    assert [each.message for each in cloud.events("warning") if each.operation.endswith(".heal")] == []
    assert (Reachability(cloud.ec2).goes_out(web), cloud.ids) == (True, ids)
