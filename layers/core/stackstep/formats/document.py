"""YAML and JSON read the way Heat reads them, with the line of every key kept for messages."""

import contextlib
import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml
from msgspec import Struct
from msgspec.structs import replace

from stackstep.formats.findings import MAX_MISTAKES, Findings, Mistakes, TemplateError, Written
from stackstep.model import text
from stackstep.model.errors import near_miss, unknown
from stackstep.model.functions import EvaluationError, kind_of
from stackstep.model.functions.conversions import SchemaError

MAX_BYTES = 4 * 1024 * 1024
MAX_VALUES = 250_000
MAX_DEPTH = 64
_TAG = "tag:yaml.org,2002:"
_JSON_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*')
_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass
class _Source:
    name: str
    findings: Findings
    lines: dict[int, dict[str | int, int]] = field(default_factory=dict)
    """By the identity of each map and list, the line of each key or index."""
    spellings: dict[tuple[int, str | int], str] = field(default_factory=dict)
    """By the identity of a map or list, and a key or index: how a number or boolean was written there."""
    written_keys: dict[tuple[int, str | int], str] = field(default_factory=dict)
    """By the identity of a map from `Place.rebuilt`, and a key: what the file calls that key."""
    holders: list[Any] = field(default_factory=list)
    """Keeps every map and list alive, so that no other object gets its identity."""


class Place(Struct, frozen=True):
    """A value, and where in which file it stands."""

    value: Any
    source: _Source
    line: int | None = None
    path: tuple[str | int, ...] = ()
    spelling: str | None = None
    """How a number or boolean was written, if that differs from its text: 1.10, 0755 or yes."""

    def __getitem__(self, key: str | int) -> "Place":
        """A child, whose value is None if it is absent."""
        value = None
        if isinstance(self.value, dict):
            value = self.value.get(key)
        elif isinstance(self.value, list) and isinstance(key, int) and key < len(self.value):
            value = self.value[key]
        source, slot = self.source, (id(self.value), key)
        line = source.lines.get(id(self.value), {}).get(key, self.line)
        return Place(value, source, line, (*self.path, source.written_keys.get(slot, key)), source.spellings.get(slot))

    def __contains__(self, key: str) -> bool:
        return isinstance(self.value, dict) and key in self.value

    def at(self, path: Iterable[str | int]) -> "Place":
        place = self
        for key in path:
            place = place[key]
        return place

    def holding(self, value: Any) -> "Place":
        """Another value in this one's place."""
        return replace(self, value=value)

    def rebuilt(self, children: Mapping[str, "Place"]) -> "Place":
        """A map in this one's place, with other keys or values. Messages still give each child's own key and line."""
        value = {key: child.value for key, child in children.items()}
        self.source.holders.append(value)
        self.source.lines[id(value)] = {key: child.line for key, child in children.items() if child.line}
        for key, child in children.items():
            self.source.written_keys[id(value), key] = str(child.path[-1])
            if child.spelling:
                self.source.spellings[id(value), key] = child.spelling
        return Place(value, self.source, self.line, self.path)

    def entries(self, allowed: Collection[str] | None = None, noun: str = "key") -> dict[str, "Place"]:
        """The children of a map, which may be left empty."""
        if not isinstance(self.value, dict | None):
            raise self.error(f"Expected a map, but got {kind_of(self.value)}.")
        strangers = [key for key in self.value or () if key not in allowed] if allowed is not None else []
        if strangers:
            code, listed = "unknown_property" if noun == "property" else "unknown_key", strangers[:MAX_MISTAKES]
            raise Mistakes([self[key].error(unknown(noun, key, allowed or ()), code) for key in listed])
        return {key: self[key] for key in self.value or ()}

    def sections(self, allowed: Collection[str], declaring: Collection[str]) -> None:
        """Report unknown sections. Stop if one looks like a misspelt `declaring` one, whose names would be unknown."""
        try:
            self.entries(allowed, "section")
        except Mistakes as error:
            if any(near_miss(key, declaring) for key in self.value if key not in allowed):
                raise
            self.findings.note(error)

    def items(self) -> list["Place"]:
        """The children of a list, which may be left empty."""
        if not isinstance(self.value, list | None):
            raise self.error(f"Expected a list, but got {kind_of(self.value)}.")
        return [self[index] for index in range(len(self.value or ()))]

    def string(self, default: str | None = None) -> str:
        if self.value is None and default is not None:
            return default
        if self.value is None:
            raise self.error("This is required.", "missing_value")
        if not isinstance(self.value, str):
            raise self.error(f"Expected a string, but got {kind_of(self.value)}.{self.quoting_hint}")
        return self.value

    @property
    def quoting_hint(self) -> str:
        if isinstance(self.value, bool):
            return " YAML reads a bare on, off, yes or no as a boolean, so quote it."
        return " Quote it to make it a string." if isinstance(self.value, int | float) else ""

    def pattern(self) -> str:
        try:
            return re.compile(self.string()).pattern
        except re.error as error:
            raise self.error(f"Not a regular expression: {error.msg}.") from None

    @property
    def findings(self) -> Findings:
        return self.source.findings

    def error(self, cause: str, code: str | None = None, kind: type[TemplateError] = TemplateError) -> TemplateError:
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path).removeprefix(".")
        return kind(cause, code=code, file=self.source.name, line=self.line, path=path)

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn an error about a value into a mistake at this place."""
        try:
            yield
        except SchemaError as error:
            raise self.at(error.path).error(error.cause) from None
        except EvaluationError as error:
            raise self.error(str(error)) from None

    def warn(self, cause: str) -> None:
        self.findings.warn(self.error(cause))

    def warn_if_retyped(self, *, is_hidden: bool = False, booleans: bool = True) -> None:
        """Warn if YAML changed this value's text, as from 1.10 to 1.1. Call it where text is wanted."""
        for item in self.items() if isinstance(self.value, list) else ():
            item.warn_if_retyped(is_hidden=is_hidden, booleans=booleans)
        if self.spelling and (booleans or not isinstance(self.value, bool)):
            reading = f"this as {kind_of(self.value)}" if is_hidden else f"{self.spelling} as {self.value}"
            self.warn(f"YAML reads {reading}. To keep the text as it is written, quote it.")


