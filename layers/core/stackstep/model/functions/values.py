"""What both formats' functions share: paths into values, and limits on their size."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from stackstep.model.errors import InvalidInput

MAX_TEXT_LENGTH = 4 * 1024 * 1024
MAX_VALUES = 2_000_000
MAX_DEPTH = 128


class EvaluationError(InvalidInput):
    """An expression has no value."""


def kind_of(value: Any) -> str:
    """A value's type in the words of YAML. Messages use it in place of the value, which may be secret."""
    kinds = {bool: "a boolean", int: "a number", float: "a number", str: "a string", list: "a list", dict: "a map"}
    return next((name for kind, name in kinds.items() if isinstance(value, kind)), "null")


def descend(value: Any, path: Iterable[Any]) -> Any:
    """Follow keys and indexes into a value. Raises LookupError where the path leads nowhere."""
    for key in path:
        if isinstance(value, dict) and isinstance(key, str | int):
            value = value[str(key)]
        elif isinstance(value, list) and str(key).removeprefix("-").isdecimal():
            value = value[int(key)]
        else:
            raise LookupError(key)
    return value


def select(value: Any, path: list[Any], missing: Any) -> Any:
    try:
        return descend(value, path)
    except LookupError:
        return missing


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return json.dumps(value, sort_keys=True) if isinstance(value, dict | list) else str(value)


def joined(function: str, separator: str, pieces: list[str]) -> str:
    if sum(map(len, pieces)) + len(separator) * len(pieces) > MAX_TEXT_LENGTH:
        raise EvaluationError(f"{function} would make more than {MAX_TEXT_LENGTH:,} characters.")
    return separator.join(pieces)


def pick(value: Any, path: list[Any], subject: str) -> Any:
    """Like `select`, but a path that leads nowhere is an error."""
    try:
        return descend(value, path)
    except LookupError:
        raise EvaluationError(f"{subject} has nothing at {json.dumps(path)}.") from None


def from_json(text: str, subject: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise EvaluationError(f"{subject} is not JSON, so no path leads into it.") from None


def fingerprint(value: Any) -> str:
    """Tells whether a value has changed, without keeping the value, which may be large or secret."""
    encoded = json.dumps(value)
    if "{" in encoded:
        encoded = json.dumps(json.loads(encoded), sort_keys=True)  # keys are strings by now, which can be sorted
    return hashlib.sha256(encoded.encode()).hexdigest()[:16]


def weight(value: Any) -> int:
    """Roughly how many values it holds, with long strings counting for several. Counting stops past MAX_VALUES."""
    return _measure(value)[0]


def within_limits(value: Any) -> Any:
    """Raise if a value is too large or too deep. Values that are built from each other can grow exponentially."""
    total, depth = _measure(value) if isinstance(value, dict | list) else (1, 0)
    if total > MAX_VALUES:
        raise EvaluationError(
            f"A value holds more than {MAX_VALUES:,} values, counting each 32 characters of a string."
        )
    if depth > MAX_DEPTH:
        raise EvaluationError(f"A value is nested more than {MAX_DEPTH} levels deep.")
    return value


def _measure(value: Any) -> tuple[int, int]:
    total, depth, level = 1, 0, [value]
    while level:
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict | list):
                below += item.values() if isinstance(item, dict) else item
                total += len(item)
            elif isinstance(item, str):
                total += len(item) // 32
            if total > MAX_VALUES:
                return total, depth
        level, depth = below, depth + bool(below)
    return total, depth
