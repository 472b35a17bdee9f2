"""The real openstack command, python-heatclient and openstacksdk, against the OpenStack door."""

import contextlib
import io
import json

import openstack
import pytest
import yaml
from openstackclient.shell import OpenStackShell

from tests.support.runtime import http, until
from tests.support.templates import HANDLE, OWN_SERVER, component, deployment, hot, ref, resource, server, value, waiter

MEMBER = hot(
    {
        "text": value(
            {"list_join": ["-", [{"get_param": "prefix"}, {"get_param": "index"}, {"get_file": "../note.txt"}]]}
        )
    },
    {"text": {"get_attr": ["text", "value"]}},
    parameters={"index": {"type": "string"}, "prefix": {"type": "string"}},
)
GROUP = {"count": {"get_param": "size"}, "resource_def": {"type": "My::Member", "properties": {"index": "%index%"}}}
MAIN = hot(
    {"group": {"type": "OS::Heat::ResourceGroup", "properties": GROUP}, "box": server() | {"metadata": {"role": "db"}}},
    {"texts": {"get_attr": ["group", "text"]}},
    parameters={
        "size": {"type": "number", "constraints": [{"range": {"max": 5}}]},
        "pin": {"type": "string", "hidden": True},
    },
)
ENVIRONMENT = {
    "resource_registry": {"My::Member": "../parts/member.yaml"},
    "parameter_defaults": {"prefix": "m"},
    "parameters": {"pin": "hunter2"},
}


@pytest.fixture
def folder(tmp_path):
    for path, content in {"main.yaml": MAIN, "parts/member.yaml": MEMBER, "envs/test.yaml": ENVIRONMENT}.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(yaml.safe_dump(content))
    (tmp_path / "note.txt").write_text("x")
    return tmp_path


@pytest.fixture
def osc(runtime, folder, monkeypatch):
    """In this process, since starting the command takes seconds."""
    monkeypatch.chdir(folder)
    door = ["--os-endpoint", runtime.status["openstack_url"], "--os-token", runtime.status["token"]]

    def run(line, expect=0):
        with contextlib.redirect_stdout(io.StringIO()) as said, contextlib.redirect_stderr(io.StringIO()) as errors:
            status = OpenStackShell().run(["--os-auth-type", "admin_token", *door, *line.split()])
        assert (status or 0) == expect, errors.getvalue()
        return json.loads(said.getvalue()) if line.endswith("-f json") else said.getvalue() + errors.getvalue() * expect

    return run


def test_our_cli_goes_on_from_the_files_that_the_openstack_command_sent(runtime, osc, name, folder, monkeypatch):
    (moved := folder / "with space").mkdir()
    for part in ("main.yaml", "parts", "envs", "note.txt"):
        (folder / part).rename(moved / part)
    monkeypatch.chdir(moved)
    runtime.cli("up", "main.yaml", "-e", "envs/test.yaml", "-i", "size=1", "-s", name)
    osc(f"stack update {name} -t main.yaml -e envs/test.yaml --parameter size=1 --wait")
    assert runtime.json("plan", "main.yaml", "-s", name, "--existing") == []
    (moved / "note.txt").write_text("y")
    assert runtime.json("up", "main.yaml", "-s", name, "--existing", "--yes")["outputs"]["texts"] == ["m-0-y"]
    for part in ("parts/member.yaml", "note.txt"):  # as on a colleague's machine
        (moved / part).unlink()
    assert runtime.json("plan", "main.yaml", "-s", name, "--existing") == []


