"""Nodes with scripts follow the attributes that they read: by their update, a reinstall, or new links."""

import pytest

from stackstep.engine.stacks import updating
from stackstep.model.run import Status
from tests.support.blueprints import blueprint, link, node, python
from tests.support.simulation import DONE, Simulation
from tests.support.templates import server

SCRIPT = python("pass")


def reading(source, attribute="value", function="get_attribute"):
    return python("pass", inputs={"value": {function: [source, attribute]}})


def chain(word, **more):
    """Each of the readers keeps what it read as its own `value`."""
    nodes = {
        "source": node(kind="OS::Heat::Value", properties={"value": word}),
        "reader": node("source", create=reading("source"), delete=SCRIPT),
    }
    return blueprint(nodes | more, {name: {"get_attribute": [name, "value"]} for name in nodes | more})


class Recording(Simulation):
    def __init__(self):
        super().__init__()
        self.script, self.calls, self.failing = self._keep, [], set()

    def _keep(self, job):
        subject, value = job["instances"][0], job["inputs"].get("value")
        self.calls.append(" ".join(map(str, filter(None, [subject["node"], job["operation"].split(".")[-1], value]))))
        if self.calls[-1] in self.failing:
            return {"ending": "abort"}
        return DONE | {"changes": [{"instance": subject["id"], "key": "value", "value": value}] if value else []}

    def ran(self, template, status=Status.SUCCEEDED, **request):
        self.calls = []
        assert self.update(template, **request).status is status, self.stack.reason
        return self.calls

    def told(self, template, **parameters):
        return {
            name.partition("_")[0]: f"{'may ' * (not change.is_certain)}{change.action}: {', '.join(change.causes)}"
            for name, change in self.plan(template, **parameters).items()
        }


@pytest.fixture
def simulation():
    with Recording() as simulation:
        yield simulation


def test_readers_without_an_update_are_reinstalled_in_turn_and_the_plan_says_so(simulation):
    more = {
        "inner": node(link("reader", "contained_in"), create=SCRIPT),
        "second": node("reader", create=reading("reader")),
        "last": node("second", create=reading("second"), update=reading("second")),
    }
    simulation.install(chain("old", **more))
    more["new"] = node("second", create=reading("second"))
    told = simulation.told(chain("new", **more))
    assert told.pop("inner").startswith("may reinstall: in reader_")
    assert told == {
        "source": "update: value",
        "reader": "may reinstall: the attribute source.value",
        "second": "may reinstall: the attribute reader.value",
        "last": "may update: the attribute second.value",
        "new": "create: ",
    }
    assert sorted(simulation.ran(chain("new", **more))) == [
        "inner create",
        "last update new",
        "new create new",
        "reader create new",
        "reader delete",
        "second create new",
    ]
    assert (simulation.stack.status, simulation.told(chain("new", **more))) == ("UPDATE_COMPLETE", {})
    assert not [event for event in simulation.events("resource") if "FAILED" in event.status]
    assert not simulation.events("error")


def test_a_reader_stays_if_its_value_turns_out_the_same_or_only_its_other_scripts_read_it(simulation):
    def template(word):
        steady = node("source", create=reading("source", "node_instance_index"), delete=reading("source"))
        early = node(create=reading("late"))
        return chain(word, reader=steady, early=early, late=node("early", create=python("pass", inputs={"value": 1})))

    simulation.install(template("old"))
    assert simulation.ran(template("new")) == []


def test_a_failed_reinstall_of_a_reader_is_retried_or_rolled_back(simulation):
    simulation.install(chain("old"))
    simulation.failing = {"reader create new"}
    simulation.ran(chain("new"), Status.FAILED, rollback=True)
    assert (simulation.stack.status, simulation.outputs["reader"]) == ("ROLLBACK_COMPLETE", "old")
    simulation.ran(chain("new"), Status.FAILED)
    simulation.failing = set()
    assert (simulation.run("retry").status, simulation.outputs["reader"]) == (Status.SUCCEEDED, "new")


def test_a_half_installed_reader_starts_again_if_what_it_read_has_changed(simulation):
    reader = node("source", create=reading("source"), start=SCRIPT)
    simulation.failing = {"reader start"}
    simulation.create(chain("old", reader=reader))
    simulation.run("install")
    simulation.failing = set()
    assert simulation.ran(chain("new", reader=reader)) == ["reader create new", "reader start"]


def test_protection_and_skip_reinstall_spare_a_reader(simulation):
    simulation.install(chain("old"))
    updating.protect(simulation.cloud.store, simulation.stack, is_on=True)
    assert simulation.ran(chain("new"), Status.FAILED) == []
    assert "is protected" in simulation.stack.reason
    assert simulation.ran(chain("new"), parameters={"skip_reinstall": True}) == []
    assert simulation.told(chain("new")) == {}


