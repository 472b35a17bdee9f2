"""Random stacks, edits, moves and workflows, with faults: a run does what its plan said, and loses nothing else."""

import functools
import os
import re

import pytest

from stackstep.model.errors import Conflict, InvalidInput
from stackstep.model.run import Status
from stackstep.model.traits import Trait
from stackstep.resources.registry import CATALOG
from tests.support.random_stacks import Choices, World, fresh, random_blueprint, random_template, remove, with_names
from tests.support.simulation import Simulation

SEEDS = range(int(os.environ.get("SEEDS", "24")))
VALUABLE = ("i-", "vol-", "eipalloc-")
REMAKING = ("replace", "reinstall", "restore")


def nodes_of(template):
    return template.get("resources") or template.get("node_templates") or {}


class Trial:
    """One stack's life. It sees what exists through EC2 and the scripts, and trusts no record of the run."""

    def __init__(self, simulation, make, seed):
        self.simulation, self.world, self._make, self._seed = simulation, World(simulation, seed), make, seed
        self.dice, self.names, self._variant = self.world.dice, {}, 0
        simulation.install(make(Choices(seed, 0)))

    def update(self):
        self._variant += self.dice.choice([0, 1, 1])
        edited = self._make(Choices(self._seed, self._variant))
        names = self._other_names(edited)
        wanted, present = with_names(edited, names), self.simulation.definition.nodes
        pairs = ((self.names.get(name, name), names.get(name, name)) for name in nodes_of(edited))
        moves = {old: new for old, new in pairs if old != new and old in present}
        parameters = {"reinstall_on_failure": self.dice.random() < 0.3}
        self._run("update", parameters, wanted, moves=moves, rollback=self.dice.random() < 0.5)
        last = self.simulation.stack.last
        if last.request.revise and self.simulation.stack.revision == last.request.revise.wanted != self._revision:
            self.names = names

    def scale(self):
        only_one = self.names.get("v", "v")  # others read it with get_attribute
        if scales := sorted(self.simulation.definition.scales.keys() - {only_one}):
            self._run("scale", {"scalable_entity_name": self.dice.choice(scales), "delta": self.dice.choice([1, -1])})

    def heal(self):
        if machines := sorted(each.id for each in self.simulation.ec2.alive):
            self.simulation.ec2.terminate_instances(InstanceIds=[self.dice.choice(machines)])
        self._run("heal", {"allow_data_loss": self.dice.random() < 0.5})

    def reinstall(self):
        if instances := sorted(self.simulation.definition.instances):
            self._run("reinstall", {"node_instance_ids": [self.dice.choice(instances)]})

    def retry(self):
        self._run("retry", {})

    def _other_names(self, edited):
        """Some get a new name, and two may swap theirs."""
        names, own = dict(self.names), sorted(nodes_of(edited))
        for name in own:
            if self.dice.random() < 0.25:
                names[name] = f"{name}{self.dice.randrange(1000)}"
        if len(own) > 1 and self.dice.random() < 0.3:
            first, second = self.dice.sample(own, 2)
            names[first], names[second] = names.get(second, second), names.get(first, first)
        return names

    def _run(self, workflow, parameters, files=None, **request):
        simulation, world = self.simulation, self.world
        self._revision = simulation.stack.revision
        try:
            plan = simulation.dry_run(workflow, parameters, files, **request)
        except (Conflict, InvalidInput):
            return
        before, objects, installed = self._records(), self._valuables(), self._installed()
        simulation.trace, world.has_failed, world.odds = [], False, self.dice.choice([0, 0, 0.3])
        if files:
            start = functools.partial(simulation.start_update, files, parameters, digest=plan["digest"], **request)
        else:
            start = functools.partial(simulation.start, workflow, parameters, digest=plan["digest"])
        if plan["refusal"]:
            with pytest.raises(Conflict, match=re.escape(plan["refusal"])):
                start()
            return
        start()
        first_ids = {name: simulation.definition.origins.of(name) for name in self._named_in(plan)}
        if world.odds and self.dice.random() < 0.3:
            simulation.proceed(self.dice.randint(0, 50))
            simulation.cancel()
        last, world.odds = simulation.settle(), 0

        listed = {each["physical_id"] for each in plan["losses"]}
        assert objects - self._valuables() <= listed, plan["losses"]
        wiped = {instance for _, instance, operation, _ in simulation.trace if operation == "delete"}
        assert wiped & installed <= {each["instance"] for each in plan["losses"]}
        if last.status is Status.SUCCEEDED and not world.has_failed:
            changes = (each for each in plan["changes"] if each["change"] != "move" and not each["contingent"])
            self._check_deeds([(first_ids[each["instance"]], each) for each in changes], before, wiped)

    def _check_deeds(self, changes, before, wiped):
        after, planned = self._records(), dict(reversed(changes))
        for name in before.keys() | after.keys():
            old, new, change = before.get(name), after.get(name), planned.get(name, {"change": "keep", "certain": True})
            if not (old and new):
                assert change["change"] == ("create" if new else "delete"), name
            elif old.state == "started" and (old.incarnation != new.incarnation or name in wiped):
                # To point a link at another server is to make it anew.
                assert change["change"] in REMAKING or (
                    change["change"] == "update" and Trait.LINK in CATALOG[old.type].traits
                ), name
            elif old.state == "started":
                assert old.physical_id == new.physical_id or change["change"] == "update", name
                assert change["change"] not in REMAKING or not change["certain"], name

    @staticmethod
    def _named_in(plan):
        return {each["instance"] for each in plan["changes"]}

    def _records(self):
        return {record.first_id: record for record in self.simulation.records.values() if record.exists}

    def _valuables(self):
        """What is half made has served nobody yet."""
        records = [record for record in self.simulation.records.values() if record.state != "started"]
        found = (*(each.id for each in self.simulation.ec2.alive), *self.simulation.ec2.objects)
        return {each for each in found if each.startswith(VALUABLE)} - {each.physical_id for each in records}

    def _installed(self):
        return {name for name, record in self.simulation.records.items() if record.state == "started"}


