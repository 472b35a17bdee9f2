"""The commands for someone who arrives with a folder of templates: validate and catalog suggest."""

import shlex

from tests.support.files import write_all
from tests.support.networks import routed, server_on
from tests.support.templates import hot, resource, server


def test_validate_sums_up_a_folder(runtime, tmp_path):
    write_all(
        tmp_path,
        good=hot(routed()),
        environment={"parameters": {}},
        broken="heat_template_version: wallaby\nresources: [",
    )
    write_all(
        tmp_path,
        a__one=hot({"db": resource("OS::Trove::Instance")}),
        a__two=hot({"other": resource("OS::Trove::Instance")}),
    )
    report = runtime.json("validate", tmp_path, expect=2)
    assert [each["valid"] for each in report["files"]] == [False, False, False, True]
    assert report["obstacles"][0]["files"] == ["a/one.yaml", "a/two.yaml"]
    assert "1 of 4 are valid" in runtime.cli("validate", tmp_path, expect=2).stdout


def test_the_suggested_commands_add_all_that_a_template_needs(runtime, name, tmp_path):
    image = f"Ubuntu Jammy's $({name})"
    resources = routed() | {
        "a": server_on(image=image, flavor=f"{name} large"),
        "b": server(networks=[{"network": name}], availability_zone="nova"),
    }
    stack = write_all(tmp_path, stack=hot(resources))
    commands = [
        shlex.split(line, comments=True) for line in runtime.cli("catalog", "suggest", stack).stdout.splitlines()
    ]
    assert [command[3:] for command in commands] == [
        ["flavor", f"{name} large", "t3.large"],
        [
            "image",
            image,
            "resolve:ssm:/aws/service/canonical/ubuntu/server/22.04/stable/current/amd64/hvm/ebs-gp2/ami-id",
        ],
        ["network", name, "default"],
    ]
    for command in commands:
        runtime.cli(*command[1:])
    assert runtime.json("catalog", "suggest", stack) == []
    for command in commands:
        runtime.cli("catalog", "remove", *command[3:5])
