"""Turns HOT's intrinsic functions and conditions into expressions, checking every name that they use."""

import re
from collections.abc import Callable, Container, Mapping
from typing import Any, cast

from stackstep.formats.document import Place
from stackstep.formats.findings import TemplateError, Written
from stackstep.formats.hot.compilation import Compilation
from stackstep.formats.hot.parameters import Referent
from stackstep.formats.hot.versions import condition_functions_of, functions_of, is_cloudformation
from stackstep.model import expressions, text
from stackstep.model.errors import near_miss, unknown
from stackstep.model.expressions import CALL, IF, OMITTED, UNKNOWN, call
from stackstep.model.functions import EvaluationError, heat

MAX_CONDITION_CHAIN = 100
_OF_A_LIST = {
    "list_join": ("list_join", 2, 1000, "[delimiter, list]"),
    "Fn::Join": ("list_join", 2, 2, "[delimiter, list]"),
    "str_split": ("str_split", 2, 3, "[delimiter, string], then an index"),
    "Fn::Split": ("str_split", 2, 2, "[delimiter, string]"),
    "digest": ("digest", 2, 2, "[algorithm, string]"),
    "map_replace": ("map_replace", 2, 2, "[map, {keys, values}]"),
    "filter": ("without", 2, 2, "[values, list]"),
    "contains": ("contains", 2, 2, "[value, list]"),
    "equals": ("equals", 2, 2, "[value, value]"),
    "Fn::Equals": ("equals", 2, 2, "[value, value]"),
    "Fn::Select": ("cfn_select", 2, 2, "[index, list]"),
    "Fn::MemberListToMap": ("member_list_to_map", 3, 3, "[key name, value name, list]"),
}
"""The functions that take a list: the call that each compiles to, its fewest and most arguments, and its form."""
_CONNECTIVES = {"and": "all_of", "or": "any_of", "Fn::And": "all_of", "Fn::Or": "any_of"}
_OF_ONE_VALUE = ("map_merge", "list_concat", "list_concat_unique")
_READERS = ("get_resource", "get_attr", "Fn::GetAtt")
_URL_PARTS = ("scheme", "username", "password", "host", "port", "path", "query", "fragment")
_AWS_REGION = re.compile(r"[a-z]{2}(-[a-z]+)+-\d+")
_FACADE = {"Metadata": "metadata", "DeletionPolicy": "deletion_policy", "UpdatePolicy": "update_policy"}


class MissingName(TemplateError):
    """A name that Heat looks up only when the value is wanted. In an output, it fails that output alone."""

    code = "unknown_name"
    output_error = ""
    """What Heat says in such an output, if that differs from the cause."""


