import pytest

from stackstep_cli.errors import CommandError
from tests.support.blueprints import blueprint, node
from tests.support.templates import hot


def test_a_shared_resource_reads_a_hot_stack_and_force_removes_that(runtime, name):
    runtime.finish(runtime.create(name, hot(outputs={"port": 5432})))
    shared = node(kind="cloudify.nodes.SharedResource", properties={"resource_config": {"deployment": {"id": name}}})
    runtime.install_nodes(f"{name}-user", {"db": shared}, {"port": {"get_attribute": ["db", "capabilities", "port"]}})
    assert runtime.outputs(f"{name}-user") == {"port": 5432}
    runtime.cli("run", "uninstall", "-s", name, expect=3)
    runtime.run(f"{name}-user", "uninstall")
    assert runtime.api.get("stacks", name)["stack"]["used_by"] == []

    runtime.run(f"{name}-user", "install")
    runtime.cli("down", "-s", name, expect=3)
    runtime.cli("down", "-s", name, "--force")
    runtime.run(f"{name}-user", "uninstall")
    assert f"There is no stack '{name}'" in runtime.run(f"{name}-user", "install")["reason"]
    with pytest.raises(CommandError, match="There is no stack"):
        runtime.create(f"{name}-late", blueprint({}, {"port": {"get_capability": [name, "port"]}}))
