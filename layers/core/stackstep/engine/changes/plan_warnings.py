"""What a user should know about an update, beyond its changes."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator

from stackstep.engine.changes import restoring
from stackstep.engine.changes.proposal import Proposal
from stackstep.engine.stacks import revisions
from stackstep.engine.stacks.registry import StoredRegistry
from stackstep.formats.archive import Folder
from stackstep.formats.sources import Sources
from stackstep.model.definition import Definition
from stackstep.model.errors import InvalidInput, some_of
from stackstep.model.lifecycle import Action, State
from stackstep.model.redaction import Redactor
from stackstep.model.stack import Stack
from stackstep.resources.baseline import Baseline
from stackstep.resources.ec2 import catalog
from stackstep.resources.registry import CATALOG, fallbacks, late_deployments
from stackstep.store.stores import Stores

_LISTED = 5


def all_of(store: Stores, stack: Stack, proposal: Proposal) -> list[str]:
    found = [*proposal.warnings, *_deferred_properties(proposal), *_new_meanings(store, proposal)]
    found += _fallbacks(store, stack, proposal)
    found += _doubtful_updates(proposal)
    found += _late_deployments(proposal)
    found += restoring.warnings(proposal)
    if proposal.sources:
        found += edited_scripts(store, stack, proposal, proposal.sources)
        if dropped := sorted(store.stacks.original(stack).labels.keys() - proposal.sources.labels.keys()):
            found.append(f"This drops the label {some_of(dropped, _LISTED)}. To keep it, add --existing.")
    return found


def other_changes(store: Stores, stack: Stack, proposal: Proposal) -> list[str]:
    """The parts of the stack that an update changes, though no instance may."""
    if proposal.sources is None:
        return []
    before, after = store.stacks.definition(stack), proposal.current.definition
    nodes = [(node, after.nodes[name]) for name, node in before.nodes.items() if name in after.nodes]
    differs = {
        "inputs": (before.parameters, before.hidden) != (after.parameters, after.hidden),
        "outputs": (before.outputs, before.capabilities) != (after.outputs, after.capabilities)
        or any(old.computed != new.computed for old, new in nodes),
        "description": before.description != after.description,
        "labels": before.labels != after.labels,
        "hooks": any((old.hooks, old.restricted) != (new.hooks, new.restricted) for old, new in nodes),
        "metadata": any(old.metadata != new.metadata for old, new in nodes),
        "order": any(old.relationships != new.relationships for old, new in nodes),
        "batches": _has_other_batches(proposal, before),
        "plugins": before.plugins != after.plugins,
        "scripts": bool(edited_scripts(store, stack, proposal, proposal.sources)),
    }
    return [part for part, is_different in differs.items() if is_different]


def _has_other_batches(proposal: Proposal, before: Definition) -> bool:
    """A difference that only a new release makes does not count."""

    def differs(old: Definition) -> bool:
        nodes = proposal.current.definition.nodes
        return any(node.batching != nodes[name].batching for name, node in old.nodes.items() if name in nodes)

    return differs(before) and differs(proposal.current.recompiled_at(proposal.base))


def _staying(proposal: Proposal) -> Iterator[str]:
    for name, change in proposal.changes.items():
        if change.action in (Action.KEEP, Action.UPDATE) and proposal.current.instances[name].state is State.STARTED:
            yield name


def _deferred_properties(proposal: Proposal) -> Iterator[str]:
    by_path: dict[str, list[str]] = {}
    for name in _staying(proposal):
        node = proposal.node_of(name)
        rules = CATALOG[node.builtin].properties if node.builtin in CATALOG else None
        if rules and not node.external_id:
            baseline = Baseline.of(proposal.current.instances[name], CATALOG[node.builtin])
            for path in baseline.honouring(proposal.changes[name].causes).deferred(rules, node.properties):
                by_path.setdefault(path, []).append(name)
    for path, names in by_path.items():
        yield (
            f"The property {path} was ignored when {some_of(names, _LISTED)} was made."
            " It applies from the next replacement."
        )


def _new_meanings(store: Stores, proposal: Proposal) -> Iterator[str]:
    users: dict[tuple[str, str, str], list[str]] = {}
    for instance in _staying(proposal):
        for kind, meanings in catalog.CatalogState(proposal.current.instances[instance]).meanings.items():
            is_changing = kind.replace("-", "_") in proposal.changes[instance].causes
            for name, meaning in () if is_changing else meanings.items():
                users.setdefault((kind, name, meaning), []).append(instance)
    for (kind, name, old), instances in users.items():
        with contextlib.suppress(InvalidInput):  # if the files still use the name, they are refused for it
            new = catalog.resolve(store, kind, name)
            if new != old:
                yield (
                    f"The {kind} '{name}' now means {new}, and {some_of(instances, _LISTED)} was made with {old}."
                    " It applies from the next replacement."
                )


def of_new_stack(store: Stores, stack: Stack, definition: Definition) -> list[str]:
    found = fallbacks(store, stack.name, definition.nodes, {})
    return list(Redactor().plus(definition.all_hidden, definition.names).reply(found))


def _fallbacks(store: Stores, stack: Stack, proposal: Proposal) -> list[str]:
    """Only what is made or changed looks its names up."""
    nodes, changed = {}, {}
    for name, change in proposal.changes.items():
        if change.action in (Action.CREATE, Action.REPLACE, Action.REINSTALL, Action.UPDATE):
            node = proposal.node_of(name)
            nodes[node.name] = node
            if change.action is Action.UPDATE:
                changed[node.name] = change.causes
    return fallbacks(store, stack.name, nodes, changed)


def _late_deployments(proposal: Proposal) -> list[str]:
    current, running = proposal.current, (Action.CREATE, Action.UPDATE, Action.REPLACE)
    changing = {proposal.node_of(name).name for name, change in proposal.changes.items() if change.action in running}
    staying = ((proposal.node_of(name), current.instances[name]) for name in _staying(proposal))
    return late_deployments(current.definition.nodes, staying, changing) if changing else []


def _doubtful_updates(proposal: Proposal) -> Iterator[str]:
    for name in _staying(proposal):
        aws = proposal.current.definition.aws_types.get(proposal.node_of(name).builtin)
        if doubtful := [each for each in proposal.changes[name].causes if aws and each in aws.maybe_create_only]:
            yield (
                f"AWS makes only some changes of {', '.join(doubtful)} in place. If {name} would have to be replaced,"
                " the update fails and leaves it as it is."
            )


def edited_scripts(store: Stores, stack: Stack, proposal: Proposal, sources: Sources) -> list[str]:
    if not proposal.current.definition.has_scripts:
        return []
    kept = {proposal.node_of(name).name for name in _staying(proposal) if proposal.changes[name].action is Action.KEEP}
    users: dict[str, set[str]] = {}
    for node in map(proposal.current.definition.nodes.__getitem__, kept):
        for operation in (*node.operations.values(), *(each for link in node.relationships for each in link.scripts)):
            if operation.script:
                users.setdefault(operation.script, set()).add(node.name)
    if not users:
        return []
    old = Folder(revisions.sources_of(store, stack))
    new = Folder(dataclasses.replace(sources, registry=StoredRegistry(store)))
    for folder, name in itertools.product((old, new), proposal.current.definition.blueprints):
        folder.load_stored(name)
    command = f"stackstep run update -s {stack.name} " if stack.parent else ""
    return [
        f"The edited script {path} is stored, but not run. To run it:"
        f" {command}-p 'reinstall_list=[{', '.join(sorted(nodes))}]'"
        for path, nodes in sorted(users.items())
        if old.read(path) != new.read(path)
    ]
