"""Turns HOT's intrinsic functions into expressions, checking every name that they use."""

from collections.abc import Callable, Mapping
from typing import Any

from stackstep.formats.document import Place
from stackstep.formats.hot.versions import functions_of
from stackstep.formats.sources import ReadFile
from stackstep.model import expressions, text
from stackstep.model.errors import near_miss, unknown
from stackstep.model.expressions import call
from stackstep.model.functions import EvaluationError
from stackstep.model.schema import TypeSchema


class Intrinsics:
    def __init__(
        self, version: str, parameters: Mapping[str, Any], resources: Mapping[str, TypeSchema], read: ReadFile
    ) -> None:
        self._version = version
        self._present, self._gone = functions_of(version)
        self._parameters = parameters
        self._resources = resources
        self._read = read
        self._compilers: dict[str, Callable[[Place], Any]] = {
            "get_param": self._get_param,
            "get_resource": self._get_resource,
            "get_attr": self._get_attr,
            "get_file": self._get_file,
            "str_replace": self._str_replace,
            "list_join": self._list_join,
        }

    def compile(self, place: Place) -> Any:
        if isinstance(place.value, list):
            return [self.compile(item) for item in place.items()]
        if not isinstance(place.value, dict):
            return place.value
        entries = place.entries()
        if len(entries) == 1:
            [(name, arguments)] = entries.items()
            if name in self._present or name in self._gone:
                return self._function(name, arguments)
            self._warn_if_misspelt(name, arguments)
        if expressions.CALL in entries:
            return expressions.literal(place.value)
        return {key: self.compile(item) for key, item in entries.items()}

    def resource_name(self, place: Place) -> str:
        name = self._name(place, "resource")
        if name not in self._resources:
            raise place.error(unknown("resource", name, self._resources))
        return name

    def _function(self, name: str, arguments: Place) -> Any:
        if name in self._gone:
            raise arguments.error(f"Template version {self._version} no longer has the function {name}.")
        if name not in self._compilers:
            raise arguments.error(f"Stackstep does not support {name}. It has {', '.join(self._compilers)}.")
        try:
            return self._compilers[name](arguments)
        except EvaluationError as error:
            raise arguments.error(str(error)) from None

    def _warn_if_misspelt(self, name: str, place: Place) -> None:
        # Heat takes any other map as data, so this cannot be an error.
        if name.startswith(("get_", "str_", "list_")) and (hint := near_miss(name, self._compilers, cutoff=0.8)):
            place.warn(f"'{name}' is not a function of this template version, so it is taken as data.{hint}")

    def _name(self, place: Place, noun: str) -> str:
        name = self.compile(place)
        if not isinstance(name, str):
            raise place.error(f"Expected the name of a {noun}.")
        return name

    def _get_param(self, place: Place) -> Any:
        first, *path = (place.items() or [place]) if isinstance(place.value, list) else [place]
        if self.compile(first) == expressions.UNKNOWN:
            return expressions.UNKNOWN
        name = self._name(first, "parameter")
        if name not in self._parameters:
            raise first.error(unknown("parameter", name, self._parameters))
        value = self._parameters[name]
        return call("select", value, [self.compile(key) for key in path], "") if path else value

    def _get_resource(self, place: Place) -> Any:
        return call("get_resource", self.resource_name(place))

    def _get_attr(self, place: Place) -> Any:
        arguments = place.items()
        if len(arguments) < (1 if self._version >= "2015-10-15" else 2):
            raise place.error("get_attr takes [resource, attribute], then any keys or indexes into the value.")
        resource = self.resource_name(arguments[0])
        if len(arguments) == 1:
            return call("get_attr", resource)
        attribute, *path = (self.compile(argument) for argument in arguments[1:])
        declared = self._resources[resource].attributes
        if declared is not None and not expressions.is_call(attribute) and str(attribute) not in (*declared, "show"):
            raise arguments[1].error(unknown(f"attribute of {self._resources[resource].name}", attribute, declared))
        value = call("get_attr", resource, attribute)
        return call("select", value, path, None) if path else value

    def _get_file(self, place: Place) -> Any:
        if not isinstance(place.value, str):
            raise place.error("get_file takes a file's name, written out.")
        content = self._read(place.value)
        if content is None:
            raise place.error(
                f"The file '{place.value}' was not found. Files come with the template; URLs are not fetched."
            )
        try:
            return text.decode(content)
        except UnicodeError:
            raise place.error(f"The file '{place.value}' is not UTF-8 or UTF-16 text.") from None

    def _str_replace(self, place: Place) -> Any:
        if len(place.entries(("template", "params"))) != 2:
            raise place.error("str_replace takes a template and params.")
        return call("str_replace", self.compile(place["template"]), self.compile(place["params"]))

    def _list_join(self, place: Place) -> Any:
        arguments = place.items()
        if len(arguments) < 2:
            raise place.error("list_join takes [delimiter, list].")
        if len(arguments) > 2 and self._version < "2015-10-15":
            raise place.error("list_join takes several lists only from template version 2015-10-15.")
        return call("list_join", *(self.compile(argument) for argument in arguments))
