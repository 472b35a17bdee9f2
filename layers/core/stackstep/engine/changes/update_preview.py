"""The proposal of an update, a scale or a reinstall. Nothing is stored."""

import dataclasses
import functools

from msgspec.structs import replace

from stackstep.engine.changes import headroom, imports, moves, preview, restoring
from stackstep.engine.changes.proposal import Proposal
from stackstep.engine.cloud import Cloud
from stackstep.engine.stacks import creation, loading, refusals, revisions, updating
from stackstep.formats.sources import Sources
from stackstep.model import labels
from stackstep.model.definition import Definition
from stackstep.model.errors import InvalidInput
from stackstep.model.instance import Instance
from stackstep.model.lifecycle import DESTRUCTIVE, Action, Change, Loss
from stackstep.model.plan import Phase
from stackstep.model.run import Request
from stackstep.model.stack import Stack
from stackstep.model.traits import Trait
from stackstep.resources.ec2.networking import other_stacks
from stackstep.resources.registry import held_by
from stackstep.workflows import dry_run, registry, scaling, update_phases
from stackstep.workflows.comparison import RELINKED, can_update
from stackstep.workflows.current_stack import UNSTORED, CurrentStack
from stackstep.workflows.selection import FILTERS


def propose(
    cloud: Cloud,
    stack: Stack,
    request: Request,
    sources: Sources | None = None,
    *,
    is_retry: bool = False,
    has_marked: bool = False,
    towards: int | None = None,
) -> Proposal:
    """A retry leads to the present revision or, if that was rolled back, `towards` a stored one.

    With `has_marked`, the records say which of the reinstalls that were asked for are still to be done.
    """
    if stack.purge_began:
        raise InvalidInput(f"Updating a stack when it is {stack.status} is not supported.")
    if stack.run is None and not is_retry:
        refusals.check_states(cloud, stack, request)
    origins = cloud.store.stacks.origins(stack)
    stack = moves.view(cloud, stack, request.moves)
    restores = registry.workflow_of(request).restores and not is_retry
    if restores:  # what has been moved since gets its old name back
        towards = restoring.revision_of(cloud.store, stack, request)
    if towards:
        stack = stack.copy()
        updating.rename(cloud.store, stack, cloud.store.stacks.compiled(stack.at(towards)).origins)
    current = registry.as_seen_by(request, loading.current_stack(cloud, stack))
    named = {*current.definition.nodes, *current.definition.scales}
    parameters, previous, revision = registry.parameters_of(request), current.definition, None
    resizes = registry.workflow_of(request).resizes and not is_retry
    if resizes:
        previous = scaling.resized(previous, parameters, current.instances)
        sources = revisions.sources_of(cloud.store, stack)
    if restores:  # compiled over the snapshot's definition, its files give groups the sizes that they had
        previous = cloud.store.stacks.compiled(stack.at(towards))
        sources = revisions.sources_of(cloud.store, stack.at(towards))
    if sources and stack.parent:  # whoever updates it, it stays its parent's
        sources = dataclasses.replace(sources, labels={**sources.labels, labels.PARENT: (stack.parent.name,)})
    if sources:
        target = loading.target_of(cloud, stack, previous, current.instances, request.timeout)
        revision = revisions.compile_revision(cloud.store, sources, target)
        moves.check_arrivals(request.moves, previous, revision.definition)
        current = _towards(stack, current, revision.definition)
    elif towards:
        current = _towards(stack, current, cloud.store.stacks.definition(stack.at(towards)))
    registry.check(request, current.definition)
    if any(operation.refusal for operation in current.definition.operations()):
        dry_run.refuse_unsupported(current, dry_run.calls(Request("install"), current, Phase.INSTALL))
    creation.check_named(cloud.store, current.definition)
    changes = preview.changes(cloud, stack, current, request, reinstalled={} if has_marked else None, is_retry=is_retry)
    objection = _needed_by_others(cloud, stack, current, changes) or headroom.objection(current, changes, parameters)
    objection = objection or next((each.way.obstacle for each in changes.values() if each.way.obstacle), "")
    objection = objection or preview.objection(cloud, stack, current, changes)
    if restores and not parameters["rerun_scripts"]:
        objection = objection or restoring.objection(current.definition, changes)
    return Proposal(
        stack,
        request,
        current,
        changes,
        if_failed=functools.partial(_after_failed_scripts, cloud, stack, current, request, changes),
        is_named=functools.partial(_is_named, current, _named_for_reinstall(current, request)),
        revision=revision,
        sources=None if resizes else sources,
        base=stack.revision,
        objection=objection,
        moves={old: new for old, new in origins.renames(current.definition.origins).items() if new in named},
        takeovers=imports.review(cloud, stack, current, request),
    )