def test_a_stacks_life(runtime, osc, name):
    osc(f"stack create {name} -t main.yaml -e envs/test.yaml --parameter size=2 --tags {name},b --wait --poll 1")
    shown = osc(f"stack show {name} -f json")
    assert (shown["stack_status"], shown["parameters"]["pin"]) == ("CREATE_COMPLETE", "******")
    assert osc(f"stack output show {name} texts -f json")["output_value"] == ["m-0-x", "m-1-x"]
    assert [each["output_key"] for each in osc(f"stack output list {name} -f json")] == ["texts"]
    assert [each["Stack Name"] for each in osc(f"stack list --tags {name} -f json")] == [name]
    assert len(osc(f"stack list --tags {name} --nested -f json")) == 4
    assert osc(f"stack template show {name} -f json") == MAIN
    assert osc(f"stack environment show {name} -f json")["parameters"] == {"pin": "******", "size": "2"}
    assert "x" in osc(f"stack file list {name} -f json")["files"].values()
    assert "already exists" in osc(f"stack create {name} -t main.yaml -e envs/test.yaml --parameter size=1", 1)

    assert sorted(each["resource_name"] for each in osc(f"stack resource list {name} -f json")) == ["box", "group"]
    nested = osc(f"stack resource list {name} -n 2 -f json")
    assert sorted(each["resource_name"] for each in nested) == ["0", "1", "box", "group", "text", "text"]
    assert len({each["stack_name"] for each in nested}) == 4
    assert len(osc(f"stack resource list {name} -n 2 --filter type=My::Member -f json")) == 2
    member = next(each["physical_resource_id"] for each in nested if each["resource_name"] == "1")
    assert osc(f"stack resource show {member} text -f json")["attributes"] == {"value": "m-1-x"}
    assert osc(f"stack output show {member} text -f json")["output_value"] == "m-1-x"
    assert osc(f"stack resource metadata {name} box -f json") == {"role": "db"}
    assert "is part of the stack" in osc(f"stack suspend {member}", 1)

    events = osc(f"stack event list {name} -f json")
    assert len(events) == 6 and len(osc(f"stack event list {name} --nested-depth 2 -f json")) == 14
    assert osc(f"stack event list {name} --marker {events[1]['id']} --limit 2 -f json") == events[2:4]
    last = osc(f"stack event list {name} --resource box -f json")[-1]
    assert osc(f"stack event show {name} box {last['id']} -f json")["resource_status"] == "CREATE_COMPLETE"

    foreseen = osc(f"stack update {name} --existing --parameter size=3 --dry-run --show-nested -f json")
    assert [each["resource_name"] for each in foreseen["added"]] == ["text", "2"]
    osc(f"stack update {name} --existing --parameter size=3 --wait")
    assert runtime.outputs(name) == {"texts": ["m-0-x", "m-1-x", "m-2-x"]}
    assert (
        osc("stack create other -t main.yaml -e envs/test.yaml --parameter size=0 --dry-run -f json")["stack_name"]
        == "other"
    )

    for action in ("suspend", "resume", "check"):
        osc(f"stack {action} {name}")
        until(
            lambda action=action: (
                runtime.api.get("stacks", name)["stack"]["stack_status"] == f"{action.upper()}_COMPLETE"
            )
        )
    osc(f"stack delete {name} --yes --wait")
    assert "Stack not found" in osc(f"stack show {name}", 1)
    assert [each["Stack Status"] for each in osc(f"stack list --deleted --tags {name} -f json")] == ["DELETE_COMPLETE"]


def test_the_same_folder_works_with_our_own_command(runtime, folder, name):
    up = runtime.json("up", folder / "main.yaml", "-s", name, "-e", "envs/test.yaml", "-i", "size=1", cwd=folder)
    assert up["outputs"] == {"texts": ["m-0-x"]}
    (folder / "note.txt").write_text("y")
    assert runtime.json("up", folder / "main.yaml", "-s", name, "--existing")["outputs"] == {"texts": ["m-0-y"]}


def test_export_and_abandon(runtime, osc, name):
    osc(f"stack create {name} -t main.yaml -e envs/test.yaml --parameter size=1 --wait --poll 1")
    exported = osc(f"stack export {name} -f json")
    assert exported["resources"]["box"]["resource_id"] in runtime.in_ec2(name)
    assert osc(f"stack abandon {name} -f json") == exported
    until(lambda: runtime.api.find("stacks", name) is None)
    assert runtime.in_ec2(name) == set()


def test_signal_and_cancel(runtime, osc, name):
    execution = runtime.create(name, hot({"handle": HANDLE, "waiter": waiter(count=2)}))
    runtime.reach(name, waiter="CREATE_IN_PROGRESS")
    osc(f'stack resource signal {name} handle --data {{"data":7}}')
    assert runtime.api.get("stacks", name, "signals")["handles"][0]["signals"][0]["data"] == 7
    osc(f"stack cancel {name} --no-rollback")
    assert runtime.finish(execution)["status"] == "cancelled"


