"""Gives each job its root, and leaves nothing of a job in the runner's scratch folder."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
from collections.abc import Iterator, Mapping

from stackstep_scripting.disk import remove
from stackstep_scripting.job_root import Member, Root, members_of
from stackstep_scripting.link import fetch

_archives: dict[str, dict[str, Member]] = {}
"""The last folder, kept in memory, where no script can change it."""
_roots: dict[tuple[str, str | None], Root] = {}
"""The last job's root, by its folder's id and its scratch folder."""


@contextlib.contextmanager
def job_files(folder: Mapping[str, str], scratch: str | None) -> Iterator[str]:
    """The path of a root. All that the job adds to that, or to `scratch`, is removed after it."""
    key = folder["id"], scratch
    root = _roots.pop(key, None)
    _remove_roots()
    root = root or Root(_members_of(folder), scratch)
    before = set(os.listdir(scratch)) if scratch else set()
    is_filled = False
    try:
        root.fill()
        is_filled = True
        yield root.path
    finally:
        if scratch and not _is_shared(scratch):
            for name in set(os.listdir(scratch)) - before:
                remove(os.path.join(scratch, name))
        if is_filled and scratch and root.recycle():  # a host has no scratch folder, and its daemons may go on writing
            _roots[key] = root
        else:
            remove(root.path)


@contextlib.contextmanager
def roots_removed_after() -> Iterator[None]:
    """This machine may serve another stack next."""
    try:
        yield
    finally:
        _remove_roots()


def _remove_roots() -> None:
    while _roots:
        remove(_roots.popitem()[1].path)


def _members_of(folder: Mapping[str, str]) -> dict[str, Member]:
    if folder["id"] not in _archives:
        _archives.clear()
        _archives[folder["id"]] = members_of(fetch(folder["url"]))
    return _archives[folder["id"]]


@functools.cache
def clear_after_a_crash(scratch: str) -> None:
    """Lambda restarts a process that crashed or timed out, and keeps its disk, with its last job's files."""
    ours = [name for name in os.listdir(scratch) if name.startswith("stackstep-")]
    for name in os.listdir(scratch) if ours and not _is_shared(scratch) else ours:
        if not stat.S_ISSOCK(os.lstat(os.path.join(scratch, name)).st_mode):  # an extension may listen there
            remove(os.path.join(scratch, name))


def _is_shared(folder: str) -> bool:
    """A sticky folder is shared with other programs, and what appears there may be theirs."""
    return bool(os.stat(folder).st_mode & stat.S_ISVTX)
