"""A job's root: a copy of the blueprint's folder in `blueprint`, and the empty folders `work` and `tmp`.

Unpacking takes longer than most scripts. So a root serves the next job too, and only what changed is written again.
"""

from __future__ import annotations

import io
import os
import stat
import tempfile
import time
import zipfile
from collections.abc import Mapping
from typing import NamedTuple

from stackstep_scripting.disk import extract_one, remove
from stackstep_scripting.resources import STORED

_PREFIX = "stackstep-job-"
_FOLDERS = ("blueprint", "work", "tmp")
_BACKDATED_SECONDS = 2
"""A file system's clock moves in steps. A write in the step of the unpacking must still change the file's time."""


class Member(NamedTuple):
    archive: zipfile.ZipFile
    entry: zipfile.ZipInfo
    destination: str


def members_of(packed: bytes) -> dict[str, Member]:
    """A blueprint's files, with those of the blueprints that it imports, by their paths in a root."""
    members = _members(packed, "blueprint")
    for path, member in list(members.items()):
        if os.path.dirname(path) == f"blueprint/{STORED}" and path.endswith(".zip"):
            members |= _members(member.archive.read(member.entry), path.removesuffix(".zip"))
    return members


def _members(packed: bytes, destination: str) -> dict[str, Member]:
    archive = zipfile.ZipFile(io.BytesIO(packed))
    return {f"{destination}/{entry.filename}": Member(archive, entry, destination) for entry in archive.infolist()}


class Root:
    def __init__(self, members: Mapping[str, Member], parent: str | None) -> None:
        self.path = os.path.abspath(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        self._members = members
        self._own_stamp = _stamp(os.lstat(self.path))
        self._stamps: dict[str, tuple[int, ...]] = {}
        """What the root holds, by path."""

    def fill(self) -> None:
        """Add all that is missing."""
        for name in _FOLDERS:
            if name not in self._stamps:
                os.mkdir(f"{self.path}/{name}")
                self._note(name)
        earlier = time.time() - _BACKDATED_SECONDS
        for name, (archive, entry, destination) in self._members.items():
            if name not in self._stamps:
                path = extract_one(archive, entry, f"{self.path}/{destination}")
                os.utime(path, (earlier, earlier))
                self._note(path.removeprefix(f"{self.path}/"))

    def recycle(self) -> bool:
        """Remove all that a job added or changed, and take a new name. False if the root itself is spoilt."""
        stamps, self._stamps = self._stamps, {}
        fresh = os.path.join(os.path.dirname(self.path), _PREFIX + os.urandom(8).hex())
        try:
            if _stamp(os.lstat(self.path)) != self._own_stamp:
                return False
            self._prune("", stamps)
            os.rename(self.path, fresh)
        except OSError:
            return False
        self.path = fresh
        return True

    def _note(self, name: str) -> None:
        while name and name not in self._stamps:
            self._stamps[name] = _stamp(os.lstat(f"{self.path}/{name}"))
            name = os.path.dirname(name)

    def _prune(self, prefix: str, stamps: Mapping[str, tuple[int, ...]]) -> None:
        for entry in list(os.scandir(f"{self.path}/{prefix}")):
            name, stamp = prefix + entry.name, _stamp(entry.stat(follow_symlinks=False))
            if stamp != stamps.get(name):
                remove(entry.path)
                if os.path.lexists(entry.path):
                    raise OSError(f"{name} could not be removed.")
                continue
            self._stamps[name] = stamp
            if entry.is_dir(follow_symlinks=False):
                self._prune(f"{name}/", stamps)


def _stamp(found: os.stat_result) -> tuple[int, ...]:
    """A folder's times change with its entries, which are looked at by themselves."""
    identity = found.st_ino, found.st_mode, found.st_uid, found.st_gid
    if stat.S_ISDIR(found.st_mode):
        return identity
    return (*identity, found.st_nlink, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
