import pytest

from stackstep.engine.stacks import marking, updating
from stackstep.model.definition import Scale
from stackstep.model.errors import InvalidInput
from stackstep.model.scaling import new_size
from tests.support.blueprints import blueprint, node, shell
from tests.support.scaling import call, group, members, policy, scales, scaling_stack, url_of
from tests.support.simulation import HttpError
from tests.support.templates import compiled, hot, ref, resource, server, value

STRING = resource("OS::Heat::RandomString")


@pytest.mark.parametrize(
    ("size", "kind", "amount", "step", "expected"),
    [
        (3, "change_in_capacity", 2, None, 5),
        (3, "change_in_capacity", -9, None, 1),
        (3, "exact_capacity", 50, None, 20),
        (3, "percent_change_in_capacity", 10, None, 4),
        (3, "percent_change_in_capacity", -10, None, 2),
        (10, "percent_change_in_capacity", 27, None, 12),
        (10, "percent_change_in_capacity", -27, None, 8),
        (10, "percent_change_in_capacity", 10, 3, 13),
        (10, "percent_change_in_capacity", -10, 3, 7),
    ],
)
def test_the_new_size(size, kind, amount, step, expected):
    properties = {"adjustment_type": kind, "scaling_adjustment": amount, "min_adjustment_step": step}
    assert new_size(Scale(None, None, size, lowest=1, highest=20), properties) == expected


def test_each_call_counts_without_a_cooldown_and_the_oldest_go_first(simulation):
    simulation.install(scaling_stack())
    call(simulation, "up", times=5)
    simulation.settle()
    assert (members(simulation), len(simulation.ec2.alive), len(scales(simulation))) == ([0, 1, 2, 3], 4, 3)
    assert "has the size 4, which is as far as this policy takes it" in simulation.events("progress")[-1].message
    call(simulation, "down", times=2)
    call(simulation, "up")
    assert simulation.settle().started_by == "the policy up"
    assert (members(simulation), simulation.outputs) == ([2, 3, 4], {"size": 3})
    url = url_of(simulation, "up")
    simulation.run("uninstall", remove=True)
    assert simulation.leftovers() == []
    with pytest.raises(HttpError, match="403"):
        simulation.request(url, {})


def take_calls(simulation):
    """Unlike `settle`, this does not wait out the look that backs up a workflow's end, and so the cooldown too."""
    simulation.proceed(10_000, until=lambda: not simulation.cloud.store.scaling.get(simulation.stack_id).calls)


def test_a_burst_scales_once_within_a_cooldown(simulation):
    simulation.install(scaling_stack(cooldown=120))
    call(simulation, "up", times=20)
    take_calls(simulation)
    call(simulation, "down")  # the cooldown is the group's, whichever policy began it
    take_calls(simulation)
    assert members(simulation) == [0, 1]
    assert sum("in its cooldown" in event.message for event in simulation.events("progress")) == 20
    simulation.now += 120
    call(simulation, "down")
    simulation.settle()
    assert members(simulation) == [1]


def test_a_groups_own_cooldown_begins_at_its_create(simulation):
    simulation.install(scaling_stack(group(cooldown=60)))
    for wait, expected in ((0, [0]), (60, [0, 1]), (30, [0, 1])):
        simulation.now += wait
        call(simulation, "up")
        take_calls(simulation)
        assert members(simulation) == expected


def test_a_call_that_meets_a_busy_stack_scales_afterwards(simulation):
    simulation.install(scaling_stack(cooldown=60))
    simulation.start_update(scaling_stack(cooldown=60, slow=resource("OS::Heat::Delay", min_wait=1000)))
    call(simulation, "up")
    simulation.settle()
    [update, scale] = simulation.cloud.store.stacks.runs(simulation.stack)[1:]
    assert (members(simulation), "slow" in simulation.records) == ([0, 1], True)
    assert 0 < scale.started_at - update.ended_at < 1


