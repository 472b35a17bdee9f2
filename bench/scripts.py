"""Blueprints whose every instance runs a script, as whole commands on the same files."""

import json
import subprocess
import tempfile
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from bench import prices
from bench.report import Peers, beside, median, new_runtime, print_table, timed
from tests.support.blueprints import blueprint, node
from tests.support.runtime import Runtime

SCRIPT = "from cloudify import ctx\n\nctx.instance.runtime_properties['done'] = True\n"


def _write(folder: str, nodes: dict[str, Any]) -> Path:
    Path(folder, "create.py").write_text(SCRIPT)
    path = Path(folder, "blueprint.yaml")
    path.write_text(yaml.safe_dump(json.loads(json.dumps(blueprint(nodes)))))
    return path


def _ours(runtime: Runtime, nodes: dict[str, Any]) -> tuple[float, Counter[str]]:
    with tempfile.TemporaryDirectory() as folder:
        path, name, before = _write(folder, nodes), f"bench-{uuid.uuid4().hex[:8]}", runtime.usage()
        seconds = timed(lambda: runtime.cli("up", path, "-s", name))
    usage = runtime.usage() - before
    if not all(each["runtime_properties"].get("done") for each in runtime.api.instances(name)):
        raise RuntimeError("A script did not run.")
    return seconds, usage


def _cloudify(python: str, nodes: dict[str, Any]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-P", Path(__file__).with_name("cloudify_peer.py"), _write(folder, nodes)]
        return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def compare(peers: Peers) -> None:
    nodes, python = {f"n{n}": node(create="create.py") for n in range(200)}, peers.cloudify_python
    with new_runtime() as runtime:
        _ours(runtime, {"n": node(count=20, create="create.py")})  # warms it
        ours = median(lambda: _ours(runtime, nodes)[0], 3)
    theirs = median(lambda: _cloudify(python, nodes), 3) if python else None
    row = beside("200 nodes with a script each", ours, theirs, 2)
    print_table(["Work", "Stackstep", "Cloudify", "Ratio", "Target"], [row])


def many_instances(peers: Peers) -> None:
    rows, first = [], 0.0
    for count in (100, 1000):
        nodes = {"n": node(count=count, create="create.py")}
        with new_runtime() as runtime:
            _ours(runtime, {"n": node(count=20, create="create.py")})
            seconds, usage = _ours(runtime, nodes)
        first = first or seconds
        theirs = f"{_cloudify(peers.cloudify_python, nodes):.1f} s" if peers.cloudify_python else "not run"
        rows.append([count, f"{seconds:.1f} s", f"{seconds / first:.1f}", theirs])
    print_table(["Instances", "Stackstep", "Ratio", "Cloudify"], rows)
    print()
    bill = prices.bill(usage)
    lines = [[item, round(amount), f"${price:.4f}"] for item, (amount, price) in bill.items()]
    total = sum(price for _, price in bill.values())
    print_table([f"{count:,} one-script instances", "Count", "Price"], [*lines, ["Total", "", f"${total:.4f}"]])
