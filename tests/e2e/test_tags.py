from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from keystoneauth1 import session, token_endpoint
from novaclient import client as nova_client
from novaclient import exceptions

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


def test_concurrent_writers_lose_nothing_and_cannot_pass_50(runtime, heat, tags_path):
    with ThreadPoolExecutor(16) as pool:
        statuses = list(pool.map(lambda n: heat("PUT", f"{tags_path}/t{n}").status, range(70)))
    assert sorted(statuses) == [201] * 50 + [400] * 20
    assert set(runtime.api.get(*tags_path.split("/")[1:])["tags"]) == {f"t{n}" for n in range(70) if statuses[n] == 201}


def test_an_instance_that_is_being_built_takes_no_tags(runtime, heat, name):
    runtime.create(name, waiting_stack())
    runtime.reach(name, waiter="CREATE_IN_PROGRESS")
    path = f"/servers/{runtime.instances(name)['waiter']['uuid']}/tags"
    assert [heat("PUT", f"{path}/a").status, heat("GET", path).status] == [409, 200]
    assert heat("GET", "/servers/00000000-0000-4000-8000-000000000000/tags").status == 404
    runtime.cli("cancel", "-s", name)


def test_novaclient(runtime, name):
    runtime.finish(runtime.create(name, hot({"web": server(tags=[name, "first"]), "v": value(1)})))
    uuid = runtime.instances(name)["web"]["uuid"]
    auth = token_endpoint.Token(runtime.status["openstack_url"], runtime.status["token"])
    servers = nova_client.Client("2.26", session=session.Session(auth)).servers
    assert servers.tag_list(uuid) == ["first", name]
    servers.add_tag(uuid, "second")
    servers.delete_tag(uuid, "first")
    assert [(found.id, found.tags) for found in servers.list(search_opts={"tags": f"{name},second"})] == [
        (uuid, sorted([name, "second"]))
    ]
    servers.get(uuid).set_tags(["x", "y"])
    assert servers.tag_list(uuid) == ["x", "y"]
    servers.delete_all_tags(uuid)
    with pytest.raises(exceptions.NotFound, match="has no tag 'x'"):
        servers.delete_tag(uuid, "x")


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
