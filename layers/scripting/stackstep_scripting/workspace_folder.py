"""A workspace's folder on a runner's disk. It stays between a runner's jobs, so each fetches only what differs."""

from __future__ import annotations

import concurrent.futures
import contextlib
import fcntl
import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar, NamedTuple

from stackstep_scripting.disk import remove
from stackstep_scripting.workspace_blobs import BLOB_BYTES, FILE, FOLDER, LINK, Blobs, Entry, digest_of, is_same

_TRANSFERS = 4
_CLOCK_TICK_SECONDS = 0.02


class Known(NamedTuple):
    """A path as it was when it was fetched or saved."""

    entry: Entry
    signature: tuple[int, ...] | None


class Folder:
    _kept: ClassVar[dict[str, Folder]] = {}

    def __init__(self, path: str) -> None:
        self.path = path
        self.known: dict[str, Known] = {}
        self._lock = -1

    @classmethod
    def at(cls, path: str) -> Folder:
        os.makedirs(path, 0o700, exist_ok=True)
        return cls._kept.setdefault(path, cls(path))

    @classmethod
    @contextlib.contextmanager
    def all_removed_after(cls) -> Iterator[None]:
        """A workspace is secret, and this machine may serve another stack next."""
        try:
            yield
        finally:
            while cls._kept:
                folder = cls._kept.popitem()[1]
                if folder.take():
                    remove(folder.path)
                    folder.release()

    def take(self) -> bool:
        """False while another runner of this machine uses the folder, as local ones without a sandbox do."""
        if self._lock < 0:
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                os.makedirs(self.path, 0o700, exist_ok=True)
                self._lock = os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW)
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(self._lock), os.stat(self.path)):
                    return True
            self.release()
        return self._lock >= 0

    def release(self) -> None:
        if self._lock >= 0:
            os.close(self._lock)
        self._lock = -1

    def scan(self) -> dict[str, os.stat_result]:
        """All files, folders and links, by their paths within this folder."""
        found, unread = {}, [""]
        while unread:
            parent = unread.pop()
            with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._full(parent)) as entries:
                for entry in entries:
                    with contextlib.suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                            found[parent + entry.name] = status
                        if stat.S_ISDIR(status.st_mode):
                            unread.append(f"{parent}{entry.name}/")
        return found

    def has_changed(self, path: str, status: os.stat_result) -> bool:
        known = self.known.get(path)
        return known is None or known.signature != _signature(status)

    def restore(self, wanted: Mapping[str, Entry], blobs: Blobs) -> None:
        """Make the folder hold exactly these entries."""
        kept = {}
        for path, status in self.scan().items():
            if not self.has_changed(path, status) and is_same(self.known[path].entry, wanted.get(path)):
                kept[path] = Known(wanted[path], self.known[path].signature)
            elif not (stat.S_ISDIR(status.st_mode) and path in wanted and wanted[path].kind == FOLDER):
                remove(self._full(path))
        self.known = kept
        missing = {path: entry for path, entry in sorted(wanted.items()) if path not in kept}
        places: dict[str, list[tuple[str, int, int, int]]] = defaultdict(list)
        for path, entry in missing.items():
            self._create(path, entry)
            position = 0
            for blob, offset, length in entry.pieces:
                places[blob].append((path, position, offset, length))
                position += length
        with concurrent.futures.ThreadPoolExecutor(_TRANSFERS) as pool:
            list(pool.map(lambda blob: self._write(blobs.get(blob), places[blob]), places))
        for path, entry in missing.items():
            if entry.kind == FILE:
                os.chmod(self._full(path), entry.mode)
                os.utime(self._full(path), ns=(entry.modified, entry.modified))
            self.known[path] = Known(entry, _signature(os.lstat(self._full(path))))

    def store(self, found: Mapping[str, os.stat_result], blobs: Blobs) -> dict[str, Known]:
        """Upload the content of these paths. One that changes while it is read is left out."""
        stored = {}
        pack: dict[str, bytes] = {}
        pack_bytes = 0
        for path, status in found.items():
            # A second write within one tick of the file system's clock would leave the same signature.
            signature = _signature(status) if abs(time.time() - status.st_ctime) > _CLOCK_TICK_SECONDS else None
            try:
                entry, content = self._read(path, status, blobs)
                if _signature(os.lstat(self._full(path))) != _signature(status):
                    continue
            except FileNotFoundError:
                continue
            before = self.known.get(path)
            if before and before.entry.content == entry.content:
                entry = entry._replace(pieces=before.entry.pieces)
            elif content:
                pack[path] = content
                pack_bytes += len(content)
            stored[path] = Known(entry, signature)
            if pack_bytes >= BLOB_BYTES:
                stored.update(_packed(pack, stored, blobs))
                pack, pack_bytes = {}, 0
        return {**stored, **dict(_packed(pack, stored, blobs))}

    def _read(self, path: str, status: os.stat_result, blobs: Blobs) -> tuple[Entry, bytes]:
        """The path's entry and, for a small file, the content that is still to be stored."""
        if stat.S_ISDIR(status.st_mode):
            return Entry(FOLDER, status.st_mode & 0o777), b""
        if stat.S_ISLNK(status.st_mode):
            return Entry(LINK, content=os.readlink(self._full(path))), b""
        entry = Entry(FILE, stat.S_IMODE(status.st_mode) & 0o777, modified=status.st_mtime_ns)
        with open(self._full(path), "rb") as file:
            if not is_large(status):
                content = file.read(BLOB_BYTES)
                return entry._replace(content=digest_of(content)), content

            def put(offset: int) -> tuple[str, int, int]:
                content = os.pread(file.fileno(), BLOB_BYTES, offset)
                return blobs.put(content), 0, len(content)

            with concurrent.futures.ThreadPoolExecutor(_TRANSFERS) as pool:
                pieces = tuple(pool.map(put, range(0, status.st_size, BLOB_BYTES)))
        return entry._replace(content=digest_of(repr(pieces).encode()), pieces=pieces), b""

    def _create(self, path: str, entry: Entry) -> None:
        if entry.kind == FOLDER:
            os.makedirs(self._full(path), exist_ok=True)
            os.chmod(self._full(path), entry.mode | stat.S_IRWXU)  # the runner has to fill it
        elif entry.kind == LINK:
            os.symlink(entry.content, self._full(path))
        else:
            os.close(os.open(self._full(path), os.O_CREAT | os.O_EXCL, 0o600))

    def _write(self, blob: bytes, places: Iterable[tuple[str, int, int, int]]) -> None:
        for path, position, offset, length in places:
            with open(self._full(path), "r+b") as file:
                file.seek(position)
                file.write(memoryview(blob)[offset : offset + length])

    def _full(self, path: str) -> str:
        return os.path.join(self.path, path)


def is_large(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_size > BLOB_BYTES


def _packed(contents: Mapping[str, bytes], stored: Mapping[str, Known], blobs: Blobs) -> Iterator[tuple[str, Known]]:
    blob, offset = blobs.put(b"".join(contents.values())) if contents else "", 0
    for path, content in contents.items():
        entry, signature = stored[path]
        yield path, Known(entry._replace(pieces=((blob, offset, len(content)),)), signature)
        offset += len(content)


def _signature(status: os.stat_result) -> tuple[int, ...]:
    """It changes with any write, since no process can set back a file's change time."""
    if stat.S_ISDIR(status.st_mode):
        return (status.st_mode,)
    return status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size
