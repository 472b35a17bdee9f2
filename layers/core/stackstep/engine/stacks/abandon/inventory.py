"""What a stack holds that outlives its abandonment."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from stackstep.model.definition import Definition
from stackstep.model.instance import Instance
from stackstep.model.stack import Stack
from stackstep.model.traits import Trait
from stackstep.resources.registry import type_of
from stackstep.store.abandoned import Left
from stackstep.store.stores import Stores

_KEPT = (Trait.STORED_SECRET, Trait.STORED_BLUEPRINT)
"""What these have added to the deployment stays there."""
_ID_PROPERTY = "aws_resource_id"
"""The runtime property in which Cloudify's AWS plugin keeps an id."""


def put_on_record(store: Stores, stack: Stack, records: Mapping[str, Instance]) -> None:
    children = {child.id: name for name, child in components(store, stack, records)}
    store.abandoned.add(stack, _with_components(store, stack, records), children)


def within(component: str, resources: Iterable[Left]) -> list[Left]:
    return [replace(each, instance=f"{component}/{each.instance}") for each in resources]


def _with_components(store: Stores, stack: Stack, records: Mapping[str, Instance]) -> list[Left]:
    """The stack's own resources, then those of its components."""
    found = own(store, stack, records)
    for name, child in components(store, stack, records):
        found += within(name, _with_components(store, child, store.instances.all(child.id)))
    return found


def own(store: Stores, stack: Stack, records: Mapping[str, Instance]) -> list[Left]:
    found, scripted = [], []
    for record, definition, is_replaced in _held(store, stack, records):
        node = definition.node_of(record.id)
        if not node.builtin:
            scripted.append(record.id)
        elif (type_of(definition, node).is_in_aws or node.is_a(*_KEPT)) and record.physical_id and not node.external_id:
            found.append(Left(record.id, node.type, record.physical_id, "replaced" if is_replaced else ""))
    ids = store.properties.get(stack.id, scripted, _ID_PROPERTY) if scripted else {}
    redactor = store.redactors.of(stack)
    found += [Left(name, records[name].type, str(ids[name].value)) for name in scripted if name in ids]
    return [replace(each, physical_id=redactor.message(each.physical_id)) for each in found]


def components(store: Stores, stack: Stack, records: Mapping[str, Instance]) -> Iterator[tuple[str, Stack]]:
    for record, definition, _ in _held(store, stack, records):
        if definition.node_of(record.id).is_a(Trait.COMPONENT) and record.physical_id:
            child = store.stacks.get(record.physical_id)
            if child and not child.purge_began:
                yield record.id, child


def generated(store: Stores, definition: Definition, record: Instance) -> dict[str, str]:
    """The password or private key that only this record holds, under its attribute's name."""
    attribute = definition.node_of(record.id).secret_attribute if record.id in definition.instances else None
    value = store.instances.attributes(record).get(attribute) if attribute else None
    return {attribute: value} if attribute and value else {}


def _held(store: Stores, stack: Stack, records: Mapping[str, Instance]) -> Iterator[tuple[Instance, Definition, bool]]:
    """Each resource with the definition that made it, and whether a replacement has set it aside."""
    for record in () if stack.purge_began else records.values():
        if record.exists:
            yield record, store.stacks.definition(stack.at(record.revision)), False
        for old in record.replaced:
            yield record.as_it_was(old), store.stacks.definition(stack.at(old.revision)), True
