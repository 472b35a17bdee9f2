import pytest

from tests.support.templates import hot, waiting_stack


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
