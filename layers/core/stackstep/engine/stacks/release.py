"""Tells one release from another, which the package's version does not."""

import functools
import hashlib
from pathlib import Path

import stackstep


@functools.cache
def digest() -> str:
    """Of the code that decides what files compile to."""
    root = Path(stackstep.__file__).parent
    files = sorted(file for folder in ("formats", "model", "resources") for file in (root / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
