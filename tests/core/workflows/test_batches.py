"""Stock workflows that reinstall or check, and changes in batches."""

import pytest

from tests.support.blueprints import blueprint, link, node, shell
from tests.support.simulation import DONE

SCRIPT = shell("true")


def farm(version="1", **more):
    create = shell("true", inputs={"version": version})
    nodes = {
        "web": node(count=5, create=create, delete=SCRIPT, **more),
        "balancer": node(link("web", establish=SCRIPT, unlink=SCRIPT), create=SCRIPT),
    }
    return blueprint(nodes)


def fewest_serving(simulation):
    serving, fewest = 5, 5
    for moment, _, operation, _ in simulation.trace:
        serving += {("began", "unlink"): -1, ("ended", "establish"): 1}.get((moment, operation), 0)
        fewest = min(fewest, serving)
    assert serving == 5
    return fewest


def began(simulation, operation):
    return [name for moment, name, each, _ in simulation.trace if (moment, each) == ("began", operation)]


@pytest.mark.parametrize(("size", "fewest"), [(None, 0), (1, 4), (2, 3)])
def test_reinstalls_go_in_batches_while_the_rest_stay_linked(simulation, size, fewest):
    simulation.install(farm())
    simulation.trace.clear()
    start = simulation.now
    assert simulation.update(farm("2"), {"max_batch_size": size, "pause_time": 100}).status == "succeeded"
    assert (fewest_serving(simulation), len(began(simulation, "create"))) == (fewest, 5)
    assert (simulation.now - start) // 100 == {None: 0, 1: 4, 2: 2}[size]
    assert simulation.plan(farm("2")) == {}


@pytest.mark.parametrize("more", [{}, {"update": SCRIPT}], ids=["reinstall", "in place"])
def test_a_batch_that_fails_spares_the_others_and_is_rolled_back(simulation, more):
    simulation.install(farm(**more))
    simulation.trace.clear()
    broken = {"update": shell("true", inputs={"version": "2"})} if more else {}
    simulation.script = lambda job: {"ending": "abort"} if job["inputs"].get("version") == "2" else DONE
    simulation.update(farm("2", **broken), {"max_batch_size": 2}, rollback=True)
    assert simulation.stack.status == "ROLLBACK_COMPLETE"
    assert len({*began(simulation, "create"), *began(simulation, "update")}) == 2
    assert fewest_serving(simulation) >= 3 and set(simulation.states.values()) == {"started"}


def test_updates_in_place_take_turns(simulation):
    simulation.install(farm(update=SCRIPT))
    simulation.trace.clear()
    assert simulation.update(farm("2", update=SCRIPT), {"max_batch_size": 1}).status == "succeeded"
    assert [each[0] for each in simulation.trace] == ["began", "ended"] * 5


def test_reinstall_takes_only_what_is_chosen_and_what_it_contains(simulation):
    nodes = {
        name: node(*links, create=SCRIPT) for name, links in (("a", ()), ("b", ()), ("in", [link("a", "contained_in")]))
    }
    simulation.install(blueprint(nodes))
    simulation.trace.clear()
    assert simulation.run("reinstall", {"node_ids": ["a"]}).status == "succeeded"
    assert [name.split("_")[0] for name in began(simulation, "create")] == ["a", "in"]


def test_checks_and_pull_run_their_operations_once(simulation):
    checked = node(link("b", check_drift=SCRIPT), check_drift=SCRIPT, pull=SCRIPT)
    checked["interfaces"]["cloudify.interfaces.validation"] = {"check_status": SCRIPT}
    simulation.install(blueprint({"a": checked, "b": node()}))
    simulation.script = lambda job: DONE | {"is_drift": True, "message": '{"size": 2}'}
    assert simulation.run("check_drift").status == "succeeded"
    assert [each.message for each in simulation.events("warning")] == ['It has drifted: {"size": 2}'] * 2
    simulation.script = lambda job: {"ending": "failed"} if "check" in job["operation"] else DONE
    simulation.trace.clear()
    assert [simulation.run(name).status for name in ("check_status", "check_drift", "pull")] == [
        "failed",
        "failed",
        "succeeded",
    ]
    assert len(simulation.trace) == 6
