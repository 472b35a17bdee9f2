"""Runs each page's shell blocks as a reader would, line by line."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.ports import free_port
from tests.support.runtime import ROOT
from tests.support.templates import waiting_stack

BLOCKS = {
    str(page.relative_to(ROOT)): blocks
    for page in [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
    if (blocks := re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.M | re.S))
}
# Each target has a test of its own, or is one. Here it only has to exist.
MAKE = f'make() {{ command make --dry-run -C "{ROOT}" "$@" > /dev/null; }}'


def needs_an_account(line):
    """tests/deployment runs these against an emulator."""
    return line.startswith(("sam ", "export STACKSTEP_AWS_STACK="))


def checked(line):
    return f"{{ {line}\n}}; [ $? = {int('# fails' in line)} ] || exit 1"


@pytest.mark.parametrize("page", BLOCKS)
def test_its_commands_work(own_runtime, tmp_path, page):
    own_runtime.start()
    own_runtime.create("waiting", waiting_stack())
    own_runtime.reach("waiting", waiter="CREATE_IN_PROGRESS")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    lines = [line for block in BLOCKS[page] for line in block.splitlines() if not needs_an_account(line)]
    script = "\n".join([MAKE, "set -v", *map(checked, lines)]).replace("8080", str(free_port()))
    environment = own_runtime.environment | {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "URL": own_runtime.outputs("waiting")["url"],
        "OPENSTACK_URL": own_runtime.status["openstack_url"],
        "TOKEN": own_runtime.status["token"],
    }
    with (tmp_path / "said").open("w") as said:
        done = subprocess.run(
            ["bash", "-c", script], cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, stdout=said, stderr=said
        )
    assert done.returncode == 0, (tmp_path / "said").read_text()[-3000:]
    assert own_runtime.new_faults() == []


@pytest.mark.parametrize("page", ["heat/templates.md", "cloudify/blueprints.md"])
def test_its_first_file_comes_up(runtime, name, tmp_path, page):
    (tmp_path / "file.yaml").write_text(
        re.search(r"^```yaml\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)[1]
    )
    [(key, text)] = runtime.json("up", tmp_path / "file.yaml", "-s", name)["outputs"].items()
    assert len(text) == 16 if key == "password" else text == "Hello, world"
