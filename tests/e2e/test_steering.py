"""Hooks, restricted actions, unhealthy marks and superseding updates, through the CLI and Heat's door."""

import yaml

from tests.support.blueprints import blueprint, node, shell
from tests.support.runtime import until
from tests.support.templates import hot, resource, value


def test_a_blueprint_waits_for_approval(runtime, name, tmp_path):
    (file := tmp_path / "b.yaml").write_text(yaml.safe_dump(blueprint({"app": node(create=shell("true"), count=2)})))
    for flag, cause in (("ap=pre-create", "Did you mean 'app'"), ("app=create", "Unknown hook"), ("app", "NODE=HOOK")):
        assert cause in runtime.cli("up", file, "-s", name, "--hook", flag, expect=2).stderr
    execution = runtime.json("up", file, "-s", name, "--hook", "app=pre-create,pre-delete", "--no-wait")["execution"]
    until(lambda: len(runtime.api.get("stacks", name, "hooks")["hooks"]) == 2)
    assert set(runtime.nodes(name).values()) == {"uninitialized"}
    assert "Waiting: app_" in runtime.cli("approve", "db", "-s", name, expect=3).stderr
    assert runtime.json("hooks", "-s", name) == runtime.json("approve", "app", "-s", name)
    assert runtime.finish(execution)["status"] == "succeeded"
    removal = runtime.json("down", "-s", name, "--no-wait")["execution"]
    until(lambda: len(runtime.api.get("stacks", name, "hooks")["hooks"]) == 2)
    runtime.cli("approve", "-s", name)
    assert runtime.finish(removal)["status"] == "succeeded"


def test_heats_client_clears_a_hook_marks_a_resource_and_supersedes_an_update(runtime, name, tmp_path):
    def template(text):
        return hot(
            {"a": resource("OS::Heat::TestResource", value=text, action_wait_secs={"update": -1}), "b": value(1)}
        )

    hooks = {"resource_registry": {"resources": {"b": {"hooks": "pre-create"}}}}
    install = runtime.create(name, template("one"), environment=hooks)
    stack = f"/stacks/{name}/{install['stack_id']}"
    until(lambda: runtime.messages(name, "hook"))
    assert runtime.ask_heat("POST", stack + "/resources/b/signal", {"unset_hook": "pre-update"}) == 400
    assert runtime.ask_heat("POST", stack + "/resources/b/signal", {"unset_hook": "pre-create"}) == 200
    runtime.finish(install)

    before = runtime.nodes(name, "physical_id")
    assert runtime.ask_heat("PATCH", f"{stack}/resources/{before['a']}", {"mark_unhealthy": True}) == 200
    assert runtime.statuses(name)["a"] == "CHECK_FAILED"
    runtime.cli("mark-unhealthy", "a", "-s", name, "--off")
    runtime.cli("mark-unhealthy", "b", "-s", name)
    assert runtime.ask_heat("PUT", stack, {"template": template("two")}) == 202
    runtime.reach(name, a="UPDATE_IN_PROGRESS")
    (file := tmp_path / "t.yaml").write_text(yaml.safe_dump(hot({"b": value(2)})))
    assert "is busy" in runtime.cli("up", file, "-s", name, expect=3).stderr
    assert runtime.ask_heat("PUT", stack, {"template": hot({"b": value(1)})}) == 202
    until(lambda: runtime.ask_heat("GET", stack)["stack"]["stack_status"] == "UPDATE_COMPLETE")
    assert runtime.nodes(name, "physical_id")["b"] != before["b"]

    (tmp_path / "e.yaml").write_text("resource_registry: {resources: {b: {restricted_actions: update}}}")
    assert "update is restricted" in runtime.cli("up", file, "-s", name, "-e", tmp_path / "e.yaml", expect=3).stderr
