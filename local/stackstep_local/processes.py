"""Finds the processes that a runtime started by a mark in their environment, which daemons and restarts keep."""

import contextlib
import os

import psutil

from stackstep_local.home import Home

MARK = "STACKSTEP_STARTED_BY"


def mark(home: Home, owner: str) -> dict[str, str]:
    return {MARK: f"{_home_mark(home)}/{owner}"}


def find_marked(home: Home, owner: str | None = None) -> list[psutil.Process]:
    """The processes of one owner or, without one, of the whole home."""
    home_mark, found = _home_mark(home), []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            marked_home, _, marked_owner = process.environ().get(MARK, "").partition("/")
            if marked_home == home_mark and owner in (None, marked_owner) and process.pid != os.getpid():
                found.append(process)
    return found


def end_marked(home: Home, owner: str | None = None) -> None:
    # A process may fork while its siblings are being ended, so look again until none is left.
    for _ in range(20):
        doomed = find_marked(home, owner)
        if not doomed:
            return
        for process in list(doomed):
            with contextlib.suppress(psutil.Error):
                doomed += process.children(recursive=True)
        for process in doomed:
            with contextlib.suppress(psutil.Error):
                process.kill()


def end_descendants(pid: int) -> None:
    """A script runs in a session of its own, so ending its worker's process group would miss it."""
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()


def _home_mark(home: Home) -> str:
    return home.settings().derive(f"processes of {home.path.resolve()}")[:24]
