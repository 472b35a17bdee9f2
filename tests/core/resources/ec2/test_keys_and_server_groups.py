import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from stackstep.model.errors import InvalidInput
from tests.support.networks import attribute
from tests.support.templates import hot, ref, resource, server, value

OUTPUTS = {"public": attribute("key", "public_key"), "private": attribute("key", "private_key")}


def public_half(private):
    return (
        private.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
    )


def in_ec2(cloud):
    return {
        each["KeyName"]: each["PublicKey"] for each in cloud.ec2.describe_key_pairs(IncludePublicKey=True)["KeyPairs"]
    }


def test_a_generated_key_is_the_one_in_ec2_though_the_first_answer_was_lost(cloud):
    lost = cloud.ec2.create_key_pair

    def create_and_lose(**request):
        del cloud.ec2.create_key_pair
        lost(**request)
        return lost(**request)  # the SDK sends it again

    cloud.ec2.create_key_pair = create_and_lose
    key = resource("OS::Nova::KeyPair", name="ops", save_private_key=True)
    cloud.install(hot({"key": key, "copy": value("none")}, OUTPUTS))
    private = serialization.load_pem_private_key(cloud.outputs["private"].encode(), None)
    assert in_ec2(cloud) == {"ops": public_half(private)} == {"ops": cloud.outputs["public"]}
    plan = cloud.preview(hot({"key": key, "copy": value(OUTPUTS["private"])}))
    assert set(plan["changes"][0]["values"][0]["new"]) == set("*\n")
    assert cloud.remove() == []


def test_a_new_public_key_leaves_the_servers_alone(cloud):
    def template(public):
        return hot(
            {"key": resource("OS::Nova::KeyPair", name="ops", public_key=public), "web": server(key_name=ref("key"))},
            OUTPUTS,
        )

    first, second = (public_half(Ed25519PrivateKey.generate()) for _ in range(2))
    cloud.install(template(first + "\n"))
    assert list(cloud.plan(template(second))) == ["key"]
    cloud.succeed(cloud.update(template(second)))
    assert (in_ec2(cloud), cloud.outputs) == ({"ops": second}, {"public": second, "private": ""})


def test_a_key_pair_of_the_users_is_refused_by_name_and_used_by_external_id(cloud):
    cloud.ec2.create_key_pair(KeyName="ops")
    with pytest.raises(InvalidInput, match="use that one by external_id"):
        cloud.create(hot({"key": resource("OS::Nova::KeyPair", name="ops")}))
    cloud.install(hot({"key": {"type": "OS::Nova::KeyPair", "external_id": "ops"}}, OUTPUTS))
    public = cloud.outputs["public"]
    assert (cloud.remove(), in_ec2(cloud)) == ([], {"ops": public})


@pytest.mark.parametrize(
    ("policy", "flavor", "strategy"),
    [
        ("anti-affinity", "t3.small", "spread"),
        ("soft-anti-affinity", "t3.small", "partition"),
        ("affinity", "m7i.large", "cluster"),
        ("soft-affinity", "t3.small", None),
    ],
)
def test_a_server_group_is_a_placement_group(cloud, policy, flavor, strategy):
    group = resource("OS::Nova::ServerGroup", policies=[policy])
    cloud.install(hot({"group": group, "web": server(flavor=flavor, scheduler_hints={"group": ref("group")})}))
    strategies = {
        each["GroupName"]: each["Strategy"] for each in cloud.ec2.describe_placement_groups()["PlacementGroups"]
    }
    machine = cloud.ec2.describe_instances()["Reservations"][0]["Instances"][0]
    assert strategies.get(machine["Placement"]["GroupName"]) == strategy
    assert len(cloud.events("warning")) == (strategy is None)
    assert cloud.remove() == []
