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


PURE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "select": select,
    "str_replace": str_replace,
    "list_join": list_join,
}
