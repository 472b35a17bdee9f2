"""A release that changes a type changes no stack that was made before it."""

import dataclasses

import pytest

from stackstep.engine.stacks import loading, revisions
from stackstep.model.functions import PURE_FUNCTIONS
from stackstep.model.lifecycle import CHECK
from stackstep.model.run import Status
from stackstep.model.schema import Property
from stackstep.resources.base import Done, Failed
from stackstep.resources.registry import CATALOG, TYPES
from tests.support.blueprints import blueprint, node, python
from tests.support.templates import hot, resource, server, value

SERVER = "OS::Nova::Server"
OTHER_IMAGE = "ami-0123456789abcdef1"


@pytest.fixture
def release(monkeypatch):
    """Changes a built-in type, as a later release might."""

    def change(name, properties=None, attributes=None, operations=None):
        old, gained = TYPES[name], operations or {}

        class New(old):
            schema = dataclasses.replace(
                old.schema,
                properties=old.schema.properties | (properties or {}),
                attributes=old.schema.attributes | (attributes or {}),
            )
            immediate = (*old.immediate, *gained)

            @classmethod
            def operations(cls):
                return super().operations() | gained

        monkeypatch.setitem(TYPES, name, New)
        monkeypatch.setitem(CATALOG, name, New.full_schema())

    return change


def rule(name, **changes):
    return dataclasses.replace(CATALOG[SERVER].properties[name], **changes)


def networks_with(**fields):
    items = rule("networks").items
    return {"networks": rule("networks", items=dataclasses.replace(items, fields=items.fields | fields))}


def warnings(simulation, template):
    return simulation.preview(template)["warnings"]


@pytest.mark.parametrize(
    "properties",
    [
        lambda: {"root_disk_size": rule("root_disk_size", default=20)},
        lambda: {"user_data_format": rule("user_data_format", default="RAW")},
        lambda: {"tenancy": Property("string", default="shared")},
        lambda: networks_with(queues=Property("integer")),
        lambda: networks_with(queues=Property("integer", default=4)),
    ],
    ids=["a first default", "another default", "a new property", "a new field", "a new field with a default"],
)
def test_what_a_release_fills_in_is_no_change(simulation, release, properties):
    template = hot({"server": server(networks=[{"network": "private"}])})
    simulation.install(template)
    release(SERVER, properties())
    for _ in range(2):
        assert simulation.plan(template) == {}
        assert simulation.update(template).status is Status.SUCCEEDED
    assert len(simulation.ec2.machines) == 1


def test_writing_out_the_default_that_a_resource_was_made_with_is_no_change_but_the_new_default_is(simulation, release):
    simulation.install(hot({"server": server()}))
    release(SERVER, {"user_data_format": rule("user_data_format", default="RAW")})
    assert simulation.plan(hot({"server": server(user_data_format="HEAT_CFNTOOLS")})) == {}
    assert simulation.plan(hot({"server": server(user_data_format="RAW")}))["server"].causes == ("user_data_format",)


def test_a_string_that_exists_keeps_its_length_and_a_new_one_gets_the_new_default(simulation, release):
    def strings(*names):
        resources = dict.fromkeys(names, resource("OS::Heat::RandomString"))
        return hot(resources, {name: {"get_attr": [name, "value"]} for name in names})

    simulation.install(strings("old"))
    before, length = simulation.outputs["old"], CATALOG["OS::Heat::RandomString"].properties["length"]
    release("OS::Heat::RandomString", {"length": dataclasses.replace(length, default=40)})
    simulation.update(strings("old", "new"))
    assert (simulation.outputs["old"], len(simulation.outputs["new"])) == (before, 40)


@pytest.mark.parametrize(
    ("path", "written", "honoured"),
    [
        ("config_drive", {"config_drive": True}, lambda: {"config_drive": Property("boolean")}),
        (
            "networks.tag",
            {"networks": [{"network": "private", "tag": "first"}]},
            lambda: networks_with(tag=Property("string")),
        ),
    ],
)
def test_a_property_that_is_honoured_now_applies_from_the_next_replacement(
    simulation, release, path, written, honoured
):
    template = hot({"server": server(**written)})
    simulation.install(template)
    release(SERVER, honoured())
    assert simulation.plan(template) == {}
    assert warnings(simulation, template) == [
        f"The property {path} was ignored when server was made. It applies from the next replacement."
    ]
    replaced = hot({"server": server(**written, image=OTHER_IMAGE)})
    assert simulation.plan(replaced)["server"].causes == ("image",)
    simulation.update(replaced)
    assert (simulation.plan(replaced), warnings(simulation, replaced)) == ({}, [])


def test_a_new_attribute_does_not_change_what_reads_them_all(simulation, release):
    template = hot({"server": server(), "all": value({"get_attr": ["server"]})})
    simulation.install(template)
    release(SERVER, attributes={"tenancy": "A new one."})
    assert simulation.plan(template) == {}


@pytest.mark.parametrize("operation", ["cloudify.interfaces.lifecycle.check_drift", CHECK])
def test_an_operation_that_a_type_gains_reinstalls_no_scripted_node(simulation, release, operation):
    template = blueprint({"n": node(kind="OS::Heat::RandomString", configure=python("pass"))})
    simulation.install(template)
    release("OS::Heat::RandomString", operations={operation: lambda resource: Done()})
    simulation.trace.clear()
    assert simulation.plan(template) == {}
    assert (simulation.update(template).status, simulation.trace) == (Status.SUCCEEDED, [])


def test_a_stack_gets_the_checks_that_its_types_gain_without_an_update(simulation, release):
    simulation.install(hot({"word": resource("OS::Heat::RandomString")}))
    release("OS::Heat::RandomString", operations={CHECK: lambda resource: Failed("It is too short.")})
    assert "It is too short." in simulation.run("check").failure.reason


@pytest.mark.parametrize("stamp", ["earlier", ""])
def test_a_corrected_value_is_planned_with_its_cause_and_asks_before_it_replaces(simulation, monkeypatch, stamp):
    template = hot({"box": server(user_data={"list_join": ["-", ["a", "b"]]})})
    with monkeypatch.context() as earlier_release:
        earlier_release.setitem(PURE_FUNCTIONS, "list_join", lambda *_: "wrong")
        earlier_release.setattr(revisions.release, "digest", lambda: stamp)
        simulation.install(template)
    [change] = simulation.preview(template)["changes"]
    assert (change["change"], change["destructive"]) == ("replace", True)
    assert change["notes"] == ["this release corrects a value that the stack was made with"]


def test_a_plan_compiles_no_stored_files_that_this_release_has_compiled(simulation, monkeypatch):
    simulation.install(hot({"box": server(user_data="old")}))
    monkeypatch.setattr(loading, "compile_stack", lambda *_: pytest.fail("The stored files were compiled again."))
    [change] = simulation.preview(hot({"box": server(user_data="new")}))["changes"]
    assert (change["change"], change["notes"]) == ("replace", [])


def test_an_edit_under_a_later_release_is_not_called_a_correction(simulation, monkeypatch):
    simulation.install(hot({"box": server(user_data="old")}))
    monkeypatch.setattr(revisions.release, "digest", lambda: "later")
    [change] = simulation.preview(hot({"box": server(user_data="new")}))["changes"]
    assert (change["change"], change["notes"]) == ("replace", [])
