"""Compiling a stack's files into a revision, and getting the files of a stored one back."""

import dataclasses
from typing import NamedTuple

from stackstep.aws.cloud import Cloud
from stackstep.aws.stacks import Original, folder_key
from stackstep.formats.archive import Archive
from stackstep.formats.compiler import compile_stack
from stackstep.formats.sources import Sources, Target
from stackstep.model import text
from stackstep.model.definition import Definition
from stackstep.model.records import Stack
from stackstep.resources.registry import catalog_for


class Revision(NamedTuple):
    definition: Definition
    original: Original
    folder: bytes | None


def compile_revision(cloud: Cloud, sources: Sources, target: Target) -> Revision:
    used: dict[str, bytes] = {}

    def read(name: str) -> bytes | None:
        if (content := sources.read(name)) is not None:
            used[name] = content
        return content

    definition = compile_stack(dataclasses.replace(sources, read=read), catalog_for(cloud), target)
    folder = sources.pack() if sources.pack and definition.has_scripts else None
    environments = tuple((name, _text(content)) for name, content in sources.environments)
    original = Original(
        sources.name, _text(sources.content), dict(sources.inputs), environments, {} if folder else used
    )
    return Revision(definition, original, folder)


def sources_of(cloud: Cloud, stack: Stack) -> Sources:
    original = cloud.stacks.original(stack)
    sources = Sources(original.name, original.text, original.files.get, original.inputs, original.environments)
    if not cloud.stacks.definition(stack).has_scripts:
        return sources
    folder = Archive(cloud.bucket.get(folder_key(stack)))
    return dataclasses.replace(sources, read=folder.read, pack=lambda: folder.packed)


def _text(content: bytes | str) -> str:
    return content if isinstance(content, str) else text.decode(content)
