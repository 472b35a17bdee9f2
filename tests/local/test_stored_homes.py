"""A home of each released format opens whole, and its stacks go on."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
import yaml

from stackstep_local.home import FORMAT
from tests.local.homes import record, record_features, record_types
from tests.support.random_stacks import with_names
from tests.support.runtime import http, until

HOMES = Path(record.__file__).parent


def known_part(now, then):
    """A later release may show more fields."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: known_part(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(known_part, now, then))
    return now


def start_on(runtime, kept):
    """Start the runtime on a copy of a kept home, and return the API port that the home had."""
    settings = json.loads((kept / "settings.json").read_text())
    runtime.home.prepare()
    free = runtime.home.settings()  # the ports that it had may be taken here
    ports = {"api_port": free.api_port, "aws_port": free.aws_port}
    (runtime.home.path / "settings.json").write_text(json.dumps(settings | ports))
    with contextlib.closing(sqlite3.connect(runtime.home.database)) as database:
        database.executescript((kept / "state.sql").read_text())
    runtime.start("idle")
    return settings["api_port"]


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_kept_home_opens_whole_and_goes_on(own_runtime, number):
    runtime, kept = own_runtime, HOMES / f"format-{number}"
    seen, port = json.loads((kept / "seen.json").read_text()), start_on(runtime, kept)
    assert known_part(record.picture(runtime, port), seen) == seen

    url = runtime.outputs("shop")["url"].replace(f":{port}/", f":{runtime.home.settings().api_port}/")
    assert http("PUT", url, {"data": "later"}).status == 201
    [waiting] = runtime.api.get("stacks", "waiting", "executions")["executions"]
    runtime.api.request("PUT", "secrets", "gate", body={"value": "open"})
    assert runtime.finish(waiting)["status"] == runtime.run("failed", "retry")["status"] == "succeeded"
    update = runtime.api.request("PUT", "stacks", "shop", body={"template": record.shop(3)})["execution"]
    assert runtime.finish(update)["status"] == "succeeded"
    assert sorted(runtime.in_ec2("shop")) == seen["shop"]["in_ec2"]
    assert runtime.run("shop", "uninstall", remove=True)["status"] == "succeeded" and not runtime.in_ec2("shop")


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_unchanged_files_of_every_type_plan_nothing_after_an_upgrade(own_runtime, number):
    runtime = own_runtime
    start_on(runtime, HOMES / f"format-{number}-types")
    for name, words in record_types.STACKS.items():
        before = runtime.instances(name), runtime.in_ec2(name)
        assert runtime.json("plan", *words, "-s", name, cwd=record_types.FILES) == []
        runtime.cli("up", *words, "-s", name, cwd=record_types.FILES)
        assert runtime.json("plan", *words, "-s", name, cwd=record_types.FILES) == []
        assert runtime.in_ec2(name) == before[1]
        for instance in runtime.instances(name).values():
            assert instance["runtime_properties"] == before[0][instance["id"]]["runtime_properties"]


def test_a_resource_of_every_type_can_be_moved_and_stays_as_it_is(own_runtime, tmp_path):
    runtime, folder = own_runtime, shutil.copytree(record_types.FILES, tmp_path / "files")
    start_on(runtime, HOMES / "format-1-types")
    template = yaml.safe_load((folder / "template.yaml").read_text())
    names = {name: f"new_{name}" for name in template["resources"]}
    (folder / "template.yaml").write_text(yaml.safe_dump(with_names(template, names)))
    words = [*record_types.STACKS["types"], "-s", "types", *(f"--move={old}={new}" for old, new in names.items())]
    before = sorted(runtime.nodes("types", "physical_id").values())
    assert [each for each in runtime.json("plan", *words, cwd=folder) if each["change"] != "move"] == []
    runtime.cli("up", *words, cwd=folder)
    assert runtime.json("plan", *words, cwd=folder) == []
    assert sorted(runtime.nodes("types", "physical_id").values()) == before


@pytest.mark.parametrize("home", sorted(each.name for each in HOMES.glob("format-*-features")))
def test_a_home_that_uses_every_feature_opens_whole_plans_nothing_and_can_be_taken_down(own_runtime, home):
    runtime, seen = own_runtime, json.loads((HOMES / home / "seen.json").read_text())
    port = start_on(runtime, HOMES / home)
    assert known_part(record_features.picture(runtime, port), seen) == seen
    for name, words in record_features.STACKS.items():
        assert runtime.json("plan", *words, "-s", name, cwd=record_features.FILES) == []
    record_features.up(runtime, "others")
    assert sorted(runtime.in_ec2("others")) == seen["others"]["in_ec2"]

    reader = runtime.client_of("ReaderPolicyArn")
    for name, output in (("others", "private_key"), ("user", "password")):
        shown = reader.get("stacks", name, "outputs", output)["output"]["output_value"]
        assert runtime.outputs(name)[output].strip() and shown.strip() == "******"
    assert "protected" in runtime.cli("down", "-s", "tiers", expect=3).stderr
    runtime.cli("protect", "-s", "tiers", "system_disk", "--off")
    removals = [runtime.start_workflow(name, "uninstall", remove=True) for name in ("tiers", "others", "user")]
    until(lambda: runtime.api.get("stacks", "tiers", "hooks")["hooks"])
    runtime.cli("approve", "-s", "tiers")
    assert [runtime.finish(each)["status"] for each in removals] == ["succeeded"] * 3
