"""Starts each job by forking a process that has done its imports, since starting Python is slower than most jobs.

That process learns only where a job's files are, so no job inherits anything from another.
"""

from __future__ import annotations

import contextlib
import gc
import io
import os
import select
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import ClassVar

_NUMBER = struct.Struct("i")
_PATIENCE_SECONDS = 60
_JOB_VARIABLE = "STACKSTEP_JOB"
"""In the job's environment. A daemon leaves its process group, but keeps this."""


class Launcher:
    """The supervisor's end. It runs one job at a time."""

    _kept: ClassVar[Launcher | None] = None

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._mark = os.urandom(16).hex()
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", "from stackstep_scripting.child import main; main()"],
                cwd="/",
                env={"HOME": os.devnull, **environment, _JOB_VARIABLE: self._mark},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._job = 0
        self._status: int | None = 0

    @classmethod
    def kept_for(cls, environment: Mapping[str, str]) -> Launcher:
        """Return the launcher that was used last, or a new one if a script has killed or stopped it."""
        kept = cls._kept
        if kept and kept._environment == environment and kept._status is not None and kept._receive(0) is None:
            return kept
        if kept:
            kept.close()
        cls._kept = cls(environment)
        return cls._kept

    def start(self, root: str, descriptors: Sequence[int]) -> None:
        """Start a job. `descriptors` are its standard output, its standard error and its channel."""
        self._status = None
        socket.send_fds(self._socket, [os.fsencode(root)], descriptors)
        pid = self._receive(_PATIENCE_SECONDS)
        if not pid or pid < 0:
            raise OSError("Python did not start.")
        self._job = pid

    def status(self, patience: float = 0) -> int | None:
        """The job's exit status, as `subprocess` gives it, or None if it is still running."""
        if self._status is None:
            self._status = self._receive(patience)
        return self._status

    @property
    def job_pid(self) -> int:
        return self._job

    def programs(self) -> list[int]:
        """The processes that the job has started."""
        return [pid for pid in _strays(self._process.pid, self._mark) if pid != self._job]

    def end_job(self, *, with_strays: bool) -> None:
        if with_strays:
            _end_strays(self._job, self._process.pid, self._mark)
        if self.status() is None:
            with contextlib.suppress(OSError):
                os.kill(self._job, signal.SIGKILL)
            self.status(2)

    def close(self) -> None:
        self._socket.close()
        self._process.kill()
        self._process.wait()

    def _receive(self, patience: float) -> int | None:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        if not poll.poll(patience * 1000):
            return None
        packed = self._socket.recv(_NUMBER.size, socket.MSG_WAITALL)
        return int(_NUMBER.unpack(packed)[0]) if packed else -signal.SIGKILL


def fork_for_jobs() -> tuple[str, int]:
    """The launcher's loop. It returns only in a job's forked process, with the job's folder and its channel."""
    requests = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    for name in ("stdout", "stderr"):
        _reopen_as_unseekable(name, requests.fileno())
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it, and jobs would too
    gc.freeze()  # spares each job's exit a walk through all that is imported
    while True:
        root, descriptors, _, _ = socket.recv_fds(requests, 4096, 3)
        if not root:
            sys.exit()
        if not (pid := os.fork()):
            break
        for descriptor in descriptors:
            os.close(descriptor)
        requests.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
    os.setpgid(0, 0)  # the launcher's session serves, and Linux takes long to make one
    with requests:
        requests.sendall(_NUMBER.pack(os.getpid()))
    for number, descriptor in enumerate(descriptors[:2], 1):
        os.dup2(descriptor, number)
        os.close(descriptor)
    return os.fsdecode(root), descriptors[2]


def _reopen_as_unseekable(name: str, unseekable: int) -> None:
    """A stream asks only once whether it can seek. The launcher's may, and a job's pipe cannot."""
    old = getattr(sys, name)
    kept = os.dup(old.fileno())
    os.dup2(unseekable, old.fileno())
    new = io.TextIOWrapper(io.FileIO(old.fileno(), "w", closefd=False), old.encoding, old.errors, write_through=True)
    vars(sys).update({name: new, f"__{name}__": new})
    os.dup2(kept, old.fileno())
    os.close(kept)


def _end_strays(job: int, launcher: int, mark: str) -> None:
    """End the processes that a job leaves behind."""
    with contextlib.suppress(OSError):
        os.killpg(job, signal.SIGKILL)
    for _ in range(50):  # one may fork while its siblings are being ended
        strays = _strays(launcher, mark)
        if not strays:
            return
        for pid in strays:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def _strays(launcher: int, mark: str) -> list[int]:
    variable = f"{_JOB_VARIABLE}={mark}".encode()
    return [pid for pid in _process_ids() if pid != launcher and _belongs(pid, launcher, variable)]


def _process_ids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()] if os.path.isdir("/proc") else []


def _belongs(pid: int, launcher: int, variable: bytes) -> bool:
    try:
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            environment = file.read()
        return variable in environment or (bool(environment) and os.getsid(pid) == launcher)
    except OSError:
        return False
