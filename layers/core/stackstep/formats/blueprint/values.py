"""Builds the value of a property or an input from what was given and its declaration, and checks its constraints."""

import json
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from stackstep.formats.blueprint.functions import is_function
from stackstep.formats.blueprint.library import Library, Rules, is_from_plugin, lineage, property_rules
from stackstep.formats.document import Place
from stackstep.model import expressions
from stackstep.model.functions import kind_of
from stackstep.model.functions.bounded import matches

ABSENT: Any = object()
_RULE_KEYS = ("type", "item_type", "default", "required", "description", "constraints", "display_label", "display")
_REFERENCES = (
    "node_id node_type node_instance node_template deployment_id blueprint_id capability_value scaling_group"
    " secret_key operation_name"
)
SIMPLE_TYPES: dict[str, tuple[type, ...]] = {
    "integer": (int,),
    "float": (int, float),
    "boolean": (bool,),
    "list": (list,),
    "dict": (dict,),
    "regex": (str,),
    **dict.fromkeys(["string", "textarea", *_REFERENCES.split()], (object,)),
}
_MAX_NESTING = 30


@dataclass(frozen=True)
class Layer:
    """One source of a value. Data types merge their layers field by field."""

    place: Place
    is_compiled: bool = False

    def __getitem__(self, key: str | int) -> "Layer":
        return Layer(self.place[key], self.is_compiled)


@dataclass(frozen=True)
class Values:
    library: Library
    compile: Callable[[Place], Any]
    waive_required: bool = False
    is_hidden: bool = False
    is_an_input: bool = False
    """Whether it builds an operation's input."""
    depth: int = 0

    def build(self, rules: Sequence[Place], given: Sequence[Layer], owner: Place, name: str) -> Any:
        """Merge the layers into an expression, or ABSENT if an optional value is missing. Errors point at `owner`."""
        rule = rules[0]
        rule.entries((*_RULE_KEYS, "hidden"))
        demands = read_constraints(rule)
        kind = self._kind(rule["type"])
        layers = [*given, *(Layer(other["default"]) for other in rules if "default" in other)]
        if not layers and rule["required"].value is not False and not self.waive_required:
            if kind in SIMPLE_TYPES or kind is None:
                raise owner.error(f"'{name}' is required, and has no default.", "missing_value")
            layers = [Layer(owner.holding({}))]
        if not layers:
            return ABSENT
        if is_from_plugin(rule) and (self.is_an_input or layers[0].is_compiled or is_function(layers[0].place.value)):
            # Cloudify checks neither a function's result nor an operation's input, and plugins count on that.
            return layers[0].place.value if layers[0].is_compiled else self.compile(layers[0].place)
        value = self._typed(kind, self._kind(rule["item_type"]), layers)
        if demands and value is not None and expressions.is_constant(value):
            known = expressions.constant(value)
            if demand := unmet(demands, known):
                subject = "The value" if self.is_hidden else f"The value {json.dumps(known, ensure_ascii=False)}"
                raise layers[0].place.error(f"{subject} is not allowed: {demand}.")
        return value

    def build_all(self, rules: Rules, layers: Sequence[Layer], owner: Place) -> dict[str, Any]:
        for layer in layers:
            layer.place.entries(rules, "property")
        built = {
            name: self.build(declared, [layer[name] for layer in layers if name in layer.place], owner, name)
            for name, declared in rules.items()
        }
        return {name: value for name, value in built.items() if value is not ABSENT}

    def _kind(self, place: Place) -> str | None:
        if place.value is None or place.string() in SIMPLE_TYPES:
            return place.string("") or None
        return self.library.resolve("data_types", place, "type")

    def _typed(self, kind: str | None, item_kind: str | None, layers: Sequence[Layer]) -> Any:
        top = self._opened(layers[0])
        value = top.place.value
        if value is None or (top.is_compiled and expressions.is_call(value)):
            return value
        if kind is not None and kind not in SIMPLE_TYPES:
            return self._record(kind, [top, *map(self._opened, layers[1:])])
        if not top.is_compiled and SIMPLE_TYPES.get(kind or "string") == (object,):
            is_plain_boolean = (top.place.spelling or "").lower() in ("true", "false")
            top.place.warn_if_retyped(is_hidden=self.is_hidden, booleans=bool(kind) and not is_plain_boolean)
        if kind:
            self._check_simple(kind, top.place)
        if item_kind and isinstance(value, list):
            return [self._typed(item_kind, None, [top[index]]) for index in range(len(value))]
        return value if top.is_compiled else self.compile(top.place)

    def _opened(self, layer: Layer) -> Layer:
        """If the layer is a function call, replace it with its result, so that it can be merged field by field."""
        if layer.is_compiled or not is_function(layer.place.value):
            return layer
        return Layer(layer.place.holding(self.compile(layer.place)), is_compiled=True)

    def _record(self, kind: str, layers: list[Layer]) -> dict[str, Any]:
        top = layers[0].place
        if not isinstance(top.value, dict):
            raise top.error(f"Expected a map of the type {kind}, but got {kind_of(top.value)}.")
        if self.depth > _MAX_NESTING:
            raise top.error(f"The data type {kind} requires a value of its own type.")
        maps = takewhile(lambda each: isinstance(each.place.value, dict) and expressions.CALL not in each.place, layers)
        rules = property_rules(lineage(self.library, "data_types", kind))
        return replace(self, depth=self.depth + 1).build_all(rules, list(maps), top)

    def _check_simple(self, kind: str, place: Place) -> None:
        is_number = kind in ("integer", "float")
        if not isinstance(place.value, SIMPLE_TYPES[kind]) or (is_number and isinstance(place.value, bool)):
            raise place.error(f"Expected the type {kind}, but got {kind_of(place.value)}.")
        if kind == "regex":
            place.pattern()


