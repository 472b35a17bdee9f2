"""Servers with a port and an address each: beside OpenTofu, and ten times as many."""

import contextlib
import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.costs import Cost, commands, print_growth
from bench.report import Peers, beside, in_turns, new_runtime, print_table, timed
from tests.support.fleets import fleet

_BESIDE_TOFU = 40
_TRIES = 7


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


def _shares(costs: list[Cost]) -> list[str]:
    functions, emulator = zip(*((each.function_seconds, each.emulator_seconds) for each in costs), strict=True)
    return [f"{statistics.mean(seconds):.2f} s" for seconds in (functions, emulator)]


def compare(peers: Peers) -> None:
    with contextlib.ExitStack() as stack:
        run = commands(stack.enter_context(new_runtime()), stack.enter_context(tempfile.TemporaryDirectory()))
        tofu = stack.enter_context(_tofu(peers.tofu_prefix)) if peers.tofu_prefix else None
        template, costs = fleet(_BESIDE_TOFU), list[Cost]()

        def row(work: str, ours: str, theirs: str, tries: int, target: float) -> list[str]:
            def own() -> float:
                costs.append(run(*ours.split(), template=template if ours == "up" else None))
                return costs[-1].seconds

            times = in_turns(own, (lambda: tofu(*theirs.split())) if tofu else None, tries)
            return [*beside(work, *times, target), *_shares(costs[-tries:])]

        rows = [
            row(f"`up` of {_BESIDE_TOFU} servers, and `apply`", "up", "apply -auto-approve", 1, 0.1),
            row("An `up` that changes nothing, and `plan -refresh=false`", "up", "plan -refresh=false", _TRIES, 0.2),
            row("`drift`, and `plan`", "drift", "plan", _TRIES, 0.2),
            row("`down`, and `destroy`", "down --yes", "destroy -auto-approve", 1, 0.1),
        ]
    print_table(["Work", "Stackstep", "OpenTofu", "Ratio", "Target", "In the functions", "In the emulator"], rows)
    up = costs[0]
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
