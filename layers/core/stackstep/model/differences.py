"""Where two values differ, by path."""

import difflib
import itertools
import json
from collections.abc import Iterator
from typing import Any

Path = tuple[str | int, ...]


def between(old: Any, new: Any, path: Path = ()) -> Iterator[tuple[Path, Any, Any]]:
    """Each innermost difference. What one side lacks is None there, and an index is of the side that has the item."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from between(old.get(key), new.get(key), (*path, key))
    elif isinstance(old, list) and isinstance(new, list):
        yield from _between_lists(old, new, path)
    elif old != new:
        yield path, old, new


def _between_lists(old: list[Any], new: list[Any], path: Path) -> Iterator[tuple[Path, Any, Any]]:
    """Items are matched first, so that one which is put in front does not make all the others differ."""
    before, after = ([json.dumps(item, sort_keys=True) for item in items] for items in (old, new))
    for verb, *bounds in difflib.SequenceMatcher(a=before, b=after).get_opcodes():
        pairs = itertools.zip_longest(range(*bounds[:2]), range(*bounds[2:])) if verb != "equal" else ()
        for was, now in pairs:
            items = None if was is None else old[was], None if now is None else new[now]
            yield from between(*items, (*path, was if now is None else now))


def spelt(name: str, path: Path) -> str:
    return name + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
