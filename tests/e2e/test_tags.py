from concurrent.futures import ThreadPoolExecutor

import pytest
from keystoneauth1 import session, token_endpoint
from novaclient import client as nova_client
from novaclient import exceptions

from tests.support.templates import hot, server, value


def test_concurrent_writers_lose_nothing_and_cannot_pass_50(runtime, heat, tags_path):
    with ThreadPoolExecutor(16) as pool:
        statuses = list(pool.map(lambda n: heat("PUT", f"{tags_path}/t{n}").status, range(70)))
    assert sorted(statuses) == [201] * 50 + [400] * 20
    assert set(runtime.api.get(*tags_path.split("/")[1:])["tags"]) == {f"t{n}" for n in range(70) if statuses[n] == 201}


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
