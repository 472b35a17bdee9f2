"""Hooks, restricted actions, unhealthy marks and superseding updates, through the CLI and Heat's door."""

import yaml

from tests.support.blueprints import blueprint, node, shell
from tests.support.runtime import until
from tests.support.templates import hot, resource, value


def test_a_blueprint_waits_for_approval(runtime, name, tmp_path):
    (file := tmp_path / "b.yaml").write_text(yaml.safe_dump(blueprint({"app": node(create=shell("true"), count=2)})))
    for flag, cause in (("ap=pre-create", "Did you mean 'app'"), ("app=create", "Unknown hook"), ("app", "NODE=HOOK")):
        assert cause in runtime.cli("up", file, "-s", name, "--hook", flag, expect=2).stderr
    execution = runtime.json("up", file, "-s", name, "--hook", "app=pre-create,pre-delete", "--no-wait")["execution"]
    until(lambda: len(runtime.api.get("stacks", name, "hooks")["hooks"]) == 2)
    assert set(runtime.nodes(name).values()) == {"uninitialized"}
    assert "Waiting: app_" in runtime.cli("approve", "db", "-s", name, expect=3).stderr
    assert runtime.json("hooks", "-s", name) == runtime.json("approve", "app", "-s", name)
    assert runtime.finish(execution)["status"] == "succeeded"
    removal = runtime.json("down", "-s", name, "--no-wait")["execution"]
    until(lambda: len(runtime.api.get("stacks", name, "hooks")["hooks"]) == 2)
    runtime.cli("approve", "-s", name)
    assert runtime.finish(removal)["status"] == "succeeded"


def test_heats_client_clears_a_hook_marks_a_resource_and_supersedes_an_update(runtime, name, tmp_path):
    def template(text):
        return hot(
            {"a": resource("OS::Heat::TestResource", value=text, action_wait_secs={"update": -1}), "b": value(1)}
        )

    hooks = {"resource_registry": {"resources": {"b": {"hooks": "pre-create"}}}}
    install = runtime.create(name, template("one"), environment=hooks)
    stack = f"/stacks/{name}/{install['stack_id']}"
    until(lambda: runtime.messages(name, "hook"))
    assert runtime.ask_heat("POST", stack + "/resources/b/signal", {"unset_hook": "pre-update"}) == 400
    assert runtime.ask_heat("POST", stack + "/resources/b/signal", {"unset_hook": "pre-create"}) == 200
    runtime.finish(install)

    before = runtime.nodes(name, "physical_id")
    assert runtime.ask_heat("PATCH", f"{stack}/resources/{before['a']}", {"mark_unhealthy": True}) == 200
    assert runtime.statuses(name)["a"] == "CHECK_FAILED"
    runtime.cli("mark-unhealthy", "a", "-s", name, "--off")
    runtime.cli("mark-unhealthy", "b", "-s", name)
    assert runtime.ask_heat("PUT", stack, {"template": template("two")}) == 202
    runtime.reach(name, a="UPDATE_IN_PROGRESS")
    (file := tmp_path / "t.yaml").write_text(yaml.safe_dump(hot({"b": value(2)})))
    assert "is busy" in runtime.cli("up", file, "-s", name, expect=3).stderr
    assert runtime.ask_heat("PUT", stack, {"template": hot({"b": value(1)})}) == 202
    until(lambda: runtime.ask_heat("GET", stack)["stack"]["stack_status"] == "UPDATE_COMPLETE")
    assert runtime.nodes(name, "physical_id")["b"] != before["b"]

    (tmp_path / "e.yaml").write_text("resource_registry: {resources: {b: {restricted_actions: update}}}")
    assert "update is restricted" in runtime.cli("up", file, "-s", name, "-e", tmp_path / "e.yaml", expect=3).stderr


