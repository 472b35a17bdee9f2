"""Changing a stack through the CLI, on the real state machines."""

from tests.support.templates import hot, value


def test_existing_keeps_inputs(runtime, name, save):
    parameters = {key: {"type": "string", "default": "-"} for key in "ab"}
    path = save(hot({"v": value(1)}, {key: {"get_param": key} for key in "ab"}, parameters=parameters))
    runtime.cli("up", path, "-s", name, "-i", "a=1")
    assert runtime.json("up", path, "-s", name, "-i", "b=2", "--existing")["outputs"] == {"a": "1", "b": "2"}
    assert runtime.json("up", path, "-s", name, "--yes")["outputs"] == {"a": "-", "b": "-"}
