"""The intrinsic functions whose result depends on their arguments alone."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from stackstep.model.errors import InvalidInput

MAX_TEXT_LENGTH = 4 * 1024 * 1024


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


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return json.dumps(value, sort_keys=True) if isinstance(value, dict | list) else str(value)


def _join(function: str, separator: str, pieces: list[str]) -> str:
    if sum(map(len, pieces)) + len(separator) * len(pieces) > MAX_TEXT_LENGTH:
        raise EvaluationError(f"{function} would make more than {MAX_TEXT_LENGTH:,} characters.")
    return separator.join(pieces)


def str_replace(template: Any, params: Any) -> str:
    if not isinstance(template, str):
        raise EvaluationError(f"The template of str_replace must be a string, not {kind_of(template)}.")
    if not isinstance(params, dict):
        raise EvaluationError(f"The params of str_replace must be a map, not {kind_of(params)}.")
    if "" in params:
        raise EvaluationError("The params of str_replace cannot have an empty key.")
    # Longest keys first, and replaced text is set aside so that no later key matches inside it.
    pieces = [(template, False)]
    for key in sorted(sorted(params), key=len, reverse=True):
        replacement = (_as_text(params[key]), True)
        split: list[tuple[str, bool]] = []
        for text, replaced in pieces:
            first, *others = [text] if replaced else text.split(key)
            split.append((first, replaced))
            for other in others:
                split += [replacement, (other, False)]
        pieces = split
    return _join("str_replace", "", [text for text, _ in pieces])


def list_join(separator: Any, *lists: Any) -> str:
    if not isinstance(separator, str):
        raise EvaluationError(f"The delimiter of list_join must be a string, not {kind_of(separator)}.")
    items: list[Any] = []
    for given in lists:
        if not isinstance(given, list | None):
            raise EvaluationError(f"list_join joins lists, not {kind_of(given)}.")
        items += given or []
    return _join("list_join", separator, [_as_text(item) for item in items])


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


def concat(*items: Any) -> str:
    return _join("concat", "", [str(item) for item in items])


def merge(*maps: Any) -> dict[str, Any]:
    if wrong := [kind_of(item) for item in maps if not isinstance(item, dict)]:
        raise EvaluationError(f"merge takes maps, not {wrong[0]}.")
    return {key: value for item in maps for key, value in item.items()}


def _expect(function: str, strings: Iterable[Any], number: Any = 0) -> None:
    if wrong := [kind_of(item) for item in strings if not isinstance(item, str)]:
        raise EvaluationError(f"{function} takes strings, not {wrong[0]}.")
    if not isinstance(number, int):
        raise EvaluationError(f"The last argument of {function} must be a whole number, not {kind_of(number)}.")


def string_find(text: str, wanted: str) -> int:
    _expect("string_find", (text, wanted))
    return text.find(wanted)


def string_replace(text: str, old: str, new: str, limit: int = -1) -> str:
    _expect("string_replace", (text, old, new), limit)
    if not old:
        raise EvaluationError("string_replace cannot replace an empty string.")
    return _join("string_replace", new, text.split(old, limit))


def string_split(text: str, separator: str, index: int | None = None) -> Any:
    _expect("string_split", (text, separator), index or 0)
    if not separator:
        raise EvaluationError("string_split cannot split at an empty string.")
    pieces = text.split(separator)
    return pieces if index is None else pick(pieces, [index], "The result of string_split")


def string_lower(text: str) -> str:
    _expect("string_lower", (text,))
    return text.lower()


def string_upper(text: str) -> str:
    _expect("string_upper", (text,))
    return text.upper()


_ALL: tuple[Callable[..., Any], ...] = (
    *(select, pick, from_json, str_replace, list_join, concat, merge),
    *(string_find, string_replace, string_split, string_lower, string_upper),
)
PURE_FUNCTIONS = {function.__name__: function for function in _ALL}
