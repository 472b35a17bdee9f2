"""Parameters: their declarations, where their values come from, and their constraints."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stackstep.formats import document
from stackstep.formats.document import Place
from stackstep.formats.sources import Sources, Target
from stackstep.model import expressions
from stackstep.model.errors import unknown
from stackstep.model.masking import MASK, texts_in
from stackstep.model.schema import PARAMETER_TYPES, SchemaError, convert, to_number

PROJECT = "stackstep"
_KEYS = ("type", "default", "label", "description", "hidden", "immutable", "tags", "constraints")
_ENVIRONMENT_SECTIONS = ("parameters", "parameter_defaults")
_UNSUPPORTED_SECTIONS = ("resource_registry", "parameter_merge_strategies", "encrypted_param_names", "event_sinks")


@dataclass(frozen=True)
class Parameters:
    values: dict[str, Any]
    """As expressions, pseudo parameters included."""
    shown: dict[str, str]
    hidden: tuple[str, ...]


def read_parameters(section: Place, sources: Sources, target: Target | None) -> Parameters:
    declared = section.entries()
    defaults, given = _read_environments(sources, section.source.warnings)
    given |= sources.inputs
    for name in given:
        if name not in declared:
            raise section.error(
                f"A value was given for a parameter that is not declared. {unknown('parameter', name, declared)}"
            )
    values: dict[str, Any] = {}
    shown: dict[str, str] = {}
    hidden: list[str] = []
    for name, place in declared.items():
        value = _value_of(place, next((v for v in (given.get(name), defaults.get(name)) if v is not None), None))
        if value is None and target:
            raise place.error(f"The parameter '{name}' has no default and was given no value.")
        values[name] = expressions.UNKNOWN if value is None else expressions.literal(value)
        shown[name] = MASK if _is_hidden(place) else _show(place["type"].value, value)
        hidden += texts_in(value) if _is_hidden(place) else ()
    pseudo = {"OS::stack_id": target and target.id, "OS::stack_name": target and target.name, "OS::project_id": PROJECT}
    values |= {name: value or expressions.UNKNOWN for name, value in pseudo.items()}
    return Parameters(values, shown | {name: value or "" for name, value in pseudo.items()}, tuple(hidden))


def _read_environments(sources: Sources, warnings: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    defaults: dict[str, Any] = {}
    given: dict[str, Any] = {}
    for name, content in sources.environments:
        root = document.load(name, content, warnings)
        for section, place in root.entries(_ENVIRONMENT_SECTIONS + _UNSUPPORTED_SECTIONS, "section").items():
            if section in _UNSUPPORTED_SECTIONS and place.value:
                raise place.error(f"Stackstep does not support an environment's {section}.")
        defaults |= {key: place.value for key, place in root["parameter_defaults"].entries().items()}
        given |= {key: place.value for key, place in root["parameters"].entries().items()}
    return defaults, given


def _value_of(place: Place, given: Any) -> Any:
    place.entries(_KEYS)
    kind = place["type"].string()
    if kind not in PARAMETER_TYPES:
        raise place["type"].error(unknown("parameter type", kind, PARAMETER_TYPES))
    checks = [_read_constraint(constraint, kind) for constraint in place["constraints"].items()]
    value = None
    for origin, candidate in ((place["default"], place["default"].value), (place, given)):
        if candidate is None:
            continue
        try:
            value = convert(kind, candidate)
        except SchemaError as error:
            raise origin.error(error.cause) from None
        for holds, demand in checks:
            if not holds(value):
                subject = "The value" if _is_hidden(place) else f"The value {json.dumps(value, ensure_ascii=False)}"
                raise origin.error(f"{subject} is not allowed: {demand}")
    return value


def _is_hidden(place: Place) -> bool:
    try:
        return bool(convert("boolean", place["hidden"].value or False))
    except SchemaError as error:
        raise place["hidden"].error(error.cause) from None


def _show(kind: str, value: Any) -> str:
    if kind == "comma_delimited_list":
        return ",".join(value or ())
    return json.dumps(value) if kind == "json" else str(value)


Check = tuple[Callable[[Any], bool], str]


def _read_constraint(place: Place, kind: str) -> Check:
    names = [name for name in place.entries([*_CONSTRAINTS, "description"], "constraint") if name != "description"]
    if len(names) != 1:
        raise place.error(f"A constraint has exactly one of {', '.join(_CONSTRAINTS)}.")
    read, kinds = _CONSTRAINTS[names[0]]
    if kind not in kinds:
        raise place.error(f"{names[0]} does not apply to a parameter of type {kind}.")
    holds, demand = read(place[names[0]], kind)
    return holds, str(place["description"].value or demand).strip()


def _numbers(place: Place, *names: str) -> list[Any]:
    place.entries(names)
    try:
        return [None if place[name].value is None else to_number(place[name].value) for name in names]
    except ValueError:
        raise place.error(f"{' and '.join(names)} must be numbers.") from None


def _bounds(place: Place, measure: Callable[[Any], float], subject: str) -> Check:
    low, high = _numbers(place, "min", "max")
    limits = [f"at {word} {bound}" for word, bound in (("least", low), ("most", high)) if bound is not None]
    if not limits:
        raise place.error("Give min, max or both.")
    return (
        lambda value: (low is None or measure(value) >= low) and (high is None or measure(value) <= high),
        f"{subject} must be {' and '.join(limits)}.",
    )


def _length(place: Place, kind: str) -> Check:
    return _bounds(place, lambda value: len(value if isinstance(value, list | dict) else str(value)), "its length")


def _range(place: Place, kind: str) -> Check:
    return _bounds(place, lambda value: value, "it")


def _modulo(place: Place, kind: str) -> Check:
    step, offset = _numbers(place, "step", "offset")
    if not step or offset is None:
        raise place.error("Give an offset and a step that is not zero.")
    return lambda value: value % step == offset, f"it must be a multiple of {step}, plus {offset}."


def _allowed_values(place: Place, kind: str) -> Check:
    is_list = kind == "comma_delimited_list"
    try:
        allowed = [convert("string" if is_list else kind, item.value) for item in place.items()]
    except SchemaError as error:
        raise place.error(error.cause) from None
    return (
        lambda value: all(item in allowed for item in (value if is_list else [value])),
        f"it must be one of {', '.join(map(str, allowed))}.",
    )


def _allowed_pattern(place: Place, kind: str) -> Check:
    try:
        pattern = re.compile(place.string())
    except re.error as error:
        raise place.error(f"Not a regular expression: {error}.") from None
    return lambda value: pattern.fullmatch(value) is not None, f"it must match {pattern.pattern}"


def _custom_constraint(place: Place, kind: str) -> Check:
    place.warn(f"Ignored: {place.string()} is not checked. A wrong value fails the resource that uses it.")
    return lambda value: True, ""


_CONSTRAINTS: dict[str, tuple[Callable[[Place, str], Check], tuple[str, ...]]] = {
    "length": (_length, ("string", "comma_delimited_list", "json")),
    "range": (_range, ("number",)),
    "modulo": (_modulo, ("number",)),
    "allowed_values": (_allowed_values, ("string", "number", "boolean", "comma_delimited_list")),
    "allowed_pattern": (_allowed_pattern, ("string",)),
    "custom_constraint": (_custom_constraint, PARAMETER_TYPES),
}
