"""A proposal as someone is asked to agree to it: with its components' plans, all that it loses, and its digest."""

import functools
import hashlib
import hmac
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from stackstep.engine.changes import component_previews, imports, left_out
from stackstep.engine.changes.proposal import Proposal
from stackstep.engine.cloud import Cloud
from stackstep.model.consent import Consent
from stackstep.model.errors import some_of
from stackstep.model.lifecycle import DESTRUCTIVE, Action, Change, Loss, State
from stackstep.model.losses import in_words
from stackstep.model.snapshots import Stage
from stackstep.workflows import registry

_LISTED = 5


class Lost(NamedTuple):
    instance: str
    """One in a component's stack is named COMPONENT/INSTANCE."""
    type: str
    physical_id: str
    change: Change
    is_named: bool
    """The request itself asks for this loss, so it needs no consent."""


_WORKSPACE = Lost("the workspace", "plugins' files", "", Change(Action.DELETE, loses=(Loss.DATA,)), is_named=False)
"""An abandonment deletes these files, and leaves running what they describe."""
_SAVE_THE_STATE = "If Terraform's state is there, first move it to a backend with terraform.migrate_state."


class Review:
    def __init__(self, cloud: Cloud, proposal: Proposal) -> None:
        self._cloud, self.stack, self.proposal = cloud, proposal.stack, proposal

    @functools.cached_property
    def components(self) -> dict[str, "Review | None"]:
        """For each component that the run reaches, the review of its stack. None if that cannot be known yet."""
        found = component_previews.proposals(self._cloud, self.proposal)
        return {name: Review(self._cloud, inner) if inner else None for name, inner in found.items()}

    @functools.cached_property
    def left_out(self) -> left_out.LeftOut:
        return left_out.left_out(self._cloud, self.stack, self.proposal)

    @functools.cached_property
    def removed_rules(self) -> list[str]:
        proposal = self.proposal
        if proposal.sources is None:
            return []
        return imports.removed_rules(self._cloud, self.stack, proposal.current, proposal.changes)

    @functools.cached_property
    def losses(self) -> list[Lost]:
        return [each for each in (*self._going(), *self._snapshots) if each.change.loses and not each.change.refusal]

    @functools.cached_property
    def _snapshots(self) -> list[Lost]:
        """As in Heat, a stack's snapshots go with it. An abandonment keeps their EBS snapshots."""
        found = self._cloud.store.snapshots.all(self.stack.id) if self.proposal.request.remove else []
        staying = (each for each in found if each.stage is not Stage.DELETING)
        change = Change(Action.DELETE, loses=(Loss.DATA,))
        if registry.workflow_of(self.proposal.request).lets_go:
            change = Change(Action.DELETE, kept="Retain")
        return [Lost(each.name or "(unnamed)", "snapshot", each.id, change, is_named=True) for each in staying]

    @property
    def kept(self) -> list[Lost]:
        """What leaves the stack, and stays in AWS or as a snapshot."""
        return [each for each in (*self._going(), *self._snapshots) if each.change.kept]

    @property
    def questions(self) -> list[str]:
        """What needs consent, in sentences. Without any, nobody need be asked."""
        by_loss: dict[tuple[bool, tuple[Loss, ...]], list[str]] = {}
        for each in self.losses:
            if not each.is_named:
                by_loss.setdefault((each.change.is_certain, each.change.loses), []).append(each.instance)
        sentences = [
            f"This {'loses' if is_certain else 'may lose'} the {in_words(losses)} of {some_of(names, _LISTED)}."
            for (is_certain, losses), names in sorted(by_loss.items(), reverse=True)
        ]
        if any(each.type == _WORKSPACE.type for each in self.losses):
            sentences.append(_SAVE_THE_STATE)
        return [*sentences, *self.left_out.sentences, *self.removed_rules]

    @property
    def consent(self) -> Consent:
        """What a run by this plan may do."""
        proposal = self.proposal
        records = proposal.current.instances
        going = (name for name, change in proposal.possible if change.action in DESTRUCTIVE and not change.refusal)
        instances = [records[name].first_id for name in going]
        instances += [record.first_id for record in records.values() if record.state is not State.STARTED]
        restored = [records[name].first_id for name, each in proposal.changes.items() if each.action is Action.RESTORE]
        for name, inner in self.components.items():
            consent = inner.consent if inner else Consent()
            instances += [f"{name}/{each}" for each in consent.instances]
            restored += [f"{name}/{each}" for each in consent.restored]
        return Consent(tuple(dict.fromkeys(instances)), tuple(restored))

    @functools.cached_property
    def digest(self) -> str:
        """It covers the stack's state, the request, its files and the changes. The key keeps hidden inputs hidden."""
        stack, proposal, request = self.stack, self.proposal, self.proposal.request
        asked = [request.workflow, registry.parameters_of(request), request.remove, request.rollback, request.imports]
        facts: list[object] = [stack.id, stack.revision, asked, [each.physical_id for each in self._snapshots]]
        if not request.remove:  # a removal loses all that the revision has, and may follow a running workflow
            changes = [[name, each.action, each.is_certain, each.loses] for name, each in proposal.possible]
            existing = ((name, each) for name, each in proposal.current.instances.items() if each.exists)
            records = [[name, each.state, each.physical_id, each.meta.generation] for name, each in existing]
            components = {name: inner and inner.digest for name, inner in self.components.items()}
            facts += [stack.status, stack.tags, changes, records, components]
        if revision := proposal.revision:
            folder = hashlib.sha256(revision.folder or b"").hexdigest()
            facts += [revision.original, revision.definition.plugins, revision.definition.origins, folder]
        encoded = msgspec.json.encode(facts, order="deterministic")
        return hmac.new(stack.signing_key.encode(), b"plan " + encoded, hashlib.sha256).hexdigest()[:32]

    def _going(self) -> Iterator[Lost]:
        proposal = self.proposal
        for name, change in proposal.possible:
            if change.action in DESTRUCTIVE and proposal.current.instances[name].exists:
                record = proposal.current.instances[name]
                yield Lost(name, record.type, record.physical_id, change, proposal.is_named(name, change))
        for name, old, change in proposal.discards:
            is_named = proposal.request.remove
            yield Lost(name, proposal.current.instances[name].type, old.physical_id, change, is_named)
        if registry.workflow_of(proposal.request).abandons and self._cloud.store.workspaces.is_used(self.stack.id):
            yield _WORKSPACE
        for name, inner in self.components.items():
            if inner:
                yield from (each._replace(instance=f"{name}/{each.instance}") for each in inner._going())
