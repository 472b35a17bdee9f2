"""Every write can be sent again, whether its reply was lost or its function died."""

import json
import urllib.error

import pytest

from stackstep.api import app
from stackstep.store.attempts import AttemptStore
from tests.support.simulation import gateway_event
from tests.support.templates import hot, waiting_stack


class Died(BaseException):
    pass


def send(runtime, method, path, body=None, key="one"):
    event = gateway_event(method, "v1", path, json.dumps(body).encode(), {"Idempotency-Key": key})
    reply = runtime.simulation.call_api(event)
    return reply["statusCode"], json.loads(reply["body"] or "null")


def value(text):
    return hot({"v": {"type": "OS::Heat::Value", "properties": {"value": text}}})


@pytest.fixture(params=["lost reply", "dead function"])
def unreliable(request, runtime, monkeypatch):
    """The first copy of each write is done, and its caller hears nothing."""
    serve, end, struck = app.serve, AttemptStore.put, set()

    def die(store, name, number, attempt):
        if request.param == "dead function" and not number:
            raise Died
        end(store, name, number, attempt)

    def lose(cloud, event, context):
        key = event["headers"].get("idempotency-key")
        is_first = key and key not in struck
        struck.add(key)
        try:
            reply = serve(cloud, event, context)
        except Died:
            return {"statusCode": 502, "body": ""}
        if is_first:
            raise urllib.error.URLError("the connection was reset")
        return reply

    monkeypatch.setattr(app, "serve", lose)
    monkeypatch.setattr(AttemptStore, "put", die)


def test_the_cli_does_each_thing_once(runtime, unreliable, name, tmp_path):
    file, plan = tmp_path / "stack.yaml", tmp_path / "plan.json"
    for text in "ab":
        file.write_text(json.dumps(value(text)))
        runtime.cli("up", file, "-s", name, "--yes")
    file.write_text(json.dumps(value("c")))
    runtime.cli("plan", file, "-s", name, "--out", plan)
    runtime.cli("apply", plan)
    runtime.cli("run", "check", "-s", name)
    runtime.cli("snapshots", "create", "-s", name)
    runtime.cli("tags", "add", "-s", name, "kept")
    runtime.cli("tags", "remove", "-s", name, "kept")
    runtime.cli("secrets", "set", "key", "value")
    runtime.cli("secrets", "remove", "key", "--yes")
    assert runtime.json("secrets", "list") == []
    ran = [each["workflow"] for each in runtime.json("executions", "-s", name)]
    assert ran == ["install", "update", "update", "check", "snapshot"]
    runtime.api.request("POST", "software_configs", body={"name": "once", "config": "true"})
    assert len(runtime.api.get("software_configs")["software_configs"]) == 1
    runtime.cli("down", "-s", name, "--yes")
    assert runtime.json("stacks") == []


def test_a_signal_counts_once(runtime, name):
    runtime.create(name, waiting_stack(count=3))
    runtime.reach(name, handle="CREATE_COMPLETE")
    for key in ("one", "one", "two"):
        assert send(runtime, "POST", f"/stacks/{name}/resources/handle/signal", key=key)[0] == 200
    assert len(runtime.json("signals", "-s", name)[0]["signals"]) == 2


def test_an_id_is_for_one_request_and_its_body_is_not_kept(runtime):
    assert send(runtime, "PUT", "/secrets/key", {"value": "hunter2"})[0] == 204
    status, body = send(runtime, "PUT", "/secrets/key", {"value": "another"})
    assert (status, "came with another request" in body["error"]["message"]) == (400, True)
    assert send(runtime, "PUT", "/secrets/key", {"value": "another"}, key="no spaces")[0] == 400
    assert "hunter2" not in str(runtime.simulation.bucket.objects)
