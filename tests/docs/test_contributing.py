"""Follows CONTRIBUTING.md's example of a new type, in a copy of the project."""

import os
import re
import shutil
import subprocess
import sys

from tests.support.runtime import ROOT

PACKAGES = ("cli", "local", "layers/core", "layers/scripting")


def test_a_new_type_takes_one_file_and_its_test(tmp_path):
    project = shutil.copytree(ROOT, tmp_path / "project", ignore=shutil.ignore_patterns(".*", "node_modules"))
    page = (ROOT / "CONTRIBUTING.md").read_text()
    [(source, code), (test, test_code)] = re.findall(
        r"Save [\w ]+ as `([\w/.]+\.py)`.*?```python\n(.*?)```", page, re.S
    )
    (project / source).write_text(code)
    (project / test).write_text(test_code)

    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(project / each) for each in PACKAGES)}
    for command in (["scripts.generate"], ["pytest", test, f"--basetemp={tmp_path / 'inner'}"]):
        done = subprocess.run(
            [sys.executable, "-m", *command], cwd=project, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert "2 passed" in done.stdout
    assert "ec2:CreateCustomerGateway" in (project / "template.yaml").read_text()
    assert "## Example::CustomerGateway" in (project / "docs/types.md").read_text()
