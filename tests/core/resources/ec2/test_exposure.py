"""A new server is open to the internet only by a floating address, or on a network that is marked as public."""

from unittest import mock

import pytest

from stackstep.engine import doctor
from stackstep.resources.ec2 import catalog
from stackstep.resources.ec2.networking import exposure
from tests.support.networks import IMAGE, attribute, floating, routed, ssh_group
from tests.support.reachability import Reachability
from tests.support.templates import hot, ref, resource, server

SSH = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}
GROUPS = {"security_groups": [ref("ssh")]}
OFFICE = {"networks": [{"network": "office"}]}
"""Without a subnet, moto gives a machine an address that is outside its VPC."""
PORTED = server(networks=[{"port": ref("port")}])


@pytest.fixture(autouse=True)
def subnet(cloud):
    """Gives the default VPC its route to the internet, as on AWS, and returns one of its subnets."""
    first = cloud.ec2.describe_subnets()["Subnets"][0]
    gateway = cloud.ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    cloud.ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=first["VpcId"])
    [table] = cloud.ec2.describe_route_tables()["RouteTables"]
    cloud.ec2.create_route(RouteTableId=table["RouteTableId"], DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway)
    mark(cloud, "office", first["SubnetId"], is_public=False)
    return first["SubnetId"]


def mark(cloud, name, value, is_public=True):
    catalog.put(cloud.cloud.store, "network", name, catalog.Entry(value, is_public))


def interface(cloud, name="web"):
    return Reachability(cloud.ec2).of_machine(cloud.ids[name])[0]


def open_at(cloud, name="web"):
    return Reachability(cloud.ec2).open_address(interface(cloud, name), 22)


def goes_out(cloud, name="web"):
    return Reachability(cloud.ec2).goes_out(interface(cloud, name))


def connects(cloud, source, target, port=22):
    return Reachability(cloud.ec2).connects(interface(cloud, source), interface(cloud, target), port)


def listed(cloud):
    return [
        each.message for each in doctor.findings(cloud.cloud) if each.check != "catalog" and "open at" in each.message
    ]


def earlier_release():
    return mock.patch.object(exposure, "of_new", return_value=exposure.AS_WRITTEN)


@pytest.mark.parametrize("networks", [[], [{"network": "office"}]])
def test_a_server_is_private_and_goes_out_and_its_neighbours_reach_it(cloud, networks):
    resources = {"ssh": ssh_group(), "web": server(networks=networks, **GROUPS), "other": server(**OFFICE)}
    cloud.install(template := hot(resources, {"access": attribute("web", "accessIPv4")}))
    assert (open_at(cloud), goes_out(cloud)) == (None, True)
    assert not networks or connects(cloud, "other", "web")
    assert cloud.outputs["access"] == interface(cloud)["PrivateIpAddress"]
    assert (cloud.plan(template), cloud.drift(), listed(cloud)) == ({}, {}, [])
    assert cloud.remove() == []


def test_a_subnet_that_gives_no_public_address_needs_no_copies(cloud, subnet):
    cloud.ec2.modify_subnet_attribute(SubnetId=subnet, MapPublicIpOnLaunch={"Value": False})
    cloud.install(hot({"ssh": ssh_group(), "web": server(networks=[{"network": "office"}], **GROUPS)}))
    assert (open_at(cloud), exposure.groups_of(interface(cloud))) == (None, [cloud.ids["ssh"]])


def test_a_blueprints_host_is_private(cloud):
    groups = [{"get_attribute": ["ssh", "resource_id"]}]
    host = resource("stackstep.nodes.Server", image=IMAGE, flavor="t3.small", security_groups=groups)
    cloud.create({"tosca_definitions_version": "cloudify_dsl_1_5", "node_templates": {"ssh": ssh_group(), "web": host}})
    cloud.start("install")
    cloud.proceed(60)  # it then waits for its agent
    [name] = (name for name, each in cloud.records.items() if each.node == "web")
    assert (open_at(cloud, name), goes_out(cloud, name)) == (None, True)


@pytest.mark.parametrize("name", ["default", "theirs"])
def test_a_group_of_the_users_own_opens_nothing_and_is_left_as_it_was(cloud, name):
    cloud.ec2.create_security_group(GroupName="theirs", Description="Theirs")
    cloud.ec2.authorize_security_group_ingress(GroupName=name, IpPermissions=[SSH])
    before = cloud.ec2.describe_security_groups()["SecurityGroups"]
    web = server(security_groups=[] if name == "default" else [name], **OFFICE)
    cloud.install(hot({"web": web, "other": web}))
    assert (open_at(cloud), connects(cloud, "other", "web"), cloud.drift()) == (None, True, {})
    assert (cloud.remove(), cloud.ec2.describe_security_groups()["SecurityGroups"]) == ([], before)


