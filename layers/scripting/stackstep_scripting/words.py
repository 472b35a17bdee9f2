"""What the words of a `ctx` command mean: they walk the same object that Python scripts use."""

from __future__ import annotations

import json
import re
from typing import Any

from stackstep_scripting.context import Context
from stackstep_scripting.errors import MissingMember


def answer(ctx: Context, words: list[str]) -> tuple[int, bytes]:
    """The command's exit status and output."""
    as_json = words[:1] in (["-j"], ["--json-output"])
    verdict = ctx.verdict
    try:
        value = _walk(ctx, [_parse(word) for word in words[as_json:]])
        if ctx.verdict is not verdict:
            return 1, f"{ctx.verdict}\n".encode()  # so that a script run with -e stops here
        if as_json:
            return 0, json.dumps(value.decode() if isinstance(value, bytes) else value).encode()
        return 0, value if isinstance(value, bytes) else str(value or "").encode()
    except Exception as error:
        return 1, f"ctx: {error}\n".encode(errors="backslashreplace")


def _parse(word: str) -> Any:
    try:
        return json.loads(word[1:]) if word.startswith("@") else word
    except ValueError:
        raise ValueError("A word that starts with @ must go on with JSON.") from None


def _walk(ctx: Context, words: list[Any]) -> Any:
    current: Any = ctx
    for position, word in enumerate(words):
        rest = words[position + 1 :]
        if isinstance(current, dict):
            if len(rest) > 1:
                raise ValueError("A map takes a path to read, or a path and a value to write.")
            return _write(current, str(word), rest[0]) if rest else _read(current, str(word))
        name = str(word).replace("-", "_")
        if isinstance(current, list) and name.isdecimal():
            current = current[int(name)]
        elif name.startswith("_") or not hasattr(current, name):
            ctx.missing = MissingMember(f"There is no '{word}' in {' '.join(['ctx', *map(str, words[:position])])}.")
            raise ctx.missing
        else:
            current = getattr(current, name)
        if callable(current):
            has_keywords = bool(rest) and isinstance(rest[-1], dict) and name != "returns"
            return current(*rest[:-1], **rest[-1]) if has_keywords else current(*rest)
    return current


def _steps(path: str) -> list[Any]:
    return [int(index) if index else key for key, index in re.findall(r"([^.\[\]]+)|\[(-?[0-9]+)\]", path)]


def _read(current: Any, path: str) -> Any:
    try:
        for step in _steps(path):
            current = current[step]
    except (LookupError, TypeError):
        raise ValueError(f"There is nothing at '{path}'.") from None
    return current


def _write(current: Any, path: str, value: Any) -> None:
    try:
        *parents, last = _steps(path)
        for step in parents:
            current = current[step] if isinstance(step, int) else current.setdefault(step, {})
        current[last] = value
    except (LookupError, TypeError, AttributeError, ValueError):
        raise ValueError(f"Nothing can be written at '{path}'.") from None
