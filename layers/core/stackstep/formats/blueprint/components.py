"""Finds the blueprint of each component, so that a stack keeps it, and a change of it is a change of the stack."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from stackstep.formats import archive
from stackstep.formats.blueprint.folder import Folder, how_to_add
from stackstep.formats.document import Place
from stackstep.formats.sources import Sources, is_url
from stackstep.model import expressions, text
from stackstep.model.definition import ARCHIVE, COMPONENT, STORED_BLUEPRINT, Node
from stackstep.model.errors import InvalidInput, StackstepError

DEFAULT_MAIN_FILE = "blueprint.yaml"
Check = Callable[[Sources], None]


def with_archives(
    nodes: dict[str, Node], places: Mapping[str, Place], folder: Folder, check: Check | None
) -> dict[str, Node]:
    """`check` is given when a stack is to run. Without it, a blueprint that is not at hand is only warned of."""
    configs = {name: config for name, node in nodes.items() if (config := _config_of(node)) is not None}
    supplied = {str(each.get("id")): each for each in configs.values() if _has_own_archive(each)}
    found = dict(nodes)
    for name, config in configs.items():
        place = places[name]["properties"]["resource_config"]
        config = config if _has_own_archive(config) else supplied.get(str(config.get("id")), config)
        try:
            if stored := _stored_archive(config, folder, check):
                found[name] = replace(nodes[name], properties=nodes[name].properties | {ARCHIVE: stored})
        except StackstepError as error:
            place.findings.note(place.error(str(error), error.code)) if check else place.warn(str(error))
    return found


def sources_in(package: bytes, main_file: str) -> Sources:
    """A component's blueprint. One that was stored knows its main file."""
    folder = archive.from_package(package)
    name = text.decode(folder.read(archive.MAIN) or main_file)
    content = folder.read(name)
    if content is None:
        raise InvalidInput(f"The component's archive has no {name}. Name its blueprint in main_file_name.")
    return Sources(name, content, folder.read, pack=lambda: folder.packed)


def _config_of(node: Node) -> dict[str, Any] | None:
    config = node.properties.get("resource_config") if node.builtin in (COMPONENT, STORED_BLUEPRINT) else None
    config = config.get("blueprint") if node.builtin == COMPONENT and isinstance(config, dict) else config
    return config if isinstance(config, dict) and not expressions.is_call(config) else None


def _has_own_archive(config: Mapping[str, Any]) -> bool:
    return bool(config.get("blueprint_archive")) and config.get("external_resource") is not True


def _stored_archive(config: Mapping[str, Any], folder: Folder, check: Check | None) -> dict[str, str] | None:
    """Where the blueprint is in the folder, and its digest. None if it is named only when the stack runs."""
    blueprint_id, path = config.get("id"), config["blueprint_archive"] if _has_own_archive(config) else ""
    main_file = config.get("main_file_name") or DEFAULT_MAIN_FILE
    if not (isinstance(path, str) and isinstance(main_file, str)):
        return None
    package = folder.read(path) if path else None
    if package is None and isinstance(blueprint_id, str) and (stored := folder.take_in(blueprint_id)):
        path, package = archive.stored_entry(blueprint_id), stored.packed
    if package is None and path:
        absence = (
            f"Stackstep does not fetch {path} unasked. Add --allow-urls" if is_url(path) else f"There is no {path}"
        )
        raise InvalidInput(
            f"{absence}. A blueprint of that id would do too: stackstep blueprints add FILE", code="file_not_found"
        )
    if package is None and isinstance(blueprint_id, str):
        raise InvalidInput(how_to_add(blueprint_id), code="file_not_found")
    if package is None:
        return None
    sources = sources_in(package, main_file)
    if check:
        check(sources)
    files = [(name, hashlib.sha256(content).hexdigest()) for name, content, _ in archive.from_package(package).files()]
    return {
        "path": path,
        "main_file": sources.name,
        "digest": hashlib.sha256(repr(sorted(files)).encode()).hexdigest()[:16],
    }
