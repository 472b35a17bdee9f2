"""Seeded schedules of faults through many short scripts, which runners claim and report together."""

import collections

import pytest

from stackstep.model.lifecycle import State
from stackstep.model.run import Request, Status
from tests.core.engine.test_faults import check_notifications, see_through
from tests.support.blueprints import blueprint, link, node, python
from tests.support.hostile import HostileSimulation
from tests.support.schedules import schedules
from tests.support.simulation import Wait

SCRIPT = python("pass")
NODES = {
    "base": node(),
    "many": node(link("base", establish=SCRIPT), count=10, create=SCRIPT, start=SCRIPT, delete=SCRIPT),
    "value": node("many", kind="OS::Heat::Value", properties={"value": 1}),
    "last": node("value", count=4, create=SCRIPT),
}


def counting(simulation):
    """Each script adds one to a runtime property of its last instance. Some fail once, or kill their runner."""
    troubled = set()

    def script(job):
        name, subject = simulation.name_of(job), job["instances"][-1]
        if name not in troubled and simulation.random.random() < 0.05:
            troubled.add(name)
            return simulation.random.choice([None, {"ending": "failed"}])
        key = job["operation"].rpartition(".")[2]
        _, count, version = next((each for each in subject["entries"] if each[0] == key), (key, 0, ""))
        return {
            "ending": "done",
            "changes": [{"instance": subject["id"], "key": key, "version": version, "value": count + 1}],
        }

    return script


def cancel_soon(simulation):
    yield Wait(simulation.now + simulation.random.uniform(0, 15))
    simulation.cancel()


@pytest.mark.parametrize("seed", schedules(16, quick=8))
def test_each_scripts_changes_count_once_and_in_order(seed):
    with HostileSimulation(seed) as simulation:
        simulation.create(blueprint(NODES))
        simulation.script, simulation.odds = counting(simulation), simulation.random.choice([0.003, 0.01, 0.02])
        if seed % 2:
            simulation.start("install")
            simulation.spawn("operator", cancel_soon(simulation))
            simulation.follow()
        in_doubt = {name for _, name, *_ in simulation.trace} | {each.instance for each in simulation.events("warning")}
        if not seed % 2 or simulation.stack.last.status is not Status.SUCCEEDED:
            see_through(simulation, Request("retry" if seed % 2 else "install"))
        records, counts = simulation.records, collections.defaultdict(list)
        for name, written in simulation.cloud.store.properties.all(simulation.stack_id).items():
            # A retry cleans up after a create that may have been cut off, and after no other.
            assert not written.pop("delete", None) or name in in_doubt
            counts[records[name].node].append(written)
        assert counts == {
            "base": [{"establish": 10}],
            "many": [{"create": 1, "start": 1}] * 10,
            "last": [{"create": 1}] * 4,
        }
        assert {each.state for each in records.values()} == {State.STARTED}
        order = [records[name].node for _, name, *_ in simulation.trace]
        assert order == sorted(order, reverse=True)
        check_notifications(simulation)
        see_through(simulation, Request("uninstall", remove=True))
        assert simulation.leftovers(may_expire=True) == []
