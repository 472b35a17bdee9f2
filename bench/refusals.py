"""How long the command takes to refuse each oversized file, and how much memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from tests.support.oversized import OVERSIZED


def measure() -> Iterator[tuple[str, float, float, str]]:
    for name, (content, _) in OVERSIZED.items():
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            file.write(content)
            file.flush()
            began = time.monotonic()
            with subprocess.Popen(
                [sys.executable, "-m", "stackstep_cli", "validate", file.name], stderr=subprocess.PIPE, text=True
            ) as command:
                said = command.stderr.read() if command.stderr else ""
                usage = os.wait4(command.pid, 0)[2]
            yield name, time.monotonic() - began, usage.ru_maxrss / 1024, said.strip()


if __name__ == "__main__":
    for name, seconds, megabytes, said in measure():
        print(f"{name:24} {seconds:5.2f} s {megabytes:4.0f} MB  {said[-90:]}", flush=True)
