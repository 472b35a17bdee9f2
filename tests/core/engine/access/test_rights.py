"""What a job may ask of the Manager's API, in the runner and on a host."""

import json

import pytest

from stackstep.model.redaction import MASK
from tests.support.blueprints import blueprint, node
from tests.support.jobs import Job, in_runner, on_host
from tests.support.templates import HANDLE, hot, resource, value

HIDDEN = "H1dden-input"
NEIGHBOUR = hot(
    {"root": resource("OS::Heat::RandomString"), "copy": value({"get_param": "pw"}), "handle": HANDLE},
    {"port": 5432, "password": {"get_attr": ["root", "value"]}},
    parameters={"pw": {"type": "string", "hidden": True}},
)
ABOUT_THE_NEIGHBOUR = [
    ("/deployments/other", {}),
    ("/nodes", {"deployment_id": "other"}),
    ("/node-instances", {"deployment_id": "other"}),
    ("/executions", {"deployment_id": "other"}),
]


@pytest.fixture
def password(simulation):
    """Installs the neighbour, and gives its generated password."""
    simulation.create(NEIGHBOUR, "other", pw=HIDDEN)
    simulation.run("install")
    for name in ("named", "unnamed"):
        simulation.cloud.store.secrets.put(name, f"{name}-s3cret", secret=True)
    return simulation.outputs["password"]


def refusal(answer):
    assert answer["status"] == 403, answer
    return answer["body"]["message"]


def said(simulation):
    return [event.message for event in simulation.events("progress") if "secret" in event.message]


def start(job, stack):
    return job.manager("POST", "/executions", {"deployment_id": stack, "workflow_id": "uninstall"})


def test_a_host_reaches_its_own_stack_and_the_secrets_that_its_blueprint_names(simulation, password):
    job = Job(simulation, blueprint(on_host(pw={"get_secret": "named"})))
    assert len(job.manager("GET", "/node-instances")["body"]["items"]) == 2
    assert job.manager("GET", "/secrets/named")["body"]["value"] == "named-s3cret"
    assert [each["key"] for each in job.manager("GET", "/secrets")["body"]["items"]] == ["named"]
    assert [each["id"] for each in job.manager("GET", "/deployments")["body"]["items"]] == ["shop"]
    for name in ("unnamed", "absent"):
        assert refusal(job.manager("GET", f"/secrets/{name}")).endswith(f"stackstep secrets grant {name} -s shop")
    for method in ("PUT", "PATCH", "DELETE"):
        assert refusal(job.manager(method, "/secrets/named", {"value": "x"})).endswith("-s shop --write")
    for path, query in ABOUT_THE_NEIGHBOUR:
        assert "may not read the stack 'other'" in refusal(job.manager("GET", path, **query))
    for section in ("outputs", "capabilities"):
        assert "get_capability" in refusal(job.manager("GET", f"/deployments/other/{section}"))
    for stack in ("other", "shop"):
        assert "central_deployment_agent" in refusal(start(job, stack))
    host = job.document["instances"][0]["host"]
    assert said(simulation) == [f"Its operation reads the secret 'named' on the host {host}"] * 2
    assert len(simulation.events("warning")) == 13


def test_an_operator_grants_a_secret_by_name_before_or_after_the_install(simulation, password):
    assert simulation.api("PUT", "/secrets/unnamed/grants/shop", {})[0] == 204
    job = Job(simulation, blueprint(on_host()))
    assert job.manager("GET", "/secrets/unnamed")["body"]["value"] == "unnamed-s3cret"
    refusal(job.manager("DELETE", "/secrets/unnamed"))
    simulation.api("PUT", "/secrets/new/grants/shop", {"write": True})
    assert job.manager("PUT", "/secrets/new", {"value": "made"})["status"] == 200
    assert simulation.api("GET", "/secrets")[1]["grants"][1] == {"secret": "new", "stack": "shop", "write": True}
    assert [simulation.api("DELETE", "/secrets/unnamed/grants/shop")[0] for _ in range(2)] == [204, 404]
    refusal(job.manager("GET", "/secrets/unnamed"))
    simulation.cancel(force=True)
    simulation.settle()
    simulation.run("uninstall", remove=True)
    assert simulation.api("GET", "/secrets")[1]["grants"] == []


def test_a_host_reads_only_the_capabilities_that_its_blueprint_names(simulation, password):
    job = Job(simulation, blueprint(on_host(port={"get_capability": ["other", "port"]})))
    for section in ("outputs", "capabilities"):
        answer = job.manager("GET", f"/deployments/other/{section}")
        assert answer["body"][section] == {"port": 5432} and password not in json.dumps(answer)


