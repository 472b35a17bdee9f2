"""Compiling a stack's files into a revision, and getting the files of a stored one back."""

import dataclasses
import functools
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from stackstep.aws import clients, ec2
from stackstep.engine.stacks import release
from stackstep.engine.stacks.registry import StoredRegistry
from stackstep.formats.archive import STORED, Archive, stored_entry
from stackstep.formats.compiler import compile_stack
from stackstep.formats.hot.environment import Environment
from stackstep.formats.sources import EarlierRequest, Sources, Target
from stackstep.model import labels, text
from stackstep.model.definition import Definition
from stackstep.model.schema import Catalog
from stackstep.model.stack import Stack
from stackstep.resources.registry import catalog_for, lookups_for
from stackstep.store.stacks import Original, folder_key
from stackstep.store.stores import Stores


class Revision(NamedTuple):
    definition: Definition
    original: Original
    folder: bytes | None


def in_this_region(target: Target) -> Target:
    return dataclasses.replace(target, region=clients.region(), zones=functools.cache(ec2.zones))


def compile_revision(store: Stores, sources: Sources, target: Target) -> Revision:
    used, target = dict(sources.files), in_this_region(target)
    target = dataclasses.replace(target, lookups=lookups_for(store, target.name))

    def read(name: str) -> bytes | None:
        content = sources.read(name)
        if content is not None:
            used[name] = content
        return content

    registry = StoredRegistry(store, target.previous)
    catalog = catalog_for(store, target.name, target.previous)
    definition = compile_stack(dataclasses.replace(sources, read=read, registry=registry), catalog, target)
    folder = sources.pack() if sources.pack and definition.has_folder else None
    if folder and definition.blueprints:
        entries = {stored_entry(name): name for name in definition.blueprints}
        copies = {entry: used.get(entry) or registry.blueprint(name) or b"" for entry, name in entries.items()}
        folder = Archive(folder).with_files(copies)
    environments = tuple((name, text.decode(content)) for name, content in sources.environments)
    files = {} if folder else used
    original = Original(
        sources.name,
        text.decode(sources.content),
        dict(sources.inputs),
        environments,
        files,
        sources.earlier,
        labels.gathered(labels.pairs_of(sources.labels)),
        tuple(sources.hidden_inputs),
    )
    return Revision(replace(definition, release=release.digest()), original, folder)


def sent(store: Stores, stack: Stack) -> Sources:
    """What the stack was compiled from, without a blueprint's folder."""
    kept = store.stacks.original(stack)
    earlier = tuple(EarlierRequest(*request) for request in kept.earlier)
    return Sources(
        kept.name,
        kept.text,
        kept.files.get,
        kept.inputs,
        kept.environments,
        files=kept.files,
        earlier=earlier,
        labels=kept.labels,
        hidden_inputs=kept.hidden_inputs,
    )


def sources_of(store: Stores, stack: Stack) -> Sources:
    definition = store.stacks.definition(stack)
    sources = dataclasses.replace(sent(store, stack), registry=StoredRegistry(store, definition))
    if not definition.has_folder:
        return sources
    folder = Archive(store.bucket.get(folder_key(stack)))
    return dataclasses.replace(sources, read=folder.read, pack=lambda: folder.packed)


def patched(
    catalog: Catalog, stored: Sources, given: Sources, cleared: Collection[str], *, is_new_template: bool
) -> Sources:
    """Lay a PATCH over the stored sources. A value stays unless it is cleared, overridden or no longer declared."""
    renewed = Environment.of(given)
    latest = EarlierRequest(tuple((name, text.decode(content)) for name, content in stored.environments))
    earlier = tuple(
        EarlierRequest(files, tuple(sorted({*before, *cleared})))
        for files, before in (*stored.earlier, latest)
        if not renewed.overrides(Environment.of_request(files))
    )

    def read(name: str) -> bytes | None:
        found = given.read(name)
        if found is not None or (is_new_template and name.startswith(STORED)):
            return found
        return stored.read(name)

    sources = dataclasses.replace(
        given,
        read=read,
        registry=stored.registry,
        labels={**stored.labels, **given.labels},
        hidden_inputs=stored.hidden_inputs,
        files={**stored.files, **given.files},
        earlier=earlier,
        pack=given.pack if is_new_template else stored.pack,
    )
    declared = stored.inputs
    if is_new_template:
        declared = compile_stack(dataclasses.replace(sources, inputs={}, is_checked_later=True), catalog).parameters
    overruled = {*cleared, *renewed.parameters}
    kept = {name: value for name, value in stored.inputs.items() if name in declared and name not in overruled}
    return dataclasses.replace(sources, inputs=kept | dict(given.inputs))
