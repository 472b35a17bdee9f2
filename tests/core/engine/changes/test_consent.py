"""Consent is to one plan: what it asks about, when it is stale, and that a run loses nothing else."""

import ast
import json

import pytest

from stackstep.engine.stacks import marking, updating
from stackstep.model.errors import Conflict, StalePlan
from stackstep.model.run import ANY_HARMLESS_PLAN, Status
from stackstep.workflows.registry import WORKFLOWS
from tests.support.blueprints import blueprint, node, python
from tests.support.runtime import ROOT
from tests.support.templates import hot, resource, server, value

DISK = resource("OS::Cinder::Volume", size=1)
OTHER_IMAGE = "ami-0123456789abcdef1"


def lost(plan):
    return {each["instance"]: each["loses"] for each in plan["losses"]}


def group(count):
    return hot({"web": resource("OS::Heat::ResourceGroup", count=count, resource_def=server())})


@pytest.mark.parametrize(
    ("thing", "loses"),
    [
        (server(), ["machine"]),
        (DISK, ["data"]),
        (resource("OS::Neutron::FloatingIP"), ["address"]),
        (resource("OS::Heat::RandomString"), ["secret"]),
    ],
)
def test_a_deleted_thing_needs_consent_and_protection_refuses_it(simulation, thing, loses):
    simulation.install(hot({"it": thing, "note": value(1)}))
    plan = simulation.preview(hot({"note": value(1)}))
    assert (lost(plan), len(plan["questions"])) == ({"it": loses}, 1)
    updating.protect(simulation.cloud.store, simulation.stack, is_on=True)
    assert "is protected" in simulation.preview(hot({"note": value(1)}))["refusal"]
    assert simulation.preview(hot({"it": thing}))["refusal"] is None


def test_a_smaller_count_a_scale_in_and_down_name_their_own_losses(simulation):
    simulation.install(group(2))
    smaller, removal = simulation.preview(group(1)), simulation.dry_run("uninstall", remove=True)
    assert (lost(smaller), smaller["questions"]) == ({"web/1": ["machine"]}, [])
    assert (sorted(lost(removal)), removal["questions"]) == (["web/0", "web/1"], [])
    assert simulation.preview(hot({"other": value(1)}))["questions"] == ["This loses the machine of web/0, web/1."]


def test_a_reinstall_or_a_heal_of_data_needs_consent(simulation):
    simulation.install(hot({"data": DISK}))
    assert simulation.dry_run("reinstall")["questions"] == ["This loses the data of data."]
    marking.mark(simulation.cloud.store, simulation.stack, "data", is_unhealthy=True)
    assert simulation.dry_run("heal", {"allow_data_loss": True})["questions"] == ["This loses the data of data."]
    assert "is lost" not in simulation.run("heal").failure.reason


def test_a_left_out_input_needs_consent_only_if_that_changes_something(simulation):
    template = hot({"v": value({"get_param": "a"})}, parameters={"a": {"type": "string", "default": "open"}})
    simulation.create(template, a="closed")
    simulation.run("install")
    assert "The input a was left out" in simulation.preview(template)["questions"][0]
    simulation.create(template, "same", a="open")
    simulation.run("install")
    assert simulation.preview(template)["questions"] == []


def test_a_left_out_environment_needs_consent(simulation):
    template = hot({"v": value({"get_param": "a"})}, parameters={"a": {"type": "string", "default": "open"}})
    simulation.install(template | {"environment": {"parameter_defaults": {"a": "closed"}}})
    assert "The input a was left out" in simulation.preview(template)["questions"][0]


def test_a_new_retain_shows_in_the_plan_and_holds_for_what_it_replaces(simulation):
    simulation.install(hot({"web": server()}))
    [change] = simulation.preview(hot({"web": server() | {"deletion_policy": "Retain"}}))["changes"]
    assert change["values"] == [{"property": "deletion_policy", "old": "Delete", "new": "Retain"}]
    replacing = hot({"web": server(image=OTHER_IMAGE) | {"deletion_policy": "Retain"}})
    plan = simulation.preview(replacing)
    assert (plan["losses"], [each["instance"] for each in plan["kept"]]) == ([], ["web"])
    simulation.update(replacing, digest=plan["digest"])
    assert len(simulation.ec2.alive) == 2


@pytest.mark.parametrize("meanwhile", ["update", "mark", "other files"])
def test_a_stale_digest_is_refused_and_nothing_changes(simulation, meanwhile):
    simulation.install(hot({"web": server(), "note": value(1)}))
    wanted = hot({"web": server(), "note": value(2)})
    digest = simulation.preview(wanted)["digest"]
    if meanwhile == "update":
        simulation.update(hot({"web": server(), "note": value(1), "db": server()}))
    elif meanwhile == "mark":
        marking.mark(simulation.cloud.store, simulation.stack, "web", is_unhealthy=True)
    else:
        wanted = hot({"note": value(2)})
    before = simulation.stack.revision, simulation.stack.last.id
    with pytest.raises(StalePlan) as refusal:
        simulation.start_update(wanted, digest=digest)
    assert (refusal.value.code, simulation.stack.revision, simulation.stack.last.id) == ("stale_plan", *before)


