"""Nothing is destroyed without a word, and what a command says is so."""

import pytest

from stackstep_cli.errors import CommandError
from tests.support.blueprints import blueprint, node, python
from tests.support.templates import hot, ref, resource, server, value


def test_heal_has_a_dry_run_spares_what_is_healthy_and_needs_yes_for_a_lost_volume(runtime, name, write):
    resources = {
        "database": server(),
        "web": server(user_data={"get_attr": ["database", "first_address"]}),
        "data": resource("OS::Cinder::Volume", size=5),
        "mount": resource("OS::Cinder::VolumeAttachment", volume_id=ref("data"), instance_uuid=ref("database")),
    }
    runtime.cli("up", write(hot(resources)), "-s", name)
    before, ec2, heal = runtime.nodes(name, "physical_id"), runtime.aws("ec2"), ("run", "heal", "-s", name)
    ec2.terminate_instances(InstanceIds=[before["database"]])
    foreseen = {change["instance"]: change["change"] for change in runtime.json(*heal, "--dry-run")}
    assert (foreseen["database"], foreseen["web"], runtime.nodes(name, "physical_id")) == ("reinstall", "keep", before)
    assert "web still holds the old address" in runtime.cli(*heal).stderr
    healed = runtime.nodes(name, "physical_id")
    assert {each for each in before if before[each] != healed[each]} == {"database", "mount"}

    ec2.detach_volume(VolumeId=before["data"], InstanceId=healed["database"])
    ec2.delete_volume(VolumeId=before["data"])
    assert "lose the data of data. To go on, add --yes." in runtime.cli(*heal, expect=2).stderr
    runtime.cli(*heal, "--yes")
    runtime.cli("run", "check", "-s", name)


def test_the_plan_of_a_new_stack_refuses_what_up_would(runtime, name, write):
    needs_a_secret = write(blueprint({"n": node(create=python("pass", inputs={"a": {"get_secret": name}}))}))
    for stack, cause in ((name, f"stackstep secrets set {name}"), ("9 lives", "cannot name a stack")):
        for command in ("plan", "up"):
            assert cause in runtime.cli(command, needs_a_secret, "-s", stack, expect=2).stderr


def test_show_instances_and_plan_give_values_and_mask_hidden_ones(runtime, name, write):
    parameters = {"word": {"type": "string"}, "password": {"type": "string", "hidden": True}}
    path = write(
        hot({"box": server(), "v": value([{"get_param": each} for each in parameters])}, parameters=parameters)
    )
    runtime.cli("up", path, "-s", name, "-i", "word=old", "-i", "password=S3cr3tZq")
    stack, [machine] = runtime.json("show", "-s", name), runtime.machines(name)
    assert (stack["inputs"], stack["template"]) == ({"word": "old", "password": "******"}, path.read_text())
    for words in (["instances"], ["show", "box"]):
        shown = runtime.cli(*words, "-s", name).stdout
        assert machine["InstanceId"] in shown and machine["PrivateIpAddress"] in shown
    assert "S3cr3tZq" not in runtime.cli("show", "v", "-s", name).stdout
    assert "Did you mean 'box'?" in runtime.cli("show", "boxx", "-s", name, expect=2).stderr
    plan = runtime.cli("plan", path, "-s", name, "-i", "word=new", "-i", "password=0th3rZq").stdout
    assert 'v.value[0]: "old" -> "new"\nv.value[1]: "******" -> "******"' in plan


def test_a_hidden_value_is_masked_in_a_refusal_a_failure_and_an_output(runtime, name):
    parameters, secret = {"p": {"type": "string", "hidden": True}}, {"get_param": "p"}
    as_number = {"yaql": {"expression": "int($.data)", "data": {"get_attr": ["v", "value"]}}}
    template = hot({"r": value({"yaql": {"expression": "int($.data)", "data": secret}})}, parameters=parameters)
    with pytest.raises(CommandError) as refusal:
        runtime.create(name, template, parameters={"p": "S3cr3tZq"})
    resources = {"v": value(secret), "r": value(as_number)}
    template = hot(resources, {"o": as_number}, parameters=parameters)
    failure = runtime.finish(runtime.create(name, template, parameters={"p": "S3cr3tZq"}))["reason"]
    [output] = runtime.api.get("stacks", name, "outputs")["outputs"]
    for message in (str(refusal.value), failure, output["output_error"]):
        assert "******" in message and "S3cr3tZq" not in message


def test_a_mistyped_removal_is_named_before_anything_is_deleted(runtime, name, write):
    def group(count, **more):
        return write(hot({"g": resource("OS::Heat::ResourceGroup", count=count, resource_def=value(1), **more)}))

    runtime.cli("up", group(3), "-s", name)
    smaller = group(2, removal_policies=[{"resource_list": ["i-typo"]}])
    assert "No member has the name or id i-typo" in runtime.cli("plan", smaller, "-s", name).stderr
    assert "i-typo" in runtime.cli("up", smaller, "-s", name).stderr.partition("UPDATE started")[0]


def test_a_hidden_value_is_masked_inside_a_url(runtime, name, write):
    parts = {"password": {"get_param": "p"}, "path": {"get_param": "p"}, "query": {"q": {"get_param": "p"}}}
    parameters = {"p": {"type": "string", "hidden": True}}
    path = write(hot({"v": value({"make_url": {"host": "db", **parts}})}, parameters=parameters))
    runtime.cli("up", path, "-s", name, "-i", "p=p@s s/w!")
    assert runtime.json("show", "v", "-s", name)["properties"]["value"] == "//:******@db/******?q=******"


def test_a_patch_can_name_an_environment_file_that_was_sent_before(runtime, name):
    template = hot(outputs={"o": {"get_param": "p"}}, parameters={"p": {"type": "string"}})
    files = {word: {"parameters": {"p": word}} for word in "ab"}
    runtime.finish(runtime.create(name, template, files=files, environment_files=["a", "b"]))
    for word in "ab":
        runtime.finish(runtime.api.request("PATCH", "stacks", name, body={"environment_files": [word]})["execution"])
        assert runtime.outputs(name) == {"o": word}


def test_a_new_boot_image_says_that_the_old_server_goes_first(runtime, name, write):
    def template(image):
        disks = [{"volume_id": ref("root"), "boot_index": 0}, {"volume_id": ref("data"), "boot_index": 1}]
        web = resource("OS::Nova::Server", flavor="t3.small", block_device_mapping_v2=disks)
        root, data = (resource("OS::Cinder::Volume", size=8, **more) for more in ({"image": image}, {}))
        return write(hot({"root": root, "data": data, "web": web}))

    runtime.cli("up", template("ami-12345678"), "-s", name)
    plan = runtime.cli("plan", template("ami-12345679"), "-s", name).stdout
    assert "The old one goes first:\n  web is deleted before" in plan