def test_the_language_is_described(osc):
    checked = yaml.safe_load(osc("orchestration template validate -t main.yaml -e envs/test.yaml"))
    assert checked["Parameters"]["size"] == {
        "Type": "Number",
        "Description": "",
        "Label": "size",
        "NoEcho": "false",
        "MaxValue": 5,
    }
    assert "hunter2" not in str(checked)
    assert "My::Member" in osc("orchestration template validate -t main.yaml", 1)
    assert len(osc("orchestration template version list -f json")) == 13
    for version, name in (("2013-05-23", "Fn::Join"), ("wallaby", "equals")):
        listed = osc(f"orchestration template function list heat_template_version.{version} --with_conditions -f json")
        assert name in [each["Functions"] for each in listed]
    assert len(osc("orchestration resource type list --long --filter name=OS::Cinder.* -f json")) == 2
    assert osc("orchestration resource type show OS::Nova::Server -f json")["properties"]["flavor"]["required"]
    assert "value" in osc("orchestration resource type show OS::Heat::Value --template-type hot -f json")["outputs"]
    assert "not found" in osc("orchestration resource type show OS::No::Such", 1)


def test_software_configs_and_deployments(runtime, osc, name):
    execution = runtime.create(
        name, hot({"server": OWN_SERVER, "config": component({"create": "a"}), "d": deployment()})
    )
    runtime.reach(name, d="CREATE_IN_PROGRESS")
    host = runtime.instances(name)["server"]["physical_id"]
    [own] = until(lambda: osc(f"software deployment list --server {host} -f json"))
    osc(f'stack resource signal {name} d --data {{"deploy_stdout":"ok"}}')
    runtime.finish(execution)
    assert osc(f"software deployment show {own['id']} --long -f json")["output_values"] == {"deploy_stdout": "ok"}
    osc(f"software deployment delete {own['id']}", 1)

    config = osc("software config create greet --config-file note.txt --group script -f json")["id"]
    assert osc(f"software config show {config} --config-only") == "x\n"
    assert config in [each["id"] for each in osc("software config list -f json")]
    options = f"--server {host} --config {config} --input-value a=1 --signal-transport NO_SIGNAL"
    made = osc(f"software deployment create hello {options} -f json")
    [job] = [job for job in json.loads(osc(f"software deployment metadata show {host}")) if job["name"] == "hello"]
    inputs = {item["name"]: item["value"] for item in job["inputs"]}
    assert (made["status"], job["config"], inputs["a"]) == ("IN_PROGRESS", "x", "1")
    http("POST", inputs["deploy_signal_id"], {"deploy_stdout": "hi", "deploy_status_code": 0})
    assert osc(f"software deployment show {made['id']} -f json")["status"] == "COMPLETE"
    assert osc(f"software deployment show {made['id']} --long -f json")["output_values"]["deploy_stdout"] == "hi"
    assert "does not exist" in osc(f"software deployment output show {made['id']} other", 1)
    osc(f"software deployment delete {made['id']}")
    osc(f"software config delete {config}")
    assert "not found" in osc(f"software config show {config}", 1)


def test_openstacksdk(runtime, folder, name):
    auth = {"endpoint": runtime.status["openstack_url"], "token": runtime.status["token"]}
    cloud = openstack.connect(auth_type="admin_token", auth=auth, load_yaml_config=False, load_envvars=False)
    heat = cloud.orchestration
    given = heat.read_env_and_templates(str(folder / "main.yaml"), environment_files=[str(folder / "envs/test.yaml")])
    stacks = [heat.create_stack(name=f"{name}{n}", parameters={"size": 1}, tags=name, **given) for n in range(3)]
    for stack in stacks:
        heat.wait_for_status(heat.get_stack(stack.id), "CREATE_COMPLETE", ["CREATE_FAILED"], interval=0.2, wait=120)
    assert [stack.name for stack in heat.stacks(tags=[name], limit=2)] == [f"{name}{n}" for n in (2, 1, 0)]
    first = heat.find_stack(f"{name}0")
    assert first.outputs[0]["output_value"] == ["m-0-x"]
    assert sorted(resource.name for resource in heat.resources(first)) == ["box", "group"]
    assert heat.get_stack_template(first).outputs == MAIN["outputs"]
    assert list(heat.stack_events(first))[-1].resource_status == "CREATE_COMPLETE"
    assert "size" in heat.validate_template(given["template"] | {"resources": {}, "outputs": {}}).parameters
    heat.check_stack(first)
    assert cloud.delete_stack(first.name, wait=True)
    with pytest.raises(openstack.exceptions.NotFoundException, match=r"could not be found|No Stack"):
        heat.get_stack(first.name)


