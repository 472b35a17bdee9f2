"""Who may reach the console's server, and what it passes on."""

import json
from urllib.parse import urlsplit

import pytest

from tests.support.console import console
from tests.support.runtime import http

LIST = {"method": "GET", "path": ["stacks"]}


@pytest.fixture(scope="module")
def url(shared_runtime):
    with console(shared_runtime) as url:
        yield url


def origin_of(url):
    return f"http://{urlsplit(url).netloc}"


def test_it_wants_the_token_its_own_host_and_its_own_origin(url):
    own = origin_of(url)
    assert urlsplit(url).hostname == "127.0.0.1"
    assert (http("GET", url).status, http("POST", f"{url}api", LIST, Origin=own).status) == (200, 200)
    refused = [
        http("GET", f"{own}/"),
        http("GET", f"{url[:-2]}/static/app.js"),
        http("GET", f"{own}/%C3%A9/"),
        http("POST", f"{own}/api", LIST, Origin=own),
        http("GET", url, Host=f"example.test:{urlsplit(url).port}"),
        http("GET", url, Origin="http://example.test"),
        *(http("POST", f"{url}api", LIST, **given) for given in ({}, {"Origin": "null"}, {"Origin": f"{own}0"})),
    ]
    assert [reply.status for reply in refused] == [403] * len(refused)
    assert not any(urlsplit(url).path.strip("/") in reply.text for reply in refused)


def test_it_passes_on_only_the_pages_routes_and_gives_out_no_credentials(runtime, url):
    def ask(route, body):
        return http("POST", url + route, body, Origin=origin_of(url))

    for method, *path in (("PUT", "secrets", "x"), ("POST", "stacks"), ("GET", "stacks", "x", "agents"), ("GET", "")):
        assert ask("api", {"method": method, "path": path}).status == 403
    assert ask("api", {"method": "GET", "path": ["stacks", "../secrets"]}).status == 404
    assert ask("api", b"{").status == 400
    assert http("GET", f"{url}static/..%2Fserver.py").status == 404
    page, target = http("GET", url), ask("target", {})
    assert json.loads(target.text)["is_reader"] is False
    secrets = (runtime.api.credentials.access_key, runtime.api.credentials.secret_key, runtime.status["token"])
    assert not any(secret in page.text + target.text for secret in secrets)
    policy = page.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';") and "unsafe" not in policy


def test_a_port_that_is_taken_is_named(runtime, url):
    port = urlsplit(url).port
    assert f"Cannot listen on port {port}" in runtime.cli("ui", "--no-browser", "--port", port, expect=2).stderr