def test_a_group_of_deployments_to_unseen_servers_is_a_nested_stack(runtime, name):
    config = resource("OS::Heat::SoftwareConfig", inputs=[{"name": "port"}])
    servers = {"left": f"{name}-1", "right": f"{name}-2"}
    group = resource(
        "OS::Heat::SoftwareDeploymentGroup",
        config={"get_resource": "config"},
        servers=servers,
        input_values={"port": "80"},
    )
    install = runtime.create(name, hot({"config": config, "all": group}))
    until(lambda: sum("knows no agent" in each for each in runtime.messages(name, "warning")) == 2)
    shown = runtime.ask_heat("GET", f"/stacks/{name}/{install['stack_id']}/resources/all")["resource"]
    nested = shown["links"][-1]["href"].removeprefix(runtime.status["openstack_url"])
    left, right = runtime.ask_heat("GET", nested + "/resources")["resources"]
    assert (left["resource_name"], right["resource_status"]) == ("left", "CREATE_IN_PROGRESS")
    deployment = runtime.ask_heat("GET", f"/software_deployments/{left['physical_resource_id']}")["software_deployment"]
    derived = runtime.ask_heat("GET", f"/software_configs/{deployment['config_id']}")["software_config"]
    assert (deployment["input_values"], derived["inputs"][0]["value"]) == ({"port": "80"}, "80")
    assert (
        runtime.ask_heat("GET", f"/software_deployments/metadata/{name}-1")["metadata"][0]["inputs"]
        == derived["inputs"]
    )
    for member in servers:
        assert runtime.ask_heat("POST", f"{nested}/resources/{member}/signal", {"deploy_stdout": member}) == 200
    assert runtime.finish(install)["status"] == "succeeded"
    assert runtime.instances(name)["all"]["runtime_properties"]["deploy_stdouts"] == {"left": "left", "right": "right"}
    runtime.cli("down", "-s", name)
    assert runtime.ask_heat("GET", f"/software_deployments/metadata/{name}-1") == {"metadata": []}


def test_heats_shapes(runtime, name):
    size = {"type": "number", "default": 1, "constraints": [{"range": {"min": 1}, "description": "One at least"}]}
    inner = hot(
        {"v": value({"get_param": "size"})}, parameters={"size": size}, parameter_groups=[{"parameters": ["size"]}]
    )
    template = hot({"n": resource("n.yaml", size=2), "t": value("x", description="Text")}, {"o": {"get_resource": "t"}})
    body = {"template": template, "files": {"n.yaml": inner}, "stack_name": name, "tags": "z,a"}
    described = {"Type": "Number", "Description": "", "Label": "size", "NoEcho": "false", "Default": 1, "Value": 2}
    assert runtime.ask_heat("POST", "/validate?show_nested=True", body) == {
        "Description": "No description",
        "Parameters": {},
        "NestedParameters": {
            "n": {
                "Type": "n.yaml",
                "Description": "No description",
                "Parameters": {"size": described | {"MinValue": 1, "ConstraintDescription": "One at least"}},
                "ParameterGroups": [{"parameters": ["size"]}],
            }
        },
        "Environment": {
            "parameters": {},
            "parameter_defaults": {},
            "event_sinks": [],
            "resource_registry": {"resources": {}, "n.yaml": "n.yaml"},
        },
    }
    preview = runtime.ask_heat("POST", "/stacks/preview", body)["stack"]
    [[inside], text] = preview["resources"]
    assert (inside["stack_name"], inside["parent_resource"], inside["properties"]) == (
        f"{name}-n",
        "n",
        {"value": 2, "type": None},
    )
    assert (text["description"], text["resource_action"], preview["outputs"][0]["output_value"]) == (
        "Text",
        "INIT",
        "t",
    )

    install = runtime.api.request("POST", "stacks", body=body)["execution"]
    runtime.finish(install)
    stack = f"/stacks/{name}/{install['stack_id']}"
    assert runtime.ask_heat("GET", stack)["stack"]["tags"] == ["z", "a"]
    assert runtime.ask_heat("GET", stack + "/outputs") == {
        "outputs": [{"output_key": "o", "description": "No description given"}]
    }
    last = runtime.ask_heat("GET", stack + "/resources/t/events")["events"][-1]
    event = runtime.ask_heat("GET", f"{stack}/resources/t/events/{last['id']}")["event"]
    assert event == last | {"resource_type": "OS::Heat::Value", "resource_properties": {"value": "x"}}
    for query, unchanged in (("", ["t"]), ("?show_nested=True", ["t", "v"])):
        changes = runtime.ask_heat("PUT", f"{stack}/preview{query}", body)["resource_changes"]
        assert [sorted(each["resource_name"] for each in changes[key]) for key in ("unchanged", "updated")] == [
            unchanged,
            ["n"],
        ]
