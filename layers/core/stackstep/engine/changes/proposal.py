"""What a request would do to each instance, and whether that is allowed."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from stackstep.engine.changes.imports import Takeover
from stackstep.engine.stacks import refusals, revisions
from stackstep.formats.sources import Sources
from stackstep.model.definition import Definition, Node
from stackstep.model.errors import Conflict
from stackstep.model.instance import Replaced
from stackstep.model.lifecycle import Action, Change
from stackstep.model.run import Request
from stackstep.model.stack import Stack
from stackstep.resources.registry import type_of
from stackstep.workflows.current_stack import UNSTORED, CurrentStack


@dataclass
class Proposal:
    stack: Stack
    """In the names that its nodes have after the request's moves."""
    request: Request
    """For a retry, the request that it continues."""
    current: CurrentStack
    changes: dict[str, Change]
    if_failed: Callable[[], dict[str, Change]] = dict
    """Gives the further changes that a failure would lead to, such as a reinstall or a rollback."""
    is_named: Callable[[str, Change], bool] = lambda instance, change: False
    """Whether the request itself asks for what a change loses, as a removal does."""
    revision: revisions.Revision | None = None
    sources: Sources | None = None
    """The files of an update."""
    base: int = 1
    """The stack's present revision."""
    objection: str = ""
    """Why the run would fail before it changes anything."""
    warnings: Sequence[str] = ()
    """What the account's quotas may have no room for."""
    takeovers: Sequence[Takeover] = ()
    findings: dict[str, Change] = field(default_factory=dict)
    """For a heal, what its checks found."""
    deletes_replaced: bool = True
    moves: dict[str, str] = field(default_factory=dict)
    """The new name of each node that it moves, by the old one."""

    @functools.cached_property
    def contingent(self) -> dict[str, Change]:
        return {name: replace(change, is_certain=False) for name, change in self.if_failed().items()}

    @property
    def possible(self) -> list[tuple[str, Change]]:
        return [*self.changes.items(), *self.contingent.items()]

    @functools.cached_property
    def discards(self) -> list[tuple[str, Replaced, Change]]:
        """What earlier replacements have set aside, and this run deletes."""
        records = self.current.instances.items() if self.deletes_replaced else ()
        return [
            (name, old, self.current.discarding(name, old))
            for name, record in records
            for old in record.replaced
            if name not in self.changes or old.generation != self.changes[name].restores
        ]

    def is_corrected(self, instance: str) -> bool:
        """Whether the instance changes only because this release compiles the same files differently."""
        current, record = self.current, self.current.instances[instance]
        if self.sources is None or (record.exists and current.node_of(instance).is_spare):
            return False
        revision = self.base if record.revision == UNSTORED else record.revision
        if current.at(revision).release == current.definition.release:  # this spares a second compilation
            return False

        def wanted_by(definition: Definition) -> object:
            return definition.node_of(instance).properties if instance in definition.instances else None

        wanted = wanted_by(current.definition)
        return wanted != wanted_by(current.at(revision)) and wanted == wanted_by(current.recompiled_at(revision))

    @property
    def refusal(self) -> Conflict | None:
        stack = self.stack
        if stack.run and not (self.request.supersedes or self.request.remove):
            return refusals.busy(stack, stack.successor or stack.run)
        if self.objection:
            return Conflict(self.objection)
        for name, change in self.changes.items():
            if change.is_certain and change.refusal:
                return Conflict(change.refusal)
            is_blocking = (change.is_certain and change.old_goes_first) or self.is_displaced(name)
            if is_blocking and change.kept == "Retain" and self._keeps_name(name):
                return Conflict(
                    f"{name} is retained, so it would keep the name that its successor needs. Give the new one"
                    " another name, or first change the deletion policy to Delete."
                )
        return None

    def _keeps_name(self, instance: str) -> bool:
        node = self.current.node_of(instance)
        return bool(node.builtin) and type_of(self.current.definition_of(instance), node).keeps_name_if_retained

    def is_displaced(self, instance: str) -> bool:
        """Whether it is deleted before anything is made, because another node takes its name or its place."""
        if self.changes[instance].action is not Action.DELETE or instance in self.current.definition.instances:
            return False
        if self.changes[instance].way.goes_first:
            return True
        return any(self.current.definition.claimants.get(claim) for claim in self.current.node_of(instance).claims)

    @property
    def restriction(self) -> str | None:
        """Why the run would fail on reaching an instance. As in Heat it may be started, but the CLI does not."""
        for name, change in self.changes.items():
            if change.is_certain and change.restriction:
                causes = ", ".join(change.causes)
                return f"{name} would change ({causes}), but the environment says: {change.restriction}"
        return None

    def node_of(self, instance: str) -> Node:
        return self.current.latest_node_of(instance)
