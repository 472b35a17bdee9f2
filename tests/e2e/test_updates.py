"""Changing a stack through the CLI, on the real state machines."""

import html.parser
import json

from tests.support.blueprints import blueprint, node, python, shell
from tests.support.runtime import ROOT
from tests.support.templates import HANDLE, equipped_server, hot, resource, server, waiter


def test_plan_update_protect_and_down(runtime, name, save):
    def template(port=22, size=1, **properties):
        resources = equipped_server(port, **properties) | {"disk": resource("OS::Cinder::Volume", size=size)}
        return save(hot(resources))

    assert {each["change"] for each in runtime.json("plan", template(), "-s", name)} == {"create"}
    runtime.cli("up", template(metadata={"a": "1"}, tags=["old"]), "-s", name, "--tag", "mine")
    before, ec2 = runtime.nodes(name, "physical_id"), runtime.aws("ec2")
    changed = template(80, 2, flavor="t3.large", metadata={"b": "2"}, tags=["new"])
    assert {
        each["instance"]: (each["change"], each["causes"]) for each in runtime.json("plan", changed, "-s", name)
    } == {
        "rules": ("update", ["rules"]),
        "disk": ("update", ["size"]),
        "server": ("update", ["flavor", "metadata", "tags"]),
    }
    runtime.cli("up", changed, "-s", name)
    [machine] = runtime.machines(name)
    assert (machine["InstanceType"], machine["State"]["Name"]) == ("t3.large", "running")
    assert {tag["Key"] for tag in machine["Tags"]} & {"a", "b"} == {"b"}
    assert (runtime.nodes(name, "physical_id"), runtime.nodes(name, "tags")["server"]) == (before, ["new"])
    assert ec2.describe_volumes(VolumeIds=[before["disk"]])["Volumes"][0]["Size"] == 2
    [group] = ec2.describe_security_groups(GroupIds=[before["rules"]])["SecurityGroups"]
    assert [rule["FromPort"] for rule in group["IpPermissions"]] == [80]
    assert runtime.json("tags", "list", "-s", name) == ["mine"]

    renamed = save(hot({"other": resource("OS::Cinder::Volume", size=1)}))
    said = runtime.cli("up", renamed, "-s", name, expect=2).stderr
    assert "This loses the data of disk." in said and "--move disk=other" in said
    replacing = template(80, 2, image="ami-0123456789abcdef1")
    assert "This loses the machine of server. To go on" in runtime.cli("up", replacing, "-s", name, expect=2).stderr
    runtime.cli("protect", "-s", name)
    for refused in (("up", replacing, "--yes"), ("plan", replacing), ("down",)):
        assert "is protected" in runtime.cli(*refused, "-s", name, expect=3).stderr
    runtime.cli("protect", "--off", "-s", name)
    runtime.cli("up", replacing, "-s", name, "--yes")
    [volume] = ec2.describe_volumes(VolumeIds=[before["disk"]])["Volumes"]
    assert (
        [each["InstanceId"] for each in volume["Attachments"]]
        == [runtime.nodes(name, "physical_id")["server"]]
        != [before["server"]]
    )
    runtime.cli("down", "-s", name)
    assert runtime.in_ec2(name) == set()


def test_new_servers_are_waited_for_and_a_failed_update_is_rolled_back(runtime, name, save):
    def template(count, **more):
        group = resource("OS::Heat::ResourceGroup", count=count, resource_def=server("SIGNAL"))
        resources = {"handle": HANDLE, "g": group, "waiter": waiter(wait_again=True), **more}
        return save(hot(resources, {"data": {"get_attr": ["waiter", "data"]}}))

    runtime.cli("up", template(1), "-s", name)
    assert len(json.loads(runtime.json("up", template(3), "-s", name)["outputs"]["data"])) == 3
    broken = resource("OS::Heat::TestResource", fail=True) | {"depends_on": "g"}
    said = runtime.cli("up", template(4, broken=broken), "-s", name, "--rollback", expect=1).stderr
    assert "Stack ROLLBACK completed successfully" in said
    assert sorted(runtime.instances(name)) == ["g", "g/0", "g/1", "g/2", "handle", "waiter"]
    assert sum(machine["State"]["Name"] == "running" for machine in runtime.machines(name)) == 3


