"""How long the command takes to refuse each oversized file, and how much memory."""

import os
import subprocess
import sys
import tempfile
import time

from bench.report import Peers, print_table
from tests.support.oversized import OVERSIZED


def _refuse(kind: str) -> list[str]:
    content, cause = OVERSIZED[kind]
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        file.write(content)
        file.flush()
        began, line = time.monotonic(), [sys.executable, "-m", "stackstep_cli", "validate", file.name]
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as command:
            if not command.stderr or cause not in command.stderr.read():
                raise RuntimeError(f"Not refused for its cause: {kind}")
            usage = os.wait4(command.pid, 0)[2]
    return [kind, f"{time.monotonic() - began:.2f} s", f"{usage.ru_maxrss / 1024:.0f} MB"]


def measure(peers: Peers) -> None:
    print_table(["Too much of", "Refused after", "Peak memory"], map(_refuse, OVERSIZED))
