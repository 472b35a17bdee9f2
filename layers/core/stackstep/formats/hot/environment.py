"""Heat's environments: values for parameters, what resource types stand for, and the files that are named."""

import contextlib
import fnmatch
import functools
import posixpath
import urllib.parse
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from stackstep.formats import document
from stackstep.formats.document import Place
from stackstep.formats.findings import Findings, TemplateError
from stackstep.formats.sources import Sources, is_url
from stackstep.model.definition import HOOKS
from stackstep.model.errors import near_miss, unknown
from stackstep.model.functions.conversions import SchemaError, convert

_SECTIONS = (
    *("parameters", "parameter_defaults", "resource_registry"),
    *("parameter_merge_strategies", "encrypted_param_names", "event_sinks"),
)
RESTRICTIONS = ("update", "replace")
_GUARDS = {"hooks": HOOKS, "restricted_actions": RESTRICTIONS}
"""The keys of a resource's registry entry that map no type, and the values that each takes."""
_STRATEGIES = ("overwrite", "merge", "deep_merge")
Layers = list[tuple[Place, str]]
"""The values that environment files give one parameter, each with its merge strategy."""


Entry = tuple[tuple[str, ...], str]
"""A key of the registry: the patterns of a resource's path, if any, and the type."""


class Meaning(NamedTuple):
    name: str
    """The name of a built-in type or of a template file."""
    file: str | None = None
    """The environment file that maps to it, if one does."""
    entry: Entry | None = None


