import json

import pytest

from tests.support.files import write_yaml
from tests.support.templates import hot, value


def test_inputs_files_and_the_json_shapes(runtime, name, tmp_path):
    parameters = {key: {"type": "string"} for key in "abc"}
    template = hot(
        {"v": value([{"get_param": key} for key in "abc"])}, {"v": {"get_attr": ["v", "value"]}}, parameters=parameters
    )
    given = [
        "-i",
        "a=007",
        "-i",
        write_yaml(tmp_path, {"b": "file"}, "i.yaml"),
        "-e",
        write_yaml(tmp_path, {"parameters": {"c": "env"}}, "e.yaml"),
    ]
    done = runtime.cli("up", write_yaml(tmp_path, template), "-s", name, "--tag", "blue", *given)
    assert done.stderr.startswith(f"Creating {name} on the local runtime")
    assert "\x1b" not in done.stderr
    assert runtime.json("outputs", "-s", name) == {"v": ["007", "file", "env"]}
    assert runtime.cli("--json", "outputs", "-s", name).stdout.startswith("{")
    [instance] = runtime.json("instances", "-s", name)
    assert {"id", "uuid", "node", "index", "type", "host", "state", "runtime_properties", "tags"} <= set(instance)
    for event in runtime.json("events", "-s", name):
        assert {"time", "execution", "instance", "type", "operation", "message"} <= set(event)
    assert any(line.startswith(name) and line.endswith("blue") for line in runtime.cli("stacks").stdout.splitlines())


@pytest.mark.parametrize(
    ("words", "status", "code"),
    [
        (["outputs", "-s", "nowhere"], 2, "not_found"),
        (["outputs"], 2, "usage"),
        (["stacks", "--no-such-option"], 2, "usage"),
        (["down"], 2, "invalid_input"),
    ],
)
def test_a_refusal_with_json_is_a_document_with_a_code(runtime, words, status, code):
    done = runtime.cli(*words, "--json", expect=status)
    [error] = json.loads(done.stdout)["errors"]
    assert error == {"code": code, "message": error["message"], "file": None, "line": None}
    assert error["message"] in done.stderr


def test_up_warns_of_text_that_yaml_changes(runtime, name, tmp_path):
    path = write_yaml(
        tmp_path, hot(outputs={"o": {"get_param": "version"}}, parameters={"version": {"type": "string"}})
    )
    (tmp_path / "i.yaml").write_text("# inputs\nversion: 1.10\n")
    done = runtime.cli("up", path, "-s", name, "-i", "i.yaml", cwd=tmp_path)
    assert "i.yaml:2" in done.stderr and "uote" in done.stderr
    assert done.stdout == "o = 1.1\n"
