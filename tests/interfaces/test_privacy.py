"""The catalog's entries and refused properties, through the CLI."""

from tests.support.files import written
from tests.support.templates import resource, server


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
