"""Finds the properties of a resource that cannot be done as they are written.

Accepting one would make something other than was asked for, so it is refused. A stack that has one already may keep it.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from stackstep.model import expressions
from stackstep.model.functions.conversions import SchemaError, convert_or_none
from stackstep.model.schema import Limit, Path, Property, TypeSchema

_EMPTY: tuple[Any, ...] = (None, "", [], {})


def unsupported(names: str, limit: Limit) -> dict[str, Property]:
    """Properties that have no effect, and so may only ask for what is done anyway. `names` are separated by spaces."""
    return dict.fromkeys(names.split(), Property("any", ignored=limit.cause, limit=limit))


def never(cause: str) -> Limit:
    return Limit(cause, "", lambda value: False)


def only(*accepted: str | int | bool, cause: str) -> Limit:
    def allows(value: Any) -> bool:
        if isinstance(accepted[0], bool):
            return convert_or_none("boolean", value) in accepted
        return str(value) in map(str, accepted)

    words = [str(each).lower() if isinstance(each, bool) else str(each) for each in accepted]
    return Limit(cause, f"it is {' or '.join(words)}", allows)


def only_keys(accepted: Mapping[str, Limit | None], cause: str) -> Limit:
    """For a map. A key whose limit is None may have any value."""

    def allows_entry(key: str, value: Any) -> bool:
        if key not in accepted:
            return value in _EMPTY
        limit = accepted[key]
        return limit is None or is_within(limit, value)

    def allows(value: Any) -> bool:
        return is_written_map(value) and all(allows_entry(key, each) for key, each in value.items())

    free = [key for key, limit in accepted.items() if limit is None]
    return Limit(cause, f"it has only {', '.join(free)}{' and defaults' if len(free) < len(accepted) else ''}", allows)


def each_entry(allows: Callable[[Mapping[str, Any]], bool]) -> Callable[[Any], bool]:
    """For a list of maps."""
    return lambda value: isinstance(value, list) and all(is_written_map(each) and allows(each) for each in value)


def is_within(limit: Limit, value: Any) -> bool:
    """A value that comes from another resource cannot be shown to be within a limit, so it is not."""
    if expressions.is_unknown(value):
        return True
    known = expressions.constant(value) if expressions.is_constant(value) else value
    return known in _EMPTY or limit.allows(known)


def is_written_map(value: Any) -> bool:
    """Whether it is a map that is written out, and not a function that gives one."""
    return isinstance(value, dict) and not expressions.is_call(value)


def breaches(schema: TypeSchema, properties: Mapping[str, Any]) -> Iterator[SchemaError]:
    """The properties may be values or expressions."""
    yield from _breaches(Property("map", fields=schema.properties), properties, ())
    yield from schema.limits(properties)


def _breaches(rule: Property, value: Any, path: Path) -> Iterator[SchemaError]:
    if rule.limit and not is_within(rule.limit, value):
        yield SchemaError(path, rule.limit.cause, code="unsupported")
    elif rule.items and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _breaches(rule.items, item, (*path, index))
    elif rule.fields and is_written_map(value):
        for name, inner in value.items():
            if name in rule.fields:
                yield from _breaches(rule.fields[name], inner, (*path, name))
