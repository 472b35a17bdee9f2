"""What an update or a scale would do, and whether that is allowed."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from stackstep.engine.changes import apply, imports, preview
from stackstep.engine.cloud import Cloud
from stackstep.engine.stacks import creation, loading, refusals, revisions
from stackstep.engine.stacks.registry import enlist
from stackstep.formats.sources import Sources
from stackstep.model import labels
from stackstep.model.definition import Definition, Node
from stackstep.model.errors import Conflict, InvalidInput
from stackstep.model.instance import Instance
from stackstep.model.lifecycle import Action, Change, State
from stackstep.model.plan import Phase
from stackstep.model.protection import Protection
from stackstep.model.run import Request, Revise
from stackstep.model.schema import TypeSchema
from stackstep.model.stack import Stack
from stackstep.resources.registry import type_of
from stackstep.workflows import dry_run, registry, scaling
from stackstep.workflows.comparison import RELINKED, can_update
from stackstep.workflows.current_stack import UNSTORED, CurrentStack


@dataclasses.dataclass
class Proposal:
    revision: revisions.Revision | None
    current: CurrentStack
    changes: dict[str, Change]
    skips_reinstalls: bool
    if_reinstalled: Callable[[set[str]], dict[str, Change]]
    """Gives the changes that would follow if these instances were reinstalled too."""

    sources: Sources | None = None
    """The files of an update."""
    base: int = 1
    """The stack's present revision."""
    objection: str = ""
    """Why the run would fail before it changes anything."""
    takeovers: Sequence[imports.Takeover] = ()

    def is_corrected(self, instance: str) -> bool:
        """Whether the instance changes only because this release compiles the same files differently."""
        current, record = self.current, self.current.instances[instance]
        if self.sources is None:
            return False
        revision = self.base if record.revision == UNSTORED else record.revision

        def wanted_by(definition: Definition) -> object:
            return definition.node_of(instance).properties if instance in definition.instances else None

        wanted = wanted_by(current.definition)
        return wanted != wanted_by(current.at(revision)) and wanted == wanted_by(current.recompiled_at(revision))

    def is_retained(self, instance: str) -> bool:
        old = self.current.node_of(instance)
        return bool(old.external_id) or old.deletion_policy == "Retain"

    def loses(self, instance: str) -> bool:
        """Whether something installed is replaced, or something that may hold data is deleted."""
        action, node = self.changes[instance].action, self.node_of(instance)
        if action is Action.DELETE:
            is_precious = node.has_scripts or bool((schema := self._schema_of(instance)) and schema.holds_data)
            is_lost = is_precious and not self.is_retained(instance)
        else:
            is_lost = action in (Action.REPLACE, Action.REINSTALL)
        return is_lost and self.current.instances[instance].state is State.STARTED

    def is_destructive(self, instance: str) -> bool:
        """Whether `up` should ask first. A delete is taken as meant, unless it may hit storage or is a rename."""
        node = self.node_of(instance)
        is_delete = self.changes[instance].action is Action.DELETE
        if not (is_delete and self.loses(instance)) or self.is_corrected(instance):
            return self.loses(instance)
        schema = self._schema_of(instance)
        is_storage = schema and (schema.takes_snapshots or schema.aws)
        return bool(schema and schema.holds_data and (is_storage or node.type in self._created_types))

    def _schema_of(self, instance: str) -> TypeSchema | None:
        node = self.current.node_of(instance)
        return type_of(self.current.definition_of(instance), node).schema if node.builtin else None

    def at_risk(self, instance: str, change: Change) -> list[str]:
        """What is reinstalled if its update script fails: itself, then all that it contains."""
        is_scripted = change.action is Action.UPDATE and can_update(self.node_of(instance))
        if not (is_scripted and self.current.fallback(instance)) or change.causes == (RELINKED,):
            return []
        staying = (name for name in self.current.contents(instance) if name in self.current.definition.instances)
        return [instance, *sorted(name for name in staying if self.current.instances[name].exists)]

    def contingent_changes(self) -> dict[str, Change]:
        """The further changes that would follow if update scripts failed and their instances were reinstalled."""
        found: dict[str, Change] = {}
        changes, going = self.changes, set[str]()
        while more := {each for name, change in changes.items() for each in self.at_risk(name, change)} - going:
            going |= more
            changes = self.if_reinstalled(going)
            for name, change in changes.items():
                planned = self.changes[name].action
                is_more = change.action not in (Action.KEEP, planned) or self.at_risk(name, change)
                if is_more and planned in (Action.KEEP, Action.UPDATE) and name not in going:
                    found[name] = dataclasses.replace(change, is_certain=False)
        return found

    def refusal(self, stack: Stack, *, supersedes: bool = False) -> Conflict | None:
        if stack.run and not supersedes:
            return refusals.busy(stack, stack.successor or stack.run)
        if self.objection:
            return Conflict(self.objection)
        for name, change in self.changes.items():
            if change.is_certain and self.is_protected(name, stack.protection):
                deed = f"{change.action} {name}" + (f" ({', '.join(change.causes)})" if change.causes else "")
                return refusals.protected(stack, deed, stack.protection.over(self.node_of(name).name))
            is_blocking = (change.is_certain and change.old_goes_first) or self.is_displaced(name)
            if is_blocking and self.is_retained(name) and self.current.node_of(name).builtin.startswith("AWS::"):
                return Conflict(
                    f"{name} is retained, so it would keep the name that its successor needs. Give the new one"
                    " another name, or first change the deletion policy to Delete."
                )
        return None

    def is_displaced(self, instance: str) -> bool:
        """Whether it is deleted before anything is made, because another node takes its name or its place."""
        if self.changes[instance].action is not Action.DELETE:
            return False
        return any(self.current.definition.claimants.get(claim) for claim in self.current.node_of(instance).claims)

    def is_protected(self, instance: str, protection: Protection) -> bool:
        """Whether protection forbids the instance's change. That of a node forbids any delete."""
        if protection.over(self.node_of(instance).name) and self.current.instances[instance].state is State.STARTED:
            return self.changes[instance].action in (Action.DELETE, Action.REPLACE, Action.REINSTALL)
        return protection.is_whole and self.loses(instance)

    @property
    def restriction(self) -> str | None:
        """Why the run would fail on reaching an instance. As in Heat it may be started, but the CLI does not."""
        for name, change in self.changes.items():
            if change.is_certain and (
                cause := apply.restriction(self.node_of(name), self.current.instances[name], change)
            ):
                return f"{name} would change ({', '.join(change.causes)}), but the environment says: {cause}"
        return None

    @functools.cached_property
    def _created_types(self) -> set[str]:
        return {self.node_of(name).type for name, change in self.changes.items() if change.action is Action.CREATE}

    def node_of(self, instance: str) -> Node:
        is_wanted = instance in self.current.definition.instances
        return (self.current.definition if is_wanted else self.current.definition_of(instance)).node_of(instance)


