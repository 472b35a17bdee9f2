"""Seeded schedules of faults, through hooks, calls to policies and alarms."""

import contextlib
import functools

import pytest

from stackstep.engine.hooks import waits
from stackstep.engine.runs import lock
from stackstep.model.definition import HOOKS
from stackstep.model.errors import InvalidInput
from stackstep.model.run import Request
from tests.core.engine.test_faults import see_through
from tests.support.hostile import HostileSimulation
from tests.support.scaling import alarm, alarm_event, group, members, scales, scaling_stack, url_of
from tests.support.schedules import schedules
from tests.support.simulation import Wait, sources
from tests.support.templates import resource, value


def approver(simulation, cleared):
    """Clears each hook a while after it shows, and checks that nothing has gone past one."""
    while True:
        yield Wait(simulation.now + simulation.random.uniform(1, 40))
        stack, records = yield from simulation.persist(lambda: (simulation.stack, simulation.records))
        if stack.run is None:
            return
        for name, each in records.items():
            assert not (name.startswith("web/") and each.exists) or (name, "pre-create") in cleared
        for hook in waits.awaited(stack, records.values()):
            cleared.add((hook.owner, hook.name))
            with contextlib.suppress(InvalidInput):  # its run has ended meanwhile
                yield from simulation.persist(
                    functools.partial(waits.clear, simulation.cloud.store, stack, records[hook.owner], hook.name)
                )


@pytest.mark.parametrize("seed", schedules(10, quick=8))
def test_no_call_is_lost_or_taken_twice_and_an_alarm_goes_on(seed):
    def stack(**more):
        return scaling_stack(group(max_size=10), cooldown=seed % 2 * 600, low=alarm("down"), **more)

    with HostileSimulation(seed) as simulation:
        simulation.install(stack())
        url, simulation.odds = url_of(simulation, "up"), simulation.random.choice([0.003, 0.01, 0.02])

        def caller():
            yield Wait(simulation.now + simulation.random.uniform(0, 60))
            yield from simulation.ask(url, {})

        simulation.start_update(stack(slow=resource("OS::Heat::Delay", min_wait=30)))
        for _ in range(4):
            simulation.spawn("caller", caller())
        simulation.follow()
        queue = simulation.cloud.store.scaling.get(simulation.stack_id)
        assert queue.calls == []
        assert queue.last_number >= 4  # a caller that got no answer has called again
        taken = 1 if seed % 2 else min(queue.last_number, 9)  # a group of one has room for nine more
        assert [run.status for run in scales(simulation)] == ["succeeded"] * taken
        assert len(members(simulation)) == len(simulation.ec2.alive) == len(scales(simulation)) + 1

        newest, event = members(simulation)[-1], alarm_event(simulation, "low", "ALARM")
        simulation.spawn("EventBridge", deliver(simulation, event))
        simulation.follow()
        assert (members(simulation), len(simulation.ec2.alive)) == ([newest], 1)
        see_through(simulation, Request("uninstall", remove=True))
        assert simulation.leftovers(may_expire=True) == []


def deliver(simulation, event):
    yield from simulation.persist(lambda: simulation.call_engine(event))


# In 137 one task loses six executions, over several of its steps.
@pytest.mark.parametrize("seed", sorted({*schedules(6, quick=8), 137}))
def test_nothing_passes_a_hook_unasked_and_no_approval_is_lost(seed):
    def stack(size):
        entries = {"web": {"*": {"hooks": list(HOOKS)}, "hooks": "pre-update"}, "v": {"hooks": list(HOOKS)}}
        template = scaling_stack(group(desired_capacity=size), v=value(size))
        return template | {"environment": {"resource_registry": {"resources": entries}}}

    with HostileSimulation(seed) as simulation:
        simulation.create(stack(2))
        simulation.odds, cleared = simulation.random.choice([0.003, 0.01, 0.02]), set()
        for request, files in (
            (Request("install"), None),
            (Request("update"), sources(stack(3))),
            (Request("uninstall", remove=True), None),
        ):
            lock.start(simulation.cloud, simulation.stack, request, files)
            simulation.spawn("approver", approver(simulation, cleared))
            assert simulation.follow().status == "succeeded", simulation.stack.last.failure
        assert cleared == {
            *((name, hook) for name in ("v", "web/0", "web/1", "web/2") for hook in HOOKS if "update" not in hook),
            *((name, "pre-update") for name in ("v", "web", "web/0", "web/1")),
            ("v", "post-update"),
        }
        assert simulation.leftovers(may_expire=True) == []
