"""Starts the CLI from a process that has imported it already. Imports would be half of a local run's work."""

import multiprocessing
import multiprocessing.connection
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

_PRELOADED = [
    __name__,
    "botocore.auth",
    "botocore.credentials",
    "stackstep.formats.compiler",
    "stackstep.resources.registry",
    "stackstep_cli.files",
    "stackstep_cli.main",
    "stackstep_cli.tree",
]
_POLLING = threading.Lock()
"""A start polls every child. Of two threads that poll one child at once, the second would find no exit status."""


class Fork:
    """A command in a process of its own, with as much of `subprocess.Popen` as the suite uses."""

    def __init__(self, words: Sequence[str], environment: Mapping[str, str], stdout: str, stderr: str) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        self._process = context.Process(target=_become_the_cli, args=(words, environment, stdout, stderr))
        self.terminate, self.kill = self._process.terminate, self._process.kill
        with _POLLING:
            self._process.start()

    def poll(self) -> int | None:
        with _POLLING:
            return self._process.exitcode

    def wait(self, timeout: float | None = None) -> int:
        if self.poll() is None:
            multiprocessing.connection.wait([self._process.sentinel], timeout)
        status = self.poll()
        if status is None:
            raise subprocess.TimeoutExpired("stackstep", timeout or 0)
        return status


def _become_the_cli(words: Sequence[str], environment: Mapping[str, str], stdout: str, stderr: str) -> None:
    from stackstep_cli.main import main

    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate((os.devnull, stdout, stderr)):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), number)
    sys.argv = ["stackstep", *words]
    main()
