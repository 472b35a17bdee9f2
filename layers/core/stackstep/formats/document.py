"""YAML and JSON read the way Heat reads them, with the line of every key kept for messages."""

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from stackstep.model import text
from stackstep.model.errors import InvalidInput, unknown
from stackstep.model.functions import kind_of

MAX_BYTES = 4 * 1024 * 1024
MAX_VALUES = 250_000
MAX_DEPTH = 64
_TAG = "tag:yaml.org,2002:"
_JSON_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*')
_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class TemplateError(InvalidInput):
    """A file is wrong at a place that the message names."""


@dataclass
class _Source:
    name: str
    warnings: list[str]
    lines: dict[int, dict[str | int, int]] = field(default_factory=dict)
    """By the identity of each map and list, the line of each key or index."""


@dataclass(frozen=True)
class Place:
    """A value, and where in which file it stands."""

    value: Any
    source: _Source
    line: int | None = None
    path: tuple[str | int, ...] = ()

    def __getitem__(self, key: str | int) -> "Place":
        """A child, whose value is None if it is absent."""
        value = None
        if isinstance(self.value, dict):
            value = self.value.get(key)
        elif isinstance(self.value, list) and isinstance(key, int) and key < len(self.value):
            value = self.value[key]
        line = self.source.lines.get(id(self.value), {}).get(key, self.line)
        return Place(value, self.source, line, (*self.path, key))

    def __contains__(self, key: str) -> bool:
        return isinstance(self.value, dict) and key in self.value

    def at(self, path: Iterable[str | int]) -> "Place":
        place = self
        for key in path:
            place = place[key]
        return place

    def entries(self, allowed: Collection[str] | None = None, noun: str = "key") -> dict[str, "Place"]:
        """The children of a map, which may be left empty."""
        if not isinstance(self.value, dict | None):
            raise self.error(f"Expected a map, but got {kind_of(self.value)}.")
        for key in self.value or ():
            if allowed is not None and key not in allowed:
                raise self[key].error(unknown(noun, key, allowed))
        return {key: self[key] for key in self.value or ()}

    def items(self) -> list["Place"]:
        """The children of a list, which may be left empty."""
        if not isinstance(self.value, list | None):
            raise self.error(f"Expected a list, but got {kind_of(self.value)}.")
        return [self[index] for index in range(len(self.value or ()))]

    def string(self, default: str | None = None) -> str:
        if self.value is None and default is not None:
            return default
        if self.value is None:
            raise self.error("This is required.")
        if not isinstance(self.value, str):
            raise self.error(f"Expected a string, but got {kind_of(self.value)}.")
        return self.value

    def pattern(self) -> str:
        try:
            return re.compile(self.string()).pattern
        except re.error as error:
            raise self.error(f"Not a regular expression: {error.msg}.") from None

    def error(self, cause: str) -> TemplateError:
        return TemplateError(self._describe(cause))

    def warn(self, cause: str) -> None:
        if (warning := self._describe(cause)) not in self.source.warnings:
            self.source.warnings.append(warning)

    def _describe(self, cause: str) -> str:
        where = f"{self.source.name}:{self.line}" if self.line else self.source.name
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path).removeprefix(".")
        return f"{where}: {path}: {cause}" if path else f"{where}: {cause}"


def load(name: str, content: bytes | str, warnings: list[str]) -> Place:
    """Parse a file. Warnings about it, now and later, are added to `warnings`."""
    source = _Source(name, warnings)
    whole = Place(None, source)
    if len(content) > MAX_BYTES:
        raise whole.error(f"The file is larger than {MAX_BYTES:,} bytes.")
    try:
        content = text.decode(content) if isinstance(content, bytes) else content.removeprefix("\ufeff")
        content.encode()
    except UnicodeError as error:
        raise whole.error(f"The file is not UTF-8 or UTF-16 text ({error}).") from None
    try:
        return Place(_Reader(source, _tidy_json(content)).read(), source, 1)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        hint = _hint(content.split("\n")[max(0, line - 2) : line]) if line else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise Place(None, source, line).error(f"Not valid YAML: {cause}.{hint}") from None
    except yaml.YAMLError as error:
        raise whole.error(f"Not valid YAML: {str(error).splitlines()[0]}.") from None


def _hint(lines: list[str]) -> str:
    """About what looks like a space, on the line of a mistake or the one before it."""
    if "\t" in "".join(lines[-1:]):
        return " Indent with spaces, not tabs."
    return " Replace the no-break space here or just above with a plain one." if "\xa0" in "".join(lines) else ""


