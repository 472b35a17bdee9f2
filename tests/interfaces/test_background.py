"""A request that takes long is answered 202, and is served once by the background function."""

import itertools
import json
import time

import pytest

from stackstep.api import app, background
from stackstep.engine.runs import agreement
from stackstep.model import time_limit
from stackstep.resources.ec2.server import Server
from tests.support.fake_aws import error
from tests.support.simulation import gateway_event
from tests.support.templates import hot, server, value

NEW = {"stack_name": "shop", "template": json.dumps(hot({"v": value("a")}))}


def send(runtime, method="POST", path="/stacks", body=NEW, **changes):
    headers = {"Idempotency-Key": "one", "Prefer": "wait=5, Respond-Async", "Authorization": "a-signature"} | changes
    return runtime.simulation.call_api(gateway_event(method, "v1", path, json.dumps(body).encode(), headers))


def is_waiting(reply):
    return (reply["statusCode"], reply.get("headers", {}).get("Preference-Applied")) == (202, "respond-async")


def stop_at_check(monkeypatch, number):
    """Have each request's time run out at this check, if it has a limit."""
    stopping_at, check, counts = time_limit.stopping_at, time_limit.check, [itertools.count()]

    def begin(moment):
        counts[0] = itertools.count()
        return stopping_at(moment)

    def late_check(*ahead):
        now = time.time
        with monkeypatch.context() as patch:
            if next(counts[0]) >= number:
                patch.setattr(time, "time", lambda: now() + 60)
            check(*ahead)

    monkeypatch.setattr(time_limit, "stopping_at", begin)
    monkeypatch.setattr(time_limit, "check", late_check)


@pytest.fixture
def handed(monkeypatch):
    """The events for the background function, which nobody delivers."""
    events = []
    stop_at_check(monkeypatch, 1)
    monkeypatch.setattr(background, "invoke_later", lambda function, event: events.append(event))
    return events


@pytest.mark.parametrize("number", [0, 1, 5, 9, 14, 20, 30])
def test_the_cli_does_each_thing_once_wherever_its_time_runs_out(runtime, monkeypatch, name, tmp_path, number):
    file, plan, served = tmp_path / "stack.yaml", tmp_path / "plan.json", []
    serve = app.serve_in_background
    monkeypatch.setattr(app, "serve_in_background", lambda *given: served.append(serve(*given)))
    stop_at_check(monkeypatch, number)
    for text in "abc":
        file.write_text(json.dumps(hot({f"v{n}": value(text) for n in range(8)} | {"web": server()})))
        runtime.cli("plan", file, "-s", name, "--out", plan)
        runtime.cli(*(("apply", plan) if text == "c" else ("up", file, "-s", name, "--yes")))
    runtime.cli("run", "heal", "-s", name)
    ran = [(each["workflow"], each["status"]) for each in runtime.json("executions", "-s", name)]
    assert ran == [(workflow, "succeeded") for workflow in ("install", "update", "update", "heal")]
    assert len(runtime.json("stacks")) == 1
    runtime.cli("down", "-s", name, "--yes")
    assert runtime.simulation.in_ec2() == set()
    assert served and served == [{"served": True}] * len(served)


@pytest.mark.parametrize("path", ["/stacks", "/stacks/preview"])
def test_copies_wait_for_the_reply_and_a_second_delivery_does_nothing(runtime, handed, path):
    simulation = runtime.simulation
    assert is_waiting(send(runtime, path=path)) and is_waiting(send(runtime, path=path))
    assert b"a-signature" not in b"".join(simulation.bucket.objects.values())
    [event] = handed
    assert [simulation.call_background(event)["served"] for _ in range(2)] == [True, False]
    reply = send(runtime, path=path)
    assert (reply["statusCode"], "stack" in json.loads(reply["body"])) == (201 if path == "/stacks" else 200, True)
    assert [key for key in simulation.bucket.objects if key.endswith(".event")] == []


def test_a_refusal_comes_back_as_it_would_at_once(runtime, handed):
    wrong = NEW | {"template": json.dumps(hot({"v": {"type": "OS::Heat::Valeu"}}))}
    assert is_waiting(send(runtime, body=wrong))
    runtime.simulation.call_background(handed[0])
    later, at_once = send(runtime, body=wrong), send(runtime, body=wrong, **{"Prefer": "", "Idempotency-Key": "two"})
    assert (later["statusCode"], later["body"]) == (400, at_once["body"])


