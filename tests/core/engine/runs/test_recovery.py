"""Calls that come twice, late or never."""

import time

import boto3
import pytest

from stackstep.aws.ec2 import MACHINE, Kind
from stackstep.engine.evaluation.scope import Scope
from stackstep.engine.handlers import instance_machine, workflow_machine
from stackstep.engine.runs import cancel, handover, lock
from stackstep.engine.tasks import scheduler, tickets, watchdog
from stackstep.engine.tasks.draft import Draft
from stackstep.model.errors import Conflict
from stackstep.model.run import Request
from tests.support.templates import HANDLE, hot, resource, server, value, waiter, waiting_stack


@pytest.fixture
def skip_ahead(monkeypatch):
    real, offset = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + offset[0])
    return lambda seconds: offset.__setitem__(0, offset[0] + seconds)


@pytest.fixture
def waiting(rig):
    rig.create(hot({"handle": HANDLE, "waiter": waiter(timeout=3000), "after": value(1, depends_on="waiter")}))
    assert rig.tick() is None
    assert rig.advance("waiter") == "callback"
    return rig


def test_values_settle_with_no_execution(rig):
    chain = {f"v{n}": value({"get_attr": [f"v{n - 1}", "value"]} if n else "first") for n in range(120)}
    rig.create(hot(chain))
    assert rig.tick() == "succeeded"
    assert rig.instance("v119").attributes == {"value": "first"}
    assert len(rig.machines.inputs) == 1


def test_bulk_work_that_runs_out_of_time_goes_on_at_the_next_entry(rig, monkeypatch, skip_ahead):
    rig.create(hot({f"v{n}": value(n) for n in range(5)}))
    begin = scheduler.Scheduler._first_steps
    monkeypatch.setattr(scheduler.Scheduler, "_first_steps", lambda *args: skip_ahead(11) or begin(*args))
    assert [rig.tick() for _ in range(4)] == ["running", "running", "succeeded", "succeeded"]


@pytest.mark.parametrize("intruder", ["a tag", "another invocation"])
def test_values_that_could_not_be_saved_together_leave_no_trace(rig, monkeypatch, intruder):
    copy = value({"get_attr": ["secret", "value"]})
    config = resource("OS::Heat::SoftwareConfig", config={"get_attr": ["copy", "value"]})
    rig.create(hot({"secret": resource("OS::Heat::RandomString"), "copy": copy, "config": config}))
    save_together = Draft.save_together

    def interfere(phase, drafts):
        monkeypatch.setattr(Draft, "save_together", save_together)
        if intruder == "a tag":
            rig.cloud.store.instances.mutate(rig.stack.id, rig.instance("copy"), lambda each: not each.retag(["kept"]))
        else:
            rig.tick()
        save_together(phase, drafts)

    monkeypatch.setattr(Draft, "save_together", interfere)
    rig.tick()
    assert rig.tick() == "succeeded"
    scope = Scope(rig.cloud, rig.stack)
    assert (
        scope.attributes("config")["config"] == scope.attributes("copy")["value"] == scope.attributes("secret")["value"]
    )
    assert rig.instance("copy").tags == ["kept"] * (intruder == "a tag")
    assert [event.status for event in rig.cloud.store.events.read(rig.stack) if event.instance == "copy"] == [
        "CREATE_IN_PROGRESS",
        "CREATE_COMPLETE",
    ]


def test_a_signal_before_the_token_is_stored_still_wakes_the_waiter(waiting):
    waiting.signal()
    assert waiting.park("waiter")()


def test_a_signal_after_the_token_is_stored_wakes_the_waiter(waiting):
    is_woken = waiting.park("waiter")
    assert not is_woken()
    waiting.signal()
    assert is_woken()
    assert waiting.advance("waiter") == "end"
    assert waiting.answer == "succeeded"


def test_repeated_calls_add_no_event(waiting):
    waiting.signal()
    for _ in range(2):
        assert waiting.advance("waiter") == "end"
        assert waiting.tick() == "succeeded"
    assert [waiting.finish(), waiting.finish()] == ["succeeded", "succeeded"]
    lines = [(event.instance, event.status) for event in waiting.events()]
    assert len(lines) == len(set(lines)) == 9