def test_a_scale_leaves_a_reader_to_the_next_update(simulation):
    template = blueprint(
        {
            "source": node(count=1),
            "reader": node("source", create=reading("source", "node_instance_index", "get_attributes_list")),
        }
    )
    simulation.install(template)
    simulation.calls = []
    assert simulation.run("scale", {"scalable_entity_name": "source"}).status is Status.SUCCEEDED
    assert (simulation.calls, [event.message[-28:] for event in simulation.events("warning")]) == (
        [],
        ["stackstep run update -s shop"],
    )
    assert simulation.told(template) == {"reader": "reinstall: the attribute source.node_instance_index"}
    assert simulation.ran(template) == ["reader create [1, 2]"]


def test_an_update_script_that_fails_after_its_targets_changed_leads_to_a_reinstall_only_if_asked(simulation):
    reader = node("source", create=reading("source"), update=reading("source"))
    simulation.install(chain("old", reader=reader))
    simulation.failing = {"reader update new"}
    assert simulation.ran(chain("new", reader=reader), Status.FAILED) == ["reader update new"]
    ran = simulation.ran(chain("new", reader=reader), parameters={"reinstall_on_failure": True})
    assert ran == ["reader update new", "reader create new"]


def test_a_link_is_undone_with_the_old_value_and_made_with_the_new(simulation):
    def template(word):
        marked = python("pass", inputs={"value": word})
        linking = link("source", establish=reading("TARGET"), unlink=reading("TARGET"))
        return blueprint({"source": node(create=marked, update=marked), "reader": node(linking)})

    simulation.install(template("old"))
    assert simulation.told(template("new"))["reader"] == "update: relationships"
    assert simulation.ran(template("new")) == ["reader unlink old", "source update new", "reader establish new"]


def test_a_link_is_undone_once_though_its_source_is_reinstalled_a_lap_later(simulation):
    def template(word):
        reader = node(link("source", establish=SCRIPT, unlink=SCRIPT), create=reading("source"))
        return blueprint({"source": node(create=python("pass", inputs={"value": word})), "reader": reader})

    simulation.install(template("old"))
    assert simulation.ran(template("new")) == [
        "reader unlink",
        "source create new",
        "reader create new",
        "reader establish",
    ]


@pytest.mark.parametrize("word", ["old", "new"])
def test_a_node_whose_update_failed_is_reinstalled_once_it_has_no_update_operation(simulation, word):
    updatable = node("source", create=reading("source"), delete=SCRIPT, update=reading("source"))
    simulation.install(chain("old"))
    simulation.failing = {"reader update new", "broken create"}
    simulation.ran(chain("new", reader=updatable, broken=node(create=SCRIPT)), Status.FAILED)
    simulation.failing = set()
    assert simulation.ran(chain(word)) == ["reader delete", f"reader create {word}"]
    assert simulation.ran(chain(word)) == []


def test_links_that_a_cancelled_update_had_undone_are_made_again(simulation):
    def template(*targets):
        links = [link(target, establish=SCRIPT, unlink=SCRIPT) for target in targets]
        return blueprint({"a": node(), "b": node(), "reader": node(*links, create=SCRIPT)})

    simulation.install(template("a", "b"))
    keep = simulation.script
    simulation.script = lambda job: (simulation.cancel(), keep(job))[1]
    simulation.update(template(), max_concurrency=1)
    simulation.script = keep
    assert simulation.calls.count("reader unlink") == 1
    assert "reader establish" in simulation.ran(template("a", "b"))


def test_a_link_is_made_again_to_a_replaced_server_or_with_other_inputs(simulation):
    def template(image, word):
        marked = python("pass", inputs={"value": word})
        machine = node(kind="OS::Nova::Server", properties=server(image=image)["properties"])
        return blueprint({"machine": machine, "reader": node(link("machine", establish=marked, unlink=marked))})

    simulation.install(template("ami-0123456789abcdef0", "a"))
    assert simulation.ran(template("ami-0123456789abcdef1", "a")) == ["reader unlink a", "reader establish a"]
    assert simulation.ran(template("ami-0123456789abcdef1", "b")) == ["reader unlink a", "reader establish b"]


def test_a_new_waiter_does_not_hold_up_the_lap_in_which_its_sender_is_made(simulation):
    simulation.install(chain("old"))
    more = {
        "handle": node(kind="OS::Heat::SwiftSignalHandle"),
        "sender": node("reader", "handle", create=reading("handle", "endpoint")),
        "waiter": node(
            kind="OS::Heat::SwiftSignal",
            properties={"handle": {"get_attribute": ["handle", "endpoint"]}, "timeout": 60},
        ),
    }
    keep = simulation.script

    def script(job):
        if job["instances"][0]["node"] == "sender":
            simulation.request(job["inputs"]["value"], {}, "PUT")
        return keep(job)

    simulation.script = script
    simulation.ran(chain("new", **more) | {"outputs": {}})
    assert set(simulation.states.values()) == {"started"}


def marking(word):
    marked = python("pass", inputs={"value": word})
    return {"create": marked, "update": marked}


