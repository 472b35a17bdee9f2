import pytest

from tests.support.runtime import ROOT, http
from tests.support.sample_events import SAMPLE_ANSWERS
from tests.support.templates import hot, value


def test_each_door_wants_its_own_credentials(runtime):
    iam, openstack, token = (
        runtime.status["url"] + "/v1/stacks",
        runtime.status["openstack_url"] + "/stacks",
        runtime.status["token"],
    )
    assert [http("GET", openstack, **headers).status for headers in ({}, {"X_Auth_Token": "wrong"})] == [401, 401]
    assert http("GET", openstack, X_Auth_Token=token).status == 200
    assert [http("GET", iam, **headers).status for headers in ({}, {"X_Auth_Token": token})] == [403, 403]


def test_heats_routes(runtime, heat, name):
    template = hot(
        {"a é#?": value([1]), "b": value(2, depends_on="a é#?", metadata={"k": "v"})},
        {"out": {"get_attr": ["b", "value"]}},
    )
    created = heat("POST", "/stacks", {"stack_name": name, "template": template, "tags": "x,y", "timeout_mins": 5})
    url = created.headers["Location"]
    assert (created.status, url) == (
        201,
        f"{runtime.status['openstack_url']}/stacks/{name}/{created.json['stack']['id']}",
    )
    runtime.console_result(created.json["execution"]["execution_arn"])

    redirect = heat("GET", f"/stacks/{name}/events?limit=2")
    assert (redirect.status, redirect.headers["Location"]) == (302, f"{url}/events?limit=2")
    stack = heat("GET", url).json["stack"]
    assert (stack["stack_status"], stack["tags"], stack["timeout_mins"]) == ("CREATE_COMPLETE", ["x", "y"], 5)
    assert stack["outputs"] == [heat("GET", f"{url}/outputs/out").json["output"]]
    assert "outputs" not in heat("GET", f"{url}?resolve_outputs=False").json["stack"]
    assert heat("GET", f"{url}/template").json == template
    assert [s["id"] for s in heat("GET", f"/stacks?name={name}&status=COMPLETE").json["stacks"]] == [stack["id"]]

    first, _ = heat("GET", f"{url}/resources").json["resources"]
    assert first["required_by"] == ["b"]
    assert heat("GET", first["links"][0]["href"]).json["resource"]["attributes"] == {"value": [1]}
    assert heat("GET", f"{url}/resources/b/metadata").json == {"metadata": {"k": "v"}}
    assert heat("POST", f"{url}/resources/b/signal").status == 400

    events = heat("GET", f"{url}/events").json["events"]
    assert [events[-1][key] for key in ("resource_name", "physical_resource_id", "resource_status")] == [
        name,
        stack["id"],
        "CREATE_COMPLETE",
    ]
    assert heat("GET", f"{url}/events?marker={events[1]['id']}&limit=2").json["events"] == events[2:4]
    assert heat("GET", f"{url}/events?sort_dir=desc&limit=1").json["events"] == events[-1:]
    assert heat("GET", f"{url}/resources/b/events").json["events"] == events[3:5]
    assert heat("GET", events[3]["links"][0]["href"]).json["event"] == events[3] | {
        "resource_type": "OS::Heat::Value",
        "resource_properties": {"value": 2},
    }
    assert heat("POST", "/stacks", {"stack_name": name, "template": template}).status == 409


@pytest.mark.parametrize("function", sorted(path.name for path in (ROOT / "functions").iterdir()))
def test_each_function_serves_its_sample_event(runtime, function):
    event = (ROOT / f"events/{function}.json").read_text().replace("API_URL", runtime.status["url"])
    reply = runtime.aws("lambda").invoke(FunctionName=f"stackstep-{function}function", Payload=event)
    assert SAMPLE_ANSWERS[function] in reply["Payload"].read().decode()