def test_the_watchdog_starts_what_a_dead_finisher_did_not_release(waiting, monkeypatch):
    waiting.signal()
    with monkeypatch.context() as patch:
        patch.setattr(scheduler.Scheduler, "release", lambda *args: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            waiting.advance("waiter")
    assert waiting.statuses()["after"] == "INIT_COMPLETE"
    waiting.tick()
    assert waiting.statuses()["after"] == "CREATE_COMPLETE"
    assert waiting.tick() == "succeeded"


def test_a_lost_execution_is_restarted_and_its_late_call_changes_nothing(waiting, skip_ahead):
    [old] = waiting.tickets("waiter")
    waiting.machines.statuses[tickets.execution_name(waiting.instance("waiter"))] = "FAILED"
    waiting.tick()
    assert (len(waiting.tickets("waiter")), waiting.machines.described) == (1, [])
    skip_ahead(400)
    waiting.tick()
    waiting.signal()
    before = waiting.instance("waiter")
    assert waiting.call("advance", ticket=old)["next"] == "end"
    assert waiting.instance("waiter") == before
    assert waiting.advance("waiter") == "end"
    assert waiting.answer == "succeeded"


def test_an_execution_that_is_always_lost_fails_its_instance(waiting, skip_ahead):
    for _ in range(watchdog.MAX_LOSSES + 1):
        waiting.machines.statuses[tickets.execution_name(waiting.instance("waiter"))] = "FAILED"
        skip_ahead(400)
        answer = waiting.tick()
    assert answer == "failed"
    assert "was lost 6 times" in waiting.instance("waiter").reason


def test_only_a_few_overdue_executions_are_described_in_a_tick(rig, skip_ahead):
    rig.create(hot({"handle": HANDLE} | {f"w{n}": waiter() for n in range(8)}))
    rig.tick()
    skip_ahead(100)
    rig.tick()
    assert len(rig.machines.described) == watchdog.DESCRIBED_PER_TICK
    rig.tick()
    assert len(set(rig.machines.described)) == len(rig.machines.described) == 8


def test_long_histories_continue_in_new_executions(waiting, monkeypatch):
    monkeypatch.setattr(instance_machine, "MAX_TURNS", 3)
    monkeypatch.setattr(workflow_machine, "MAX_TICKS", 2)
    assert [waiting.advance("waiter") for _ in range(3)] == ["callback", "end", "callback"]
    assert [waiting.tick(), waiting.tick()] == [None, "superseded"]
    assert waiting.finish() == "superseded"
    waiting.take_over(waiting.stack.run.execution)
    assert waiting.tick() is None
    waiting.signal()
    waiting.advance("waiter")
    assert (waiting.answer, waiting.finish()) == ("succeeded", "succeeded")


def test_a_run_stopped_without_a_status_event_is_cancelled_when_it_is_read(waiting, skip_ahead):
    waiting.machines.statuses[waiting.stack.run.execution] = "ABORTED"
    assert handover.reconcile(waiting.cloud, waiting.stack).run.halt is None
    skip_ahead(100)
    waiting.take_over(handover.reconcile(waiting.cloud, waiting.stack).run.execution)
    assert [waiting.tick(), waiting.finish()] == ["cancelled", "cancelled"]
    assert waiting.stack.run is None


def test_a_new_workflow_that_meets_a_stopped_run_waits_for_its_clean_up(waiting):
    with pytest.raises(Conflict, match="busy with the workflow install"):
        lock.start(waiting.cloud, waiting.stack, Request("uninstall"))
    waiting.machines.statuses[waiting.stack.run.execution] = "ABORTED"
    waiting.start("uninstall")
    assert (waiting.state["phase"], waiting.stack.run.halt) == ("queue", "force")


def test_an_error_in_the_engine_fails_the_run_and_frees_the_stack(waiting):
    assert waiting.finish(error={"Error": "KeyError"}) == "failed"
    assert (waiting.stack.run, waiting.statuses()["waiter"]) == (None, "CREATE_FAILED")
    assert "KeyError" in waiting.stack.reason


def test_a_late_call_from_an_ended_run_changes_nothing(waiting):
    cancel.request(waiting.cloud.store, waiting.stack, waiting.stack.run, force=True)
    waiting.tick()
    waiting.finish()
    waiting.signal()
    before = (waiting.stack, waiting.cloud.store.instances.all(waiting.stack_id))
    assert (waiting.advance("waiter"), waiting.tick()) == ("end", "superseded")
    assert (waiting.stack, waiting.cloud.store.instances.all(waiting.stack_id)) == before


def test_a_failure_that_failed_one_wait_does_not_fail_the_next_but_successes_stay(rig):
    rig.create(waiting_stack(count=2))
    rig.tick()
    rig.signal(id="a")
    rig.signal(status="FAILURE")
    rig.advance("waiter")
    assert rig.finish() == "failed"
    rig.start("install")
    rig.tick()
    assert rig.advance("waiter") == "callback"
    rig.signal(id="b")
    assert (rig.advance("waiter"), rig.answer) == ("end", "succeeded")


@pytest.fixture
def launch_whose_reply_was_lost(rig, monkeypatch):
    rig.create(hot({"web": server()}))
    rig.tick()
    make = Kind.make
    with monkeypatch.context() as patch:
        patch.setattr(Kind, "make", lambda *args: (make(*args), 1 / 0))
        with pytest.raises(ZeroDivisionError):
            rig.advance("web")
    return rig


def machine_states():
    reservations = boto3.client("ec2").describe_instances()["Reservations"]
    return [machine["State"]["Name"] for reservation in reservations for machine in reservation["Instances"]]


def test_a_repeated_create_adopts_the_machine(launch_whose_reply_was_lost):
    assert launch_whose_reply_was_lost.advance("web") == "end"
    assert machine_states() == ["running"]


def test_uninstall_finds_a_machine_whose_id_was_never_recorded(launch_whose_reply_was_lost):
    rig = launch_whose_reply_was_lost
    rig.finish(error={"Error": "ZeroDivisionError"})
    rig.start("uninstall")
    rig.tick()
    assert (rig.advance("web"), machine_states()) == ("end", ["terminated"])


def test_a_machine_that_ec2_does_not_show_yet_is_waited_for(rig, monkeypatch, skip_ahead):
    rig.create(hot({"web": server()}))
    rig.tick()
    with monkeypatch.context() as patch:
        patch.setattr(type(MACHINE), "get", lambda *args: None)
        for _ in range(2):
            assert rig.advance("web") == "pause"
            skip_ahead(20)
    assert (rig.advance("web"), rig.answer, machine_states()) == ("end", "succeeded", ["running"])
