"""Servers with a port and an address each: beside OpenTofu, and ten times as many."""

import contextlib
import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from bench.costs import Cost, commands, print_growth
from bench.report import Peers, beside, new_runtime, print_table, timed
from tests.support.fleets import fleet


class _Work(NamedTuple):
    ours: str
    theirs: str
    tries: int
    """In each round."""
    target: float


_BESIDE_TOFU = 40
_ROUNDS = 3
_WORKS = {
    f"`up` of {_BESIDE_TOFU} servers, and `apply`": _Work("up", "apply -auto-approve", 1, 0.1),
    "An `up` that changes nothing, and `plan -refresh=false`": _Work("up", "plan -refresh=false", 3, 0.2),
    "`drift`, and `plan`": _Work("drift", "plan", 3, 0.2),
    "`down`, and `destroy`": _Work("down --yes", "destroy -auto-approve", 1, 0.1),
}


@contextlib.contextmanager
def _tofu(prefix: str) -> Iterator[Callable[..., float]]:
    """Gives what times a command of OpenTofu's, on a runtime of its own."""
    with new_runtime() as runtime, tempfile.TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_name("servers.tf"), folder)
        environment = {
            "PATH": os.defpath,
            "HOME": folder,
            "CHECKPOINT_DISABLE": "1",
            "TF_VAR_servers": str(_BESIDE_TOFU),
        }
        environment |= runtime.status["aws_environment"]

        def run(*words: str) -> float:
            command = [f"{prefix}/bin/tofu", *words, "-input=false"]
            return timed(lambda: subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True))

        runtime.aws("ec2").describe_vpcs()
        run("init", f"-plugin-dir={prefix}/plugins")
        yield run


def _round(peers: Peers) -> Iterator[tuple[str, Cost, float]]:
    """Each try of each work, on new runtimes, with OpenTofu's seconds. The sides take turns."""
    with contextlib.ExitStack() as stack:
        run = commands(stack.enter_context(new_runtime()), stack.enter_context(tempfile.TemporaryDirectory()))
        tofu = stack.enter_context(_tofu(peers.tofu_prefix)) if peers.tofu_prefix else None
        for name, work in _WORKS.items():
            for _ in range(work.tries):
                cost = run(*work.ours.split(), template=fleet(_BESIDE_TOFU) if work.ours == "up" else None)
                yield name, cost, tofu(*work.theirs.split()) if tofu else 0


def _row(name: str, tries: list[tuple[Cost, float]]) -> list[str]:
    figures = ((cost.seconds, theirs, cost.function_seconds, cost.emulator_seconds) for cost, theirs in tries)
    ours, theirs, *shares = map(statistics.median, zip(*figures, strict=True))
    own = [cost.seconds for cost, _ in tries]
    spread = f"{min(own):.2f} to {max(own):.2f} s"
    return [*beside(name, ours, theirs, _WORKS[name].target), spread, *(f"{each:.2f} s" for each in shares)]


def compare(peers: Peers) -> None:
    tries: dict[str, list[tuple[Cost, float]]] = {name: [] for name in _WORKS}
    for _ in range(_ROUNDS):
        for name, cost, theirs in _round(peers):
            tries[name].append((cost, theirs))
    headings = ["Stackstep", "OpenTofu", "Ratio", "Target", "Stackstep's tries", "In the functions", "In the emulator"]
    print_table(["Work", *headings], (_row(name, found) for name, found in tries.items()))
    up, _ = next(iter(tries.values()))[0]
    to_ec2 = sum(count for name, count in up.usage.items() if name.startswith("calls engine ec2:"))
    print(f"\nAWS calls for each server: {up.calls / _BESIDE_TOFU:.1f}, of which {to_ec2 / _BESIDE_TOFU:.1f} to EC2.")


def _life(count: int) -> dict[str, Cost]:
    with new_runtime() as runtime, tempfile.TemporaryDirectory() as folder:
        run = commands(runtime, folder)
        return {
            "`up`": run("up", template=fleet(count, is_balanced=True)),
            "An update of one server": run("up", template=fleet(count, is_balanced=True, first_name="renamed")),
            "A clean `drift`": run("drift"),
            "A `heal` that finds nothing": run("run", "heal", "--yes"),
            "`down`": run("down", "--yes"),
        }


def grow(peers: Peers) -> None:
    print_growth("20 and 200 servers", _life(20), _life(200))
