import json

import pytest
from msgspec.structs import replace

from stackstep.engine.jobs import runners
from stackstep.engine.jobs.batch import Batch
from stackstep.model.errors import InvalidInput
from stackstep.model.run import Status
from tests.support.blueprints import blueprint, link, node, python
from tests.support.simulation import DONE, HttpError

SCRIPT = python("pass")


@pytest.fixture
def slot(simulation):
    """Sends the requests of a runner that has been summoned for one job."""
    urls = []
    simulation.invoke = lambda **request: urls.append(json.loads(request["Payload"])["url"])
    simulation.create(blueprint({"other": node(), "n": node(create=SCRIPT)}))
    simulation.start("install")
    simulation.proceed(100, until=lambda: urls)
    return lambda do, runner="first", **fields: simulation.request(urls[0], {"do": do, "runner": runner, **fields})


def test_a_repeated_claim_gets_the_same_job_and_a_second_delivery_gets_none(slot):
    assert slot("next")["job"]["id"] == slot("next")["job"]["id"]
    with pytest.raises(HttpError, match=r"409.*lease has ended"):
        slot("next", runner="second")


def test_a_repeated_save_is_applied_once_and_meets_no_conflict_with_itself(simulation, slot):
    job = slot("next")["job"]
    change = {"instance": job["instances"][0]["id"], "key": "k", "version": "", "value": 1}
    assert [slot("save", job=job["id"], changes=[change]) for _ in range(2)] == [{"conflict": None}] * 2
    assert slot("save", job=job["id"], changes=[change], serial=1) == {"conflict": "k"}


def test_a_job_reaches_no_instance_that_it_is_not_related_to(simulation, slot):
    job, [other] = slot("next")["job"], simulation.definition.instances_by_node["other"]
    with pytest.raises(HttpError, match=r"400.*No relationship leads"):
        slot("describe", job=job["id"], instance=other.id)
    with pytest.raises(HttpError, match=r"400.*only to its own instances"):
        slot("save", job=job["id"], changes=[{"instance": other.id, "key": "k", "value": 1}])


def test_a_silent_runner_loses_its_job_and_its_late_result_is_refused(simulation, slot):
    job = slot("next")["job"]
    del simulation.invoke
    assert simulation.settle().status is Status.SUCCEEDED
    change = {"instance": job["instances"][0]["id"], "key": "late", "value": 1}
    with pytest.raises(HttpError, match=r"409.*lease has ended"):
        slot("next", job=job["id"], result=DONE, changes=[change])
    assert simulation.cloud.store.properties.all(simulation.stack_id) == {}


def test_a_script_that_always_kills_its_runner_fails_for_good(simulation):
    simulation.script = lambda job: None
    simulation.create(blueprint({"n": node(create=SCRIPT)}))
    assert "Its runner was lost 4 times" in simulation.run("install").failure.reason
    assert len(simulation.trace) == runners.MAX_LOSSES + 1


def test_the_default_is_60_retries_15_seconds_apart(simulation):
    simulation.script = lambda job: {"ending": "failed"}
    simulation.create(blueprint({"n": node(create=SCRIPT)}))
    assert simulation.run("install").status is Status.FAILED
    failures, sendings = simulation.events("task_failed"), simulation.events("sending_task")
    assert len(failures) == 61
    assert {int(again.time - failure.time) for failure, again in zip(failures, sendings[1:], strict=False)} == {15}


def test_an_ignored_failure_is_not_retried_but_a_request_to_retry_is(simulation):
    endings = iter(["retry", "failed"])
    simulation.script = lambda job: {"ending": next(endings)}
    simulation.create(blueprint({"n": node(stop=SCRIPT)}))
    assert simulation.run("alt_stop", {"ignore_failure": True}).status is Status.SUCCEEDED
    assert len(simulation.events("sending_task")) == 2