def propose(cloud: Cloud, stack: Stack, request: Request, sources: Sources | None = None) -> Proposal:
    """What an update or a scale would do. Nothing is stored."""
    if stack.purge_began or stack.status.startswith("SUSPEND_"):
        hint = "" if stack.purge_began else f" First: stackstep run resume -s {stack.name}"
        raise InvalidInput(f"Updating a stack when it is {stack.status} is not supported.{hint}")
    if stack.run is None:
        refusals.check_states(cloud, stack, request)
    current, parameters = loading.current_stack(cloud, stack), registry.parameters_of(request)
    current = registry.as_seen_by(request, current)
    previous, revision = current.definition, None
    if request.workflow == "scale":
        previous, sources = (
            scaling.resized(previous, parameters, current.instances),
            revisions.sources_of(cloud.store, stack),
        )
    if sources and stack.parent:  # whoever updates it, it stays its parent's
        sources = dataclasses.replace(sources, labels={**sources.labels, labels.PARENT: (stack.parent.name,)})
    if sources:
        target = loading.target_of(cloud, stack, previous, current.instances, request.timeout)
        revision = revisions.compile_revision(cloud.store, sources, target)
        current = _towards(stack, current, revision.definition)
    registry.check(request, current.definition)
    if any(operation.refusal for operation in current.definition.operations()):
        dry_run.refuse_unsupported(current, dry_run.calls(Request("install"), current, Phase.INSTALL))
    creation.check_named(cloud.store, current.definition)

    def if_reinstalled(names: set[str]) -> dict[str, Change]:
        # A node that only reads changed attributes is reinstalled only if the plan itself says so.
        asking = request.parameters | {"reinstall_list": [*parameters.get("reinstall_list", ()), *names]}
        sparing = dataclasses.replace(current, may_reinstall=False)
        return preview.changes(cloud, stack, sparing, replace(request, parameters=asking))

    changes = preview.changes(cloud, stack, current, request)
    takeovers = imports.review(cloud, stack, current, request)
    files = sources if request.workflow == "update" else None
    skips_reinstalls = bool(parameters.get("skip_reinstall"))
    return Proposal(
        revision, current, changes, skips_reinstalls, if_reinstalled, files, stack.revision, takeovers=takeovers
    )


def _towards(stack: Stack, current: CurrentStack, wanted: Definition) -> CurrentStack:
    if wanted.format != stack.format:
        raise InvalidInput("A template cannot update a blueprint's stack, nor a blueprint a template's.")
    added = {name: Instance.new(stack.at(UNSTORED), wanted, name) for name in wanted.instances}
    return dataclasses.replace(current, definition=wanted, revision=UNSTORED, instances=added | dict(current.instances))


def store_revision(cloud: Cloud, stack: Stack, request: Request, sources: Sources | None = None) -> Request:
    """Store the revision that a request leads to. The stack adopts it in the write that takes the lock."""
    proposal = propose(cloud, stack, request, sources)
    if refusal := proposal.refusal(stack, supersedes=request.supersedes):
        raise refusal
    if proposal.revision is None:
        return request
    parameters = registry.parameters_of(request)
    rolls_back = request.rollback or (parameters.get("rollback_if_failed", False) and parameters["delta"] > 0)
    enlist(cloud.store, stack.id, proposal.revision.definition)
    for value in sorted({*cloud.store.stacks.definition(stack).hidden} - {*proposal.revision.definition.hidden}):
        cloud.store.secret_uses.note_retired(stack, value)
    number = cloud.store.stacks.add_revision(stack, *proposal.revision)
    return replace(request, revise=Revise(stack.revision, number), rollback=rolls_back)