def _towards(stack: Stack, current: CurrentStack, wanted: Definition) -> CurrentStack:
    if wanted.format != stack.format:
        raise InvalidInput("A template cannot update a blueprint's stack, nor a blueprint a template's.")
    unstored, existing = stack.at(UNSTORED), dict(current.instances)
    records = {name: existing.get(name) or Instance.new(unstored, wanted, name) for name in wanted.instances}
    return dataclasses.replace(current, definition=wanted, revision=UNSTORED, instances=records | existing)


def _needed_by_others(cloud: Cloud, stack: Stack, current: CurrentStack, changes: dict[str, Change]) -> str:
    going = {
        current.instances[name].physical_id: name
        for name, change in changes.items()
        if change.action in DESTRUCTIVE and change.kept != "Retain"
    }
    for physical_id, user, instance in other_stacks.relying_on(cloud.store, stack, going):
        name = going[physical_id]
        return (
            f"This would {changes[name].action} {name}, which {instance} of the stack {user} relies on."
            f" First move {user} to another network, or remove it."
        )
    return ""


def _after_failed_scripts(
    cloud: Cloud, stack: Stack, current: CurrentStack, request: Request, planned: dict[str, Change]
) -> dict[str, Change]:
    """With reinstall_on_failure: the reinstalls that failed update scripts would lead to, and what follows those."""

    def at_risk(changes: dict[str, Change]) -> set[str]:
        updated = (
            name for name, each in changes.items() if each.action is Action.UPDATE and each.causes != (RELINKED,)
        )
        return {name for name in updated if can_update(current.definition.node_of(name)) and current.fallback(name)}

    # A node that only reads changed attributes is reinstalled only if the plan itself says so.
    sparing, asked = dataclasses.replace(current, may_reinstall=False), request.parameters.get("reinstall_list", ())
    changes, going = planned, set[str]()
    while more := at_risk(changes) - going:
        going |= more
        asking = request.parameters | {"reinstall_list": [*asked, *sorted(going)]}
        changes = preview.changes(cloud, stack, sparing, replace(request, parameters=asking))
    return {
        name: replace(change, causes=("if its update script fails",)) if name in going else change
        for name, change in changes.items()
        if planned[name].action in (Action.KEEP, Action.UPDATE)
        and change.action not in (Action.KEEP, planned[name].action)
    }


def _named_for_reinstall(current: CurrentStack, request: Request) -> set[str]:
    """The instances that the request names for a reinstall. A reinstall of the whole stack names none."""
    parameters = registry.parameters_of(request)
    if not any(parameters.get(name) for name in FILTERS):
        parameters |= {"force_reinstall": False}
    return update_phases.asked_to_reinstall(current.definition, parameters)


def _is_named(current: CurrentStack, for_reinstall: set[str], instance: str, change: Change) -> bool:
    """Whether the request asks for this loss. Naming a volume for a reinstall may be a slip, and does not count."""
    if change.action is Action.DELETE:
        return _is_one_copy_fewer(current, instance)
    is_storage = Loss.DATA in held_by(current.definition_of(instance), current.node_of(instance))
    return change.action is Action.REINSTALL and instance in for_reinstall and not is_storage


def _is_one_copy_fewer(current: CurrentStack, instance: str) -> bool:
    """Whether it goes because its node, or a group that it is in, stays with fewer copies."""
    wanted, before = current.definition, current.definition_of(instance)
    if before.instances[instance].node in wanted.nodes:
        return True
    group, _, member = instance.rpartition("/")
    while group:
        is_same_group = (
            group in wanted.nodes and group in before.nodes and wanted.nodes[group].type == before.nodes[group].type
        )
        if is_same_group and member.isdecimal() and f"{group}/{member}" not in wanted.nodes:
            return wanted.nodes[group].is_a(Trait.GROUP)
        group, _, member = group.rpartition("/")
    return False
