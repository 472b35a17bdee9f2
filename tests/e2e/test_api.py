import pytest

from tests.support.runtime import ROOT, http
from tests.support.sample_events import SAMPLE_ANSWERS
from tests.support.templates import hot, value, waiting_stack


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


def test_stacks_are_paged(runtime, heat, name):
    ids = [runtime.create(f"{name}-{n}", hot(), install=False)["stack_id"] for n in range(3)]
    assert [stack["id"] for stack in heat("GET", f"/stacks?limit=2&marker={ids[2]}").json["stacks"]] == ids[1::-1]
    assert [stack["id"] for stack in runtime.api.get("stacks", limit=2, marker=ids[0])["stacks"]] == ids[1:]


def test_a_handle_takes_a_signal_through_the_api(runtime, name):
    execution = runtime.create(name, waiting_stack())
    runtime.reach(name, handle="CREATE_COMPLETE")
    runtime.api.request("POST", "stacks", name, "resources", "handle", "signal", body={"data": 7})
    runtime.finish(execution)
    assert runtime.outputs(name)["data"] == '{"1": 7}'


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "message"),
    [
        ("GET", "/stacks/ghost", b"", 404, "The Stack (ghost) could not be found."),
        ("GET", "/nothing", b"", 404, "There is no route GET /nothing."),
        ("GET", "/stacks?limit=none", b"", 400, "limit"),
        ("POST", "/stacks", b"{", 400, "JSON"),
        ("POST", "/stacks", b"", 400, "body"),
        ("POST", "/stacks", {"template": hot()}, 400, "stack_name"),
        ("POST", "/stacks", {"stack_name": "9 lives", "template": hot()}, 400, "cannot name a stack"),
        ("POST", "/stacks", {"stack_name": "a", "template_url": "http://127.0.0.1/t"}, 400, "fetches no URL"),
        (
            "POST",
            "/stacks",
            {"stack_name": "a", "template": hot(), "parameters": {"p": 1}},
            400,
            "Unknown parameter 'p'",
        ),
    ],
)
def test_errors_have_heats_shape(heat, method, path, body, status, message):
    reply = heat(method, path, body)
    assert (reply.status, reply.json["code"]) == (status, status)
    assert message in reply.json["error"]["message"]


@pytest.mark.parametrize("function", sorted(path.name for path in (ROOT / "functions").iterdir()))
def test_each_function_serves_its_sample_event(runtime, function):
    event = (ROOT / f"events/{function}.json").read_text().replace("API_URL", runtime.status["url"])
    reply = runtime.aws("lambda").invoke(FunctionName=f"stackstep-{function}function", Payload=event)
    assert SAMPLE_ANSWERS[function] in reply["Payload"].read().decode()


def test_stacks_are_filtered_by_tags(runtime, name):
    for suffix, tags in {"a": [name, "x"], "b": [name, "y"], "c": [name, "x", "y"]}.items():
        runtime.create(f"{name}-{suffix}", hot(), tags=tags, install=False)

    def found(**query):
        stacks = runtime.api.get("stacks", **{"tags": name} | query)["stacks"]
        return "".join(stack["stack_name"][-1] for stack in stacks)

    assert [found(tags=f"{name},x"), found(tags_any="x,y"), found(not_tags="x,y"), found(not_tags_any="x")] == [
        "ac",
        "abc",
        "ab",
        "b",
    ]
