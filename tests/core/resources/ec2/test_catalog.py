"""An entry wins, and a name that means nothing is refused by the plan."""

import pytest

from stackstep.model.errors import InvalidInput
from stackstep.resources.ec2 import catalog
from tests.support.networks import IMAGE, routed, server_on
from tests.support.templates import hot, resource, server


def put(cloud, kind, name, value, is_public=False):
    catalog.put(cloud.cloud.store, kind, name, catalog.Entry(value, is_public))


def machine(cloud):
    return cloud.ec2.describe_instances(InstanceIds=[cloud.ids["web"]])["Reservations"][0]["Instances"][0]


@pytest.mark.parametrize("network", ["subnet-0123456789abcdef0", "vpc-0123456789abcdef0"])
def test_an_entry_wins_over_a_name_that_ec2_would_take(cloud, network):
    subnet = next(each for each in cloud.ec2.describe_subnets()["Subnets"] if each["AvailabilityZone"][-1] == "c")
    group = cloud.ec2.create_security_group(GroupName="theirs", Description="Theirs")["GroupId"]
    for entry in (
        ("flavor", "m3.large", "m7i.4xlarge"),
        ("image", IMAGE, "ami-0123456789abcdef1"),
        ("network", network, subnet["SubnetId"]),
        ("zone", "eu-west-1a", "us-east-1c"),
        ("security-group", "sg-0123456789abcdef0", group),
        ("volume-type", "standard", "gp2"),
    ):
        put(cloud, *entry)
    place = {"networks": [{"network": network}], "availability_zone": "eu-west-1a"}
    web = server(flavor="m3.large", security_groups=["sg-0123456789abcdef0"], **place)
    cloud.install(hot({"web": web, "disk": resource("OS::Cinder::Volume", size=1, volume_type="standard")}))
    found = machine(cloud)
    assert (found["InstanceType"], found["ImageId"]) == ("m7i.4xlarge", "ami-0123456789abcdef1")
    assert (found["SubnetId"], found["SecurityGroups"][0]["GroupId"]) == (subnet["SubnetId"], group)
    assert cloud.ec2.describe_volumes(VolumeIds=[cloud.ids["disk"]])["Volumes"][0]["VolumeType"] == "gp2"
    assert cloud.drift() == {}


def test_a_new_entry_changes_nothing_that_runs(cloud):
    cloud.install(template := hot({"web": server(flavor="m3.large", security_groups=["default"])}))
    group = cloud.ec2.create_security_group(GroupName="theirs", Description="Theirs")["GroupId"]
    put(cloud, "flavor", "m3.large", "m7i.4xlarge")
    put(cloud, "security-group", "default", group)
    assert (cloud.plan(template), cloud.drift()) == ({}, {})
    [warning] = cloud.preview(template)["warnings"]
    assert "now means m7i.4xlarge" in warning


@pytest.mark.parametrize(
    "wrong",
    [
        server(security_groups=["forgotten"]),
        resource("OS::Neutron::Port", security_groups=["forgotten"]),
        resource("OS::Neutron::SecurityGroup", rules=[{"remote_group_id": "forgotten"}]),
    ],
)
def test_a_groups_name_must_mean_something(cloud, wrong):
    with pytest.raises(InvalidInput, match="catalog set security-group forgotten sg-"):
        cloud.create(hot({"wrong": wrong}))
    put(cloud, "security-group", "forgotten", "default")
    cloud.install(hot({"wrong": wrong}))


def test_a_group_in_another_vpc_does_not_count(cloud):
    vpc = cloud.ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    subnet = cloud.ec2.create_subnet(VpcId=vpc, CidrBlock="10.9.1.0/24")["Subnet"]["SubnetId"]
    cloud.ec2.create_security_group(GroupName="web", Description="In the default VPC")
    with pytest.raises(InvalidInput, match=f"no security group 'web' in {vpc}"):
        cloud.create(hot({"web": server(networks=[{"network": subnet}], security_groups=["web"])}))


def test_an_entry_that_could_not_hold_is_refused(cloud):
    cloud.install(hot(routed() | {"web": server_on()}))
    for entry, cause in (
        (("network", cloud.ids["lan_subnet"], "default"), "cannot mean anything else"),
        (("network", "open", cloud.ids["lan_subnet"], True), "reached by floating addresses"),
        (("flavor", "open", "t3.small", True), "Only a network"),
        (("security-group", "*", "default"), "no fallback"),
        (("volume-type", "fast", "io2"), "is not one of"),
    ):
        with pytest.raises(InvalidInput, match=cause):
            put(cloud, *entry)
