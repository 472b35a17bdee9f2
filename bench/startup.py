"""How long things take to start."""

import subprocess
import sys
from pathlib import Path

from bench.report import Peers, median, new_runtime, print_table, timed
from tests.support.runtime import ROOT


def _importing(module: str) -> float:
    clock = f"import time; began = time.perf_counter(); import {module}; print(time.perf_counter() - began)"
    folder = ROOT / "functions/signals"
    return median(lambda: float(subprocess.check_output([sys.executable, "-c", clock], cwd=folder)), 15)


def measure(peers: Peers) -> None:
    with new_runtime() as runtime:

        def command(*words: str) -> float:
            line = [Path(sys.executable).with_name("stackstep"), *words]
            return timed(lambda: subprocess.run(line, env=runtime.environment, check=True, capture_output=True))

        def restart() -> float:
            command("local", "stop")
            return command("local", "start")

        handler, boto3 = _importing("signals_handler"), _importing("boto3")
        rows = [
            ["`stackstep --help`", f"{median(lambda: command('--help'), 15):.2f} s", "0.2 s"],
            ["`stackstep stacks`", f"{median(lambda: command('stacks'), 15):.2f} s", "0.5 s"],
            ["`stackstep local start`", f"{median(restart, 3):.1f} s", "6 s"],
            ["Importing the signal handler", f"{handler:.2f} s, {handler / boto3:.2f} times boto3", "1.5 times"],
        ]
    print_table(["Start", "Time", "Target"], rows)
