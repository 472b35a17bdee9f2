"""What a type's schema said when a resource was made, so that a later release does not see a change where none is.

A resource keeps the defaults that it was made with, and what was ignored then stays ignored until it is replaced.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec

from stackstep.model.functions import fingerprint
from stackstep.model.instance import Instance
from stackstep.model.schema import Property, TypeSchema
from stackstep.store import migrations


class Baseline(msgspec.Struct, frozen=True, omit_defaults=True):
    """The defaults and ignored properties of a type, by path. A path has dots and no indexes: `networks.tag`."""

    defaults: dict[str, Any] = {}
    ignored: list[str] = []
    attributes: list[str] = []

    @classmethod
    def present(cls, schema: TypeSchema) -> "Baseline":
        rules = dict(_paths(schema.properties or {}))
        defaults = {path: rule.default for path, rule in rules.items() if rule.default is not None}
        return cls(defaults, [path for path, rule in rules.items() if rule.ignored], list(schema.attributes or ()))

    @classmethod
    def of(cls, instance: Instance, schema: TypeSchema) -> "Baseline":
        stored = migrations.stored_baseline(instance, schema.name)
        return cls.present(schema) if stored is None else msgspec.convert(stored, cls)

    def honouring(self, names: Collection[str]) -> "Baseline":
        """The baseline once these properties have been changed in place."""
        return msgspec.structs.replace(self, ignored=[path for path in self.ignored if path not in names])

    def effective(self, rules: Mapping[str, Property], written: Mapping[str, Any]) -> dict[str, Any]:
        """The written properties as they apply to this resource."""
        given = {name: value for name, value in written.items() if value is not None and name not in self.ignored}
        return {name: given[name] if name in given else self.defaults.get(name) for name in rules}

    def fingerprint(self, name: str, rule: Property, written: Any, *, with_ignored: bool = False) -> str | None:
        """Fingerprint one property's written value. None if it has no effect, or equals the baseline's default."""
        value = None if name in self.ignored or rule.ignored else self._filled(name, rule, written, with_ignored)
        return None if value in (None, self.defaults.get(name)) else fingerprint(value)

    def matches(self, recorded: str | None, name: str, rule: Property, written: Any) -> bool:
        """Whether a value has the fingerprint. A hash cannot be migrated, and format 1's cover ignored fields."""
        if written is None:
            return recorded is None
        return any(recorded == self.fingerprint(name, rule, written, with_ignored=way) for way in (False, True))

    def deferred(self, rules: Mapping[str, Property], written: Mapping[str, Any]) -> list[str]:
        """The paths that are set and are honoured now, but were ignored when the resource was made."""
        given = {name: rule for name, rule in rules.items() if name in written}
        honoured = (path for path, rule in _paths(given) if path in self.ignored and not rule.ignored)
        return [path for path in honoured if _is_set(written, path.split("."))]

    def _filled(self, path: str, rule: Property, value: Any, with_ignored: bool) -> Any:
        if path in self.ignored:
            return value if with_ignored else None
        if value is None:
            return self.defaults.get(path)
        if rule.items:
            return [self._filled(path, rule.items, item, with_ignored) for item in value]
        if rule.fields is None:
            return value
        fields = {
            key: self._filled(f"{path}.{key}", field, value.get(key), with_ignored)
            for key, field in rule.fields.items()
        }
        return {key: field for key, field in fields.items() if field is not None or f"{path}.{key}" in self.defaults}


def _paths(rules: Mapping[str, Property], prefix: str = "") -> Iterator[tuple[str, Property]]:
    for name, rule in rules.items():
        yield prefix + name, rule
        yield from _paths((rule.items or rule).fields or {}, f"{prefix}{name}.")


def _is_set(value: Any, path: list[str]) -> bool:
    if path and isinstance(value, list):
        return any(_is_set(item, path) for item in value)
    return isinstance(value, dict) and _is_set(value.get(path[0]), path[1:]) if path else value is not None
