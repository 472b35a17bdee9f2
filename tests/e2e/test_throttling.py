"""A throttled request is asked to come again, and our own callers do."""

import subprocess
import time

import pytest

from tests.support.runtime import http, until
from tests.support.templates import waiting_stack

THROTTLED = {"DynamoDB": {"rules": [("dynamodb:*", "throttle", 1)]}, "Lambda": {"rules": [], "concurrency": 0}}


@pytest.mark.parametrize(("service", "status"), [("DynamoDB", 429), ("Lambda", 503)])
def test_the_cli_and_the_signal_command_outlast_throttling(own_runtime, service, status):
    runtime, template = own_runtime, waiting_stack(count=2)
    template["outputs"]["command"] = {"value": {"get_attr": ["handle", "curl_cli"]}}
    runtime.start("idle")
    execution = runtime.create("shop", template)
    runtime.reach("shop", handle="CREATE_COMPLETE", waiter="CREATE_IN_PROGRESS")
    outputs = runtime.outputs("shop")

    runtime.inject(*THROTTLED[service]["rules"], concurrency=THROTTLED[service].get("concurrency"))
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(outputs["command"], shell=True, **piped) as curl,
        subprocess.Popen(
            runtime.command("tags", "add", "-s", "shop", "busy", "--json"), env=runtime.environment, **piped
        ) as cli,
    ):
        refused = http("PUT", outputs["url"])
        until(lambda: "Will retry" in curl.stderr.readline())
        runtime.inject()
        assert (refused.status, refused.headers.get("Retry-After")) == (status, "1" if status == 429 else None)
        assert "busy" in cli.communicate()[0]
        assert "201 Created" in curl.communicate()[0]
    assert len(runtime.json("signals", "-s", "shop")[0]["signals"]) == 1
    http("PUT", outputs["url"])
    assert runtime.finish(execution)["status"] == "succeeded"


def test_a_stored_signal_is_acknowledged_though_its_event_is_lost(own_runtime, name):
    runtime = own_runtime
    runtime.start()
    runtime.expect_faults("Refused on purpose")  # the faults may strike the waiter's own steps too
    runtime.create(name, waiting_stack(count=2))
    runtime.reach(name, handle="CREATE_COMPLETE", waiter="CREATE_IN_PROGRESS")
    url = runtime.outputs(name)["url"]
    runtime.inject(("dynamodb:Query", "refuse", 1), ("states:*", "refuse", 1))
    try:
        assert http("PUT", url).status == 201
    finally:
        runtime.inject()
    assert len(runtime.json("signals", "-s", name)[0]["signals"]) == 1


def test_unsigned_requests_are_turned_away_before_they_take_a_lambda(own_runtime):
    own_runtime.start("idle", SignedRequestsPerSecond="10")
    url, began = f"{own_runtime.status['url']}/signals/nothing", time.monotonic()
    answers = [http("POST", url) for _ in range(200)]
    allowed = 10 + 10 * (time.monotonic() - began)
    invocations = sum(n for key, n in own_runtime.usage().items() if key.startswith("invocations"))
    assert {(each.status, each.headers.get("Retry-After")) for each in answers} == {(403, None), (429, "1")}
    assert invocations == sum(each.status == 403 for each in answers) <= allowed
