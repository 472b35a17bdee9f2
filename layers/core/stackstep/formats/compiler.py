"""Tells the formats apart and hands a file to the right compiler."""

import functools

from msgspec.structs import replace

from stackstep.formats import document
from stackstep.formats.blueprint.blueprint import compile_blueprint
from stackstep.formats.document import Place
from stackstep.formats.findings import Findings, TemplateError
from stackstep.formats.hot.template import compile_template
from stackstep.formats.hot.versions import CLOUDFORMATION_VERSIONS
from stackstep.formats.sources import Sources, Target
from stackstep.model import aws_schemas, time_limit
from stackstep.model.definition import Definition
from stackstep.model.errors import InvalidInput, near_miss
from stackstep.model.origins import Origins
from stackstep.model.redaction import Redactor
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
        _check_sizes(definition, catalog, sources.name)
    except TemplateError as error:
        raise findings.refusal(error) from None
    except RecursionError:
        cause = "Values refer to each other in too long a chain."
        raise findings.refusal(TemplateError(cause, code="too_large", file=sources.name)) from None
    time_limit.check()
    used = (catalog[name] for name in sorted({node.builtin for node in definition.nodes.values()} - {""}))
    aws_types = {schema.name: schema.aws for schema in used if schema.aws}
    origins = target.origins if target else Origins()
    return replace(definition, warnings=findings.warnings(), aws_types=aws_types, origins=origins, has_traits=True)


def _check_sizes(definition: Definition, catalog: Catalog, file: str) -> None:
    """Of AWS's own types. Only a whole definition knows what is hidden, and so stays out of their templates."""
    nodes = [node for node in definition.nodes.values() if node.builtin and catalog[node.builtin].aws]
    redactor = functools.cache(lambda: Redactor(definition.hidden))

    def is_hidden(text: str) -> bool:
        return any(secret and secret in text for secret in definition.hidden) or redactor().finds(text)

    for node in nodes:
        known = {name: node.properties.get(name) for name in catalog[node.builtin].properties or ()}
        try:
            aws_schemas.check_size(aws_schemas.least_size(known, is_hidden))
        except InvalidInput as error:
            raise TemplateError(f"{node.name}: {error}", code="too_large", file=file) from None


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
