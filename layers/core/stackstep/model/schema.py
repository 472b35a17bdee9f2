"""What a built-in type declares, and the checking of values against it."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from stackstep.model.definition import Node
from stackstep.model.errors import InvalidInput, unknown
from stackstep.model.expressions import is_call
from stackstep.model.functions import kind_of

Kind = Literal["string", "integer", "number", "boolean", "list", "map", "any"]
TRUE_WORDS = frozenset({"true", "t", "yes", "y", "on", "1"})
FALSE_WORDS = frozenset({"false", "f", "no", "n", "off", "0"})


class SchemaError(InvalidInput):
    """A value does not fit its declaration. `path` leads to it, so that a compiler can name the line."""

    def __init__(self, path: tuple[str | int, ...], cause: str) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {cause}" if path else cause)
        self.path = path
        self.cause = cause


@dataclass(frozen=True)
class Property:
    kind: Kind
    description: str = ""
    required: bool = False
    nullable: bool = False
    """Null is a value, so it meets `required`."""
    default: Any = None
    minimum: float | None = None
    maximum: float | None = None
    allowed: tuple[str, ...] = ()
    items: "Property | None" = None
    fields: "Mapping[str, Property] | None" = None
    ignored: str = ""
    """Why the property has no effect here. Setting it gives a warning."""
    refers_to: tuple[str, ...] = ()
    """The types of resource that it may be a reference to."""


def _no_warnings(properties: Mapping[str, Any], stack_timeout: int | None) -> list[str]:
    return []


@dataclass(frozen=True)
class TypeSchema:
    name: str
    description: str
    properties: Mapping[str, Property] | None
    """None accepts any property."""
    attributes: Mapping[str, str] | None
    """Descriptions by name. None accepts any name."""
    operations: Mapping[str, bool] = field(default_factory=dict)
    """By full name: whether the operation always ends at once, and so needs no execution."""
    review: Callable[[Mapping[str, Any], int | None], list[str]] = _no_warnings
    """Given the properties known before anything runs and the stack's timeout, warns or raises SchemaError."""
    relate: Callable[[Node, Callable[[Any], Node | None]], list[str]] | None = None
    """Given a node and a way to the node that an expression refers to, names more operations or raises SchemaError."""
    is_host: bool = False
    """In a blueprint it is a Compute, whose agent runs the scripts of the nodes that it contains."""


Catalog = Mapping[str, TypeSchema]


def to_number(value: Any) -> int | float:
    if isinstance(value, str):
        try:
            value = int(value)
        except ValueError:
            value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError
    return value


def _to_integer(value: Any) -> int:
    number = to_number(value)
    if number != int(number):
        raise ValueError
    return int(number)


def _to_boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in TRUE_WORDS | FALSE_WORDS:
        raise ValueError
    return word in TRUE_WORDS


def _to_string(value: Any) -> str:
    if isinstance(value, dict | list):
        raise ValueError
    return str(value)


def _to_collection(kind: type) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        if not isinstance(value, kind):
            raise ValueError
        return value

    return convert


def _to_json(value: Any) -> Any:
    return (json.loads(value) if value else {}) if isinstance(value, str) else value


def _to_items(value: Any) -> list[str]:
    if isinstance(value, list):
        return [str(item) for item in value]
    return _to_string(value).split(",") if value != "" else []


_CONVERSIONS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "string": (_to_string, "a string"),
    "integer": (_to_integer, "a whole number"),
    "number": (to_number, "a number"),
    "boolean": (_to_boolean, "true or false"),
    "list": (_to_collection(list), "a list"),
    "map": (_to_collection(dict), "a map"),
    "any": (lambda value: value, "anything"),
    "json": (_to_json, "valid JSON"),
    "comma_delimited_list": (_to_items, "a list or comma-separated text"),
}
PARAMETER_TYPES = ("string", "number", "boolean", "json", "comma_delimited_list")


def convert(kind: str, value: Any, path: tuple[str | int, ...] = ()) -> Any:
    """The value as a property's kind or a parameter's type, as leniently as Heat converts it."""
    conversion, wanted = _CONVERSIONS[kind]
    try:
        return conversion(value)
    except (ValueError, RecursionError):
        hint = " Write even one item in brackets, as in [item]." if kind == "list" and isinstance(value, str) else ""
        raise SchemaError(path, f"Expected {wanted}, but got {kind_of(value)}.{hint}") from None


def conform(
    declared: Mapping[str, Property],
    given: Mapping[str, Any],
    path: tuple[str | int, ...] = (),
    *,
    noun: str = "property",
    compiled: bool = False,
) -> dict[str, Any]:
    """Check and convert values, and fill in defaults. With `compiled`, calls pass: their values come later."""
    for name in given:
        if name not in declared:
            raise SchemaError((*path, name), unknown(noun, name, declared))
    values = {}
    for name, rule in declared.items():
        value = given.get(name)
        if value is None and rule.required and not (rule.nullable and name in given):
            raise SchemaError(path, f"The {noun} '{name}' is required.")
        values[name] = rule.default if value is None else _conform_value(rule, value, (*path, name), compiled)
    return values


def _conform_value(rule: Property, value: Any, path: tuple[str | int, ...], compiled: bool) -> Any:
    if compiled and is_call(value):
        return value
    value = convert(rule.kind, value, path)
    if rule.minimum is not None and value < rule.minimum:
        raise SchemaError(path, f"Must be at least {rule.minimum}.")
    if rule.maximum is not None and value > rule.maximum:
        raise SchemaError(path, f"Must be at most {rule.maximum}.")
    if rule.allowed and value not in rule.allowed:
        raise SchemaError(path, f"Must be one of {', '.join(rule.allowed)}.")
    if rule.items:
        return [_conform_value(rule.items, item, (*path, index), compiled) for index, item in enumerate(value)]
    return value if rule.fields is None else conform(rule.fields, value, path, compiled=compiled)


def ignored_properties(declared: Mapping[str, Property], given: Any) -> list[tuple[tuple[str | int, ...], str]]:
    """The path of each property that is set but has no effect, with the reason."""
    found: list[tuple[tuple[str | int, ...], str]] = []
    for name, value in given.items() if isinstance(given, dict) and not is_call(given) else ():
        rule = declared[name]
        if rule.ignored and value is not None:
            found.append(((name,), rule.ignored))
        elif rule.items and rule.items.fields and isinstance(value, list):
            for index, item in enumerate(value):
                found += [((name, index, *path), why) for path, why in ignored_properties(rule.items.fields, item)]
    return found
