"""Unpacks archives, and removes what scripts leave."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import stat
import zipfile


def extract(packed: bytes, destination: str) -> None:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        for entry in archive.infolist():
            extract_one(archive, entry, destination)


def extract_one(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, destination: str) -> str:
    path = archive.extract(entry, destination)
    if entry.external_attr >> 16 & stat.S_IXUSR:
        os.chmod(path, 0o755)
    return path


def remove(path: str) -> None:
    if os.path.islink(path) or not os.path.isdir(path):
        with contextlib.suppress(OSError):
            os.unlink(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    if os.path.exists(path):  # the script took away its own permissions
        with contextlib.suppress(OSError):
            os.chmod(path, 0o700)
            for name in os.listdir(path):
                remove(os.path.join(path, name))
            os.rmdir(path)