def load(name: str, content: bytes | str, findings: Findings | None = None) -> Place:
    """Parse a file. Warnings about it, now and later, go to `findings`."""
    source = _Source(name, findings or Findings())
    whole = Place(None, source)
    try:
        content = text.decode(content).removeprefix("\ufeff")
        size = len(content.encode())
    except UnicodeError as error:
        raise whole.error(f"The file is not UTF-8 or UTF-16 text ({error}).", "not_text") from None
    if size > MAX_BYTES:
        raise whole.error(f"The file is larger than {MAX_BYTES:,} bytes.", "too_large")
    try:
        return Place(_Reader(source, _tidy_json(content)).read(), source, 1)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        hint = _hint(content.split("\n")[max(0, line - 2) : line]) if line else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise Place(None, source, line).error(f"Not valid YAML: {cause}.{hint}", "invalid_yaml") from None
    except yaml.YAMLError as error:
        raise whole.error(f"Not valid YAML: {str(error).splitlines()[0]}.", "invalid_yaml") from None


def compose(content: str) -> tuple[str, yaml.Node]:
    """The text that `load` parses for a file that it accepts, and its nodes with their places in that text."""
    parsed = _tidy_json(content.removeprefix("\ufeff"))
    root = yaml.compose(parsed, _Loader)
    assert root, "An empty file is not compiled"
    return parsed, root


def _hint(lines: list[str]) -> str:
    """A hint about characters that look like a space, on the line of a YAML error or the one before it."""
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
    return f"!!float {token[0]}" if isinstance(value, float) else token[0]


