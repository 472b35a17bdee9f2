"""Compiling a stack's files into a revision, and getting the files of a stored one back."""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

from stackstep.aws import clients
from stackstep.formats.archive import Archive
from stackstep.formats.compiler import compile_stack
from stackstep.formats.hot.environment import Environment
from stackstep.formats.sources import EarlierRequest, Sources, Target
from stackstep.model import text
from stackstep.model.definition import Definition
from stackstep.model.stack import Stack
from stackstep.resources.registry import CATALOG, catalog_for
from stackstep.store.stacks import Original, folder_key
from stackstep.store.stores import Stores


class Revision(NamedTuple):
    definition: Definition
    original: Original
    folder: bytes | None


def compile_revision(store: Stores, sources: Sources, target: Target) -> Revision:
    used, target = dict(sources.files), dataclasses.replace(target, region=clients.region())

    def read(name: str) -> bytes | None:
        if (content := sources.read(name)) is not None:
            used[name] = content
        return content

    definition = compile_stack(
        dataclasses.replace(sources, read=read), catalog_for(store, target.name, target.previous), target
    )
    folder = sources.pack() if sources.pack and definition.has_scripts else None
    environments = tuple((name, text.decode(content)) for name, content in sources.environments)
    files = {} if folder else used
    original = Original(
        sources.name, text.decode(sources.content), dict(sources.inputs), environments, files, sources.earlier
    )
    return Revision(definition, original, folder)


def sent(store: Stores, stack: Stack) -> Sources:
    """What the stack was compiled from, without a blueprint's folder."""
    kept = store.stacks.original(stack)
    earlier = tuple(EarlierRequest(*request) for request in kept.earlier)
    return Sources(
        kept.name, kept.text, kept.files.get, kept.inputs, kept.environments, files=kept.files, earlier=earlier
    )


def sources_of(store: Stores, stack: Stack) -> Sources:
    sources = sent(store, stack)
    if not store.stacks.definition(stack).has_scripts:
        return sources
    folder = Archive(store.bucket.get(folder_key(stack)))
    return dataclasses.replace(sources, read=folder.read, pack=lambda: folder.packed)


def patched(stored: Sources, given: Sources, cleared: Collection[str], *, is_new_template: bool) -> Sources:
    """Lay a PATCH over the stored sources. A value stays unless it is cleared, overridden or no longer declared."""
    renewed = Environment.of(given)
    latest = EarlierRequest(tuple((name, text.decode(content)) for name, content in stored.environments))
    earlier = tuple(
        EarlierRequest(files, tuple(sorted({*before, *cleared})))
        for files, before in (*stored.earlier, latest)
        if not renewed.overrides(Environment.of_request(files))
    )
    sources = dataclasses.replace(
        given,
        read=lambda name: found if (found := given.read(name)) is not None else stored.read(name),
        files={**stored.files, **given.files},
        earlier=earlier,
        pack=given.pack if is_new_template else stored.pack,
    )
    declared = (
        compile_stack(dataclasses.replace(sources, inputs={}), CATALOG).parameters if is_new_template else stored.inputs
    )
    overruled = {*cleared, *renewed.parameters}
    kept = {name: value for name, value in stored.inputs.items() if name in declared and name not in overruled}
    return dataclasses.replace(sources, inputs=kept | dict(given.inputs))
