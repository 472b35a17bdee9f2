"""Files as people save them, and files that ask for too much."""

import json

import pytest
import yaml

from stackstep_cli.errors import CommandError
from tests.support.blueprints import blueprint, node
from tests.support.oversized import OVERSIZED
from tests.support.templates import HANDLE, hot, server, waiter

WORD = "Zürich ✓"
SAVED = {
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}
SPELT = {
    "BOM and CRLF": lambda document: yaml.safe_dump(document, allow_unicode=True),
    "UTF-16": lambda document: json.dumps(document, indent="\t", ensure_ascii=False),
}


def save(folder, variant, files):
    for name, content in files.items():
        (folder / name).write_bytes(SAVED[variant](content if isinstance(content, str) else SPELT[variant](content)))


@pytest.mark.parametrize("variant", SAVED)
def test_a_template_its_environment_inputs_and_user_data(runtime, name, tmp_path, variant):
    params = {"SIGNAL": {"get_attr": ["handle", "curl_cli"]}, "A": {"get_param": "a"}, "B": {"get_param": "b"}}
    box = server(user_data={"str_replace": {"template": {"get_file": "boot.sh"}, "params": params}})
    parameters = {key: {"type": "string"} for key in "ab"}
    template = hot(
        {"handle": HANDLE, "box": box, "waiter": waiter(timeout=60)},
        {"data": {"get_attr": ["waiter", "data"]}},
        parameters=parameters,
    )
    boot = '#!/bin/sh\nword="A B"\nSIGNAL -d "{\\"data\\": \\"$word\\"}"\n'
    save(
        tmp_path,
        variant,
        {"t.yaml": template, "e.yaml": {"parameters": {"a": WORD}}, "i.yaml": {"b": WORD}, "boot.sh": boot},
    )
    outputs = runtime.json("up", "t.yaml", "-s", name, "-e", "e.yaml", "-i", "i.yaml", cwd=tmp_path)["outputs"]
    assert json.loads(outputs["data"]) == {"1": f"{WORD} {WORD}"}


@pytest.mark.parametrize("variant", SAVED)
def test_a_blueprint_its_import_and_its_scripts(runtime, name, tmp_path, variant):
    main = blueprint({"n": node(create="a.sh", start="b.py")}, {key: {"get_attribute": ["n", key]} for key in "ab"})
    files = {
        "b.yaml": main | {"imports": [*main["imports"], "part.yaml"]},
        "part.yaml": {"outputs": {"c": {"value": WORD}}},
        "a.sh": f'#!/bin/sh -e\nctx instance runtime-properties a "{WORD}"\n',
        "b.py": f"#!/usr/bin/env python\nfrom cloudify import ctx\nctx.instance.runtime_properties['b'] = '{WORD}'\n",
    }
    save(tmp_path, variant, files)
    assert runtime.json("up", tmp_path / "b.yaml", "-s", name, "--task-retries", "0")["outputs"] == dict.fromkeys(
        "abc", WORD
    )


@pytest.mark.parametrize("kind", OVERSIZED)
def test_too_much_is_refused_and_nothing_is_stored(runtime, name, kind):
    content, cause = OVERSIZED[kind]
    before = runtime.usage()
    with pytest.raises(CommandError, match=cause) as refusal:
        runtime.create(name, content)
    assert refusal.value.http_status == 400
    assert not [key for key in runtime.usage() - before if key.startswith("bytes api")]


def test_a_huge_file_is_not_read_to_its_end(runtime, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(200 * 2**30)  # sparse
    (tmp_path / "t.yaml").write_text(json.dumps(hot(outputs={"o": {"get_file": "huge"}})))
    for words in (["huge"], ["t.yaml"], ["t.yaml", "-i", "huge"], ["t.yaml", "-e", "huge"]):
        assert "huge is larger than 50 MB" in runtime.cli("validate", *words, cwd=tmp_path, expect=2).stderr
