import pytest

from stackstep.model.errors import InvalidInput
from stackstep.model.instance import Instance
from stackstep.model.lifecycle import CREATE, DELETE, START, State
from stackstep.model.plan import Phase, RunOperation
from stackstep.model.run import Request
from stackstep.workflows import registry
from stackstep.workflows.current_stack import CurrentStack
from tests.support.templates import compiled, hot, server, value

CHAIN = compiled(hot({"c": value(1, depends_on="b"), "b": server(depends_on=["a"]), "a": value(1)}))


def plan(workflow, states, held=(), **parameters):
    instances = {
        id_: Instance(
            id=id_, uuid="", created_at=0, state=states.get(id_, State.UNINITIALIZED), physical_id="x" * (id_ in held)
        )
        for id_ in CHAIN.instances
    }
    return registry.plan(Phase(workflow), Request(workflow, parameters), CurrentStack(CHAIN, instances)).tasks


def operations(task):
    return [step.operation for step in task.steps if isinstance(step, RunOperation)]


def test_install_goes_targets_first_and_uninstall_the_other_way():
    assert [(id_, task.after) for id_, task in plan("install", {}).items()] == [("a", ()), ("b", ("a",)), ("c", ("b",))]
    assert [(id_, task.after) for id_, task in plan("uninstall", {}).items()] == [
        ("c", ()),
        ("b", ("c",)),
        ("a", ("b",)),
    ]


def test_a_repeated_install_skips_what_is_done():
    tasks = plan("install", {"a": State.STARTED, "b": State.STARTING})
    assert {id_: operations(task) for id_, task in tasks.items()} == {"a": [], "b": [START], "c": [CREATE]}
    assert tasks["a"].action == ""


def test_an_unselected_instance_still_orders_the_rest():
    tasks = plan("install", {}, node_ids=["a", "c"])
    assert (tasks["b"].steps, tasks["b"].after, tasks["c"].after) == ((), ("a",), ("b",))
    assert list(plan("install", {}, node_ids=["b"])) == ["b"]


def test_a_machine_left_by_an_ignored_failure_is_still_deleted():
    assert operations(plan("uninstall", {"b": State.DELETED})["b"]) == []
    assert operations(plan("uninstall", {"b": State.DELETED}, held=["b"])["b"]) == [DELETE]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (Request("instal"), "Unknown workflow 'instal'. Did you mean 'install'?"),
        (Request("install", {"node_id": []}), "Did you mean 'node_ids'?"),
        (Request("install", {"node_ids": ["z"]}), "Unknown node 'z'. Valid: a, b, c."),
        (Request("install", {"type_names": ["OS::Nova::Server"], "node_ids": ["a"]}), "No instance passes"),
        (Request("rollback", {"node_instance_ids": ["z"]}), "Unknown instance 'z'. Valid: a, b, c."),
        (Request("alt_stop", {"type_names": ["Server"]}), "Valid: OS::Heat::Value, OS::Nova::Server."),
        (
            Request("execute_operation", {"operation": "strat"}),
            "Did you mean 'start'? Valid: check_status, create, delete, heal, resume",
        ),
        (Request("stop", rollback=True), "Only install, update, scale and restore"),
        (Request("uninstall", {"node_ids": ["a"]}, remove=True), "with no filters"),
    ],
)
def test_bad_requests(given, message):
    with pytest.raises(InvalidInput) as caught:
        registry.check(given, CHAIN)
    assert message in str(caught.value)
