"""forget, import and abandon of whole servers and stacks, through the CLI and under the engine's real role."""

import yaml

from tests.support.networks import balanced
from tests.support.templates import equipped_server, hot, resource


def write(path, resources):
    path.write_text(yaml.safe_dump(hot(resources)))
    return path


def test_a_server_is_forgotten_and_imported_with_its_port_address_and_volume(runtime, name, tmp_path):
    resources = equipped_server()
    del resources["rules"]
    resources["port"] = resource(
        "OS::Neutron::Port", network=runtime.aws("ec2").describe_subnets()["Subnets"][0]["SubnetId"]
    )
    path = write(tmp_path / "t.yaml", resources)
    runtime.cli("up", path, "-s", name)
    ids = runtime.nodes(name, "physical_id")
    kept = runtime.json("forget", "-s", name, "server", "--dry-run")["kept"]
    assert {each["instance"]: each["physical_id"] for each in kept} == ids == runtime.nodes(name, "physical_id")
    assert f"{ids['address']}) stays as it is" in runtime.cli("forget", "-s", name, "server").stderr
    assert runtime.in_ec2(name) == set()
    runtime.cli("down", "-s", name)

    said = runtime.cli("up", path, "-s", name, "--import", f"server={ids['server']}").stderr
    assert f"port takes over {ids['port']}, which comes with server" in said
    assert runtime.nodes(name, "physical_id") == ids
    runtime.cli("down", "-s", name)
    assert runtime.in_ec2(name) == set()


def test_an_abandoned_stack_keeps_running_untagged_and_its_ids_are_printed_again(own_runtime, tmp_path):
    runtime = own_runtime
    runtime.start()
    more = {"queue": resource("AWS::SQS::Queue"), "password": resource("OS::Heat::RandomString")}
    runtime.cli("up", write(tmp_path / "t.yaml", balanced() | more), "-s", "shop")
    ids, objects = runtime.nodes("shop", "physical_id"), runtime.in_ec2("shop")
    assert "secret of password" in runtime.cli("abandon", "-s", "shop", expect=2).stderr
    as_operator = runtime.environment_of("OperatorPolicyArn")
    printed = runtime.cli("abandon", "-s", "shop", "--yes", env=as_operator).stdout
    assert all(each in printed for each in (*objects, ids["listener"], ids["queue"]))

    ec2 = runtime.aws("ec2")
    assert ec2.describe_tags(Filters=[{"Name": "key", "Values": ["stackstep:*"]}])["Tags"] == []
    [described] = runtime.aws("elbv2").describe_tags(ResourceArns=[ids["listener"]])["TagDescriptions"]
    assert [each["Key"] for each in described["Tags"]] == ["Name"]
    assert not runtime.aws("sqs").list_queue_tags(QueueUrl=ids["queue"]).get("Tags")
    [machine] = ec2.describe_instances(InstanceIds=[ids["web"]])["Reservations"][0]["Instances"]
    assert machine["State"]["Name"] == "running"
    assert runtime.json("stacks") == []
    assert ids["web"] in [each["physical_id"] for each in runtime.json("abandon", "-s", "shop")["resources"]]
    assert "could not be found" in runtime.cli("abandon", "-s", "other", expect=2).stderr
