"""Compiles a HOT template: each resource becomes a node of a built-in type with one instance."""

from typing import Any

from stackstep.formats import builtin
from stackstep.formats.document import Place
from stackstep.formats.hot.intrinsics import Intrinsics
from stackstep.formats.hot.parameters import read_parameters
from stackstep.formats.hot.versions import read_version
from stackstep.formats.sources import Sources, Target
from stackstep.model import expressions, graph
from stackstep.model.definition import MAX_INSTANCES, MAX_NAME_LENGTH, Definition, Node, Output, Placement, Relationship
from stackstep.model.errors import unknown
from stackstep.model.schema import Catalog, TypeSchema

DEFAULT_TIMEOUT = 3600
_SECTIONS = ("heat_template_version", "description", "parameter_groups", "parameters", "resources", "outputs")
_RESOURCE_KEYS = ("type", "properties", "metadata", "depends_on", "description", "deletion_policy", "update_policy")
_UNSUPPORTED_KEYS = ("conditions", "condition", "external_id")


def compile_template(root: Place, sources: Sources, catalog: Catalog, target: Target | None) -> Definition:
    _check_keys(root, _SECTIONS, "section")
    version = read_version(root["heat_template_version"])
    parameters = read_parameters(root["parameters"], sources, target)
    resources = root["resources"].entries()
    if len(resources) > MAX_INSTANCES:
        raise root["resources"].error(f"A stack can have at most {MAX_INSTANCES:,} resources.")
    schemas = {name: _schema_of(name, place, catalog) for name, place in resources.items()}
    intrinsics = Intrinsics(version, parameters.values, schemas, sources.read)
    timeout = (target and target.timeout) or DEFAULT_TIMEOUT
    nodes = {name: _node(name, place, schemas[name], intrinsics, timeout) for name, place in resources.items()}
    nodes = {
        name: builtin.relate(schemas[name], node, nodes, resources[name]["properties"]) for name, node in nodes.items()
    }
    targets = {name: [relationship.target for relationship in node.relationships] for name, node in nodes.items()}
    if cycle := graph.find_cycle(targets):
        raise resources[cycle[0]].error(f"Resources depend on each other in a cycle: {' -> '.join(cycle)}.")
    return Definition(
        format="hot",
        description=str(root["description"].value or ""),
        nodes=nodes,
        instances={name: Placement(name, name, targets=tuple((t,) for t in targets[name])) for name in nodes},
        outputs={name: _output(place, intrinsics) for name, place in root["outputs"].entries().items()},
        parameters=parameters.shown,
        hidden=parameters.hidden,
        timeout=timeout,
    )


def _check_keys(place: Place, allowed: tuple[str, ...], noun: str) -> None:
    for key in _UNSUPPORTED_KEYS:
        if key in place:
            raise place[key].error(f"Stackstep does not support '{key}'.")
    place.entries(allowed, noun)


def _schema_of(name: str, place: Place, catalog: Catalog) -> TypeSchema:
    if not 0 < len(name) <= MAX_NAME_LENGTH or "/" in name:
        raise place.error(f"A resource's name has 1 to {MAX_NAME_LENGTH} characters, and no '/'.")
    _check_keys(place, _RESOURCE_KEYS, "key")
    type_name = place["type"].string()
    if type_name not in catalog:
        raise place["type"].error(unknown("resource type", type_name, catalog))
    if place["deletion_policy"].string("Delete").capitalize() != "Delete":
        raise place["deletion_policy"].error("Stackstep supports only the deletion policy Delete.")
    return catalog[type_name]


def _node(name: str, place: Place, schema: TypeSchema, intrinsics: Intrinsics, timeout: int) -> Node:
    place["properties"].entries()
    properties = intrinsics.compile(place["properties"]) or {}
    if not isinstance(properties, dict) or expressions.is_call(properties):
        raise place["properties"].error("Write out the map of properties. Functions can give each one's value.")
    builtin.check_properties(schema, properties, place["properties"], timeout)
    metadata = intrinsics.compile(place["metadata"])
    depends_on = place["depends_on"]
    named = [depends_on] if isinstance(depends_on.value, str) else depends_on.items()
    targets = [intrinsics.resource_name(target) for target in named] + _resources_used([properties, metadata])
    return Node(
        name=name,
        type=schema.name,
        type_hierarchy=(schema.name,),
        builtin=schema.name,
        properties=properties,
        metadata=metadata,
        operations=builtin.operations_of(schema),
        relationships=tuple(Relationship(target) for target in dict.fromkeys(targets)),
    )


def _resources_used(expression: Any) -> list[str]:
    return [args[0] for name, args in expressions.calls(expression) if name in ("get_resource", "get_attr")]


def _output(place: Place, intrinsics: Intrinsics) -> Output:
    _check_keys(place, ("value", "description"), "key")
    if "value" not in place:
        raise place.error("An output needs a value.")
    return Output(intrinsics.compile(place["value"]), str(place["description"].value or ""))
