"""Checks a zip or tar archive that a user has packed, before anything is unpacked from it."""

import io
import lzma
import tarfile
import zipfile
import zlib
from typing import IO

from stackstep.model.errors import InvalidInput, TooLarge

DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, OSError, RuntimeError, EOFError, ValueError)
"""What the standard library raises for a damaged archive."""
_CHUNK_BYTES = 1024 * 1024
_XZ = b"\xfd7zXZ"


class Allowance:
    """How much may be unpacked. Archives that are unpacked together share one."""

    def __init__(self, most_bytes: int, most_files: int) -> None:
        self._most_bytes, self._most_files = most_bytes, most_files
        self._bytes = self._files = 0

    def spend(self, name: str, size: int, files: int = 1) -> None:
        self._bytes += size
        self._files += files
        if self._bytes > self._most_bytes:
            raise TooLarge(f"{name} unpacks to more than {self._most_bytes >> 20} MB.")
        if self._files > self._most_files:
            raise TooLarge(f"{name} unpacks to more than {self._most_files:,} files.")


def is_zip(package: bytes) -> bool:
    return package.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def check(package: bytes, name: str, allowance: Allowance) -> None:
    """Refuse an archive that is damaged, cut short or too large. It is read in pieces, and nothing is kept."""
    try:
        if is_zip(package):
            _check_zip(package, name, allowance)
        else:
            _check_tar(package, name, allowance)
    except DAMAGE:
        raise InvalidInput(f"{name} is not a whole zip or tar archive. It may be damaged or cut short.") from None


def _check_zip(package: bytes, name: str, allowance: Allowance) -> None:
    with zipfile.ZipFile(io.BytesIO(package)) as archive:
        for entry in archive.infolist():
            allowance.spend(name, entry.file_size, files=0 if entry.filename.endswith("/") else 1)
        for entry in archive.infolist():
            with archive.open(entry) as file:
                while file.read(_CHUNK_BYTES):
                    pass  # the checksum is compared at the end


def _check_tar(package: bytes, name: str, allowance: Allowance) -> None:
    if package.startswith(_XZ):  # its format allows padding, which Python takes for a stream that is cut short
        package = package.rstrip(b"\0")
    with tarfile.open(fileobj=io.BytesIO(package)) as tar:
        for member in tar:
            allowance.spend(name, member.size)
        # tarfile takes a header that is cut short for the end, and does not read as far as gzip's checksum.
        stream: IO[bytes] = tar.fileobj  # type: ignore[assignment]
        stream.seek(tar.offset)
        if any(stream.read(tarfile.BLOCKSIZE)):
            raise EOFError
        while len(stream.read(_CHUNK_BYTES)) == _CHUNK_BYTES:
            allowance.spend(name, _CHUNK_BYTES, files=0)