def test_a_run_does_not_lose_what_its_plan_did_not_list(simulation):
    simulation.install(hot({"a": server(), "b": server()}))
    first, second = (simulation.records[name].physical_id for name in "ab")
    simulation.ec2.terminate_instances(InstanceIds=[first])
    plan = simulation.dry_run("heal")
    simulation.ec2.machines[second].states = ["stopped"]
    simulation.ec2.start_instances = lambda **request: simulation.ec2.terminate_instances(**request)
    run = simulation.run("heal", digest=plan["digest"])
    assert run.status is Status.FAILED and "which the plan did not list" in run.failure.reason
    assert simulation.records["b"].physical_id == second


def test_with_no_digest_a_request_does_what_it_says(simulation):
    simulation.install(hot({"data": DISK}))
    assert simulation.update(hot({"note": value(1)})).status is Status.SUCCEEDED
    assert not simulation.ec2.objects


def test_a_failed_update_script_may_lose_its_node_only_if_that_is_asked_for(simulation):
    def template(word):
        script = python("pass", inputs={"word": word})
        return blueprint({"db": node(create=script, update=script)})

    simulation.install(template("a"))
    assert simulation.preview(template("b"))["questions"] == []
    [question] = simulation.preview(template("b"), reinstall_on_failure=True)["questions"]
    assert question.startswith("This may lose the data of db_")


def test_new_metadata_of_a_server_does_not_put_its_readers_in_doubt(simulation):
    def template(word):
        reader = server(user_data={"get_attr": ["web", "first_address"]})
        return hot({"web": server(metadata={"v": word}), "reader": reader})

    simulation.install(template("1"))
    [change] = simulation.preview(template("2"))["changes"]
    assert (change["instance"], change["change"], change["values"][0]["path"]) == ("web", "update", "metadata.v")


def test_a_saved_plan_is_applied_once_and_its_answer_holds_no_hidden_input(simulation):
    def body(word):
        hidden = {"password": {"type": "string", "hidden": True}}
        template = hot({"v": value([word, {"get_param": "password"}])}, parameters=hidden)
        return {"template": json.dumps(template), "parameters": {"password": f"{word}-Zq81-secret"}}

    def apply(plan):
        return simulation.api("POST", f"/plans/{plan['saved_plan']}/apply", {"digest": plan["digest"]})

    _, first = simulation.api("POST", "/stacks/preview?save=true", body("a") | {"stack_name": "shop"})
    simulation.stack_id = apply(first)[1]["stack"]["id"]
    simulation.settle()
    plans = [simulation.api("PUT", "/stacks/shop/preview?save=true", body(word))[1] for word in "bc"]
    assert "Zq81" not in json.dumps([first, plans])
    assert apply(plans[0])[0] == 202 and simulation.settle().status is Status.SUCCEEDED
    for stale in (first, *plans):
        status, answer = apply(stale)
        assert status == 409 and "stale_plan" in json.dumps(answer)


def test_a_busy_stack_refuses_a_planned_request(simulation):
    simulation.install(hot({"web": server()}))
    digest = simulation.dry_run("reinstall")["digest"]
    simulation.start("suspend")
    with pytest.raises(Conflict, match="busy"):
        simulation.start("reinstall", digest=digest)


def test_the_engine_tests_no_workflows_name():
    def names_in(comparison):
        constants = (each.value for each in ast.walk(comparison) if isinstance(each, ast.Constant))
        return "workflow" in ast.unparse(comparison.left) and any(each in WORKFLOWS for each in constants)

    found = [
        f"{path.name}:{each.lineno}"
        for path in (ROOT / "layers/core/stackstep/engine").rglob("*.py")
        for each in ast.walk(ast.parse(path.read_text()))
        if isinstance(each, ast.Compare) and names_in(each)
    ]
    assert found == []


def update_if_harmless(simulation, template, **more):
    body = {"template": json.dumps(template), "digest": ANY_HARMLESS_PLAN, **more}
    return simulation.api("PUT", f"/stacks/{simulation.stack.name}", body)


def test_a_harmless_update_starts_with_its_plan_and_is_bound_to_it(simulation):
    simulation.install(hot({"web": server(), "note": value(1)}))
    status, answer = update_if_harmless(simulation, hot({"web": server(), "note": value(1), "more": value(2)}))
    assert (status, [each["instance"] for each in answer["plan"]["changes"]]) == (202, ["more"])
    assert simulation.stack.run.request.digest == answer["plan"]["digest"]
    assert simulation.stack.run.request.consent is not None
    assert simulation.settle().status is Status.SUCCEEDED


@pytest.mark.parametrize("wanted", [group(1), hot({"note": value(1)})], ids=["a named loss", "a question"])
def test_any_other_update_needs_its_own_digest(simulation, wanted):
    simulation.install(group(2))
    before, objects = simulation.stack, set(simulation.bucket.objects)
    status, answer = update_if_harmless(simulation, wanted, tags=["new"])
    assert (status, answer["errors"][0]["code"]) == (409, "stale_plan")
    assert (simulation.stack, set(simulation.bucket.objects)) == (before, objects)
