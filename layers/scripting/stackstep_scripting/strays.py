"""Ends the processes that a job leaves behind."""

from __future__ import annotations

import contextlib
import os
import signal

MARK = "STACKSTEP_JOB"
"""In the job's environment. A daemon leaves its process group, but keeps this."""


def end_all(leader: int, mark: str, spared: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    for _ in range(50):  # one may fork while its siblings are being ended
        strays = [pid for pid in _process_ids() if pid != spared and _belongs(pid, leader, f"{MARK}={mark}".encode())]
        if not strays:
            return
        for pid in strays:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def _process_ids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()] if os.path.isdir("/proc") else []


def _belongs(pid: int, leader: int, variable: bytes) -> bool:
    try:
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            environment = file.read()
        return variable in environment or (bool(environment) and os.getsid(pid) == leader)
    except OSError:
        return False