class Intrinsics:
    """The functions of one template. The template fills `resources` as it reads them."""

    def __init__(
        self,
        compilation: Compilation,
        root: Place,
        file: str,
        version: str,
        caller: Referent | None,
        parameters: Mapping[str, Any],
        resources: Mapping[str, Referent],
    ) -> None:
        self._compilation, self._root, self._file, self._version = compilation, root, file, version
        self._caller, self._parameters, self._resources = caller, parameters, resources
        self._declared_resources = root["resources"].entries()
        self._declared_conditions = root["conditions"].entries()
        self.faulty: set[str] = set()
        """The resources that could not be read. What refers to them is unknown, and is no further mistake."""
        self._present, self._gone = functions_of(version)
        self._conditions: dict[str, Any] = {}
        self._deciding: list[str] = []
        self._missing: list[MissingName] | None = None
        """While an output is compiled, the names that it lacks."""

    def compile(self, place: Place) -> Any:
        value = self._compile(place)
        return None if value is OMITTED else value

    def compile_output(self, place: Place) -> Any:
        self._missing = []
        value = self.compile(place)
        missing, self._missing = self._missing, None
        for error in missing:
            cause = f"{error.cause} The output has this error in place of a value."
            place.findings.warn(TemplateError(cause, file=error.file, line=error.line, path=error.path))
        return {CALL: expressions.FAILURE, "args": [missing[0].output_error or missing[0].cause]} if missing else value

    def condition(self, place: Place) -> Any:
        """True, False, or an expression if its parameters have no value yet."""
        with place.findings.noting():
            return self._condition(place)
        return UNKNOWN

    def _condition(self, place: Place) -> Any:
        if isinstance(place.value, str):
            return self._named_condition(place)
        if isinstance(place.value, bool):
            return place.value
        allowed = condition_functions_of(self._version)
        if not isinstance(place.value, dict) or len(place.value) != 1:
            raise place.error(
                f"A condition is true, false, a condition's name, or one of {', '.join(sorted(allowed))}."
            )
        [(name, arguments)] = place.entries(allowed, "condition function").items()
        with arguments.blamed():
            if name == "not":
                return call("negation", self.condition(arguments))
            if name == "Fn::Not":
                if len(arguments.items()) != 1:
                    raise arguments.error("Fn::Not takes [condition].")
                return call("negation", self.condition(arguments[0]))
            if name not in _CONNECTIVES:
                return call("truth", self._without_resources(name, arguments))
            if len(arguments.items()) < 2:
                raise arguments.error(f"{name} takes a list of at least two conditions.")
            return call(_CONNECTIVES[name], *map(self.condition, arguments.items()))

    def resource(self, place: Place) -> Referent | None:
        """The resource that a place names, or None if its condition is false."""
        name, resources = self._name(place, "resource"), self._declared_resources
        if name not in resources:
            raise place.error(unknown("resource", name, resources), "unknown_name")
        return self._resources.get(name)

    def _named_condition(self, place: Place) -> Any:
        name, declared = place.string(), self._declared_conditions
        if name not in declared:
            raise place.error(unknown("condition", name, declared), "unknown_name")
        if name in self._deciding:
            raise place.error(
                f"Conditions refer to each other in a cycle: {' -> '.join([*self._deciding, name])}.", "cycle"
            )
        if len(self._deciding) > MAX_CONDITION_CHAIN:
            raise place.error(f"More than {MAX_CONDITION_CHAIN} conditions each refer to the next.", "too_large")
        if name not in self._conditions:
            self._deciding.append(name)
            decided = self.condition(declared[name])
            self._conditions[name] = UNKNOWN if expressions.is_unknown(decided) else decided
            self._deciding.pop()
        return self._compilation.copy(self._conditions[name], place)

    def compile_now(self, place: Place) -> Any:
        """Compile a value while the resources are still being listed. One that reads a resource is left as a call."""
        if _reads_a_resource(place.value, self._declared_resources):
            return {CALL: "get_resource", "args": [""]}
        return self.compile(place)

    def _without_resources(self, name: str, arguments: Place) -> Any:
        if _reads_a_resource({name: arguments.value}, self._declared_resources):
            raise arguments.error("A condition can use parameters, but no resource.")
        return self._function(name, arguments)

    def _compile(self, place: Place) -> Any:
        if isinstance(place.value, list):
            return [value for value in map(self._compile, place.items()) if value is not OMITTED]
        if not isinstance(place.value, dict):
            return place.value
        entries = place.entries()
        if len(entries) == 1:
            [(name, arguments)] = entries.items()
            if name in self._present or name in self._gone:
                return self._call(name, arguments)
            self._warn_if_meant_as_function(name, arguments)
        if CALL in entries:
            return expressions.literal(place.value)
        values = {key: self._compile(item) for key, item in entries.items()}
        return {key: value for key, value in values.items() if value is not OMITTED}

    def _call(self, name: str, place: Place) -> Any:
        """After a mistake its value is unknown, so that what uses it is not blamed too."""
        try:
            if name in self._gone:
                raise place.error(f"Template version {self._version} no longer has the function {name}.", "unsupported")
            return self._compilation.copy(self._function(name, place), place)
        except EvaluationError as error:
            place.findings.note(place.error(str(error)))
        except TemplateError as error:
            if isinstance(error, MissingName) and self._missing is not None:
                self._missing.append(error)
            else:
                place.findings.note(error)
        return UNKNOWN

    def _function(self, name: str, place: Place) -> Any:
        if name in ("list_join", "Fn::Join"):
            place.warn_if_retyped()
        if name.startswith("str_replace") and isinstance(place["params"].value, dict):
            for replacement in place["params"].entries().values():
                replacement.warn_if_retyped()
        if name in _OF_A_LIST:
            function, fewest, most, form = _OF_A_LIST[name]
            if not isinstance(place.value, list) or not fewest <= len(place.value) <= most:
                raise place.error(f"{name} takes {form}.")
            if name == "list_join" and len(place.value) > 2 and self._version < "2015-10-15":
                raise place.error("list_join takes several lists only from template version 2015-10-15.")
            return call(function, *map(self.compile, place.items()))
        if name in _OF_ONE_VALUE:
            return call(name, self.compile(place))
        if name.startswith("str_replace"):
            return call(name, *self._fields(name, place, "template", "params"))
        compilers: dict[str, Callable[[Place], Any]] = {
            "get_param": self._get_param,
            "get_resource": self._get_resource,
            "get_attr": self._get_attr,
            "get_file": self._get_file,
            "resource_facade": self._facade,
            "if": self._if,
            "repeat": self._repeat,
            "yaql": self._yaql,
            "make_url": self._make_url,
            "Ref": self._ref,
            "Fn::GetAtt": self._get_attr,
            "Fn::If": self._if,
            "Fn::FindInMap": self._find_in_map,
            "Fn::ResourceFacade": self._facade,
            "Fn::Replace": self._replace,
            "Fn::Base64": self.compile,  # Heat encodes user data by itself
            "Fn::GetAZs": self._zones,
        }
        return compilers[name](place)

    def _warn_if_meant_as_function(self, name: str, place: Place) -> None:
        # Heat takes any other map as data, so this cannot be an error.
        latest, _ = functions_of("9999")
        hint = near_miss(name, self._present, cutoff=0.8) if name.startswith(("get_", "str_", "list_")) else ""
        if name.startswith("Fn::") and is_cloudformation(self._version):
            place.warn(f"'{name}' is not a function that Heat has, so it is taken as data.")
        elif hint or (name in latest and ("_" in name or name in ("yaql", "repeat", "if"))):
            place.warn(f"'{name}' is not a function of this template version, so it is taken as data.{hint}")

    def _name(self, place: Place, noun: str) -> str:
        name = self.compile(place)
        if not isinstance(name, str):
            raise place.error(f"Expected the name of a {noun}.{place.quoting_hint}")
        return name

    def _fields(self, function: str, place: Place, *required: str, optional: tuple[str, ...] = ()) -> list[Any]:
        if not place.entries((*required, *optional)).keys() >= set(required):
            raise place.error(f"{function} takes {' and '.join(required)}.")
        return [self.compile(place[name]) for name in (*required, *optional)]

    def _get_param(self, place: Place) -> Any:
        first, *path = (place.items() or [place]) if isinstance(place.value, list) else [place]
        if expressions.is_unknown(self.compile(first)):
            return UNKNOWN
        name = self._name(first, "parameter")
        if name not in self._parameters:
            error = cast(MissingName, first.error(unknown("parameter", name, self._parameters), kind=MissingName))
            error.output_error = f"The Parameter ({name}) was not provided."
            raise error
        value = self._parameters[name]
        return call("select", value, [self.compile(key) for key in path], "") if path else value

    def _get_resource(self, place: Place) -> Any:
        if expressions.is_unknown(self.compile(place)):
            return UNKNOWN
        name, declared = self._name(place, "resource"), self._declared_resources
        if name not in declared:
            raise place.error(unknown("resource", name, declared), kind=MissingName)
        if name in self.faulty:
            return UNKNOWN
        resource = self._resources.get(name)
        return resource and resource.reference()

    def _ref(self, place: Place) -> Any:
        is_resource = self._name(place, "parameter or resource") in self._declared_resources
        return self._get_resource(place) if is_resource else self._get_param(place)

    def _get_attr(self, place: Place) -> Any:
        arguments = place.items()
        if len(arguments) < (1 if self._version >= "2015-10-15" else 2):
            raise place.error(f"{place.path[-1]} takes [resource, attribute], then any keys or indexes into the value.")
        if expressions.is_unknown(self.compile(arguments[0])):
            return UNKNOWN
        resource = self.resource(arguments[0])
        if self._name(arguments[0], "resource") in self.faulty:
            return UNKNOWN
        return resource and resource.attribute([self.compile(each) for each in arguments[1:]], arguments[:2][-1])

    def _find_in_map(self, place: Place) -> Any:
        if len(place.items()) != 3:
            raise place.error("Fn::FindInMap takes [mapping, key, key].")
        mappings = expressions.literal(self._root["mappings"].value or {})
        return call("pick", mappings, [self.compile(key) for key in place.items()], "The section Mappings")

    def _zones(self, place: Place) -> Any:
        region, target = self.compile(place), self._compilation.target
        if target is None:
            return UNKNOWN
        # Heat takes any name, such as RegionOne, for its own region.
        if isinstance(region, str) and _AWS_REGION.fullmatch(region) and region != target.region:
            raise place.error(f"A stack has only the zones of its own region, which is {target.region}.", "unsupported")
        return list(target.zones())

    def _get_file(self, place: Place) -> Any:
        if not isinstance(place.value, str):
            raise place.error("get_file takes a file's name, written out.")
        file, content = self._compilation.read(self._file, place.value, place)
        try:
            decoded = text.decode(content)
        except UnicodeError:
            raise place.error(f"The file '{place.value}' is not UTF-8 or UTF-16 text.", "not_text") from None
        place.findings.written[id(place.value)] = Written(decoded, file, 1, decoded)
        return decoded

    def _facade(self, place: Place) -> Any:
        name, caller = _FACADE.get(place.string(), place.value), self._caller
        if name not in _FACADE.values():
            raise place.error(unknown("part of a resource", name, _FACADE.values()))
        if caller is None:
            return UNKNOWN if self._compilation.target is None else None
        return caller.facade(name)

    def _if(self, place: Place) -> Any:
        arguments = place.items()
        if len(arguments) != 3 and not (len(arguments) == 2 and self._version >= "2021-04-16"):
            raise place.error("if takes [condition, value if true, value if false]. From wallaby the last is optional.")
        condition = self.condition(arguments[0])
        if not isinstance(condition, bool):
            return {CALL: IF, "args": [condition, *map(self.compile, arguments[1:])]}
        chosen = arguments[1 if condition else 2 :]
        return self._compile(chosen[0]) if chosen else OMITTED

    def _repeat(self, place: Place) -> Any:
        optional = ("permutations",) if self._version >= "2017-09-01" else ()
        for_each, template, *more = self._fields("repeat", place, "for_each", "template", optional=optional)
        return call("repeat", for_each, template, True if more in ([], [None]) else more[0])

    def _yaql(self, place: Place) -> Any:
        expression, data = self._fields("yaql", place, "expression", optional=("data",))
        if isinstance(expression, str):
            heat.parse_yaql(expression)
        return call("yaql", expression, {} if data is None else data)

    def _make_url(self, place: Place) -> Any:
        if self._present.isdisjoint(place.entries()):
            place.entries(_URL_PARTS)
        return call("make_url", self.compile(place))

    def _replace(self, place: Place) -> Any:
        if len(place.items()) != 2:
            raise place.error("Fn::Replace takes [map of replacements, string].")
        return call("str_replace", self.compile(place[1]), self.compile(place[0]))


def _reads_a_resource(value: Any, resources: Container[str]) -> bool:
    if not isinstance(value, dict):
        return isinstance(value, list) and any(_reads_a_resource(item, resources) for item in value)
    is_read = str(value.get("Ref")) in resources or not value.keys().isdisjoint(_READERS)
    return is_read or _reads_a_resource(list(value.values()), resources)