def test_a_change_to_the_users_own_group_is_drift_and_a_repair_keeps_the_server_private(cloud):
    group = cloud.ec2.create_security_group(GroupName="theirs", Description="Theirs")["GroupId"]
    web = server(security_groups=["theirs"], **OFFICE)
    cloud.install(hot({"web": web, "other": server(**OFFICE)}))
    for change, is_admitted in (("authorize", True), ("revoke", False)):
        getattr(cloud.ec2, f"{change}_security_group_ingress")(GroupId=group, IpPermissions=[SSH])
        assert list(cloud.drift()) == [("web", f"security_groups.{group}")]
        cloud.succeed(cloud.repair())
        assert (open_at(cloud), connects(cloud, "other", "web"), cloud.drift()) == (None, is_admitted, {})
    assert cloud.remove() == []


def test_a_launch_that_fails_leaves_no_copy(cloud):
    cloud.ec2.authorize_security_group_ingress(GroupName="default", IpPermissions=[SSH])
    cloud.refuses = lambda operation: operation == "run_instances"
    cloud.create(hot({"web": server()}))
    assert (cloud.run("install").status, cloud.remove()) == ("failed", [])


@pytest.mark.parametrize("seed", range(6))
def test_rules_addresses_and_servers_that_come_at_once_end_right_whatever_ec2_hides(cloud, seed):
    cloud.random.seed(seed)
    cloud.odds, cloud.lag = 0.02, 0.3
    resources = {
        "ssh": resource("OS::Neutron::SecurityGroup", rules=[{"remote_mode": "remote_group_id"}]),
        "rule": resource("OS::Neutron::SecurityGroupRule", security_group=ref("ssh"), port_range_min=22),
        "port": resource("OS::Neutron::Port", network="office", **GROUPS),
        "ip": floating(ref("port")),
        "web": PORTED,
        "db": server(**GROUPS, **OFFICE),
    }
    cloud.install(hot(resources))
    assert (bool(open_at(cloud)), open_at(cloud, "db")) == (True, None)
    assert all(connects(cloud, *pair, 5432) for pair in (("web", "db"), ("db", "web")))
    assert cloud.remove() == []


def test_a_public_network_opens_its_servers_and_the_plan_says_how(cloud, subnet):
    resources = {
        "ssh": ssh_group(),
        "web": server(networks=[{"network": "office"}], **GROUPS),
        "plain": server(**GROUPS),
    }
    outputs = {"access": attribute("web", "accessIPv4")}

    def notes():
        plan = cloud.preview(hot(resources))
        return {each["instance"]: each["notes"][0] for each in plan["changes"] if each["notes"]}

    cloud.install(hot())
    assert notes()["web"].endswith(
        f"floating address, or first run: stackstep catalog set network office {subnet} --public"
    )
    assert notes()["plain"].endswith("catalog set network default default --public")
    mark(cloud, "office", subnet)
    assert list(notes()) == ["plain"]
    cloud.succeed(cloud.update(hot(resources, outputs)))
    assert (open_at(cloud), open_at(cloud, "plain"), listed(cloud)) == (cloud.outputs["access"], None, [])
    mark(cloud, "default", "default")
    cloud.succeed(cloud.update(hot(resources | {"late": server(**GROUPS)})))
    assert (bool(open_at(cloud, "late")), open_at(cloud, "plain")) == (True, None)


@pytest.mark.parametrize("way", ["port", "association", "networks"])
def test_a_floating_address_opens_a_server_until_it_goes(cloud, way):
    resources = {"ssh": ssh_group(), "web": server(**GROUPS), "ip": resource("OS::Neutron::FloatingIP")}
    if way == "port":
        resources |= {"port": resource("OS::Neutron::Port", **GROUPS), "web": PORTED}
    joined = {
        "port": {"ip": floating(ref("port"))},
        "association": {
            "link": resource("OS::Nova::FloatingIPAssociation", floating_ip=ref("ip"), server_id=ref("web"))
        },
        "networks": {"web": server(networks=[{"floating_ip": ref("ip")}], **GROUPS)},
    }[way]
    cloud.install(hot(resources | joined, {"ip": attribute("ip", "floating_ip_address")}))
    assert (open_at(cloud), listed(cloud), cloud.drift()) == (cloud.outputs["ip"], [], {})
    cloud.succeed(cloud.update(hot(resources)))
    assert (open_at(cloud), exposure.groups_of(interface(cloud)) == [cloud.ids["ssh"]]) == (None, False)
    assert cloud.remove() == []


@pytest.mark.parametrize("way", ["its rules", "a rule of its own", "another group"])
def test_a_group_that_opens_later_never_opens_a_private_server(cloud, way):
    resources = {
        "ssh": resource("OS::Neutron::SecurityGroup"),
        "web": server(**GROUPS, **OFFICE),
        "other": server(**OFFICE),
    }
    cloud.install(hot(resources))
    assert exposure.groups_of(interface(cloud)) == [cloud.ids["ssh"]]
    resources |= {
        "its rules": {"ssh": ssh_group()},
        "a rule of its own": {"rule": resource("OS::Neutron::SecurityGroupRule", security_group=ref("ssh"))},
        "another group": {"more": ssh_group(), "web": server(security_groups=[ref("more")], **OFFICE)},
    }[way]
    cloud.start_update(hot(resources))
    while cloud.stack.run:
        cloud.proceed(1)
        assert open_at(cloud) is None
    assert (connects(cloud, "other", "web"), cloud.drift(), cloud.remove()) == (True, {}, [])