@pytest.mark.parametrize("without", ["Prefer", "Idempotency-Key"])
def test_a_caller_that_does_not_ask_for_it_gets_the_reply_itself(runtime, handed, without):
    assert (send(runtime, **{without: ""})["statusCode"], handed) == (201, [])


def test_a_lost_handover_is_made_again_and_its_late_delivery_does_nothing(runtime, handed):
    simulation = runtime.simulation
    assert is_waiting(send(runtime))
    simulation.now += 75
    assert is_waiting(send(runtime))
    assert [simulation.call_background(event)["served"] for event in handed] == [False, True]
    assert send(runtime)["statusCode"] == 201


def test_no_copy_begins_while_the_background_function_may_be_running(runtime, handed, monkeypatch):
    simulation, answer, seen = runtime.simulation, app._answer, []

    def slowly(*given):
        simulation.now += 290
        seen.append(is_waiting(send(runtime)))
        return answer(*given)

    send(runtime)
    monkeypatch.setattr(app, "_answer", slowly)
    simulation.call_background(handed[0])
    assert (seen, len(handed)) == ([True], 1)


def test_a_request_that_keeps_failing_in_the_background_shows_its_failure(runtime, handed, monkeypatch):
    monkeypatch.setattr("stackstep.engine.stacks.creation.new_stack", lambda *given: 1 / 0)
    while is_waiting(reply := send(runtime)):
        runtime.simulation.call_background(handed[-1])
    assert (reply["statusCode"], len(handed)) == (500, 3)


def test_slow_checks_all_run_in_the_background_and_otherwise_the_plan_says_that_they_did_not(runtime, monkeypatch):
    simulation, check = runtime.simulation, Server.check
    simulation.install(hot({f"web{n}": server() for n in range(6)}))

    def slow_check(self):
        simulation.now += 5
        return check(self)

    monkeypatch.setattr(Server, "check", slow_check)
    assert runtime.api.dry_run("shop", {"workflow": "heal"})["changes"] == []
    _, plan = simulation.api("POST", "/stacks/shop/executions", {"workflow": "heal", "dry_run": True})
    assert sum("no time to run" in each["causes"][0] for each in plan["changes"] if not each["contingent"]) == 3


def test_the_plan_of_a_large_stack_is_handed_over_before_it_asks_ec2(runtime, monkeypatch):
    runtime.simulation.install(hot({f"web{n}": server() for n in range(3)}))
    monkeypatch.setattr(agreement, "_SECONDS_FOR_AN_INSTANCE", 1)
    monkeypatch.setattr(Server, "check", lambda self: pytest.fail("it was checked"))
    assert is_waiting(send(runtime, path="/stacks/shop/executions", body={"workflow": "heal", "dry_run": True}))


def test_doctor_is_served_in_the_background_too(runtime, monkeypatch):
    at_once, served, serve = runtime.api.get("health"), [], app.serve_in_background
    monkeypatch.setattr(app, "serve_in_background", lambda *given: served.append(serve(*given)))
    stop_at_check(monkeypatch, 1)
    assert (runtime.api.get("health"), served) == (at_once, [{"served": True}])


def test_the_cli_says_once_why_it_waits_and_that_a_write_goes_on(runtime, monkeypatch, write):
    stop_at_check(monkeypatch, 1)
    file = write(hot({"v": value(1)}))
    planned, made = (runtime.cli(command, file, "-s", "shop").stderr for command in ("plan", "up"))
    assert (planned.count("in the background"), "if you stop waiting" in planned) == (1, False)
    assert made.count("carried out even if you stop waiting") == 1


def test_a_slow_doctor_answers_though_the_bucket_takes_no_write(runtime, monkeypatch):
    def refuse(**request):
        raise error("InternalError", 500)

    at_once = runtime.api.get("health")
    monkeypatch.setattr(runtime.simulation.bucket, "put_object", refuse)
    stop_at_check(monkeypatch, 1)
    assert runtime.api.get("health") == at_once