def _tidy_json(content: str) -> str:
    """YAML 1.1 misreads some JSON (tabs, 1e3, surrogate pairs), so JSON is respelt, line for line."""
    try:
        json.dumps(json.loads(content), ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return content
    return _JSON_SCALAR.sub(_respell, content.replace("\t", " "))


def _respell(token: re.Match[str]) -> str:
    value = json.loads(token[0])
    if isinstance(value, str):
        return _BEYOND_ASCII.sub(lambda found: f"\\U{ord(found[0]):08x}", json.dumps(value, ensure_ascii=False))
    return f"!!float {value!r}" if isinstance(value, float) else token[0]


class _Reader:
    """Builds values from the parser's events, which lets limits apply before a hostile file is expanded."""

    def __init__(self, source: _Source, content: str) -> None:
        self._source = source
        self._loader: Any = _Loader(content)
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = 0
        self._deepest = 0

    def read(self) -> Any:
        self._loader.get_event()
        if self._loader.check_event(yaml.StreamEndEvent):
            return None
        self._loader.get_event()
        value = self._value(self._loader.get_event(), 0)
        self._loader.get_event()
        if not self._loader.check_event(yaml.StreamEndEvent):
            raise self._error(self._loader.get_event(), "The file holds more than one YAML document.")
        return value

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"The alias *{event.anchor} has no finished anchor before it.")
            value, size, height = self._anchors[event.anchor]
            self._count(event, size, depth + height)
            return value
        values_before, deepest_outside, self._deepest = self._values, self._deepest, 0
        self._count(event, 1 + len(getattr(event, "value", "")) // 32, depth)
        if event.tag not in (None, "!") and not event.tag.startswith(_TAG):
            raise self._error(event, f"The YAML tag {event.tag} is not supported.")
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        else:
            value = self._list(depth) if isinstance(event, yaml.SequenceStartEvent) else self._map(depth)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - values_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_outside)
        return value

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if self._values > MAX_VALUES:
            raise self._error(
                event,
                f"The file holds more than {MAX_VALUES:,} values, counting each use of an alias,"
                " and each 32 characters of a string.",
            )
        if depth > MAX_DEPTH:
            raise self._error(event, f"The file is nested more than {MAX_DEPTH} levels deep.")

    def _scalar(self, event: Any) -> Any:
        tag = event.tag or self._loader.resolve(yaml.ScalarNode, event.value, event.implicit)
        kind = tag.removeprefix(_TAG)
        if kind not in ("null", "bool", "int", "float"):
            return event.value  # dates stay strings
        try:
            value = self._loader.yaml_constructors[tag](self._loader, yaml.ScalarNode(tag, event.value))
        except (ValueError, LookupError):
            raise self._error(event, f"This is not a valid {kind}. Quote it to make it a string.") from None
        if isinstance(value, float) and not math.isfinite(value):
            raise self._error(event, "JSON has no such number. Quote it to make it a string.")
        return value

    def _list(self, depth: int) -> list[Any]:
        items: list[Any] = []
        lines: dict[str | int, int] = {}
        for event in self._until(yaml.SequenceEndEvent):
            lines[len(items)] = event.start_mark.line + 1
            items.append(self._value(event, depth + 1))
        self._source.lines[id(items)] = lines
        return items

    def _map(self, depth: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        lines: dict[str | int, int] = {}
        written: set[str] = set()
        for event in self._until(yaml.MappingEndEvent):
            key, line = self._value(event, depth + 1), event.start_mark.line + 1
            value = self._value(self._loader.get_event(), depth + 1)
            if isinstance(key, dict | list):
                raise self._error(event, f"A key cannot be {kind_of(key)}.")
            if key == "<<" and not getattr(event, "style", None):
                self._merge(event, value, entries, lines)
                continue
            key = key if isinstance(key, str) else json.dumps(key)
            if key in written:
                Place(None, self._source, line).warn(f"The key '{key}' is also on line {lines[key]}. The last wins.")
            written.add(key)
            entries[key], lines[key] = value, line
        self._source.lines[id(entries)] = lines
        return entries

    def _merge(self, event: Any, merged: Any, entries: dict[str, Any], lines: dict[str | int, int]) -> None:
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self._error(event, f"<< merges maps, not {kind_of(other)}.")
            for key in [key for key in other if key not in entries]:
                entries[key], lines[key] = other[key], self._source.lines[id(other)][key]

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := self._loader.get_event(), end):
            yield event

    def _error(self, event: Any, cause: str) -> TemplateError:
        return Place(None, self._source, event.start_mark.line + 1).error(cause)
