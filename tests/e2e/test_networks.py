"""Networks, keys, disks and load balancers, through the real CLI and state machines, under the real roles."""

import yaml

from tests.support.networks import IMAGE, attribute, network, routed, server_on, ssh_group
from tests.support.reachability import Reachability
from tests.support.runtime import ROOT
from tests.support.templates import HANDLE, hot, ref, resource, server, waiter


def update(runtime, name, resources):
    execution = runtime.api.request("PUT", "stacks", name, body={"template": hot(resources)})["execution"]
    assert runtime.finish(execution)["status"] == "succeeded"


def test_three_tiers_come_up_grow_shrink_survive_a_restart_and_go(own_runtime):
    def members():
        pool = own_runtime.nodes("shop", "physical_id")["web_pool"]
        found = own_runtime.aws("elbv2").describe_target_health(TargetGroupArn=pool)["TargetHealthDescriptions"]
        return sorted(each["Target"]["Id"] for each in found if each["TargetHealth"]["State"] == "healthy")

    runtime, stack = own_runtime, (ROOT / "examples/three-tier/stack.yaml", "-s", "shop")
    runtime.start("idle")
    for subnet in runtime.aws("ec2").describe_subnets()["Subnets"]:  # as in an account without a default VPC
        runtime.aws("ec2").delete_subnet(SubnetId=subnet["SubnetId"])
    notes = {change["instance"]: change["notes"] for change in runtime.json("plan", *stack)}
    assert ("billed by the hour" in notes["database"][0], notes["web_network"]) == (True, [])
    for count in (2, 3, 1):
        runtime.cli("up", *stack, "-i", f"web_servers={count}", "--yes")
        assert members() == sorted(runtime.outputs("shop")["web_addresses"])
        assert len(members()) == count
    before = runtime.in_ec2(runtime.deployment, "deployment")
    runtime.kill()
    runtime.start("idle")
    assert (runtime.in_ec2(runtime.deployment, "deployment"), len(members())) == (before, 1)
    assert runtime.json("plan", *stack, "--existing") == []
    runtime.cli("run", "check", "-s", "shop")
    assert "A stack owns everything" in runtime.cli("doctor").stdout

    live, ids = Reachability(runtime.aws("ec2")), runtime.nodes("shop", "physical_id")
    [web], [database] = live.of_machine(ids["web/0/machine"]), live.of_machine(ids["database"])
    assert (live.connects(web, database, 3306), live.connects(web, database, 22)) == (True, False)
    assert (live.goes_out(database), live.open_address(web, 8000)) == (True, None)
    runtime.cli("down", "-s", "shop")
    assert (runtime.in_ec2(runtime.deployment, "deployment"), runtime.new_faults()) == (set(), [])


def test_a_server_that_boots_from_a_volume_behind_a_router_runs_its_user_data(runtime, name):
    disks = [{"volume_id": ref("root")}, {"volume_size": 3, "delete_on_termination": True}]
    resources = routed() | {
        "root": resource("OS::Cinder::Volume", image=IMAGE),
        "web": server_on(script="SIGNAL", image=None, block_device_mapping_v2=disks),
        "handle": HANDLE,
        "waiter": waiter(),
    }
    assert (
        runtime.finish(runtime.create(name, hot(resources, {"status": attribute("root", "status")})))["status"]
        == "succeeded"
    )
    assert runtime.outputs(name) == {"status": "in-use"}
    runtime.cli("down", "-s", name)
    assert runtime.in_ec2(name) == set()