def is_template_name(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml", ".template", ".json", ".hot")) or "://" in name


def beside(file: str, name: str) -> str:
    """The name under which a file comes, given how another names it. Heat's clients make every name a URL."""
    if is_url(file):
        with contextlib.suppress(ValueError):
            return urllib.parse.urljoin(file, name)
    if file.startswith("file:///") and "://" not in name:
        return urllib.parse.urljoin(file, urllib.parse.quote(name, errors="replace"))
    return name if "://" in name else posixpath.normpath(posixpath.join(posixpath.dirname(file), name))


@dataclass
class Environment:
    parameters: dict[str, Layers] = field(default_factory=dict)
    defaults: dict[str, Layers] = field(default_factory=dict)
    inherited: set[str] = field(default_factory=set)
    """The parameters that only earlier requests gave. A new template need not declare them."""
    _registry: dict[Entry, tuple[str, str] | None] = field(default_factory=dict)
    """What each type means, and the file that says so. None takes back an earlier entry."""
    _guards: dict[Entry, tuple[str, ...]] = field(default_factory=dict)
    """The hooks and the restricted actions, by the patterns of a resource's path and the key that gives them."""

    guarded: dict[tuple[str, ...], Place] = field(default_factory=dict)
    """Where each of those paths stands."""

    @classmethod
    def of(cls, sources: Sources, findings: Findings | None = None) -> "Environment":
        whole = cls()
        for files, cleared in (*sources.earlier, (sources.environments, ())):
            request = cls.of_request(files, findings)
            whole.inherited = whole.parameters.keys() - request.parameters.keys()
            whole.parameters |= {name: layers for name, layers in request.parameters.items() if name not in cleared}
            whole.defaults |= request.defaults
            whole._registry |= request._registry
            whole._guards |= request._guards
            whole.guarded |= request.guarded
        return whole

    @classmethod
    def of_request(cls, files: Iterable[tuple[str, bytes | str]], findings: Findings | None = None) -> "Environment":
        environment = cls()
        strategies: dict[str, str] = {}
        for name, content in files:
            root = document.load(name, content, findings)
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
                    if place.value is not None:
                        strategy = strategies.get(key, strategies.get("default", "overwrite"))
                        values.setdefault(key, []).append((place, strategy))
            if root["event_sinks"].value:
                root["event_sinks"].warn("Ignored: events go to Stackstep's topic and event bus.")
            environment._register(root["resource_registry"], (), name)
        return environment

    def under(self, other: "Environment") -> "Environment":
        """With the other's defaults and registry laid over its own."""
        return replace(self, defaults=self.defaults | other.defaults, _registry=self._registry | other._registry)

    @property
    def has_paths(self) -> bool:
        """Whether it says anything of one resource."""
        return any(path for path, _ in (*self._registry, *self._guards))

    def overrides(self, other: "Environment") -> bool:
        """Whether it sets all that the other does."""
        return (
            self.parameters.keys() >= other.parameters.keys()
            and self.defaults.keys() >= other.defaults.keys()
            and self._registry.keys() >= other._registry.keys()
            and self._guards.keys() >= other._guards.keys()
        )

    @property
    def has_only_hooks(self) -> bool:
        return not (self.parameters or self.defaults or self._registry) and all(k == "hooks" for _, k in self._guards)

    def hooks_of(self, path: tuple[str, ...]) -> tuple[str, ...]:
        return self._guards_of(path, "hooks")

    def restrictions_of(self, path: tuple[str, ...]) -> tuple[str, ...]:
        return self._guards_of(path, "restricted_actions")

    def warn_of_idle_guards(self, names: Collection[str], open_ended: Collection[str] = ()) -> None:
        """Warn of hooks and restrictions for none of these resources. Those in `open_ended` may come to hold more."""
        paths = [tuple(name.split("/")) for name in names]
        open_paths = [name.split("/") for name in open_ended]
        for patterns, place in self.guarded.items():
            may_come = any(matches(path, patterns[: len(path)]) for path in open_paths)
            if not (may_come or any(matches(path, patterns) for path in paths)):
                name = "/".join(patterns)
                place.warn(f"No resource is named {name}, so nothing is guarded.{near_miss(name, names)}")

    def _guards_of(self, path: tuple[str, ...], key: str) -> tuple[str, ...]:
        if not self._guards:
            return ()
        lists = (names for (patterns, kind), names in self._guards.items() if kind == key and matches(path, patterns))
        return tuple(sorted({name for names in lists for name in names}))

    def meaning(self, type_name: str, path: tuple[str, ...], place: Place, excluded: Collection[Entry]) -> Meaning:
        seen, meaning = [type_name], Meaning(type_name)
        while not is_template_name(meaning.name):
            found = self._look_up(meaning.name, path, excluded)
            if found is None or found.name == meaning.name:
                break
            meaning = found
            if found.name in seen or len(seen) > 20:
                raise place.error(
                    f"The resource_registry maps types in a cycle: {' -> '.join([*seen, found.name])}.", "cycle"
                )
            seen.append(found.name)
        return meaning

    @functools.cached_property
    def _by_precedence(self) -> list[tuple[Entry, tuple[str, str]]]:
        """The entries in the order in which they are tried: a resource's own first, exact names before wildcards."""
        order = sorted(self._registry, key=lambda key: (-len(key[0]), key[1].endswith("*"), -len(key[1])))
        meanings = ((entry, self._registry[entry]) for entry in order)
        return [(entry, meaning) for entry, meaning in meanings if meaning]

    def _look_up(self, type_name: str, path: tuple[str, ...], excluded: Collection[Entry]) -> Meaning | None:
        for entry, (meant, file) in self._by_precedence:
            patterns, name = entry
            if (patterns and not matches(path, patterns)) or entry in excluded:
                continue
            if name == type_name:
                return Meaning(meant, file, entry)
            if name.endswith("*") and type_name.startswith(name[:-1]) and type_name != meant:
                return Meaning(meant.replace("*", type_name.removeprefix(name[:-1])), file, entry)
        return None

    def _register(self, section: Place, path: tuple[str, ...], file: str) -> None:
        entries = section.entries()
        if "base_url" in entries and is_url(str(entries["base_url"].value)):
            file = entries["base_url"].value.removesuffix("/") + "/"
        for name, place in entries.items():
            if name == "resources" and not path:
                for pattern, inner in place.entries().items():
                    self._register(inner, (pattern,), file)
            elif name in _GUARDS and path:
                self._guards[path, name] = _read_guards(place, _GUARDS[name])
                self.guarded |= {path: section} if place.value else {}
            elif path and isinstance(place.value, dict):
                self._register(place, (*path, name), file)
            elif place.value is None:
                self._registry[path, name] = None
            elif name != "base_url":
                self._registry[path, name] = (place.string(), file)


def matches(path: Sequence[str], patterns: Sequence[str]) -> bool:
    """Whether a resource's path fits the patterns, of which there is one for each level of nesting."""
    return len(patterns) == len(path) and all(map(fnmatch.fnmatchcase, path, patterns))


def _read_guards(place: Place, allowed: tuple[str, ...]) -> tuple[str, ...]:
    given = [place] if isinstance(place.value, str) else place.items()
    for each in given:
        if each.string() not in allowed:
            raise each.error(unknown("hook" if allowed is HOOKS else "action", each.value, allowed))
    return tuple(each.value for each in given)


def merged(layers: Layers, kind: str) -> Any:
    value = None
    for place, strategy in layers:
        given = place.value
        if value is None or strategy == "overwrite":
            value = given
            continue
        try:
            value = _merge(convert(kind, value), convert(kind, given), is_deep=strategy == "deep_merge")
        except SchemaError:
            return given  # the parameter's own check reports the mistake
    return value


def _merge(old: Any, new: Any, *, is_deep: bool) -> Any:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        new = {key: item for key, item in new.items() if item is not None}
        deeper = {key: _merge(old[key], new[key], is_deep=True) for key in old.keys() & new.keys() if is_deep}
        return {**old, **new, **deeper}
    return old + new if type(old) in (list, str) and type(old) is type(new) else new


def files_named_in(file: str, content: bytes | str) -> list[tuple[str, bool]]:
    """The files that a template or an environment names, and whether each is a template. Bad YAML names none."""
    try:
        root = document.load(file, content).value
    except TemplateError:
        return []
    return [(beside(file, name), is_template) for name, is_template in _named(root, is_registry=False)]


def _named(value: Any, *, is_registry: bool) -> Iterator[tuple[str, bool]]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        if key == "template" and isinstance(item, dict) and is_template_name(str(item.get("get_file"))):
            yield item["get_file"], True
        elif key == "TemplateURL" and isinstance(item, str) and "://" not in item:
            yield item, True
        elif not isinstance(item, str):
            yield from _named(item, is_registry=is_registry or key == "resource_registry")
        elif key == "get_file" or (
            ((is_registry and key != "base_url") or key in ("type", "Type")) and is_template_name(item)
        ):
            yield item, key != "get_file"