class _Reader:
    """Builds values from the parser's events, which lets limits apply before a hostile file is expanded."""

    def __init__(self, source: _Source, content: str) -> None:
        self._source, self._content = source, content
        self._loader: Any = _Loader(content)
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._written: dict[str, str | None] = {}
        """The text of each anchored scalar."""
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
        # No message quotes an alias or a tag, since it may be a password that starts with * or !.
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(
                    event, "This alias has no finished anchor before it. If it is text that starts with *, quote it."
                )
            value, size, height = self._anchors[event.anchor]
            self._count(event, size, depth + height)
            return value
        values_before, deepest_outside, self._deepest = self._values, self._deepest, 0
        self._count(event, 1 + len(getattr(event, "value", "")) // 32, depth)
        if event.tag not in (None, "!") and not event.tag.startswith(_TAG):
            advice = (
                "Write !Ref X as {Ref: X}, and !Join as {Fn::Join: ...}. If this is text that starts with !, quote it."
            )
            raise self._error(event, f"A YAML tag is not supported. {advice}")
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        else:
            value = self._list(depth) if isinstance(event, yaml.SequenceStartEvent) else self._map(depth)
        if event.anchor:
            self._written[event.anchor] = getattr(event, "value", None)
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
                "too_large",
            )
        if depth > MAX_DEPTH:
            raise self._error(event, f"The file is nested more than {MAX_DEPTH} levels deep.", "too_large")

    def _scalar(self, event: Any) -> Any:
        tag = event.tag or self._loader.resolve(yaml.ScalarNode, event.value, event.implicit)
        kind = tag.removeprefix(_TAG)
        if kind not in ("null", "bool", "int", "float"):
            return self._string(event)  # dates stay strings
        try:
            value = self._loader.yaml_constructors[tag](self._loader, yaml.ScalarNode(tag, event.value))
        except (ValueError, LookupError):
            raise self._error(event, f"This is not a valid {kind}. Quote it to make it a string.") from None
        if isinstance(value, float) and not math.isfinite(value):
            raise self._error(event, "JSON has no such number. Quote it to make it a string.")
        return value

    def _string(self, event: Any) -> str:
        value: str = event.value
        spelling, line = self._content[event.start_mark.index : event.end_mark.index], event.start_mark.line + 1
        if event.style == "|":
            spelling, line = value, line + 1
        self._source.findings.written[id(value)] = Written(value, self._source.name, line, spelling)
        return value

    def _list(self, depth: int) -> list[Any]:
        items: list[Any] = []
        lines: dict[str | int, int] = {}
        for event in self._until(yaml.SequenceEndEvent):
            lines[len(items)] = event.start_mark.line + 1
            items.append(self._value(event, depth + 1))
            self._keep_spelling(event, items, len(items) - 1)
        self._source.lines[id(items)] = lines
        self._source.holders.append(items)
        return items

    def _map(self, depth: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        lines: dict[str | int, int] = {}
        written: set[str] = set()
        for event in self._until(yaml.MappingEndEvent):
            key, line = self._value(event, depth + 1), event.start_mark.line + 1
            value_event = self._loader.get_event()
            value = self._value(value_event, depth + 1)
            if isinstance(key, dict | list):
                raise self._error(event, f"A key cannot be {kind_of(key)}.")
            if key == "<<" and not getattr(event, "style", None):
                self._merge(event, value, entries, lines)
                continue
            key = key if isinstance(key, str) else json.dumps(key)
            if isinstance(event, yaml.ScalarEvent) and event.value.lower() != key.lower():
                Place(None, self._source, line).warn(
                    f"YAML reads the key {event.value} as {key}. To keep it, quote it."
                )
            if key in written:
                Place(None, self._source, line).warn(f"The key '{key}' is also on line {lines[key]}. The last wins.")
            written.add(key)
            entries[key], lines[key] = value, line
            self._keep_spelling(value_event, entries, key)
        self._source.lines[id(entries)] = lines
        self._source.holders.append(entries)
        return entries

    def _merge(self, event: Any, merged: Any, entries: dict[str, Any], lines: dict[str | int, int]) -> None:
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self._error(event, f"<< merges maps, not {kind_of(other)}.")
            for key in [key for key in other if key not in entries]:
                entries[key], lines[key] = other[key], self._source.lines[id(other)][key]
                if spelling := self._source.spellings.get((id(other), key)):
                    self._source.spellings[id(entries), key] = spelling

    def _keep_spelling(self, event: Any, holder: Any, key: str | int) -> None:
        written = (
            self._written.get(event.anchor or "")
            if isinstance(event, yaml.AliasEvent)
            else getattr(event, "value", None)
        )
        if isinstance(holder[key], int | float) and written and written != str(holder[key]):
            self._source.spellings[id(holder), key] = written
        else:
            self._source.spellings.pop((id(holder), key), None)

    def _until(self, end: type) -> Iterator[Any]:
        while not self._loader.check_event(end):
            yield self._loader.get_event()
        self._loader.get_event()

    def _error(self, event: Any, cause: str, code: str = "invalid_yaml") -> TemplateError:
        return Place(None, self._source, event.start_mark.line + 1).error(cause, code)