def test_the_roles_allow_the_rarer_calls(runtime, name):
    public = (
        runtime.aws("ec2").create_key_pair(KeyName=name)
        and runtime.aws("ec2").describe_key_pairs(KeyNames=[name], IncludePublicKey=True)["KeyPairs"][0]["PublicKey"]
    )
    zone = runtime.aws("ec2").describe_subnets(
        Filters=[
            {"Name": "availability-zone", "Values": ["us-east-1c"]},
            {"Name": "default-for-az", "Values": ["true"]},
        ]
    )["Subnets"][0]

    def resources(cidr, pool, more):
        found = routed(dns_nameservers=["9.9.9.9"], allocation_pools=[{"start": "10.1.0.8", "end": pool}]) | network(
            "back", cidr
        )
        return found | more | {"ssh": ssh_group(), "web": server_on("lan", "back", security_groups=[ref("ssh")])}

    extras = {
        "second": resource("OS::Neutron::Subnet", network=ref("lan"), cidr="10.2.0.0/24"),
        "generated": resource("OS::Nova::KeyPair", name=f"{name}-generated"),
        "imported": resource("OS::Nova::KeyPair", name=f"{name}-imported", public_key=public),
        "apart": resource("OS::Nova::ServerGroup"),
        "loner": server(scheduler_hints={"group": ref("apart")}, key_name=ref("imported")),
        "balancer": resource("OS::Octavia::LoadBalancer", vip_subnet="default"),
        "pool": resource("OS::Octavia::Pool", loadbalancer=ref("balancer"), protocol="TCP", lb_algorithm="SOURCE_IP"),
        "member": resource(
            "OS::Octavia::PoolMember",
            pool=ref("pool"),
            address=zone["CidrBlock"].replace(".0/20", ".9"),
            protocol_port=80,
        ),
    }
    assert (
        runtime.finish(runtime.create(name, hot(resources("192.168.0.0/24", "10.1.0.15", extras))))["status"]
        == "succeeded"
    )
    update(runtime, name, resources("192.168.0.0/25", "10.1.0.31", {}))
    ec2, ids = runtime.aws("ec2"), runtime.nodes(name, "physical_id")
    [table] = ec2.describe_route_tables(Filters=[{"Name": "association.subnet-id", "Values": [ids["lan_subnet"]]}])[
        "RouteTables"
    ]
    [peering] = {route["VpcPeeringConnectionId"] for route in table["Routes"] if "VpcPeeringConnectionId" in route}
    ec2.replace_route(
        RouteTableId=table["RouteTableId"], DestinationCidrBlock="0.0.0.0/0", VpcPeeringConnectionId=peering
    )
    empty = ec2.create_route_table(VpcId=ids["lan"])["RouteTable"]["RouteTableId"]
    ec2.replace_route_table_association(
        AssociationId=table["Associations"][0]["RouteTableAssociationId"], RouteTableId=empty
    )
    assert runtime.run(name, "heal")["status"] == "succeeded"
    ec2.delete_route_table(RouteTableId=empty)
    live = Reachability(ec2)
    assert live.goes_out(live.of_machine(ids["web"])[0])
    runtime.cli("down", "-s", name)
    assert runtime.in_ec2(name) == set()


def test_a_script_reads_an_attribute_that_is_looked_up(runtime, name, tmp_path):
    inputs = {
        "status": {"get_attribute": ["disk", "status"]},
        "cidr": {"get_attribute": ["port", "subnets", 0, "cidr"]},
    }
    create = {"create": {"implementation": "note.sh", "inputs": inputs}}
    nodes = {
        "disk": resource("OS::Cinder::Volume", size=1, image="resolve:ssm:/aws/service/debian/release/12/latest/amd64"),
        "port": resource("OS::Neutron::Port"),
        "reader": {
            "type": "cloudify.nodes.Root",
            "interfaces": {"cloudify.interfaces.lifecycle": create},
            "relationships": [
                {"type": "cloudify.relationships.depends_on", "target": each} for each in ("disk", "port")
            ],
        },
    }
    blueprint = {
        "tosca_definitions_version": "cloudify_dsl_1_5",
        "imports": ["cloudify/types/types.yaml"],
        "node_templates": nodes,
    }
    (tmp_path / "blueprint.yaml").write_text(
        yaml.safe_dump(
            blueprint
            | {"outputs": {"seen": {"value": {"get_attribute": ["reader", "seen"]}}, "cidr": {"value": inputs["cidr"]}}}
        )
    )
    (tmp_path / "note.sh").write_text('#!/bin/sh\nctx instance runtime-properties seen "$status $cidr"\n')
    runtime.cli("up", tmp_path / "blueprint.yaml", "-s", name, "--task-retries", "0")
    assert runtime.outputs(name) == {"seen": "available 172.31.0.0/20", "cidr": "172.31.0.0/20"}
