"""Heat's environments: values for parameters, and what resource types stand for."""

import fnmatch
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stackstep.formats import document
from stackstep.formats.document import Place
from stackstep.formats.sources import Sources
from stackstep.model.functions.conversions import SchemaError, convert

_SECTIONS = (
    *("parameters", "parameter_defaults", "resource_registry"),
    *("parameter_merge_strategies", "encrypted_param_names", "event_sinks"),
)
_STRATEGIES = ("overwrite", "merge", "deep_merge")
Layers = list[tuple[Any, str]]
"""The values that files give one parameter, each with the strategy by which it meets the earlier ones."""


def is_template_name(name: str) -> bool:
    return name.endswith((".yaml", ".yml", ".template", ".json", ".hot")) or "://" in name


def beside(file: str, name: str) -> str:
    """The name under which a file comes, given how another names it. Heat's clients make every name a URL."""
    return name if "://" in name else posixpath.normpath(posixpath.join(posixpath.dirname(file), name))


@dataclass
class Environment:
    parameters: dict[str, Layers] = field(default_factory=dict)
    defaults: dict[str, Layers] = field(default_factory=dict)
    _registry: dict[tuple[tuple[str, ...], str], tuple[str, str]] = field(default_factory=dict)
    """By the patterns of a resource's path, if any, and the type: what it means, and the file that says so."""

    @classmethod
    def of(cls, sources: Sources, warnings: list[str]) -> "Environment":
        environment = cls()
        strategies: dict[str, str] = {}
        for name, content in sources.environments:
            root = document.load(name, content, warnings)
            root.entries(_SECTIONS, "section")
            for key, place in root["parameter_merge_strategies"].entries().items():
                if place.value not in _STRATEGIES:
                    raise place.error(f"A strategy is one of {', '.join(_STRATEGIES)}.")
                strategies[key] = place.value
            for section, values in (
                ("parameters", environment.parameters),
                ("parameter_defaults", environment.defaults),
            ):
                for key, place in root[section].entries().items():
                    values.setdefault(key, []).append(
                        (place.value, strategies.get(key, strategies.get("default", "overwrite")))
                    )
            if root["event_sinks"].value:
                root["event_sinks"].warn("Ignored: events go to Stackstep's topic and event bus.")
            environment._register(root["resource_registry"], (), name)
        return environment

    def meaning(self, type_name: str, path: tuple[str, ...], place: Place) -> tuple[str, str | None]:
        """A built-in type's name, or a template's with the file that named it, if that was an environment."""
        seen, origin = [type_name], None
        while not is_template_name(type_name) and (found := self._look_up(type_name, path)) and found[0] != type_name:
            type_name, origin = found
            if type_name in seen or len(seen) > 20:
                raise place.error(f"The resource_registry maps types in a cycle: {' -> '.join([*seen, type_name])}.")
            seen.append(type_name)
        return type_name, origin

    def _look_up(self, type_name: str, path: tuple[str, ...]) -> tuple[str, str] | None:
        # One for this resource comes before one for all, and an exact name before a wildcard.
        for patterns, name in sorted(
            self._registry, key=lambda key: (-len(key[0]), key[1].endswith("*"), -len(key[1]))
        ):
            if patterns and not (len(patterns) == len(path) and all(map(fnmatch.fnmatchcase, path, patterns))):
                continue
            meant, origin = self._registry[patterns, name]
            if name == type_name:
                return meant, origin
            if name.endswith("*") and type_name.startswith(name[:-1]) and type_name != meant:
                return meant.replace("*", type_name.removeprefix(name[:-1])), origin
        return None

    def _register(self, section: Place, path: tuple[str, ...], file: str) -> None:
        for name, place in section.entries().items():
            if name == "resources" and not path:
                for pattern, inner in place.entries().items():
                    self._register(inner, (pattern,), file)
            elif name in ("hooks", "restricted_actions") and path:
                raise place.error(f"Stackstep does not support {name}, and ignoring them would be unsafe.")
            elif path and isinstance(place.value, dict):
                self._register(place, (*path, name), file)
            elif place.value is None:
                self._registry.pop((path, name), None)
            elif name != "base_url":
                self._registry[path, name] = (place.string(), file)


def merged(layers: Layers, kind: str) -> Any:
    value = None
    for given, strategy in layers:
        if value is None or given is None or strategy == "overwrite":
            value = value if given is None else given
            continue
        try:
            value = _merge(convert(kind, value), convert(kind, given), is_deep=strategy == "deep_merge")
        except SchemaError:
            return given  # the parameter's own check words the mistake
    return value


def _merge(old: Any, new: Any, *, is_deep: bool) -> Any:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        deeper = {key: _merge(old[key], new[key], is_deep=True) for key in old.keys() & new.keys() if is_deep}
        return {**old, **new, **deeper}
    return old + new if type(old) in (list, str) and type(old) is type(new) else new