@pytest.mark.parametrize("read", ["SOURCE", "third"])
def test_a_link_follows_its_source_and_what_that_depends_on(simulation, read):
    def template(word):
        linking = link("target", establish=reading(read), unlink=reading(read))
        changing = {read: marking(word)}
        reader = node("third", linking, **changing.get("SOURCE", {}))
        return blueprint({"target": node(), "third": node(**changing.get("third", {})), "reader": reader})

    simulation.install(template("old"))
    assert simulation.told(template("new"))["reader"].endswith("relationships")
    updated = "reader" if read == "SOURCE" else read
    assert simulation.ran(template("new")) == ["reader unlink old", f"{updated} update new", "reader establish new"]


def test_the_plan_names_no_link_for_which_nothing_runs(simulation):
    def template(word, *more):
        reader = node(link("source", preconfigure=reading("TARGET")), *more)
        return blueprint({"source": node(**marking(word)), "other": node(), "reader": reader})

    simulation.install(template("old"))
    assert list(simulation.told(template("new", "other"))) == ["source"]
    assert simulation.ran(template("new", "other")) == ["source update new"]


def test_a_rollback_skips_the_reinstalls_that_its_update_was_told_to(simulation):
    def template(word):
        fixed = node(create=python("pass", inputs={"value": word}), delete=SCRIPT)
        return blueprint({"fixed": fixed, "source": node("fixed", delete=SCRIPT, **marking(word))})

    simulation.install(template("old"))
    simulation.failing = {"source update new", "source update old"}
    calls = simulation.ran(template("new"), Status.FAILED, parameters={"skip_reinstall": True}, rollback=True)
    assert (calls, simulation.stack.status) == (["source update new", "source update old"], "ROLLBACK_FAILED")


def test_a_scale_reinstalls_no_node_whose_update_script_fails(simulation):
    listing = reading("source", "node_instance_index", "get_attributes_list")
    simulation.install(
        blueprint({"source": node(count=1), "reader": node("source", create=listing, update=listing, delete=SCRIPT)})
    )
    simulation.calls, simulation.failing = [], {"reader update [1, 2]"}
    assert simulation.run("scale", {"scalable_entity_name": "source"}).status is Status.FAILED
    assert (simulation.calls, simulation.stack.status) == (
        ["reader update [1, 2]", "reader update [1]"],
        "ROLLBACK_COMPLETE",
    )


def test_the_plan_says_what_a_failed_update_script_takes_along_and_where_protection_would_stop_it(simulation):
    def template(word):
        inner = node(link("source", "contained_in"), create=SCRIPT)
        return blueprint(
            {"source": node(**marking(word)), "inner": inner, "reader": node("source", create=reading("source"))}
        )

    def preview():
        return simulation.preview(template("new"), reinstall_on_failure=True)

    simulation.install(template("old"))
    losses = {each["instance"].partition("_")[0]: each["certain"] for each in preview()["losses"]}
    assert losses == {"reader": False, "source": False, "inner": False}
    updating.protect(simulation.cloud.store, simulation.stack, is_on=True)
    assert preview()["losses"] == []
    assert "protection would stop the update here" in [note for each in preview()["changes"] for note in each["notes"]]


def test_the_plan_lists_what_follows_from_a_failed_update_script(simulation):
    def template(word):
        return blueprint(
            {
                "source": node(**marking(word)),
                "inner": node(link("source", "contained_in"), create=SCRIPT),
                "linked": node(link("source", establish=SCRIPT, unlink=SCRIPT)),
                "reader": node("inner", create=reading("inner"), update=reading("inner")),
                "far": node(link("reader", establish=SCRIPT, unlink=SCRIPT)),
                "spared": node("inner", create=reading("inner")),
            }
        )

    def contingent(**parameters):
        changes = simulation.preview(template("new"), **parameters)["changes"]
        return {each["instance"].partition("_")[0]: each["change"] for each in changes if each["contingent"]}

    simulation.install(template("old"))
    assert contingent() == contingent(reinstall_on_failure=True, skip_reinstall=True) == {}
    assert contingent(reinstall_on_failure=True) == {
        "source": "reinstall",
        "inner": "reinstall",
        "linked": "update",
        "reader": "reinstall",
        "far": "update",
    }
    simulation.failing = {"source update new"}
    ran = simulation.ran(template("new"), parameters={"reinstall_on_failure": True})
    assert [call for call in ran if "link" in call] == ["linked unlink", "linked establish"]


@pytest.mark.parametrize("operations", [("create",), ("create", "update")])
def test_a_removed_node_that_a_rollback_keeps_is_linked_to_what_its_target_has_become(simulation, operations):
    def source(word):
        return node(**{name: marking(word)[name] for name in operations})

    reader = node(link("source", establish=reading("TARGET"), unlink=reading("TARGET")))
    simulation.install(blueprint({"source": source("old"), "reader": reader}))
    simulation.failing = {"late create"}
    wanted = blueprint({"source": source("new"), "late": node("source", create=SCRIPT)})
    calls = simulation.ran(wanted, Status.FAILED, rollback=True)
    assert (calls[0], calls[-1]) == ("reader unlink old", "reader establish old")
