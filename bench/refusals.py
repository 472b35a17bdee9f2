"""How long the command takes to refuse each oversized file, and how much memory."""

import subprocess
import sys
import tempfile

from bench.report import Peers, print_table
from tests.support.oversized import OVERSIZED

# A process starts with its parent's peak of memory, so each command gets a small parent.
_MEASURER = """
import resource, subprocess, sys, time
began = time.monotonic()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
print(time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _refuse(kind: str) -> list[str]:
    content, cause = OVERSIZED[kind]
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        file.write(content)
        file.flush()
        line = [sys.executable, "-c", _MEASURER, sys.executable, "-m", "stackstep_cli", "validate", file.name]
        done = subprocess.run(line, capture_output=True, text=True, check=True)
    if cause not in done.stderr:
        raise RuntimeError(f"Not refused for its cause: {kind}")
    seconds, kilobytes = map(float, done.stdout.split())
    return [kind, f"{seconds:.2f} s", f"{kilobytes / 1024:.0f} MB"]


def measure(peers: Peers) -> None:
    print_table(["Too much of", "Refused after", "Peak memory"], map(_refuse, OVERSIZED))
