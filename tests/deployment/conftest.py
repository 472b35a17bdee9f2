"""These need the SAM CLI, ministack and Python 3.13, which `make test-deployment` sets up."""

import os
import shutil
import subprocess

import pytest

from tests.support.runtime import ROOT

SAM = ROOT / ".venv-sam/bin"


def sam(*words, cwd, **environment):
    environment = os.environ | {"PATH": f"{SAM}{os.pathsep}{os.environ['PATH']}"} | environment
    done = subprocess.run(
        ["sam", *map(str, words)], cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A copy of the SAM application, built."""
    folder = tmp_path_factory.mktemp("project")
    shutil.copy(ROOT / "template.yaml", folder)
    for part in ("functions", "layers", "statemachines"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    sam("build", cwd=folder)
    return folder
