"""Parameters: their declarations, and where their values come from."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from stackstep.formats.document import Place
from stackstep.formats.hot.environment import Environment, merged
from stackstep.model import expressions
from stackstep.model.errors import unknown
from stackstep.model.functions import EvaluationError, fingerprint
from stackstep.model.functions.conversions import PARAMETER_TYPES, SchemaError, convert, to_number
from stackstep.model.functions.parameters import EMPTY, parameter
from stackstep.model.masking import MASK, texts_in

PROJECT = "stackstep"
_KEYS = ("type", "default", "label", "description", "hidden", "immutable", "tags", "constraints")


@dataclass
class Parameters:
    values: dict[str, Any] = field(default_factory=dict)
    """As expressions."""
    shown: dict[str, str] = field(default_factory=dict)
    hidden: list[str] = field(default_factory=list)
    immutable: dict[str, str] = field(default_factory=dict)


def read_parameters(
    root: Place, given: Mapping[str, Any], environment: Environment, *, caller: Place | None, must_have_all: bool
) -> Parameters:
    """`given` holds expressions. `caller` is the resource's properties if the template is nested."""
    declared, found = root["parameters"].entries(), Parameters()
    _check_groups(root["parameter_groups"], declared)
    of_environment = environment.parameters if caller is None else {}
    for name in (*of_environment, *given):
        if name not in declared and caller:
            raise caller[name].error(unknown("property", name, declared))
        if name not in declared:
            cause = f"A value was given for a parameter that is not declared. {unknown('parameter', name, declared)}"
            raise root["parameters"].error(cause)
    for name, place in declared.items():
        rule = read_rule(place)
        if place["default"].value is not None:
            _checked(place["default"].value, rule, place["default"])
        layers = (merged(each.get(name, []), rule["type"]) for each in (of_environment, environment.defaults))
        fallback = next((each for each in (*layers, place["default"].value) if each is not None), None)
        value, origin = given.get(name), caller[name] if caller and name in given else place
        if value is not None and not expressions.is_constant(value):
            if_null = EMPTY[rule["type"]] if fallback is None else _checked(fallback, rule, place)
            found.values[name] = expressions.call(
                "parameter", value, expressions.literal(rule | {"name": name, "if_null": if_null})
            )
            continue
        value = fallback if expressions.constant(value) is None else expressions.constant(value)
        if value is None and caller and name in given:
            value = EMPTY[rule["type"]]
        elif value is None and (caller or must_have_all):
            raise (caller or place).error(f"The parameter '{name}' has no default and was given no value.")
        elif value is not None:
            value = _checked(value, rule, origin)
        found.values[name] = expressions.UNKNOWN if value is None else expressions.literal(value)
        found.shown[name] = MASK if rule["hidden"] else _show(rule["type"], value)
        found.immutable |= {name: fingerprint(value)} if flag(place["immutable"]) else {}
        found.hidden += texts_in(value) if rule["hidden"] else ()
    return found


def read_rule(place: Place) -> dict[str, Any]:
    place.entries(_KEYS)
    kind = place["type"].string()
    if kind not in PARAMETER_TYPES:
        raise place["type"].error(unknown("parameter type", kind, PARAMETER_TYPES))
    constraints = filter(None, (_read_constraint(constraint, kind) for constraint in place["constraints"].items()))
    return {"type": kind, "hidden": flag(place["hidden"]), "constraints": list(constraints)}


def flag(place: Place) -> bool:
    try:
        return bool(convert("boolean", place.value or False))
    except SchemaError as error:
        raise place.error(error.cause) from None


def _checked(value: Any, rule: dict[str, Any], origin: Place) -> Any:
    try:
        return parameter(value, rule)
    except EvaluationError as error:
        raise origin.error(str(error)) from None


def _check_groups(groups: Place, declared: Mapping[str, Place]) -> None:
    grouped: set[str] = set()
    for group in groups.items():
        group.entries(("label", "description", "parameters"))
        for place in group["parameters"].items():
            if place.string() not in declared:
                raise place.error(unknown("parameter", place.value, declared))
            if place.value in grouped:
                raise place.error(f"The parameter {place.value} is in another group already.")
            grouped.add(place.value)


def _show(kind: str, value: Any) -> str:
    if kind == "comma_delimited_list":
        return ",".join(value or ())
    return json.dumps(value) if kind == "json" else str(value)


Reading = tuple[list[Any], str]
"""A constraint's arguments, and what it demands."""


def _read_constraint(place: Place, kind: str) -> list[Any] | None:
    allowed = [*_CONSTRAINTS, "custom_constraint", "description"]
    names = [name for name in place.entries(allowed, "constraint") if name != "description"]
    if len(names) != 1:
        raise place.error(f"A constraint has exactly one of {', '.join(allowed[:-1])}.")
    if names[0] == "custom_constraint":
        place[names[0]].warn(
            f"Ignored: {place[names[0]].string()} is not checked. A wrong value fails the resource that uses it."
        )
        return None
    read, kinds = _CONSTRAINTS[names[0]]
    if kind not in kinds:
        raise place.error(f"{names[0]} does not apply to a parameter of type {kind}.")
    arguments, demand = read(place[names[0]], kind)
    return [names[0], arguments, str(place["description"].value or demand).strip()]


def _numbers(place: Place, *names: str) -> list[Any]:
    place.entries(names)
    try:
        return [None if place[name].value is None else to_number(place[name].value) for name in names]
    except ValueError:
        raise place.error(f"{' and '.join(names)} must be numbers.") from None


def _bounds(place: Place, subject: str) -> Reading:
    low, high = _numbers(place, "min", "max")
    limits = [f"at {word} {bound}" for word, bound in (("least", low), ("most", high)) if bound is not None]
    if not limits:
        raise place.error("Give min, max or both.")
    return [low, high], f"{subject} must be {' and '.join(limits)}."


def _modulo(place: Place, kind: str) -> Reading:
    step, offset = _numbers(place, "step", "offset")
    if not step or offset is None:
        raise place.error("Give an offset and a step that is not zero.")
    return [step, offset], f"it must be a multiple of {step}, plus {offset}."


def _allowed_values(place: Place, kind: str) -> Reading:
    try:
        allowed = [convert("string" if kind == "comma_delimited_list" else kind, item.value) for item in place.items()]
    except SchemaError as error:
        raise place.error(error.cause) from None
    return allowed, f"it must be one of {', '.join(map(str, allowed))}."


def _allowed_pattern(place: Place, kind: str) -> Reading:
    return [place.pattern()], f"it must match {place.value}"


_CONSTRAINTS: dict[str, tuple[Callable[[Place, str], Reading], tuple[str, ...]]] = {
    "length": (lambda place, kind: _bounds(place, "its length"), ("string", "comma_delimited_list", "json")),
    "range": (lambda place, kind: _bounds(place, "it"), ("number",)),
    "modulo": (_modulo, ("number",)),
    "allowed_values": (_allowed_values, ("string", "number", "boolean", "comma_delimited_list")),
    "allowed_pattern": (_allowed_pattern, ("string",)),
}
