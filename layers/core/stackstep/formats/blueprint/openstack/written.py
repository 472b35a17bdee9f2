"""A node of the plugin as the blueprint wrote it, gathered from all the places where the plugin looks."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from stackstep.formats.blueprint import operations
from stackstep.formats.blueprint.library import lineage
from stackstep.formats.blueprint.openstack import declarations
from stackstep.formats.blueprint.resolver import Resolver
from stackstep.formats.document import Place
from stackstep.model import expressions
from stackstep.model.functions import kind_of
from stackstep.model.functions.conversions import convert
from stackstep.model.lifecycle import CREATE

_EMPTY: tuple[Any, ...] = (None, "", [], {})
_USUAL_TASKS = ("create", "configure", "start", "stop", "delete", "creation_validation")
"""What these tasks of the plugin do, the built-in types do by themselves."""


@dataclasses.dataclass(frozen=True)
class Setting:
    """An expression, and where it was written."""

    value: Any
    place: Place

    def __getitem__(self, key: str | int) -> "Setting":
        return Setting(self.value.get(key) if isinstance(self.value, dict) else self.value[key], self.place[key])

    @property
    def is_empty(self) -> bool:
        return self.value in _EMPTY

    @property
    def is_unknown(self) -> bool:
        """Whether the whole of it waits for an input, while the file is only validated."""
        return expressions.is_call(self.value) and expressions.is_unknown(self.value)

    def entries(self) -> dict[str, "Setting"]:
        return {key: self[key] for key in self._opened(dict, "a map")}

    def items(self) -> list["Setting"]:
        return [self[index] for index in range(len(self._opened(list, "a list")))]

    def flag(self, *, if_unknown: bool = False) -> bool:
        if self.is_unknown:
            return if_unknown
        if expressions.is_call(self.value):
            raise self.place.error("This must be known before the stack runs.")
        with self.place.blamed():
            return not self.is_empty and bool(convert("boolean", self.value))

    def _opened(self, kind: type, noun: str) -> Any:
        if self.is_empty or self.is_unknown:
            return ()
        if expressions.is_call(self.value):
            raise self.place.error(f"Expected {noun} that is written out, or is an input. Functions may be inside it.")
        if not isinstance(self.value, kind):
            raise self.place.error(f"Expected {noun}, but got {kind_of(self.value)}.")
        return self.value


Settings = dict[str, Setting]


class Tie(NamedTuple):
    """A relationship."""

    target: str
    name: str
    """The last part of the name of the plugin's type that it has. Empty for one of Cloudify's own types."""
    place: Place


class Written:
    def __init__(self, name: str, place: Place, properties: dict[str, Any], resolver: Resolver) -> None:
        self.name, self.place, self.properties, self._resolver = name, place, properties, resolver
        types = resolver.types_of(name)
        declared = declarations.declared_among(types)
        self.type = declared
        self.is_version_2 = declared.startswith(declarations.OLD_TYPES)
        self.kind, _, own = declarations.TYPES[declared.rpartition(".")[2]]
        self.plugin_properties = {*own, *declarations.common_properties(self.kind)}
        self._mappings = operations.merge_interfaces(
            [each["interfaces"] for each in types.values()], place["interfaces"]
        )
        self.is_external = self["use_external_resource"].flag(if_unknown=True)
        self.is_partly_unknown = False
        """An input that has no value yet may hold any of its settings."""
        self.settings = self._gather()
        self.ties = [self._tie(each) for each in place["relationships"].items()]

    def __getitem__(self, name: str) -> Setting:
        return Setting(self.properties.get(name), self.place["properties"][name])

    @property
    def scripts(self) -> dict[str, operations.Mapping]:
        """Its operations, without those that only repeat the plugin's own or give them inputs."""
        return {name: each for name, each in self._mappings.items() if not _is_the_plugins(each)}

    @property
    def identity(self) -> Setting | None:
        """The id or the name of what exists already."""
        return self.settings.get("id") or self.settings.get("name")

    def input(self, operation: str, name: str) -> Setting:
        """What it gives to one of the plugin's operations."""
        mapping = self._mappings.get(operation)
        if mapping is None or not _is_the_plugins(mapping):
            return Setting(None, self.place)
        return self._input(mapping, name, {"SELF": self.name})

    def input_of_tie(self, tie: Tie, operation: str, name: str) -> Setting:
        mapping = operations.merge_interfaces([], tie.place["source_interfaces"]).get(operation)
        roles = {"SOURCE": self.name, "TARGET": tie.target}
        return self._input(mapping, name, roles) if mapping else Setting(None, tie.place)

    def _input(self, mapping: operations.Mapping, name: str, roles: Mapping[str, str]) -> Setting:
        compile_here = functools.partial(self._resolver.functions.compile, roles=roles)
        if name in mapping.given_inputs:
            return Setting(compile_here(mapping.given_inputs[name]), mapping.given_inputs[name])
        if name in mapping.declared_inputs:
            default = mapping.declared_inputs[name]["default"]
            return Setting(compile_here(default), default)
        return Setting(None, mapping.place)

    def _gather(self) -> Settings:
        """Later places win. A setting that is empty counts as not given."""
        found: Settings = {}
        for given in (self["resource_id"], self.input(CREATE, "resource_id")):
            found |= {} if given.is_empty else {"id" if self.is_external else "name": given}
        inputs = (self.input(CREATE, name) for name in ("resource_config", "args"))
        for layer in (self[self.kind], self["resource_config"], *inputs):
            entries = layer.entries()
            more = entries.pop("kwargs", Setting(None, layer.place))
            self.is_partly_unknown |= layer.is_unknown or more.is_unknown
            found |= {key: each for key, each in (entries | more.entries()).items() if not each.is_empty}
        return found

    def _tie(self, place: Place) -> Tie:
        library = self._resolver.library
        kind = library.resolve("relationships", place["type"], "relationship type")
        declared = declarations.declared_among(lineage(library, "relationships", kind))
        name = declared.rpartition(".")[2]
        if name in declarations.REFUSED_RELATIONSHIPS:
            raise place["type"].error(declarations.not_translated(declared), "unsupported")
        return Tie(library.resolve("node_templates", place["target"], "node"), name, place)


def _is_the_plugins(mapping: operations.Mapping) -> bool:
    task = mapping.implementation.rpartition("--")[2]
    return mapping.only_tunes or (task.startswith("openstack.") and task.rpartition(".")[2] in _USUAL_TASKS)


def renamed(settings: Settings, names: Mapping[str, str]) -> Settings:
    """With Heat's names in place of other spellings."""
    return {names.get(key, key): each for key, each in settings.items()}


def values_of(settings: Settings) -> dict[str, Any]:
    return {key: each.value for key, each in settings.items()}


def place_of(template: Place, settings: Settings) -> Place:
    """The template as if it had these properties, so that a built-in type's message points at what was written."""
    places = {}
    for key, each in settings.items():
        within = each.place.path[len(template.path) :] if each.place.path[:2] == template.path[:2] else ()
        spelt = ".".join(map(str, within[1:])) if within[:1] == ("properties",) else ""
        line = each.place.line if each.place.source is template.source else template.line
        places[key] = replace(each.place, path=(spelt or key,), line=line)
    return template.rebuilt(template.entries() | {"properties": template["properties"].rebuilt(places)})