@pytest.mark.parametrize("make", [random_template, random_blueprint])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_does_what_its_plan_said_and_loses_nothing_else(make, seed):
    with Simulation(seed) as simulation:
        trial = Trial(simulation, make, seed)
        for _ in range(5):
            if simulation.stack.status.endswith("_FAILED"):
                trial.dice.choice([trial.retry, trial.update])()
            else:
                trial.dice.choice(
                    [trial.update, trial.update, trial.update, trial.scale, trial.heal, trial.reinstall]
                )()
        remove(trial.world)


@pytest.mark.parametrize("make", [random_template, random_blueprint])
@pytest.mark.parametrize("seed", SEEDS)
def test_moving_everything_changes_nothing_and_later_edits_still_end_where_a_fresh_install_does(make, seed):
    first, second = (make(Choices(seed, variant)) for variant in range(2))
    names = {name: f"new_{name}" for name in (*nodes_of(first), *nodes_of(second))}
    moves = {name: names[name] for name in nodes_of(first)}
    expected = fresh(with_names(second, names))
    with Simulation(seed) as simulation:
        world = World(simulation, seed)
        simulation.install(first)
        made, simulation.trace = sorted(record.physical_id for record in simulation.records.values()), []
        plan = simulation.dry_run("update", {}, with_names(first, names), moves=moves)
        assert {each["change"] for each in plan["changes"]} <= {"move"} and not plan["questions"]
        assert simulation.update(with_names(first, names), moves=moves).status is Status.SUCCEEDED
        assert (sorted(record.physical_id for record in simulation.records.values()), simulation.trace) == (made, [])
        assert simulation.preview(with_names(first, names))["changes"] == []
        assert simulation.update(with_names(second, names)).status is Status.SUCCEEDED, simulation.stack.reason
        assert world.picture() == expected
        remove(world)
