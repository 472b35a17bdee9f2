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
    door = ["--url", runtime.status["openstack_url"], "--token", runtime.status["token"]]
    command = [sys.executable, FOLDER / "replay.py", *door, path]
    replay = subprocess.run(command, capture_output=True, text=True, check=False)
    assert replay.stdout.endswith(f"{len(cases)} passed, 0 failed\n"), replay.stdout
