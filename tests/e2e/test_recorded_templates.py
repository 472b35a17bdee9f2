"""Replays what a real Heat did with our templates."""

import subprocess
import sys

import pytest
import yaml

from tests.support.runtime import ROOT

FOLDER = ROOT / "tests/conformance/heat"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.yaml")), ids=lambda path: path.stem)
def test_it_matches_heat(runtime, path):
    cases = yaml.safe_load(path.read_text())["cases"]
    names = [name for name, case in cases.items() if not any("update" in step for step in case["steps"])]
    door = ["--url", runtime.status["openstack_url"], "--token", runtime.status["token"]]
    command = [sys.executable, FOLDER / "replay.py", *door, path, "--only", *names]
    replay = subprocess.run(command, capture_output=True, text=True, check=False)
    assert replay.stdout.endswith(f"{len(names)} passed, 0 failed\n"), replay.stdout
