"""Compiles a HOT template: each resource becomes a node of a built-in type with one instance."""

from collections.abc import Container, Mapping

from msgspec.structs import replace

from stackstep.formats import builtin, whole_stack
from stackstep.formats.document import Place
from stackstep.formats.hot import custom_constraints
from stackstep.formats.hot.cloudformation import as_hot
from stackstep.formats.hot.compilation import Compilation
from stackstep.formats.hot.environment import Environment
from stackstep.formats.hot.resources import Surroundings
from stackstep.formats.hot.sections import Template
from stackstep.formats.sources import Sources, Target
from stackstep.formats.whole_stack import Precedent
from stackstep.model import expressions, graph
from stackstep.model.definition import Definition, Node, Placement, Relationship
from stackstep.model.schema import Catalog


def compile_template(root: Place, sources: Sources, catalog: Catalog, target: Target | None) -> Definition:
    findings, root = root.findings, as_hot(root)
    compilation = Compilation(sources, catalog, target, Environment.of(sources, findings), findings)
    template = Template(compilation, root, "", None)
    for name, before in target.previous.immutable.items() if target and target.previous else ():
        if template.parameters.immutable.get(name, before) != before:
            cause = f"The following parameters are immutable and may not be updated: {name}"
            findings.note(root["parameters"][name].error(cause))
    for resource in template.resources.values():
        resource.emit(Surroundings())
    outputs, nodes = template.outputs(), _related(compilation)
    constrained = custom_constraints.check(compilation.constrained, nodes, sources, target)
    nodes = whole_stack.resolve_names(catalog, nodes, lambda name: expressions.call("get_resource", name))
    nodes = whole_stack.review(catalog, nodes, lambda name: compilation.origins[name][1], Precedent(sources, target))
    if not findings.faults:  # a group with a mistake has no size
        whole_stack.check_policies(nodes, compilation.scales, lambda name: compilation.origins[name][1])
    compilation.environment.warn_of_idle_guards(
        nodes, {*compilation.scales, *root["resources"].entries().keys() - nodes.keys()}
    )
    targets = {name: [relationship.target for relationship in node.relationships] for name, node in nodes.items()}
    if cycle := graph.find_cycle(targets):
        cause = f"Resources depend on each other in a cycle: {' -> '.join(cycle)}."
        raise compilation.origins[cycle[0]][1].error(cause, "cycle")
    findings.stop_if_any()
    for name, needed in whole_stack.unwritten_needs(catalog, nodes, targets):
        nodes[name] = replace(nodes[name], relationships=(*nodes[name].relationships, Relationship(needed)))
    definition = Definition(
        format="hot",
        description=str(root["description"].value or ""),
        nodes=nodes,
        instances={name: _placement(name, targets[name], compilation.scales) for name in nodes},
        outputs=outputs,
        parameters=template.parameters.shown,
        hidden=tuple(dict.fromkeys(compilation.hidden)),
        hidden_defaults=findings.hidden_besides(compilation.hidden),
        timeout=compilation.timeout,
        scales=compilation.scales,
        immutable=template.parameters.immutable,
        constrained=constrained,
    )
    whole_stack.check_alarms(definition, sources, target, lambda name: compilation.origins[name][1])
    # The templates refer to each other, so they stay until a collection. The target would keep all the records there.
    compilation.target = None
    return definition


def _placement(name: str, targets: list[str], groups: Container[str]) -> Placement:
    parts = name.split("/")
    around = {"/".join(parts[:depth]): parts[depth] for depth in range(1, len(parts))}
    copies = {group: int(member) for group, member in around.items() if group in groups}
    return Placement(name, name, targets=tuple((target,) for target in targets), copies=copies)


def _related(compilation: Compilation) -> dict[str, Node]:
    """The nodes, checked against each other."""
    nodes = dict(compilation.nodes)
    for node in compilation.nodes.values() if compilation.findings.faults else ():
        read = expressions.nodes_in([node.properties, node.metadata, node.computed])
        for name in (*read, *(link.target for link in node.relationships)):
            nodes.setdefault(name, Node(name, "", (), computed={}))  # so that one mistake does not hide the others
    related = dict(nodes)
    for name, (schema, place) in compilation.origins.items():
        with compilation.findings.noting():
            _refuse_broken_outputs(nodes[name], nodes, place)
            if nodes[name].builtin:
                related[name] = builtin.relate(schema, nodes[name], nodes, place["properties"])
    return related


def _refuse_broken_outputs(node: Node, nodes: Mapping[str, Node], place: Place) -> None:
    """Refuse a resource that reads a nested output with an error. Heat would fail only on reaching it."""
    for function, args in expressions.calls([node.properties, node.metadata]):
        outputs = nodes[args[0]].computed if function == "get_attr" and args[1:] and isinstance(args[1], str) else None
        cause = expressions.failure_in(outputs.get(args[1])) if outputs else None
        if cause:
            raise place.error(
                f"It reads the output {args[1]} of {args[0]}, which has an error: {cause}", "unknown_name"
            )