def test_an_update_keeps_the_size_within_its_limits_unless_it_asks_for_another(simulation):
    simulation.install(scaling_stack(group(desired_capacity=2)))
    call(simulation, "up", times=2)
    simulation.settle()
    assert simulation.plan(scaling_stack(group(desired_capacity=2))) == {}
    for settings, expected in (
        ({"desired_capacity": 2, "max_size": 3}, [1, 2, 3]),
        ({"min_size": 0}, [1, 2, 3]),
        ({"desired_capacity": 1}, [3]),
        ({"min_size": 2}, [3, 4]),
    ):
        simulation.update(scaling_stack(group(**settings)))
        assert members(simulation) == expected
        assert len(simulation.ec2.alive) == len(expected)


def test_a_failed_scale_out_leaves_nothing_and_the_next_call_works(simulation):
    member = hot({"disk": resource("OS::Cinder::Volume", size=1), "machine": server(depends_on=["disk"])})
    simulation.install(
        scaling_stack(group({"type": "member.yaml"}), two=policy(2)) | {"files": {"member.yaml": member}}
    )
    before = simulation.ec2.picture()
    simulation.ec2.refuses = lambda tags: tags["stackstep:node"] == "web/2/machine"
    call(simulation, "two")
    simulation.settle()
    assert (simulation.stack.status, members(simulation)) == ("ROLLBACK_COMPLETE", [0])
    assert simulation.ec2.picture() == before
    call(simulation, "up")
    assert simulation.settle().status == "succeeded"


def test_a_policy_replaces_nothing_that_is_healthy(simulation):
    refs = {"list_join": [",", {"get_attr": ["web", "refs"]}]}
    template = scaling_stack(proxy=server(user_data=refs), listed=value(refs))
    simulation.install(template)
    proxy = simulation.records["proxy"].physical_id
    call(simulation, "up")
    simulation.settle()
    assert simulation.records["proxy"].physical_id == proxy
    assert simulation.records["listed"].attributes["value"].count(",") == 1
    assert "proxy still holds" in simulation.events("warning")[-1].message
    assert simulation.plan(template)["proxy"].action == "replace"


def test_new_members_come_at_once_and_an_update_goes_in_batches(simulation):
    def stack(text):
        member = resource("OS::Heat::TestResource", value=text, wait_secs=100)
        return scaling_stack(group(member, rolling_updates={"max_batch_size": 2, "pause_time": 10}), all=policy(9))

    simulation.install(stack("old"))
    call(simulation, "all")
    scale, update = simulation.settle(), simulation.update(stack("new"))
    assert [round(run.ended_at - run.started_at, -1) for run in (scale, update)] == [100, 210]


def test_an_unhealthy_member_goes_before_the_oldest(simulation):
    simulation.install(scaling_stack(group(desired_capacity=3)))
    marking.mark(simulation.cloud.store, simulation.stack, "web/1", is_unhealthy=True)
    call(simulation, "down")
    simulation.settle()
    assert members(simulation) == [0, 2]


@pytest.mark.parametrize("obstacle", ["suspended", "protected"])
def test_a_stack_that_cannot_scale_says_why(simulation, obstacle):
    simulation.install(scaling_stack(group(desired_capacity=2)))
    if obstacle == "suspended":
        simulation.run("suspend")
    else:
        updating.protect(simulation.cloud.store, simulation.stack, is_on=True)
    call(simulation, "down")
    simulation.settle()
    assert members(simulation) == [0, 1]
    assert obstacle[:7] in simulation.events("warning")[-1].message.lower()


