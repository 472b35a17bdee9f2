"""Private servers, the catalog's entries and refused properties, through the CLI and with the real roles."""

from tests.support.files import written
from tests.support.networks import ssh_group
from tests.support.templates import ref, server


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
