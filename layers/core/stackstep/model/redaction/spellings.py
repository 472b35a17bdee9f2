"""The forms in which a secret may show in text, and the digests by which a former secret is still found."""

import base64
import contextlib
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from stackstep.model import functions
from stackstep.model.errors import StackstepError

MASK = "******"
SHORT = 4
"""A value of fewer characters turns up by chance inside other words."""
_SHORTEST_BASE64 = 8
CUT = 40
"""A message may cut a long value short, and this much of its start gives it away."""
_MOST_PIECES = 200
_SIGNED = re.compile(r"(/signals/[\w./~-]{40,300}/|X-Auth-Token: )[0-9a-f]{64}")


def texts_in(value: Any) -> Iterator[str]:
    """The strings and numbers in a secret value."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def parts_of(secret: str) -> set[str]:
    """The secret's lines and, if it is JSON, its values, since get_secret can pick one out."""
    texts = [secret]
    if secret.startswith(("{", "[")):
        with contextlib.suppress(StackstepError):
            values = texts_in(functions.from_json(secret, ""))
            texts += (each for each in values if len(each) >= SHORT or not each.isdecimal())  # a count is no secret
    lines = (line for text in texts for line in text.splitlines() if re.search(r"\w", line))
    return {part.strip() for part in (*texts, *lines)} - {""}


def spellings_of(secret: str) -> set[str]:
    """Its parts as they are, and as JSON, Python, a URL and base64 write them."""
    found = set()
    for part in parts_of(secret):
        data = part.encode(errors="replace")
        found |= {part, json.dumps(part)[1:-1], json.dumps(part, ensure_ascii=False)[1:-1], repr(part)[1:-1]}
        found |= {quote(data, safe=""), quote(data), quote_plus(data, safe="/"), *_in_base64(data)}
    return found


def _in_base64(data: bytes) -> Iterator[str]:
    """Base64 writes three bytes at a time, so a value has three spellings, by where it starts in the whole."""
    for skipped in range(3):
        whole_groups = data[skipped : len(data) - (len(data) - skipped) % 3]
        encoded = base64.b64encode(whole_groups).decode()
        if len(encoded) >= _SHORTEST_BASE64:
            yield encoded


def pieces_of(secret: str) -> set[str]:
    """What a function may have split off a secret, or a message may have cut it down to."""
    fields = re.split(r"[\s,:;|=@/]+", secret)[:_MOST_PIECES]
    words = re.findall(r"[^\W_]+", secret)[:_MOST_PIECES]
    return {piece for piece in (*fields, *words, secret[:CUT]) if len(piece) >= SHORT}


def without_signed_urls(text: str) -> str:
    """Masks only what is plainly a signature of ours."""
    return _SIGNED.sub(lambda found: found[1] + MASK, text)


def without_signatures(value: Any) -> Any:
    """Masks all that could be a URL's signature, in hexadecimal or inside base64. A long hash or key goes too."""
    if isinstance(value, dict):
        return {without_signatures(key): without_signatures(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_signatures(item) for item in value]
    if not isinstance(value, str):
        return value
    return re.sub(r"[A-Za-z0-9+/]{76,}", MASK, re.sub(r"[0-9a-f]{64,}", MASK, value))


Digest = tuple[int, str]
"""The length of a text, and its keyed hash."""
_MOST_PARTS = 100


def digests_of(secret: str, key: str) -> tuple[Digest, ...]:
    parts = sorted(part for part in parts_of(secret) if len(part) >= SHORT)
    return tuple((len(part), _hash(part, key)) for part in parts[:_MOST_PARTS])


class FormerSecrets:
    """Secrets that have been changed or removed. A stack's values may still hold them, and only digests are kept."""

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
