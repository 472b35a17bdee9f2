"""Tells the formats apart and hands a file to the right compiler."""

from msgspec.structs import replace

from stackstep.formats import document
from stackstep.formats.blueprint.blueprint import compile_blueprint
from stackstep.formats.hot.template import compile_template
from stackstep.formats.sources import Sources, Target
from stackstep.model.definition import Definition
from stackstep.model.errors import near_miss
from stackstep.model.schema import Catalog

COMPILERS = {"heat_template_version": compile_template, "tosca_definitions_version": compile_blueprint}


def compile_stack(sources: Sources, catalog: Catalog, target: Target | None = None) -> Definition:
    """Compile a file, or raise InvalidInput that says where it is wrong."""
    warnings: list[str] = []
    root = document.load(sources.name, sources.content, warnings)
    if root.value is None:
        raise root.error("The file is empty.")
    keys = root.entries()
    for marker, compiler in COMPILERS.items():
        if marker in keys:
            definition = compiler(root, sources, catalog, target)
            return replace(definition, warnings=tuple(warnings))
    for key, place in keys.items():
        if hint := near_miss(key, COMPILERS):
            raise place.error(f"Unknown key '{key}'.{hint}")
    raise root.error(f"The file must name its format with {' or '.join(COMPILERS)}.")
