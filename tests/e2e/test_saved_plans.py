"""The example of a CI workflow, with its own commands, and a move."""

import os
import subprocess
import sys

import pytest
import yaml

from tests.support.runtime import ROOT, until
from tests.support.templates import hot, resource, value

JOBS = yaml.safe_load((ROOT / "examples/ci/github-actions.yml").read_text())["jobs"]
# It stands for GitHub: comments go to a file, and the one artifact is in the folder above.
GH = """#!/bin/sh
case "$1 $2" in
  "pr comment") cat "$5" >> ../comments ;;
  "run download") cp ../artifact plan.json ;;
esac
"""


@pytest.fixture
def job(runtime, name, tmp_path):
    (tmp_path / "gh").write_text(GH)
    (tmp_path / "gh").chmod(0o755)
    (tmp_path / "comments").touch()
    path = os.pathsep.join([str(tmp_path), os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = runtime.environment | {"PATH": path, "CI": "true", "STACK": name, "TEMPLATE": "t.yaml"}

    def run(which, template=None):
        """Each job has a folder of its own, so that apply cannot read the template."""
        (folder := tmp_path / which).mkdir(exist_ok=True)
        if template:
            (folder / "t.yaml").write_text(yaml.safe_dump(template))
        script = "\n".join(step["run"] for step in JOBS[which]["steps"] if step.get("name", "Install") != "Install")
        done = subprocess.run(
            ["bash", "-e", "-c", script], cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        if which == "plan" and done.returncode == 0:
            (tmp_path / "artifact").write_bytes((folder / "plan.json").read_bytes())
        return done.returncode, done.stderr.decode()

    return run


def test_a_pull_request_is_planned_and_its_merge_applies_that_plan(runtime, name, job, tmp_path):
    def template(word, **more):
        password = {"password": {"type": "string", "hidden": True, "default": f"Zq81-{word}"}}
        return hot({"v": value([word, {"get_param": "password"}]), **more}, {"word": word}, parameters=password)

    disk = resource("OS::Cinder::Volume", size=1)
    assert (job("plan", template("one", disk=disk))[0], job("apply")[0]) == (0, 0)
    assert runtime.outputs(name) == {"word": "one"}

    said = (tmp_path / "comments").read_text()
    assert job("plan", template("one", disk=disk))[0] == 0 and (tmp_path / "comments").read_text() == said

    assert job("plan", template("two"))[0] == 0
    comments = (tmp_path / "comments").read_text()
    assert "**Lost for good**\n\n- `disk`" in comments
    assert "Zq81" not in comments + (tmp_path / "artifact").read_text()
    assert (job("apply")[0], runtime.outputs(name), list(runtime.nodes(name))) == (0, {"word": "two"}, ["v"])

    job("plan", template("three"))
    (edited := tmp_path / "edited").write_text((tmp_path / "artifact").read_text().replace("three", "four"))
    assert "has been edited" in runtime.cli("apply", edited, expect=2).stderr
    template_file = tmp_path / "plan/t.yaml"
    assert "not a saved plan" in runtime.cli("plan", template_file, "-s", name, "--out", template_file, expect=2).stderr
    runtime.cli("run", "reinstall", "-s", name)
    status, said = job("apply")
    assert (status, "The plan is stale" in said, runtime.outputs(name)) == (3, True, {"word": "two"})


def test_a_move_keeps_a_nested_stack_and_changes_only_a_tag(runtime, name, tmp_path):
    (tmp_path / "inner.yaml").write_text(yaml.safe_dump(hot({"disk": resource("OS::Cinder::Volume", size=1)})))

    def up(tier, *words, **options):
        (tmp_path / "t.yaml").write_text(yaml.safe_dump(hot({tier: resource("inner.yaml")})))
        return runtime.cli("up", tmp_path / "t.yaml", "-s", name, *words, **options)

    def node_tag():
        [volume] = runtime.aws("ec2").describe_volumes(VolumeIds=[before["old/disk"]])["Volumes"]
        return {tag["Key"]: tag["Value"] for tag in volume["Tags"]}["stackstep:node"]

    up("old")
    before = runtime.nodes(name, "physical_id")
    assert "--move old=new" in up("new", expect=2).stderr
    up("new", "--move", "old=new")
    assert runtime.nodes(name, "physical_id") == {"new": before["old"], "new/disk": before["old/disk"]}
    [inner] = runtime.api.get("stacks", before["old"], "resources")["resources"]
    assert inner["physical_resource_id"] == before["old/disk"]
    until(lambda: node_tag() == "new/disk")