def test_attributes_follow_the_members_by_age(simulation):
    reads = {
        "list": ["web", "outputs_list", "value"],
        "map": ["web", "outputs", "value"],
        "oldest": ["web", "resource.0.value"],
        "ids": ["web", "refs_map"],
        "copies": ["copies", "refs"],
    }
    copies = resource("OS::Heat::ResourceGroup", count={"get_attr": ["web", "current_size"]}, resource_def=STRING)
    template = scaling_stack(group(STRING, desired_capacity=3), copies=copies)
    simulation.install(template | {"outputs": {name: {"value": {"get_attr": path}} for name, path in reads.items()}})
    first = simulation.outputs["list"]
    call(simulation, "down")
    simulation.settle()
    found = simulation.outputs
    assert (found["list"], found["map"], found["oldest"]) == (first[1:], {"1": first[1], "2": first[2]}, first[1])
    assert (list(found["ids"]), len(found["copies"])) == (["1", "2"], 2)


def test_a_group_in_a_nested_template_scales_from_nothing(simulation):
    inner = hot({"web": group(STRING, min_size=0), "up": policy(1)})
    simulation.install(hot({"tier": {"type": "tier.yaml"}}, files={"tier.yaml": inner}))
    call(simulation, "tier/up")
    simulation.settle()
    assert simulation.states["tier/web/0"] == "started"


def test_a_blueprints_scaling_group_has_a_policy(simulation):
    def scaler(amount):
        return node(kind="OS::Heat::ScalingPolicy", properties=policy(amount, target="web")["properties"])

    limits = {"default_instances": 2, "min_instances": 1, "max_instances": 3}
    simulation.install(
        blueprint(
            {"app": node(create=shell("true"), delete=shell("true")), "up": scaler(5), "down": scaler(-1)},
            groups={"web": {"members": ["app"]}},
            policies={"size": {"type": "cloudify.policies.scaling", "targets": ["web"], "properties": limits}},
        )
    )
    call(simulation, "up")
    call(simulation, "down")
    simulation.settle()
    assert members(simulation) == [2, 3]
    assert [entry[2] for entry in simulation.trace if entry[0] == "ended"] == ["create"] * 3 + ["delete"]


@pytest.mark.parametrize(
    ("resources", "cause"),
    [
        ({"web": group(min_size=5)}, "min_size: It is 5, which is more than max_size"),
        ({"web": group(desired_capacity=0)}, "not between min_size and max_size"),
        ({"web": group(server(flavour="big"), min_size=0)}, "Unknown property 'flavour'"),
        ({"web": group(max_size={"get_attr": ["v", "value"]}), "v": value(1)}, "cannot depend on a value"),
        ({"web": group(), "up": policy(1, target=ref("v")), "v": value(1)}, "Unknown group that scales 'v'"),
        ({"web": group(), "up": policy(1, min_adjustment_step=2)}, "goes only with"),
        ({"web": group(), "up": policy(1.5)}, "Only a percentage"),
    ],
)
def test_mistakes_are_refused_at_once(resources, cause):
    with pytest.raises(InvalidInput, match=cause):
        compiled(hot(resources))


def test_an_update_that_shrinks_a_group_drops_an_unhealthy_member_before_the_oldest(simulation):
    simulation.install(scaling_stack(group(STRING, desired_capacity=3)))
    marking.mark(simulation.cloud.store, simulation.stack, "web/1", is_unhealthy=True)
    changes = simulation.plan(scaling_stack(group(STRING, desired_capacity=2)))
    assert {name: change.action for name, change in changes.items()} == {"web/1": "delete"}


def test_a_scale_in_takes_back_a_cancelled_scale_out(simulation):
    simulation.install(scaling_stack(group(resource("OS::Heat::Delay", min_wait=500))))
    call(simulation, "up")
    simulation.proceed(
        500, until=lambda: "web/1" in simulation.records and simulation.records["web/1"].progress.waiting
    )
    simulation.cancel()
    assert simulation.settle().status == "cancelled"
    call(simulation, "down")
    assert simulation.settle().status == "succeeded"
    assert members(simulation) == [0] and "web/1" not in simulation.records


def test_a_groups_mistake_is_not_blamed_on_its_policies():
    with pytest.raises(InvalidInput) as refusal:
        compiled(scaling_stack(group(STRING, max_size=0)))
    assert len(refusal.value.problems) == 1
