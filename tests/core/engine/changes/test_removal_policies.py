"""A group's removal_policies remove the member that they name, and no other."""

import pytest

from stackstep.model.errors import InvalidInput
from tests.support.templates import hot, ref, resource, server, value

FILES = {
    "node.yaml": hot({"box": server()}, {"OS::stack_id": ref("box")}),
    "plain.yaml": hot({"box": server()}),
}


def pool(member, count, drop=(), **properties):
    policies = [{"resource_list": drop}]
    group = resource(
        "OS::Heat::ResourceGroup", count=count, resource_def=member, removal_policies=policies, **properties
    )
    outputs = {name: {"get_attr": ["pool", name]} for name in ("refs_map", "removed_rsrc_list")}
    return hot({"pool": group, "choice": value(["0"])}, outputs, files=FILES)


@pytest.mark.parametrize("mode", ["append", "update"])
@pytest.mark.parametrize(
    "member", [server(), resource("node.yaml"), resource("plain.yaml"), resource("OS::Heat::RandomString")]
)
def test_a_member_is_named_by_its_value_in_refs(simulation, member, mode):
    simulation.install(pool(member, 3))
    before = simulation.outputs["refs_map"]
    smaller = pool(member, 2, [before.pop("0")], removal_policies_mode=mode)
    simulation.update(smaller)
    assert simulation.outputs == {"refs_map": before, "removed_rsrc_list": ["0"]}
    # The id has gone with its member, and still means that member.
    assert simulation.plan(smaller) == {}
    assert simulation.propose(smaller).current.definition.warnings == ()


@pytest.mark.parametrize("entry", ["i-0123456789abcdef0", "7", "0/box"])
def test_an_entry_that_matches_nothing_is_not_recorded(simulation, entry):
    simulation.install(pool(resource("node.yaml"), 2))
    wanted = pool(resource("node.yaml"), 2, [entry])
    [warning] = simulation.propose(wanted).current.definition.warnings
    assert f"No member has the name or id {entry}" in warning
    simulation.update(wanted)
    assert (list(simulation.outputs["refs_map"]), simulation.outputs["removed_rsrc_list"]) == (["0", "1"], [])


def test_a_policy_that_is_not_known_yet_neither_brings_members_back_nor_lets_others_go(simulation):
    simulation.install(pool(server(), 2, ["0"]))
    unknown = {"get_attr": ["choice", "value"]}
    assert simulation.plan(pool(server(), 2, unknown)) == {}
    with pytest.raises(InvalidInput, match="must be known before the stack runs"):
        simulation.plan(pool(server(), 1, unknown))


def test_removed_members_are_listed_in_heats_order(simulation):
    simulation.install(pool(value(1), 11))
    for count, name in ((10, "2"), (9, "10"), (8, "0")):
        simulation.update(pool(value(1), count, [name]))
    assert simulation.outputs["removed_rsrc_list"] == ["0", "10", "2"]