def test_a_thousand_pairs_need_no_execution_and_their_stack_is_removed_whole(simulation):
    simulation.table.PAGE = 200
    simulation.create(blueprint({"db": node(count=1000), "all": node(link("db", establish=SCRIPT))}))
    assert simulation.run("install").status is Status.SUCCEEDED
    assert len(simulation.events("task_succeeded")) == 1000
    assert len(simulation.statuses) == 1
    assert simulation.dismissals == 0
    simulation.run("uninstall", remove=True)
    assert {name.partition("#")[0] for name, items in simulation.table.partitions.items() if items} == {
        "stack",
        "events",
    }
    assert simulation.bucket.objects == {}


def test_retry_after_an_automatic_rollback_installs_afresh_and_a_failed_rollback_goes_on(simulation):
    broken = {"start", "delete"}
    simulation.script = lambda job: {"ending": "abort"} if job["operation"].rpartition(".")[2] in broken else DONE
    simulation.create(blueprint({"n": node(create=SCRIPT, start=SCRIPT, delete=SCRIPT)}))
    simulation.run("install", rollback=True)
    assert simulation.stack.status == "ROLLBACK_FAILED"
    assert "The rollback failed too" in simulation.stack.reason
    broken.clear()
    assert (simulation.run("retry").status, simulation.stack.status) == (Status.FAILED, "ROLLBACK_COMPLETE")
    assert (simulation.run("retry").status, simulation.stack.status) == (Status.SUCCEEDED, "CREATE_COMPLETE")
    assert [name for when, _, name, _ in simulation.trace if when == "began"] == [
        "create",
        "start",
        "delete",
        "delete",
        "create",
        "start",
    ]


def test_a_workflow_that_leaves_things_standing_does_not_say_otherwise_in_the_status(simulation):
    simulation.create(blueprint({"a": node(), "b": node()}))
    simulation.run("install")
    simulation.run("rollback")
    assert simulation.stack.status == "CREATE_COMPLETE"
    assert simulation.events("warning")[-1].message.startswith("Nothing to roll back")
    simulation.run("uninstall", {"node_ids": ["a"]})
    assert simulation.stack.status == "UPDATE_COMPLETE"
    simulation.run("uninstall", {"node_ids": ["a", "b"]})
    with pytest.raises(InvalidInput, match="'shop' is uninstalled"):
        simulation.create(blueprint({}, {"o": {"get_capability": ["shop", "x"]}}), "reader")


def test_a_runner_whose_report_is_refused_fails_the_test(simulation):
    simulation.script = lambda job: {"ending": "no such ending"}
    simulation.create(blueprint({"n": node(create=SCRIPT)}))
    with pytest.raises(HttpError, match="400"):
        simulation.run("install")


@pytest.fixture
def with_executions(monkeypatch):
    """Each batch is waited for by an execution, as those on hosts are, and those that format 1 began."""
    wait = Batch.wait
    monkeypatch.setattr(Batch, "wait", lambda batch: replace(wait(batch), has_execution=True))


def test_a_task_that_an_earlier_release_left_waiting_goes_on_without_its_execution(
    with_executions, simulation, monkeypatch
):
    simulation.create(blueprint({"n": node(create=SCRIPT, start=SCRIPT)}))
    simulation.start("install")
    simulation.proceed(100, until=lambda: simulation.trace)
    monkeypatch.undo()
    began = simulation.now
    assert simulation.settle().status is Status.SUCCEEDED
    assert [name for when, _, name, _ in simulation.trace if when == "began"] == ["create", "start"]
    assert list(simulation.statuses.values()) == ["SUCCEEDED"] * 2
    assert simulation.now - began < simulation.cloud.watchdog_seconds


def test_a_duplicate_advance_leaves_the_token_for_the_runner_to_answer(with_executions, simulation, slot):
    job, began = slot("next")["job"], simulation.now
    [given] = [json.loads(given) for arn, given in simulation.inputs.values() if arn.endswith("instance")]
    simulation.call_engine({"action": "advance", "ticket": given["ticket"]})
    slot("next", job=job["id"], result=DONE)
    assert simulation.settle().status is Status.SUCCEEDED
    assert simulation.now - began < simulation.cloud.watchdog_seconds