_CONSTRAINTS: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "equal": (operator.eq, "it must be"),
    "greater_than": (operator.gt, "it must be greater than"),
    "greater_or_equal": (operator.ge, "it must be at least"),
    "less_than": (operator.lt, "it must be less than"),
    "less_or_equal": (operator.le, "it must be at most"),
    "in_range": (lambda value, bounds: bounds[0] <= value <= bounds[1], "it must be in the range"),
    "valid_values": (lambda value, allowed: value in allowed, "it must be one of"),
    "length": (lambda value, length: len(value) == length, "its length must be"),
    "min_length": (lambda value, length: len(value) >= length, "its length must be at least"),
    "max_length": (lambda value, length: len(value) <= length, "its length must be at most"),
    "pattern": (
        lambda value, pattern: isinstance(value, str) and matches(pattern, value, is_whole=False),
        "it must match",
    ),
}
_FOR_THE_CONSOLE = ("filter_id", "labels", "tenants", "name_pattern", "deployment_id")


def read_constraints(rule: Place) -> list[tuple[str, Any]]:
    found = []
    for place in rule["constraints"].items():
        entries = place.entries([*_CONSTRAINTS, *_FOR_THE_CONSOLE, "error_message"], "constraint")
        for name, argument in entries.items():
            if name in _CONSTRAINTS:
                _check_argument(name, argument)
                found.append((name, argument.value))
            elif name in _FOR_THE_CONSOLE:
                argument.warn("Ignored: it narrows a choice among a Manager's objects.")
    return found


def unmet(constraints: list[tuple[str, Any]], value: Any) -> str | None:
    """The description of the first constraint that a value breaks."""
    for name, argument in constraints:
        holds, demand = _CONSTRAINTS[name]
        try:
            if holds(value, argument):
                continue
        except TypeError:
            pass
        return f"{demand} {json.dumps(argument, ensure_ascii=False)}"
    return None


def _check_argument(name: str, place: Place) -> None:
    if name == "valid_values" and not place.items():
        raise place.error("valid_values takes a list of values.")
    if name == "in_range" and len(place.items()) != 2:
        raise place.error("in_range takes [lowest, highest].")
    if name.endswith("length") and not isinstance(place.value, int):
        raise place.error(f"{name} takes a whole number.")
    if name == "pattern":
        place.pattern()
