"""What people do to a change: restrict it, ask for a replacement, cancel it, or supersede it."""

import pytest

from stackstep.engine.runs import cancel
from stackstep.engine.stacks import marking
from stackstep.model.errors import Busy
from tests.support.blueprints import blueprint, node, shell
from tests.support.templates import hot, resource, server, value


def sample(text="one", **properties):
    return resource("OS::Heat::TestResource", value=text, **properties)


def restricted(resources, actions, name="a"):
    return hot(resources, environment={"resource_registry": {"resources": {name: {"restricted_actions": actions}}}})


def mark(simulation, name, is_unhealthy=True):
    marking.mark(simulation.cloud.store, simulation.stack, name, is_unhealthy=is_unhealthy)


def reach(simulation, name, status):
    simulation.proceed(1000, until=lambda: name in simulation.records and simulation.records[name].status == status)


@pytest.mark.parametrize(
    ("changed", "actions", "refused"),
    [
        (sample("two"), ["update", "replace"], "update"),
        (sample("two"), "replace", None),
        (sample("two", update_replace=True), "replace", "replace"),
        (value(1), "replace", "replace"),
        (sample(), ["update", "replace"], None),
    ],
)
def test_a_restricted_action_fails_the_update_and_leaves_the_resource_alone(simulation, changed, actions, refused):
    simulation.install(hot({"a": sample()}))
    before, template = simulation.records["a"], restricted({"a": changed}, actions)
    foreseen, run = simulation.propose(template).restriction, simulation.update(template)
    if refused is None:
        assert (foreseen, run.status) == (None, "succeeded")
        return
    cause, after = f"{refused} is restricted for resource.", simulation.records["a"]
    assert foreseen.endswith(cause)
    assert run.failure.reason == f"ResourceActionRestricted: resources.a: {cause}"
    assert (after.status, after.physical_id, after.attributes) == (before.status, before.physical_id, before.attributes)
    assert simulation.update(hot({"a": changed})).status == "succeeded"


def test_a_restricted_update_of_a_group_covers_its_members(simulation):
    def stack(text):
        return restricted({"a": resource("OS::Heat::ResourceGroup", resource_def=sample(text))}, "update")

    simulation.install(stack("one"))
    assert "resources.a.resources.0: update is restricted" in simulation.update(stack("two")).failure.reason


@pytest.mark.parametrize("workflow", ["update", "heal"])
def test_what_is_marked_unhealthy_is_replaced_once(simulation, workflow):
    template = hot({"inner": {"type": "n.yaml"}, "other": server()}, files={"n.yaml": hot({"machine": server()})})
    simulation.install(template)
    before = {name: each.physical_id for name, each in simulation.records.items()}
    mark(simulation, "other")
    mark(simulation, "other", is_unhealthy=False)
    mark(simulation, "inner")
    assert simulation.plan(template)["inner/machine"].causes == ("marked unhealthy",)
    assert simulation.run("check").status == "failed"
    assert simulation.run(workflow).status == "succeeded"
    assert [name for name, each in simulation.records.items() if each.physical_id != before[name]] == ["inner/machine"]
    assert (simulation.plan(template), len(simulation.ec2.alive)) == ({}, 2)


def test_a_marked_node_with_scripts_is_reinstalled(simulation):
    template = blueprint({"app": node(create=shell("true"), delete=shell("true"))})
    simulation.install(template)
    mark(simulation, *simulation.records)
    simulation.start("update")
    with pytest.raises(Busy):
        mark(simulation, *simulation.records)
    simulation.settle()
    assert [entry[2] for entry in simulation.trace if entry[0] == "ended"] == ["create", "delete", "create"]
    assert simulation.plan(template) == {}


def test_a_group_is_updated_when_its_members_change(simulation):
    def stack(count):
        group = resource("OS::Heat::ResourceGroup", count=count, resource_def=value(1))
        return hot({"shrunk": group, "same": resource("OS::Heat::ResourceGroup", resource_def=value(1))})

    simulation.install(stack(2))
    simulation.update(stack(1))
    assert [simulation.records[name].status for name in ("shrunk", "same")] == ["UPDATE_COMPLETE", "CREATE_COMPLETE"]


@pytest.mark.parametrize(("is_cancelled_again", "status"), [(False, "CREATE_COMPLETE"), (True, "CREATE_FAILED")])
def test_a_cancel_without_rollback_lets_what_has_begun_finish(simulation, is_cancelled_again, status):
    simulation.create(hot({"a": sample(wait_secs=500), "b": sample() | {"depends_on": "a"}}))
    simulation.start("install")
    reach(simulation, "a", "CREATE_IN_PROGRESS")
    cancel.request(simulation.cloud.store, simulation.stack, simulation.stack.run, force=False, lets_finish=True)
    if is_cancelled_again:
        simulation.cancel()
    assert simulation.settle().status == "cancelled"
    assert [each.status for each in simulation.records.values()] == [status, "INIT_COMPLETE"]


@pytest.mark.parametrize("turns", range(0, 40, 3))
def test_an_update_supersedes_a_running_install_at_any_point(simulation, turns):
    simulation.create(hot({"machine": server(), "stuck": sample(wait_secs=-1), "old": server()}))
    simulation.start("install", rollback=True)
    simulation.proceed(turns)
    wanted = hot({"machine": server(), "stuck": sample("two"), "new": value(1)})
    with pytest.raises(Busy):
        simulation.start_update(wanted)
    assert simulation.update(wanted, supersedes=True).status == "succeeded"
    assert (simulation.stack.status, len(simulation.ec2.alive)) == ("UPDATE_COMPLETE", 1)
    assert simulation.states == dict.fromkeys(("machine", "new", "stuck"), "started")
    ends = [each.status for each in simulation.cloud.store.events.read(simulation.stack) if not each.instance]
    assert list(filter(None, ends)) == ["CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS", "UPDATE_COMPLETE"]


def test_a_superseding_update_that_fails_goes_back_to_what_last_stood(simulation):
    simulation.install(hot({"a": sample()}))
    simulation.start_update(hot({"a": sample("two", wait_secs=-1), "b": server()}))
    reach(simulation, "a", "UPDATE_IN_PROGRESS")
    simulation.update(hot({"a": sample("three", fail=True)}), supersedes=True, rollback=True)
    assert (simulation.stack.status, simulation.records["a"].attributes) == ("ROLLBACK_COMPLETE", {"output": "one"})
    assert (list(simulation.records), simulation.ec2.alive) == (["a"], [])