def test_snapshots_through_the_openstack_command_and_ours(runtime, osc, name, folder):
    mount = resource("OS::Cinder::VolumeAttachment", volume_id=ref("disk"), instance_uuid=ref("box"))
    resources = {"box": server(), "disk": resource("OS::Cinder::Volume", size=1), "mount": mount}
    outputs = {"origin": {"get_attr": ["disk", "snapshot_id"]}, "status": {"get_attr": ["disk", "status"]}}
    (folder / "db.yaml").write_text(yaml.safe_dump(hot(resources, outputs)))
    osc(f"stack create {name} -t db.yaml --wait --poll 1")

    def reaches(status):
        until(lambda: runtime.api.get("stacks", name)["stack"]["stack_status"] == status)

    made = osc(f"stack snapshot create {name} --name monday -f json")
    assert made["name"] == "monday"
    reaches("SNAPSHOT_COMPLETE")
    [listed] = osc(f"stack snapshot list {name} -f json")
    assert (listed["id"], listed["action"], listed["status"]) == (made["ID"], "CREATE", "COMPLETE")
    data = yaml.safe_load(osc(f"stack snapshot show {name} {made['ID']}"))["snapshot"]["data"]
    copy = data["resources"]["disk"]["resource_data"]["snapshot_id"]
    osc(f"stack snapshot restore {name} {made['ID']}")
    reaches("RESTORE_COMPLETE")
    assert runtime.outputs(name) == {"origin": copy, "status": "in-use"}
    assert "no instance changes" in runtime.cli("plan", "db.yaml", "-s", name).stderr

    second = runtime.cli("snapshots", "create", "tuesday", "-s", name).stdout.split()[-1]
    assert second in runtime.cli("snapshots", "list", "-s", name).stdout
    assert "does not cover servers' own disks" in runtime.cli("snapshots", "show", "tuesday", "-s", name).stdout
    assert "Lost for good" in runtime.cli("snapshots", "restore", "tuesday", "-s", name, "--dry-run").stdout
    assert "--yes" in runtime.cli("snapshots", "restore", "tuesday", "-s", name, expect=2).stderr
    assert runtime.outputs(name)["origin"] == copy
    runtime.cli("snapshots", "restore", "tuesday", "-s", name, "--yes")
    assert runtime.outputs(name)["origin"] not in (copy, None)

    osc(f"stack snapshot delete {name} {made['ID']} --yes")
    assert "not found" in osc(f"stack snapshot show {name} {made['ID']}", expect=1)
    assert f"tuesday (snapshot, {second})" in runtime.cli("down", "-s", name, "--dry-run").stdout
    runtime.cli("down", "-s", name)
    ours = [{"Name": "tag:stackstep:stack", "Values": [name]}]
    assert runtime.aws("ec2").describe_snapshots(Filters=ours)["Snapshots"] == []


def test_what_is_absent_is_answered_with_what_to_use(runtime, osc):
    assert "stackstep doctor" in osc("orchestration service list", expect=1)
    assert "stackstep --version" in osc("orchestration build info", expect=1)
    root = runtime.status["openstack_url"].removesuffix("/openstack/v1")
    for method, path in (("GET", "/v3.1/status"), ("PUT", "/v3/blueprints/shop"), ("GET", "/version")):
        reply = http(method, root + path, Authorization="Basic YWRtaW46YWRtaW4=")
        body = json.loads(reply.text)
        assert (reply.status, body["error_code"], body["server_traceback"]) == (403, "unsupported", None)
        assert "no Cloudify REST API" in body["message"]
        assert "/api/openstack/v1" in body["error"]["message"]
