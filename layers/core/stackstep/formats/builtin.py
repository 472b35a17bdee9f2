"""Checks the use of a built-in type, alike for both formats."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from stackstep.formats.document import Place
from stackstep.formats.findings import Mistakes
from stackstep.model import aws_schemas, expressions
from stackstep.model.definition import Node, Operation
from stackstep.model.functions.conversions import SchemaError
from stackstep.model.redaction import texts_in
from stackstep.model.schema import Property, TypeSchema, conform, ignored_properties

_LONGEST_GLUE = 3
_ANY = Property("any")
_IMMEDIATE, _WAITING = Operation(immediate=True), Operation()


def operations_of(schema: TypeSchema) -> dict[str, Operation]:
    return {name: _IMMEDIATE if immediate else _WAITING for name, immediate in schema.operations.items()}


def check_properties(schema: TypeSchema, properties: dict[str, Any], place: Place, timeout: int | None) -> None:
    """Refuse or warn about all that can be known before the stack runs."""
    if schema.properties is None:
        return
    for secret in schema.secret_properties:
        place.findings.hidden += _secret_texts(properties, secret.split("."))
    errors: list[SchemaError] = []
    values = conform(schema.properties, properties, compiled=True, report=errors.append)
    if schema.aws_document:
        errors += aws_schemas.mistakes(schema.aws_document, properties)
    try:
        warnings = [] if errors else schema.review(known_values(values), timeout)
    except SchemaError as error:
        errors.append(error)
    if errors:
        raise Mistakes([place.at(error.path).error(error.cause, error.code) for error in errors])
    _warn_of_retyped_text(Property("map", fields=schema.properties), place)
    for warning in warnings:
        place.warn(warning)
    for path, reason in ignored_properties(schema.properties, properties):
        place.at(path).warn(f"Ignored: {reason}")


def _secret_texts(value: Any, keys: list[str]) -> Iterator[str]:
    """The written texts that make up a secret property. The names of resources and a function's glue are none."""
    if expressions.is_call(value) and expressions.is_constant(value):
        value = expressions.constant(value)
    elif expressions.is_call(value):
        function, args = value[expressions.CALL], value["args"]
        inner = () if function.startswith("get_") else args[:1] if function in ("parameter", "select") else args
        yield from (text for each in inner for text in _secret_texts(each, keys) if len(text) > _LONGEST_GLUE)
        return
    if isinstance(value, dict) and keys:
        yield from _secret_texts(value.get(keys[0]), keys[1:])
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _secret_texts(item, keys)
    elif not keys:
        yield from filter(None, texts_in(value))


def _warn_of_retyped_text(rule: Property, place: Place, *, is_top: bool = True) -> None:
    if rule.kind == "string" and not rule.ignored:
        place.warn_if_retyped()
    for item in place.items() if rule.items and isinstance(place.value, list) else ():
        _warn_of_retyped_text(rule.items or rule, item, is_top=False)
    for name, child in place.entries().items() if rule.fields and isinstance(place.value, dict) else ():
        inner = (rule.fields or {}).get(name, _ANY)
        _warn_of_retyped_text(inner, child, is_top=False)
        # The values of a free map, such as a server's metadata, end up as text.
        is_free_map = is_top and inner.kind == "map" and not inner.fields and isinstance(child.value, dict)
        for entry in child.entries().values() if is_free_map else ():
            entry.warn_if_retyped(booleans=False)


def known_values(properties: Mapping[str, Any]) -> dict[str, Any]:
    known = dict(properties)
    for name, value in properties.items():
        if not isinstance(value, dict | list):
            continue
        if expressions.is_constant(value):
            known[name] = expressions.constant(value)
        else:
            del known[name]
    return known


def relate(
    schema: TypeSchema, node: Node, nodes: Mapping[str, Node], place: Place, *, in_blueprint: bool = False
) -> Node:
    """Check a node against those that it refers to, and add what follows from them."""
    example = "{get_attribute: [NAME, endpoint]}" if in_blueprint else "{get_resource: NAME}"
    _check_references(schema, node, nodes, place, example)
    with place.blamed():
        node = schema.relate(node, nodes, in_blueprint) if schema.relate else node
    return replace(node, claims=schema.claims_of(node))


def _check_references(schema: TypeSchema, node: Node, nodes: Mapping[str, Node], place: Place, example: str) -> None:
    """Refuse a property that plainly refers to the wrong type of resource."""
    for name, rule in (schema.properties or {}).items():
        value = node.properties.get(name)
        if not rule.refers_to or value is None or node.external_id:
            continue
        wanted = f"Must refer to a resource of this stack whose type is {' or '.join(rule.refers_to)}"
        if expressions.is_constant(value):
            raise place[name].error(f"{wanted}, as in {example}.")
        if expressions.is_call(value) and value[expressions.CALL] == "get_resource":
            target = nodes[value["args"][0]]
            if target.builtin not in rule.refers_to and target.computed is None:
                raise place[name].error(f"{wanted}, but '{target.name}' is {target.type}.")
