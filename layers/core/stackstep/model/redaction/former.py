"""Secrets that have since been changed or removed. A stack's values may still hold them, and only digests are kept."""

import hashlib
from collections.abc import Iterable, Iterator

from stackstep.model.redaction.spellings import SHORT, parts_of

Digest = tuple[int, str]
"""The length of a text, and its keyed hash."""
_MOST_PARTS = 100


def digests_of(secret: str, key: str) -> tuple[Digest, ...]:
    parts = sorted(part for part in parts_of(secret) if len(part) >= SHORT)
    return tuple((len(part), _hash(part, key)) for part in parts[:_MOST_PARTS])


class FormerSecrets:
    def __init__(self, digests: Iterable[Digest] = (), key: str = "") -> None:
        self._digests, self._key = frozenset(digests), key
        self._lengths = {length for length, _ in self._digests}

    def spans_in(self, text: str) -> Iterator[tuple[int, int]]:
        for length in self._lengths:
            for start in range(len(text) - length + 1):
                if (length, _hash(text[start : start + length], self._key)) in self._digests:
                    yield start, start + length


def _hash(text: str, key: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), key=key.encode(), digest_size=8).hexdigest()
