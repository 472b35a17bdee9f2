"""Drift names exactly what was changed at random, and a repair clears it. `make faults` runs more seeds."""

import os

import pytest

from tests.support import meddling
from tests.support.on_moto import OnMoto
from tests.support.random_networks import RandomNetworks
from tests.support.schedules import schedules

SEEDS = range(int(os.environ.get("TOPOLOGIES", "2")))


def install(cloud):
    cloud.create(meddling.everything(), tags=meddling.TAGS)
    cloud.succeed(cloud.run("install"))


def meddle(cloud, share):
    chosen = [change for change in meddling.CHANGES if cloud.random.random() < share]
    cloud.random.shuffle(chosen)
    return set().union(*(change(cloud) for change in chosen))


@pytest.mark.parametrize(("seed", "share"), [(0, 1), *((seed + 1, 0.3) for seed in SEEDS)])
def test_drift_names_exactly_what_was_changed_and_a_repair_clears_it(seed, share):
    with OnMoto(seed) as cloud:
        install(cloud)
        assert cloud.drift() == {}
        expected, before, cloud.writes = meddle(cloud, share), cloud.ids, []
        assert cloud.drift().keys() == expected
        assert cloud.writes == []

        cloud.succeed(cloud.repair(yes=True))
        assert cloud.drift() == {}
        replaced = {name for name in before if before[name] != cloud.ids[name]}
        assert replaced == {name for name, _ in expected} & {"scratch", "apart", "topic"}
        assert cloud.plan(meddling.everything()) == {}


# In 37 a change set is executed twice.
@pytest.mark.parametrize("seed", sorted({*schedules(1, quick=2), 37}))
def test_lost_replies_and_repeats_change_neither_what_is_found_nor_its_repair(seed):
    with OnMoto(seed) as cloud:
        install(cloud)
        expected = meddle(cloud, 0.4)
        for workflow, parameters in (("drift", {}), ("heal", {"repair_drift": True, "allow_data_loss": True})):
            cloud.start(workflow, parameters)
            cloud.odds = 0.004
            cloud.succeed(cloud.follow())
            cloud.odds = 0
            found = [(name, each["property"]) for name, record in cloud.records.items() for each in record.meta.drift]
            assert sorted(found) == (sorted(expected) if workflow == "drift" else [])
        assert cloud.drift() == {}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_topology_that_nobody_has_touched_has_not_drifted(seed):
    with OnMoto(seed) as cloud:
        cloud.install(RandomNetworks(400 + seed).template)
        assert cloud.drift() == {}
        cloud.succeed(cloud.update(RandomNetworks(400 + seed, version=1).template))
        assert cloud.drift() == {}
