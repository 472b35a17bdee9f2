"""Random pairs of templates with random failures: update and retry end where a fresh install does."""

import os

import pytest

from stackstep.model.lifecycle import Action
from stackstep.model.run import Status
from tests.support.random_stacks import Choices, World, fresh, random_blueprint, random_template, remove, shaky_update
from tests.support.simulation import Simulation

SEEDS = range(int(os.environ.get("SEEDS", "24")))


@pytest.mark.parametrize("make", [random_template, random_blueprint])
@pytest.mark.parametrize("seed", SEEDS)
def test_update_then_retry_equals_a_fresh_install_and_the_plan_names_every_change(make, seed):
    first, second = (make(Choices(seed, variant)) for variant in range(2))
    expected = fresh(second)
    with Simulation(seed) as simulation:
        world = World(simulation, seed)
        simulation.install(first)
        before, plan, simulation.trace = simulation.records, simulation.plan(second), []
        if shaky_update(world, second).status is not Status.SUCCEEDED:
            assert simulation.run("retry").status is Status.SUCCEEDED, simulation.stack.reason
        assert world.picture() == expected
        after, scripted = simulation.records, {entry[1] for entry in simulation.trace}
        deleted = {entry[1] for entry in simulation.trace if entry[2] == "delete"}
        for name in before.keys() | after.keys():
            old, new, action = before.get(name), after.get(name), plan[name].action if name in plan else None
            if not (old and new):
                assert action is (Action.CREATE if new else Action.DELETE)
            elif old.meta.generation != new.meta.generation or name in deleted:
                assert action in (Action.REPLACE, Action.REINSTALL), name
            elif simulation.definition.node_of(name).computed is not None and old.updated_at != new.updated_at:
                assert any(each.startswith(f"{name}/") for each in plan), name  # a group's status sums up its members
            elif old.updated_at != new.updated_at or name in scripted:
                assert action, name
            else:
                assert not action or not plan[name].is_certain, name
        assert simulation.plan(second) == {}
        remove(world)


@pytest.mark.parametrize("make", [random_template, random_blueprint])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_failed_update_can_be_rolled_back_updated_again_or_removed(make, seed):
    templates = [make(Choices(seed, variant)) for variant in range(4)]
    expected = [fresh(template) for template in templates]
    with Simulation(seed) as simulation:
        world = World(simulation, seed)
        simulation.install(templates[0])
        settled = 0
        for number in (1, 2, 3):
            last = shaky_update(world, templates[number], rollback=world.dice.random() < 0.5)
            settled = number if simulation.stack.settled == last.request.revise.wanted else settled
            if last.cause and simulation.stack.status == "ROLLBACK_FAILED":
                simulation.run("retry")
            if simulation.stack.status.endswith("_COMPLETE"):
                assert world.picture() == expected[settled]
        if world.dice.random() < 0.5:
            assert simulation.update(templates[1]).status is Status.SUCCEEDED, simulation.stack.reason
            assert world.picture() == expected[1]
        remove(world)
