"""Tells the formats apart and hands a file to the right compiler."""

from msgspec.structs import replace

from stackstep.formats import document
from stackstep.formats.blueprint.blueprint import compile_blueprint
from stackstep.formats.document import Place
from stackstep.formats.findings import Findings, TemplateError
from stackstep.formats.hot.template import compile_template
from stackstep.formats.hot.versions import CLOUDFORMATION_VERSIONS
from stackstep.formats.sources import Sources, Target
from stackstep.model.definition import Definition
from stackstep.model.errors import near_miss
from stackstep.model.origins import Origins
from stackstep.model.schema import Catalog

COMPILERS = {
    "heat_template_version": compile_template,
    "tosca_definitions_version": compile_blueprint,
    **dict.fromkeys(CLOUDFORMATION_VERSIONS, compile_template),
}


def compile_stack(sources: Sources, catalog: Catalog, target: Target | None = None) -> Definition:
    """Compile a file, or raise InvalidInput that says every place where it is wrong."""
    findings = Findings()
    try:
        definition = _compile(document.load(sources.name, sources.content, findings), sources, catalog, target)
        findings.stop_if_any()
    except TemplateError as error:
        raise findings.refusal(error) from None
    except RecursionError:
        cause = "Values refer to each other in too long a chain."
        raise findings.refusal(TemplateError(cause, code="too_large", file=sources.name)) from None
    used = (catalog[name] for name in sorted({node.builtin for node in definition.nodes.values()} - {""}))
    aws_types = {schema.name: schema.aws for schema in used if schema.aws}
    origins = target.origins if target else Origins()
    return replace(definition, warnings=findings.warnings(), aws_types=aws_types, origins=origins, has_traits=True)


def _compile(root: Place, sources: Sources, catalog: Catalog, target: Target | None) -> Definition:
    if root.value is None:
        raise root.error("The file is empty.", "missing_value")
    keys = root.entries()
    for marker, compiler in COMPILERS.items():
        if marker in keys:
            return compiler(root, sources, catalog, target)
    for key, place in keys.items():
        if hint := near_miss(key, COMPILERS):
            raise place.error(f"Unknown key '{key}'.{hint}", "unknown_key")
    raise root.error(
        "The file must name its format with heat_template_version or tosca_definitions_version.", "missing_value"
    )
