from urllib.parse import quote

from tests.support.templates import hot, server, value, waiting_stack

AWKWARD = [
    "#1",
    "why?",
    "100%",
    "%2F",
    "a+b",
    'say "hi"',
    "it's",
    " spaced ",
    "🙂",
    "back\\slash`",
    "..",
    "Case",
    "case",
]


def test_novas_six_routes_with_its_statuses_and_limits(heat, tags_path):
    def status(method, tag="", body=b""):
        return heat(method, tags_path + (f"/{tag}" if tag else ""), body).status

    created = heat("PUT", f"{tags_path}/a%20b")
    assert (created.status, created.headers["Location"].endswith("/tags/a%20b")) == (201, True)
    assert [status(method, "a%20b") for method in ("PUT", "GET", "DELETE", "GET", "DELETE")] == [
        204,
        204,
        204,
        404,
        404,
    ]
    assert [status("PUT", tag) for tag in ("x" * 60, "x" * 61, "a,b", "a%2Fb")] == [201, 400, 400, 400]
    assert status("GET", "a,b") == 404
    bad = [{}, {"tags": "a"}, {"tags": [1]}, {"tags": [""]}, {"tags": [], "more": 1}, {"tags": ["same"] * 51}]
    assert {status("PUT", body=body) for body in bad} == {400}
    assert heat("PUT", tags_path, {"tags": ["b", "a", "b"]}).text == '{"tags":["a","b"]}'
    assert status("PUT", body={"tags": [str(n) for n in range(50)]}) == 200
    assert [status("PUT", "one-more"), status("PUT", "7"), status("DELETE")] == [400, 204, 204]
    assert heat("GET", tags_path).text == '{"tags":[]}'
    for tag in AWKWARD:
        assert [status(method, quote(tag, safe="+").replace("..", "%2E%2E")) for method in ("PUT", "GET")] == [
            201,
            204,
        ], tag


def test_an_instance_that_is_being_built_takes_no_tags(runtime, heat, name):
    runtime.create(name, waiting_stack())
    runtime.reach(name, waiter="CREATE_IN_PROGRESS")
    path = f"/servers/{runtime.instances(name)['waiter']['uuid']}/tags"
    assert [heat("PUT", f"{path}/a").status, heat("GET", path).status] == [409, 200]
    assert heat("GET", "/servers/00000000-0000-4000-8000-000000000000/tags").status == 404
    runtime.cli("cancel", "-s", name)


def test_the_cli_changes_tags_and_searches_across_stacks_page_by_page(runtime, name):
    for stack in (f"{name}-1", f"{name}-2"):
        runtime.finish(runtime.create(stack, hot({"a": value(1), "b": value(1)})))
        for instance in ("a", "b"):
            runtime.cli("tags", "set", name, instance, "-s", stack, "--instance", instance)
    first = ("-s", f"{name}-1")
    assert runtime.json("tags", "add", *AWKWARD, *first) == sorted(AWKWARD)
    assert runtime.json("tags", "remove", *AWKWARD[1:], *first) == ["#1"]
    assert f"{name}-1" in [stack["name"] for stack in runtime.json("stacks", "--tags-any", "#1,other")]
    assert runtime.json("tags", "clear", *first) == runtime.json("tags", "list", *first) == []

    found = runtime.json("instances", "--tags", name, "--not-tags-any", "b")
    assert [(instance["stack"], instance["id"]) for instance in found] == [(f"{name}-1", "a"), (f"{name}-2", "a")]
    assert runtime.json("tags", "list", "--instance", found[0]["uuid"]) == ["a", name]
    assert [instance["id"] for instance in runtime.json("instances", *first, "--not-tags", f"{name},a")] == ["b"]
    assert len({each["id"] for each in runtime.api.pages("servers", tags=name, limit=3)}) == 4
    assert "tags=" in runtime.api.get("servers", tags=name, limit=3)["servers_links"][0]["href"]


def test_a_repeated_filter_adds_up_and_servers_are_found_by_name(runtime, name):
    runtime.finish(runtime.create(name, hot({"one": server(tags=[name]), "both": server(tags=[name, "b"])})))
    assert [each["id"] for each in runtime.json("instances", "--tags", "b", "--tags", name)] == ["both"]
    assert [each["name"] for each in runtime.api.get("servers", tags=name, name="on")["servers"]] == ["one"]
