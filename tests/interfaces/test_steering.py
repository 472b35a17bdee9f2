"""The shapes of what Heat's door answers."""

from tests.support.runtime import until
from tests.support.templates import hot, resource, value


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