def test_a_host_is_not_sent_the_rest_of_a_secret_that_another_stack_publishes_a_part_of(simulation):
    simulation.cloud.store.secrets.put("db", '{"reader": "re4der-pw", "root": "r00t-pw"}', secret=True)
    simulation.create(
        blueprint({"n": node()}, capabilities={"pw": {"value": {"get_secret": ["db", "reader"]}}}), "other"
    )
    simulation.run("install")
    document = Job(simulation, blueprint(on_host(pw={"get_capability": ["other", "pw"]}))).document
    assert document["inputs"]["pw"] == "re4der-pw" and document["masks"] and "r00t" not in json.dumps(document)


@pytest.mark.parametrize(("function", "choice"), [("get_secret", "unnamed"), ("get_capability", "other")])
def test_a_host_cannot_steer_a_function_by_a_runtime_property(simulation, password, function, choice):
    chosen = {"get_attribute": ["app", "choice"]}
    output = {function: chosen if function == "get_secret" else [chosen, "password"]}
    job = Job(simulation, blueprint(on_host(), {"steered": output}))
    change = {"instance": job.document["instances"][0]["id"], "key": "choice", "value": choice}
    job.send("save", job=job.document["id"], changes=[change])
    assert f"'{choice}'" in refusal(job.manager("GET", "/deployments/shop/outputs"))


def test_the_runner_sees_other_stacks_without_their_secrets_and_what_they_publish_as_it_is(simulation, password):
    job = Job(simulation, blueprint(in_runner()))
    answers = [job.manager("GET", path, **query) for path, query in ABOUT_THE_NEIGHBOUR]
    assert [answer["status"] for answer in answers] == [200] * 4
    seen = {each["id"]: each["runtime_properties"] for each in answers[2]["body"]["items"]}
    assert seen["root"]["value"] == seen["copy"]["value"] == MASK and seen["handle"]["endpoint"].endswith(MASK)
    assert HIDDEN not in json.dumps(answers) and password not in json.dumps(answers)
    assert job.manager("GET", "/deployments/other/capabilities")["body"]["capabilities"]["password"] == password
    assert job.manager("GET", "/secrets/unnamed")["body"]["value"] == "unnamed-s3cret"
    assert said(simulation) == ["Its operation reads the secret 'unnamed'"]


def test_an_output_that_is_not_published_is_masked_for_the_runner(simulation, password):
    private = blueprint({"n": node()}, {"pw": {"get_secret": "named"}}, capabilities={"port": {"value": 1}})
    simulation.create(private, "private")
    job = Job(simulation, blueprint(in_runner()))
    assert job.manager("GET", "/deployments/private/outputs")["body"]["outputs"] == {"pw": MASK}


def test_the_runner_starts_workflows_only_on_its_own_stack_and_its_shared_resources(simulation, password):
    simulation.create(hot(), "shared")
    simulation.run("install")
    shared = node(
        kind="cloudify.nodes.SharedResource", properties={"resource_config": {"deployment": {"id": "shared"}}}
    )
    nodes = in_runner(port={"get_capability": ["other", "port"]}) | {"shared": shared}
    nodes["app"]["relationships"] = [{"type": "cloudify.relationships.depends_on", "target": "shared"}]
    job = Job(simulation, blueprint(nodes))
    assert "SharedResource" in refusal(start(job, "other"))
    assert [start(job, name)["status"] for name in ("shop", "shared")] == [201, 201]


def test_a_secret_made_with_is_hidden_value_is_for_its_makers_stack_alone(simulation):
    maker = Job(simulation, blueprint(in_runner()), "maker")
    assert maker.manager("PUT", "/secrets/h", {"value": "HIDDEN-v", "is_hidden_value": True})["body"]["is_hidden_value"]
    maker.manager("PUT", "/secrets/h", {"value": "HIDDEN-w", "update_if_exists": True})
    assert maker.manager("GET", "/secrets/h")["body"].items() >= {"value": "HIDDEN-w", "is_hidden_value": True}.items()
    other = Job(simulation, blueprint(in_runner()))
    for method in ("GET", "PUT", "PATCH", "DELETE"):
        assert "is_hidden_value" in refusal(other.manager(method, "/secrets/h", {"is_hidden_value": False}))
    assert other.manager("GET", "/secrets")["body"]["items"] == [{"key": "h", "is_hidden_value": True}]
    maker.manager("PATCH", "/secrets/h", {"is_hidden_value": False})
    assert other.manager("GET", "/secrets/h")["body"]["value"] == "HIDDEN-w"
