"""What Heat's routes say about a template and its environment, without running it."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from stackstep.formats import document
from stackstep.formats.document import Place
from stackstep.formats.findings import Findings
from stackstep.formats.hot.cloudformation import as_hot
from stackstep.formats.hot.compilation import Compilation
from stackstep.formats.hot.environment import Environment, Layers, beside, is_template_name, merged
from stackstep.formats.hot.groups import Chain
from stackstep.formats.hot.parameters import read_rule
from stackstep.formats.hot.resources import Container, Resource
from stackstep.formats.hot.sections import Nested, Template
from stackstep.formats.sources import Sources
from stackstep.model import expressions
from stackstep.model.definition import Definition
from stackstep.model.functions import EvaluationError
from stackstep.model.redaction import MASK, Redactor, texts_in
from stackstep.model.schema import Catalog

NO_DESCRIPTION = "No description"
_TYPE_NAMES = {"comma_delimited_list": "CommaDelimitedList"}
_BOUNDS = {"length": ("MinLength", "MaxLength"), "range": ("MinValue", "MaxValue"), "modulo": ("Step", "Offset")}


def template(sources: Sources, catalog: Catalog, *, with_nested: bool) -> dict[str, Any]:
    """The parameters of a template that is known to be sound."""
    findings, environment = Findings(), Environment.of(sources)
    root = as_hot(document.load(sources.name, sources.content, findings))
    if "heat_template_version" not in root:
        return {"Parameters": {}}
    given = {name: layers[-1][0].value for name, layers in environment.parameters.items()} | dict(sources.inputs)
    compiled = Template(Compilation(sources, catalog, None, environment, findings), root, "", None)
    return _template(compiled, given) | (_nested(compiled.resources.values()) if with_nested else {})


def _template(template: Template, given: Mapping[str, Any]) -> dict[str, Any]:
    defaults, groups = template.compilation.environment.defaults, template.root["parameter_groups"].value
    parameters = {
        name: _parameter(name, place, defaults.get(name, []), given.get(name), template.compilation.hidden)
        for name, place in template.root["parameters"].entries().items()
    }
    view = {"Description": str(template.root["description"].value or NO_DESCRIPTION), "Parameters": parameters}
    return view | ({"ParameterGroups": groups} if groups else {})


def _nested(resources: Iterable[Resource]) -> dict[str, Any]:
    found = {}
    for resource in (each for each in resources if isinstance(each, Container)):
        view: dict[str, Any] = {"Description": NO_DESCRIPTION, "Parameters": {}}
        if isinstance(resource, Nested):
            view = _template(resource.contents, {key: before_create(v) for key, v in resource.properties.items()})
        inner = resource.inner() if isinstance(resource, Nested | Chain) else resource.inner()[:1]
        found[resource.name.rpartition("/")[2]] = {"Type": resource.kind} | view | _nested(inner)
    return {"NestedParameters": found} if found else {}


def before_create(expression: Any) -> Any:
    """What Heat makes of an expression before anything exists: a resource's name stands for its id."""
    try:
        return expressions.evaluate(
            expression, lambda function, args: args[0].rpartition("/")[2] if function == "get_resource" else None
        )
    except EvaluationError:
        return None


def _parameter(name: str, place: Place, defaults: Layers, value: Any, hidden: Collection[str]) -> dict[str, Any]:
    rule = read_rule(place)
    view = {
        "Type": _TYPE_NAMES.get(rule["type"], rule["type"].capitalize()),
        "Description": place["description"].value or "",
        "Label": place["label"].value or name,
        "NoEcho": str(rule["hidden"]).lower(),
    }
    values = {"Default": merged(defaults, rule["type"]) if defaults else place["default"].value, "Value": value or None}
    for key, each in values.items():
        if each is not None:
            view[key] = MASK if rule["hidden"] else Redactor(hidden).value(each)
    for kind, arguments, _ in rule["constraints"]:
        if kind in _BOUNDS:
            view |= {key: bound for key, bound in zip(_BOUNDS[kind], arguments, strict=True) if bound is not None}
        else:
            view |= {"AllowedValues": arguments} if kind == "allowed_values" else {"AllowedPattern": arguments[0]}
    constraints = [each.value for each in place["constraints"].items()]
    optional = {
        "Tags": place["tags"].value,
        "CustomConstraint": next(
            (each["custom_constraint"] for each in constraints if "custom_constraint" in each), ""
        ),
        "ConstraintDescription": " ".join(str(each["description"]) for each in constraints if each.get("description")),
    }
    return view | {key: each for key, each in optional.items() if each}


def environment(sources: Sources, definition: Definition) -> dict[str, Any]:
    sections: dict[str, Any] = {"parameters": {}, "parameter_defaults": {}, "resource_registry": {"resources": {}}}
    for files, cleared in (*sources.earlier, (sources.environments, ())):
        for name, content in files:
            root = document.load(name, content)
            for section in ("parameters", "parameter_defaults"):
                sections[section] |= root[section].value or {}
            _lay_over(sections["resource_registry"], _located(root["resource_registry"].value or {}, name))
        for name in cleared:
            sections["parameters"].pop(name, None)
    sections["parameters"] |= sources.inputs
    for values in (sections["parameters"], sections["parameter_defaults"]):
        for name, value in values.items():
            if definition.parameters.get(name) == MASK or not set(definition.all_hidden).isdisjoint(texts_in(value)):
                values[name] = MASK
    return sections | {"encrypted_param_names": [], "event_sinks": []}


def _lay_over(registry: dict[str, Any], later: Mapping[str, Any]) -> None:
    for key, value in later.items():
        if isinstance(value, dict) and isinstance(registry.get(key), dict):
            _lay_over(registry[key], value)
        else:
            registry[key] = value


def _located(registry: Any, file: str) -> Any:
    """The registry, with each template's path replaced by its name among the stack's files."""
    if isinstance(registry, dict):
        return {key: _located(value, file) for key, value in registry.items()}
    return beside(file, registry) if isinstance(registry, str) and is_template_name(registry) else registry
