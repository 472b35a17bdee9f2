"""Security groups and volumes are made where their servers are, however the template names the place."""

import pytest

from tests.support.templates import hot, ref, resource, server, value

GROUP = resource("OS::Neutron::SecurityGroup")
FROM_VALUE = {"get_attr": ["where", "value"]}
CHILD = hot(outputs={"subnet": {"get_param": "subnet"}}, parameters={"subnet": {"type": "string"}})


@pytest.fixture
def subnet(runtime):
    """In a VPC of its own, and not in the default zone."""
    ec2 = runtime.aws("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    return ec2.create_subnet(VpcId=vpc, CidrBlock="10.9.1.0/24", AvailabilityZone="us-east-1d")["Subnet"]


def mounted(on):
    mount = resource("OS::Cinder::VolumeAttachment", volume_id=ref("disk"), instance_uuid=on)
    return {"disk": resource("OS::Cinder::Volume", size=1), "mount": mount}


def zone_of_disk(runtime, name):
    [volume] = runtime.aws("ec2").describe_volumes(VolumeIds=[runtime.nodes(name, "physical_id")["disk"]])["Volumes"]
    return volume["AvailabilityZone"]


@pytest.mark.parametrize("way", ["value", "whole list", "port", "nested output"])
def test_a_group_and_a_volume_follow_a_network_that_is_an_expression(runtime, name, subnet, way):
    where, groups = value(subnet["SubnetId"]), {"security_groups": [ref("rules")]}
    resources = {
        "value": {"where": where, "box": server(networks=[{"network": FROM_VALUE}], **groups)},
        "whole list": {"where": value([{"subnet": subnet["SubnetId"]}]), "box": server(networks=FROM_VALUE, **groups)},
        "port": {
            "where": where,
            "port": resource("OS::Neutron::Port", network=FROM_VALUE, **groups),
            "box": server(networks=[{"port": ref("port")}]),
        },
        "nested output": {
            "where": where,
            "net": resource("net.yaml", subnet=FROM_VALUE),
            "box": server(networks=[{"network": {"get_attr": ["net", "subnet"]}}], **groups),
        },
    }[way]
    # The value comes last, so the group and the volume would be made first if they did not wait for it.
    resources["where"]["depends_on"] = ["pause"]
    resources |= {"pause": resource("OS::Heat::TestResource", wait_secs=1), "rules": GROUP, **mounted(ref("box"))}
    ended = runtime.finish(runtime.create(name, hot(resources), files={"net.yaml": CHILD}))
    assert ended["status"] == "succeeded", ended["reason"]
    group_id = runtime.nodes(name, "physical_id")["rules"]
    [group] = runtime.aws("ec2").describe_security_groups(GroupIds=[group_id])["SecurityGroups"]
    assert (group["VpcId"], zone_of_disk(runtime, name)) == (subnet["VpcId"], "us-east-1d")


@pytest.mark.parametrize("way", ["external_id", "plain id"])
def test_a_volume_is_made_in_the_zone_of_a_server_that_exists_already(runtime, name, subnet, way):
    launch = {"ImageId": "ami-0123456789abcdef0", "MinCount": 1, "MaxCount": 1, "SubnetId": subnet["SubnetId"]}
    tags = [{"ResourceType": "instance", "Tags": [{"Key": "stackstep:deployment", "Value": "stackstep"}]}]
    theirs = runtime.aws("ec2").run_instances(**launch, TagSpecifications=tags)["Instances"][0]["InstanceId"]
    external = {"box": {"type": "OS::Nova::Server", "external_id": theirs}, **mounted(ref("box"))}
    ended = runtime.finish(runtime.create(name, hot(external if way == "external_id" else mounted(theirs))))
    assert ended["status"] == "succeeded", ended["reason"]
    assert zone_of_disk(runtime, name) == "us-east-1d"


@pytest.mark.parametrize("networks", [[{"network": {"get_attr": ["net", "id"]}}], [{"port": None}], FROM_VALUE])
def test_a_network_that_comes_out_null_is_refused_instead_of_meaning_the_default_vpc(runtime, name, networks):
    resources = {"net": resource("OS::Heat::None"), "where": value(None), "box": server(networks=networks)}
    assert "Its network is null or empty" in runtime.finish(runtime.create(name, hot(resources)))["reason"]
    assert runtime.machines(name) == []
