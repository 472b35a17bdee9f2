import pytest

from stackstep.engine.stacks import registry
from stackstep.model.errors import Conflict
from stackstep.model.signing import Grant
from tests.support.blueprints import node
from tests.support.plugins import add_plugin, task, using


def test_a_stack_keeps_its_version_until_its_import_rules_that_out(simulation):
    store, versions = simulation.cloud.store, []
    simulation.script = lambda job: versions.append(job["plugin"]["package_version"]) or {"ending": "done"}
    first = add_plugin(store)
    simulation.install(using("plugin:probe-plugin"))
    second = add_plugin(store, "2.0", b"another")
    assert simulation.plan(using("plugin:probe-plugin")) == {}
    simulation.update(using("plugin:probe-plugin"))
    simulation.run("scale", {"scalable_entity_name": "thing"})
    assert versions == ["1.0", "1.0"]
    with pytest.raises(Conflict, match="in use by shop"):
        registry.remove_plugin(store, store.plugins.get(first.name, "1.0"))
    with pytest.raises(Conflict, match="another package_version"):
        add_plugin(store, "1.0", b"edited")

    assert simulation.plan(using("plugin:probe-plugin?version=2.0")) == {}
    simulation.update(using("plugin:probe-plugin?version=2.0"))
    registry.remove_plugin(store, store.plugins.get(first.name, "1.0"))
    assert not first.objects & simulation.bucket.objects.keys() and second.objects <= simulation.bucket.objects.keys()
    simulation.run("uninstall", remove=True)
    assert store.plugins.get(first.name, "2.0").users == {}


def test_a_removal_does_not_pass_a_stack_that_has_just_enlisted(simulation):
    stale = add_plugin(simulation.cloud.store)
    simulation.create(using("plugin:probe-plugin"))
    with pytest.raises(Conflict, match="put to use meanwhile"):
        registry.remove_plugin(simulation.cloud.store, stale)


@pytest.mark.parametrize(
    ("operation", "has_begun", "runs"), [("create", True, 1), ("create", False, 2), ("delete", True, 2)]
)
def test_a_lost_runners_task_runs_again_only_if_it_cannot_have_made_anything(simulation, operation, has_begun, runs):
    store, jobs = simulation.cloud.store, []

    def die_once(job):
        jobs.append(job)
        if jobs[1:]:
            return {"ending": "done"}
        [slot] = [each for each in store.jobs.slots(simulation.stack_id) if each.job]
        if has_begun:
            url = store.signed_url(
                simulation.stack, Grant("POST", simulation.stack_id, "slot", f"{slot.number}.{slot.lease}")
            )
            change = {"instance": job["instances"][0]["id"], "key": "made", "value": "vpc-1"}
            simulation.request(url, {"do": "save", "runner": slot.runner, "job": job["id"], "changes": [change]})
        return None

    add_plugin(store)
    simulation.script = die_once
    simulation.create(using("plugin:probe-plugin", nodes={"n": node(**{operation: task("")})}))
    run = simulation.run("install")
    run = simulation.run("uninstall") if operation == "delete" else run
    assert (len(jobs), run.status) == (runs, "succeeded" if runs == 2 else "failed")
    if runs == 1:
        assert "runtime properties are kept: made." in run.failure.reason and "may exist" in run.failure.reason
        assert simulation.run("retry").status == "succeeded"
        assert jobs[1]["instances"][0]["entries"][0][:2] == ["made", "vpc-1"]
