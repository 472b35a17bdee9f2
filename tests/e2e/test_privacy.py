"""Private servers, the catalog's entries and refused properties, through the CLI and with the real roles."""

from tests.support.files import written
from tests.support.networks import ssh_group
from tests.support.templates import ref, resource, server


def test_the_plan_says_how_to_open_a_server_and_doctor_finds_one_that_was_opened(own_runtime, tmp_path):
    own_runtime.start("idle")
    cli, ec2 = own_runtime.cli, own_runtime.aws("ec2")
    resources = {
        "ssh": ssh_group(),
        "inner": server(security_groups=[ref("ssh")]),
        "outer": server(security_groups=[ref("ssh")], networks=[{"network": "ext-net"}]),
    }
    path = written(tmp_path, resources)
    notes = {each["instance"]: each["notes"] for each in own_runtime.json("plan", path, "-s", "shop")}
    assert notes["outer"][0].endswith("stackstep catalog set network ext-net default --public")
    cli("catalog", "set", "network", "ext-net", "default", "--public")
    assert "default (public)" in cli("catalog", "list").stdout
    cli("up", path, "-s", "shop")
    ids = own_runtime.nodes("shop", "physical_id")
    machines = {each["InstanceId"]: each for each in own_runtime.machines("shop")}
    held = {name: machines[ids[name]]["NetworkInterfaces"][0] for name in ("inner", "outer")}
    assert [each["Groups"][0]["GroupId"] == ids["ssh"] for each in held.values()] == [False, True]
    assert {each["status"] for each in own_runtime.json("doctor")} == {"ok"}

    ec2.modify_network_interface_attribute(NetworkInterfaceId=held["inner"]["NetworkInterfaceId"], Groups=[ids["ssh"]])
    [finding] = [each["message"] for each in own_runtime.json("doctor") if each["status"] == "warning"]
    assert finding.startswith("inner of shop")
    cli("drift", "-s", "shop", "--repair")
    assert {each["status"] for each in own_runtime.json("doctor")} == {"ok"}
    cli("down", "-s", "shop", "--yes")
    assert (own_runtime.in_ec2("shop"), own_runtime.new_faults()) == (set(), [])


def test_suggest_helps_with_the_names_that_a_plan_refuses(runtime, name, tmp_path):
    runtime.aws("ec2").create_security_group(GroupName=f"{name}-there", Description="By hand")
    resources = {
        "web": server(security_groups=[f"{name}-there", f"{name}-lost"]),
        "disk": resource("OS::Cinder::Volume", size=1, volume_type=name),
    }
    path = written(tmp_path, resources)
    refusal = runtime.cli("plan", path, "-s", name, expect=2).stderr
    assert (f"no security group '{name}-lost'" in refusal, f"volume-type {name} gp3" in refusal) == (True, True)
    suggested = runtime.json("catalog", "suggest", path)
    assert [(each["kind"], each["name"]) for each in suggested] == [
        ("security-group", f"{name}-lost"),
        ("volume-type", name),
    ]
    for each in suggested:
        runtime.cli(*each["command"].split()[1:])
    runtime.cli("plan", path, "-s", name)
    for each in suggested:
        runtime.api.request("DELETE", "catalog", each["kind"], each["name"])


def test_each_command_refuses_what_cannot_be_done_as_written(runtime, name, tmp_path):
    path = written(tmp_path, {"web": server(personality={"/etc/motd": "Hello"})})
    for words in (("validate", path), ("plan", path), ("plan", path, "-s", name), ("up", path, "-s", name)):
        assert "EC2 injects no files" in runtime.cli(*words, expect=2).stderr
    assert runtime.machines(name) == []
