"""Checks tell the truth about EC2, and its delays and error codes do not fail a stack."""

import pytest

from stackstep.model.errors import InvalidInput
from stackstep.model.run import Status
from tests.support.fake_aws import error
from tests.support.templates import HANDLE, equipped_server, hot, ref, resource, server, waiter

EQUIPPED = hot(equipped_server())
CATALOG = "/stackstep/test/catalog"


def ids(simulation):
    return {name: record.physical_id for name, record in simulation.records.items()}


def refuse(simulation, operation, code, times=1, *, is_done=False):
    """Have EC2 answer the next calls with an error, perhaps after someone else has done the same thing."""
    original, refusals = getattr(simulation.ec2, operation), [code] * times

    def call(**request):
        if not refusals or request.get("DryRun"):
            return original(**request)
        if is_done:
            original(**request)
        raise error(refusals.pop())

    setattr(simulation.ec2, operation, call)
    return refusals


@pytest.mark.parametrize(("loosened", "blamed"), [("disk", "mount"), ("address", "route")])
def test_check_names_what_was_detached_and_heal_attaches_it_again(simulation, loosened, blamed):
    simulation.install(EQUIPPED)
    before = ids(simulation)
    detached = simulation.ec2.objects[before[loosened]]
    holder, detached.holder = detached.holder, None
    failure = simulation.run("check").failure
    assert (failure.instance, before[loosened] in failure.reason) == (blamed, True)
    assert simulation.run("heal").status is simulation.run("check").status is Status.SUCCEEDED
    assert (ids(simulation), detached.holder) == (before, holder)


@pytest.mark.parametrize(
    "lost",
    [
        resource("OS::Neutron::SecurityGroup"),
        resource("OS::Neutron::Port", network="private"),
        resource("OS::Neutron::FloatingIP", floating_network="public"),
    ],
)
def test_check_fails_for_what_was_deleted_and_heal_makes_it_again(simulation, lost):
    simulation.install(hot({"lost": lost}))
    simulation.ec2.objects.clear()
    assert simulation.run("check").failure.instance == "lost"
    assert simulation.run("heal").status is Status.SUCCEEDED
    assert list(simulation.ec2.objects) == [ids(simulation)["lost"]]


def test_down_stops_a_server_before_it_detaches_a_mounted_volume(simulation):
    simulation.install(EQUIPPED)
    [machine], states, detach = simulation.ec2.alive, [], simulation.ec2.detach_volume
    simulation.ec2.detach_volume = lambda **request: states.append(machine.states[0]) or detach(**request)
    assert simulation.run("uninstall", remove=True).status is Status.SUCCEEDED
    assert (states, simulation.leftovers()) == (["stopped"], [])


def test_a_server_that_stays_is_not_stopped_for_a_volume_that_goes(simulation):
    simulation.install(EQUIPPED)
    without = {name: each for name, each in equipped_server().items() if name != "mount"}
    assert simulation.update(hot(without)).status is Status.SUCCEEDED
    assert [machine.states for machine in simulation.ec2.alive] == [["running"]]


@pytest.mark.parametrize(
    ("operation", "code"),
    [
        ("run_instances", "InvalidNetworkInterfaceID.NotFound"),
        ("run_instances", "InvalidGroup.NotFound"),
        ("create_network_interface", "InvalidSecurityGroupID.NotFound"),
        ("authorize_security_group_ingress", "InvalidGroup.NotFound"),
        ("associate_address", "InvalidAllocationID.NotFound"),
        ("attach_volume", "InvalidVolume.NotFound"),
    ],
)
def test_what_was_just_made_may_be_unknown_to_ec2_for_a_while(simulation, operation, code):
    refusals = refuse(simulation, operation, code, times=4)
    simulation.install(EQUIPPED)
    assert refusals == []


def test_an_image_that_does_not_exist_fails_at_once(simulation):
    refusals = refuse(simulation, "run_instances", "InvalidAMIID.NotFound", times=2)
    simulation.create(hot({"server": server()}))
    assert (simulation.run("install").status, len(refusals)) == (Status.FAILED, 1)