def test_servers_that_exist_stay_open_are_listed_and_admit_their_new_fellows(cloud):
    rules = [{"protocol": "tcp", "port_range_min": 22}, {"remote_mode": "remote_group_id"}]
    data = resource("OS::Neutron::SecurityGroup", rules=[{"remote_group_id": ref("ssh")}])
    resources = {
        "ssh": resource("OS::Neutron::SecurityGroup", rules=rules),
        "web": server(**GROUPS, **OFFICE),
        "data": data,
    }
    resources["db"] = server(security_groups=[ref("data")], **OFFICE)
    with earlier_release():
        cloud.install(hot(resources))
    address = open_at(cloud)
    assert cloud.plan(hot(resources)) == {}
    cloud.succeed(cloud.update(hot(resources | {"new": server(**GROUPS, **OFFICE)})))
    assert (open_at(cloud), open_at(cloud, "new"), cloud.drift()) == (address, None, {})
    assert all(connects(cloud, *pair, 5432) for pair in (("new", "web"), ("web", "new"), ("new", "db")))
    [finding] = listed(cloud)
    assert finding.startswith(f"web of shop ({cloud.ids['web']}) is open at {address}")
    cloud.succeed(cloud.update(hot(resources)))
    assert (cloud.drift(), cloud.remove()) == ({}, [])


def test_a_new_server_on_a_port_that_was_open_is_private(cloud):
    resources = {"ssh": ssh_group(), "port": resource("OS::Neutron::Port", **GROUPS)}
    with earlier_release():
        cloud.install(hot(resources))
    cloud.succeed(cloud.update(hot(resources | {"web": PORTED})))
    assert (open_at(cloud), exposure.groups_of(interface(cloud)) == [cloud.ids["ssh"]]) == (None, False)
    assert cloud.remove() == []


@pytest.mark.parametrize("network", [ref("lan"), "office"])
def test_a_port_that_is_down_admits_nothing_until_it_is_up(cloud, network):
    def template(is_up):
        port = resource("OS::Neutron::Port", network=network, admin_state_up=is_up, **GROUPS)
        own = {} if network == "office" else routed()
        return hot(own | {"ssh": ssh_group(), "port": port, "ip": floating(ref("port")), "web": PORTED})

    cloud.install(template(False))
    ids, states = cloud.ids, [(bool(open_at(cloud)), goes_out(cloud))]
    for is_up in (True, False):
        cloud.succeed(cloud.update(template(is_up)))
        states.append((bool(open_at(cloud)), goes_out(cloud)))
    assert (states, cloud.ids, cloud.drift()) == ([(False, False), (True, True), (False, False)], ids, {})
    assert cloud.remove() == []


def two_addresses(inner):
    fixed = [{"ip_address": "10.1.0.10"}, {"ip_address": "10.1.0.11"}]
    port = resource("OS::Neutron::Port", network=ref("lan"), fixed_ips=fixed, **GROUPS)
    address = resource("OS::Neutron::FloatingIP", port_id=ref("port"), fixed_ip_address=inner)
    return routed() | {"ssh": ssh_group(), "port": port, "web": PORTED} | ({"ip": address} if inner else {})


def public_addresses(cloud):
    """By private address."""
    found = interface(cloud)
    pairs = {each["PrivateIpAddress"]: each.get("Association") for each in (*found["PrivateIpAddresses"], found)}
    return {inner: each["PublicIp"] for inner, each in pairs.items() if each}


@pytest.mark.parametrize("inner", ["10.1.0.11", attribute("port", "fixed_ips", 1, "ip_address")])
def test_a_floating_address_on_a_second_address_is_the_only_way_in_and_the_way_out(cloud, inner):
    outputs = {key: attribute("ip", key) for key in ("floating_ip_address", "fixed_ip_address")}
    cloud.install(hot(two_addresses(inner), outputs))
    address = cloud.outputs["floating_ip_address"]
    assert (public_addresses(cloud), cloud.outputs["fixed_ip_address"]) == ({"10.1.0.11": address}, "10.1.0.11")
    assert (open_at(cloud), goes_out(cloud)) == (address, True)


def test_a_floating_address_that_comes_later_takes_the_place_of_the_way_out(cloud):
    cloud.install(hot(two_addresses(None)))
    cloud.succeed(cloud.update(hot(two_addresses("10.1.0.11"), {"ip": attribute("ip", "floating_ip_address")})))
    assert any("can no longer go out" in each.message for each in cloud.events("warning"))
    for workflow in ("suspend", "resume"):
        cloud.succeed(cloud.run(workflow))
    assert (public_addresses(cloud), cloud.drift()) == ({"10.1.0.11": cloud.outputs["ip"]}, {})
    cloud.succeed(cloud.update(hot(two_addresses(None))))
    assert (list(public_addresses(cloud)), open_at(cloud), goes_out(cloud)) == (["10.1.0.10"], None, True)
    assert cloud.remove() == []