def test_a_coordinators_lists_and_their_readers_follow_a_scale(runtime, name):
    runtime.cli("up", ROOT / "examples/cluster/blueprint.yaml", "-s", name, "-i", "size=2")
    scale = ("run", "scale", "-s", name, "-p", "scalable_entity_name=database")
    assert "create" in runtime.cli(*scale, "--dry-run").stdout
    for delta, size in ((2, 4), (-3, 1)):
        addresses = runtime.json(*scale, "-p", f"delta={delta}")["outputs"]["addresses"]
        connection = runtime.json("capabilities", "-s", name)["connection_string"]
        assert len(addresses) == size == connection.count(",") + 1
    sample = json.loads((ROOT / "events/console/scale.json").read_text()) | {"stack": name}
    assert runtime.console_result(runtime.console(sample))["status"] == "SUCCEEDED"
    assert len(runtime.outputs(name)["addresses"]) == 2


def test_a_removed_node_is_deleted_by_the_script_that_it_came_with(runtime, name, save, tmp_path):
    (script := tmp_path / "bye.sh").write_text("#!/bin/sh\necho goodbye\n")
    runtime.cli("up", save(blueprint({"old": node(delete="bye.sh")})), "-s", name)
    script.unlink()
    assert "goodbye" in runtime.cli("up", save(blueprint({"new": node()})), "-s", name, "--yes").stderr
    assert list(runtime.nodes(name)) == ["new"]


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))


def test_graph_and_timeline_keep_users_text_as_text(runtime, name, save, tmp_path):
    odd = '"]<img src=x>\\'
    flaky = python("if not ctx.operation.retry_number: ctx.operation.retry('<script>', 1)")
    path = save(blueprint({odd: node(create=flaky), "quick": node(), "top": node(odd, "quick", create=shell("true"))}))
    runtime.cli("up", path, "-s", name)
    drawn = runtime.cli("graph", "-s", name).stdout
    assert "<img" not in drawn and drawn.count("-->") == 2 and drawn.count("started, CREATE_COMPLETE") == 3
    assert 'label="\\"]<img src=x>\\\\_' in runtime.cli("graph", path, "--format", "dot").stdout

    bars = runtime.json("timeline", "-s", name, "-o", tmp_path / "t.html")["bars"]
    critical = [
        (bar["instance"].rpartition("_")[0], bar["kind"])
        for bar in bars
        if bar["is_critical"] and bar["kind"] != "wait"
    ]
    assert critical == [(odd, "failed"), (odd, "retry"), (odd, "operation"), ("top", "operation")]
    elements = Page((tmp_path / "t.html").read_text()).elements
    ours = {"html", "meta", "title", "style", "main", "section", "h1", "p", "span", "div"}
    assert {tag for tag, _ in elements} == ours
    assert sum(attributes.get("class", "").startswith("bar") for _, attributes in elements) == len(bars)


def test_a_node_without_an_update_is_reinstalled_for_an_attribute_that_it_reads(runtime, name, save):
    def keeping(word):
        return python("ctx.instance.runtime_properties['word'] = inputs['word']", inputs={"word": word})

    def template(word):
        nodes = {
            "source": node(create=keeping(word), update=keeping(word)),
            "reader": node("source", create=keeping({"get_attribute": ["source", "word"]})),
        }
        return save(blueprint(nodes, {"read": {"get_attribute": ["reader", "word"]}}))

    runtime.cli("up", template("old"), "-s", name)
    assert "This may lose the data of reader_" in runtime.cli("up", template("new"), "-s", name, expect=2).stderr
    assert runtime.json("up", template("new"), "-s", name, "--yes")["outputs"] == {"read": "new"}