@pytest.mark.parametrize(
    ("operation", "code"),
    [
        ("terminate_instances", "InvalidInstanceID.NotFound"),
        ("detach_volume", "IncorrectState"),
        ("detach_volume", "InvalidAttachment.NotFound"),
        ("disassociate_address", "InvalidAssociationID.NotFound"),
        ("delete_volume", "InvalidVolume.NotFound"),
        ("delete_security_group", "InvalidGroup.NotFound"),
        ("delete_network_interface", "UnauthorizedOperation"),
        ("release_address", "AuthFailure"),
    ],
)
def test_deleting_what_has_just_gone_is_done(simulation, operation, code):
    simulation.install(EQUIPPED)
    refusals = refuse(simulation, operation, code, is_done=True)
    assert simulation.run("uninstall", remove=True).status is Status.SUCCEEDED
    assert (refusals, simulation.leftovers()) == ([], [])


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (server(flavor="m1.large"), "'m1.large' is a retired EC2 type.*stackstep catalog set flavor m1.large"),
        (resource("OS::Neutron::Port", network="nowhere"), "catalog set network nowhere"),
        (resource("OS::Cinder::Volume", size=1, availability_zone="nowhere"), "catalog set zone nowhere"),
    ],
)
def test_a_plan_refuses_a_name_that_the_catalog_lacks(simulation, wrong, cause):
    simulation.install(hot())
    with pytest.raises(InvalidInput, match=cause):
        simulation.plan(hot({"wrong": wrong}))


def test_a_plan_notes_that_a_name_has_a_new_meaning_and_changes_nothing(simulation):
    template = hot({"web": server(flavor="large")})
    simulation.parameters.values[f"{CATALOG}/flavor/large"] = "t3.large"
    simulation.install(template)
    simulation.parameters.values[f"{CATALOG}/flavor/large"] = "m7i.large"
    plan = simulation.preview(template)
    assert plan["changes"] == []
    assert plan["warnings"] == [
        "The flavor 'large' now means m7i.large, and web was made with t3.large. It applies from the next replacement."
    ]


def test_a_failure_signal_keeps_the_console_of_its_sender(simulation):
    resources = {"handle": HANDLE, "a": server("SIGNAL"), "b": server("SIGNAL"), "waiter": waiter(depends_on="ab")}
    simulation.create(hot(resources, {"url": {"get_attr": ["handle", "endpoint"]}}))
    simulation.start("install")
    simulation.proceed(500, until=lambda: simulation.states.get("waiter") == "creating")
    simulation.request(simulation.outputs["url"], {"status": "FAILURE", "id": "b"}, "PUT")
    assert simulation.settle().status is Status.FAILED
    [kept] = simulation.events("evidence")
    assert kept.message.startswith("b is i-") and kept.message.endswith("Kernel panic")


@pytest.mark.parametrize(("wait_again", "warnings"), [(False, 1), (True, 0)])
def test_a_plan_warns_that_a_rolling_update_does_not_wait_for_signals(simulation, wait_again, warnings):
    def template(image):
        group = resource("OS::Heat::ResourceGroup", count=2, resource_def=server("SIGNAL", image=image))
        group["update_policy"] = {"rolling_update": {"max_batch_size": 1}}
        resources = {"handle": HANDLE, "group": group, "waiter": waiter(wait_again=wait_again)}
        return hot(resources, {"url": {"get_attr": ["handle", "endpoint"]}, "group": ref("group")})

    simulation.create(template("ami-0123456789abcdef0"))
    simulation.start("install")
    simulation.proceed(500, until=lambda: simulation.states.get("waiter") == "creating")
    simulation.request(simulation.outputs["url"], {}, "PUT")
    simulation.settle()
    plan = simulation.preview(template("ami-0123456789abcdef1"))
    assert sum("does not wait for new servers' signals" in warning for warning in plan["warnings"]) == warnings
