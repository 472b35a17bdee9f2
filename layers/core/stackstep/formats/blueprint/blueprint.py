"""Compiles a blueprint."""

import functools

from msgspec.structs import replace

from stackstep.formats import whole_stack
from stackstep.formats.blueprint import hierarchy
from stackstep.formats.blueprint.instances import count_copies, place_instances
from stackstep.formats.blueprint.library import Library
from stackstep.formats.blueprint.nodes import Nodes
from stackstep.formats.blueprint.resolver import Resolver
from stackstep.formats.blueprint.scaling import read_tree
from stackstep.formats.document import Place
from stackstep.formats.hot.environment import Environment
from stackstep.formats.sources import Sources, Target
from stackstep.model.definition import CLOUDIFY_EVENTS, Definition, Hook, Output
from stackstep.model.schema import Catalog

_STANDARD_WORKFLOWS = ("default_workflows.cloudify.plugins.workflows.", "cloudify_rollback_workflow.")


def compile_blueprint(root: Place, sources: Sources, catalog: Catalog, target: Target | None) -> Definition:
    environment = Environment.of(sources, root.findings)
    if not environment.has_only_hooks:
        raise root.error("A blueprint takes only hooks from a Heat environment. Give its inputs with -i.")
    library = Library(root, functools.cache(sources.read), catalog)
    hierarchy.check_types(library)
    resolver = Resolver(library, sources, catalog, target)
    shown, hidden = resolver.shown_inputs(root)
    nodes = Nodes(resolver, target.timeout if target else None)
    compiled, refused_workflows = nodes.compile(), _refused_workflows(library)
    outputs, capabilities = _outputs(resolver, "outputs"), _outputs(resolver, "capabilities")
    if not nodes.are_all_read:
        root.findings.stop_if_any()
    tree = read_tree(library, nodes.containers, resolver.functions.compile)
    if schedules := library.sections["deployment_settings"].get("default_schedules"):
        schedules.warn("Ignored: Stackstep runs no schedules. EventBridge Scheduler can start its state machine.")
    if tags := library.sections["resource_tags"]:
        next(iter(tags.values())).warn("Ignored: resource_tags are for plugins. Give a server metadata.")
    previous = target.previous if target else None
    scales = count_copies(tree, previous.scales if previous else {}, root["node_templates"])
    whole_stack.check_policies(compiled, scales, nodes.places.__getitem__)
    root.findings.stop_if_any()
    environment.warn_of_idle_guards(compiled)
    for name, node in compiled.items():
        if hooks := environment.hooks_of((name,)):
            compiled[name] = replace(node, hooks=tuple(Hook(name, each) for each in hooks))
    return Definition(
        format="blueprint",
        events=CLOUDIFY_EVENTS,
        description=str(root["description"].value or ""),
        nodes=compiled,
        instances=place_instances(nodes, tree, scales, target.id if target else "", previous),
        scales=scales,
        outputs=outputs,
        capabilities=capabilities,
        parameters=shown,
        hidden=hidden,
        refused_workflows=refused_workflows,
    )


def _outputs(resolver: Resolver, section: str) -> dict[str, Output]:
    outputs = {}
    for name, place in resolver.library.sections[section].items():
        with place.findings.noting():
            if "value" not in place.entries(("value", "description")):
                raise place.error("This needs a value.", "missing_value")
            outputs[name] = Output(resolver.functions.compile(place["value"]), str(place["description"].value or ""))
    return outputs


def _refused_workflows(library: Library) -> dict[str, str]:
    refused = {}
    for name, place in library.sections["workflows"].items():
        mapping = (place if isinstance(place.value, str) else place["mapping"]).string()
        if any(prefix in mapping for prefix in _STANDARD_WORKFLOWS) and mapping.endswith(f".{name}"):
            continue  # a copy of the standard declaration
        refused[name] = f"The workflow {name} is mapped to {mapping}. Stackstep runs only its own workflows."
        if name in ("install", "uninstall"):
            place.findings.note(place.error(refused[name], "unsupported"))
        place.warn(refused[name])
    return refused
