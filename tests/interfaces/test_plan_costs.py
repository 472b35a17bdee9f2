"""A plan, and an output, make about as many AWS calls for a large group as for a small one."""

import json

from tests.support.costs import Meter
from tests.support.networks import IMAGE, attribute, balanced, floating, network, ssh_group
from tests.support.on_moto import OnMoto
from tests.support.rollouts import NEW_IMAGE, given
from tests.support.templates import hot, ref, resource, server

CATALOG = {
    "image": {"old": IMAGE, "new": NEW_IMAGE},
    "flavor": {"small": "t3.small", "large": "t3.large"},
    "zone": {"az1": "us-east-1a", "az2": "us-east-1b"},
    "volume-type": {"ssd": "gp3"},
}
CHANGES = ({}, {"image": "new"}, {"flavor": "large"}, {"size": 2}, {"net": "back"}, {"is_on_both": True})


def member(image="old", flavor="small", size=1, net="lan", is_on_both=False):
    networks = [{"port": ref("port")}, {"network": given("back")}][: 1 + is_on_both]
    address = attribute("server", "first_address")
    resources = {
        "ssh": ssh_group(),
        "port": resource("OS::Neutron::Port", network=given(net), security_groups=[ref("ssh")]),
        "server": server(image=image, flavor=flavor, networks=networks),
        "address": floating(ref("port")),
        "disk": resource("OS::Cinder::Volume", size=size, volume_type="ssd"),
        "member": resource("OS::Octavia::PoolMember", pool=given("pool"), address=address, protocol_port=80),
    }
    live = [attribute("port", "status"), attribute("port", "subnets"), attribute("disk", "status")]
    return hot(resources, {"live": live}, parameters={name: {"type": "string"} for name in ("lan", "back", "pool")})


def farm(size):
    group = resource(
        "OS::Heat::AutoScalingGroup",
        resource=resource("member.yaml", lan=ref("lan"), back=ref("back"), pool=ref("pool")),
        min_size=1,
        max_size=99,
        desired_capacity=size,
        availability_zones=["az1", "az2"],
        rolling_updates={"max_batch_size": 2},
    )
    resources = balanced(members=()) | network("back", "10.2.0.0/24")
    resources["web"] = group | {"depends_on": ["lan_link", "back_link", "monitor"]}
    return hot(resources, {"live": attribute("web", "outputs_list", "live")})


def requests(size):
    yield "GET", "/stacks/shop/outputs", None
    for change in CHANGES:
        files = {"member.yaml": json.dumps(member(**change))}
        yield "PUT", "/stacks/shop/preview", {"template": json.dumps(farm(size)), "files": files}
    for workflow, parameters in (("heal", {}), ("uninstall", {}), ("scale", {"scalable_entity_name": "web"})):
        yield "POST", "/stacks/shop/executions", {"workflow": workflow, "parameters": parameters, "dry_run": True}


def calls_at(size):
    cloud, found = OnMoto(), []
    meter = Meter(cloud)
    with cloud:
        for kind, entries in CATALOG.items():
            for name, value in entries.items():
                cloud.cloud.store.catalog(kind).put(name, value)
        cloud.install(farm(size) | {"files": {"member.yaml": member()}})
        for request in requests(size):
            cloud.cloud = cloud.another_process()
            with meter.measuring(with_steps=False) as cost:
                status, answer = cloud.api(*request)
            assert status == 200, answer
            found.append(cost.calls)
    return found


def test_no_plan_or_output_makes_a_call_for_each_member():
    for small, large in zip(calls_at(4), calls_at(12), strict=True):
        assert large.total() <= small.total() + 2, large - small


def calls_after_the_loss_of(size):
    cloud, found = OnMoto(), []
    meter = Meter(cloud)
    with cloud:
        member = {"server": server(), "disk": resource("OS::Cinder::Volume", size=1)}
        cloud.install(hot({f"{name}{n}": each for n in range(size) for name, each in member.items()}))
        snapshot = cloud.run("snapshot").id
        cloud.ec2.terminate_instances(InstanceIds=[cloud.ids[f"server{n}"] for n in range(size)])
        cloud.now += 600
        cloud.drift()
        heals = ({"workflow": "heal", "parameters": {"repair_drift": each}, "dry_run": True} for each in (False, True))
        asked = [("POST", "executions", body) for body in heals] + [("DELETE", f"snapshots/{snapshot}", None)]
        for method, route, body in asked:
            cloud.cloud = cloud.another_process()
            with meter.measuring(with_steps=False) as cost:
                status, answer = cloud.api(method, f"/stacks/shop/{route}", body)
            assert status == 204 or len(answer["changes"]) == size, answer
            found.append(cost.calls)
    return found


def test_neither_the_plan_for_lost_machines_nor_the_delete_of_a_large_snapshot_makes_a_call_for_each():
    for small, large in zip(calls_after_the_loss_of(3), calls_after_the_loss_of(30), strict=True):
        assert large.total() <= small.total() + 2, large - small
