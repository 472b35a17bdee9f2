"""Gives any request its plan, and binds a run to the plan that was agreed to."""

import dataclasses

import msgspec
from msgspec.structs import replace

from stackstep.engine.account import quota_check
from stackstep.engine.changes import heal_preview, imports, removal_preview, update_preview
from stackstep.engine.changes.proposal import Proposal
from stackstep.engine.changes.review import Review
from stackstep.engine.cloud import Cloud
from stackstep.engine.runs import planning
from stackstep.engine.stacks.abandon import checks
from stackstep.engine.stacks.registry import enlist
from stackstep.formats.sources import Sources
from stackstep.model import time_limit
from stackstep.model.errors import StalePlan
from stackstep.model.lifecycle import Change
from stackstep.model.plan import Phase
from stackstep.model.run import Request, Revise
from stackstep.model.stack import Stack
from stackstep.store.bucket import INCOMING
from stackstep.workflows import registry

_SECONDS_FOR_AN_INSTANCE = 0.0005
"""The least that the plan of an EC2 object takes. EC2 describes thousands in one call, which cannot be cut short."""


def propose(cloud: Cloud, stack: Stack, request: Request, sources: Sources | None = None) -> Proposal:
    """What a request would do. It raises what would refuse the request outright."""
    workflow = planning.workflow_for(cloud.store, stack, request)
    checks.check_exclusive(stack, request)
    time_limit.check(stack.size * _SECONDS_FOR_AN_INSTANCE)
    if workflow.is_planned_first:
        return quota_check.checked(cloud, update_preview.propose(cloud, stack, request, sources))
    intent = planning.interpret(cloud, stack, request)
    continued = intent.request
    if not registry.is_change(continued):
        proposal = removal_preview.propose(cloud, stack, continued)
    elif registry.workflow_of(continued).heals:
        proposal = heal_preview.propose(cloud, stack, continued, _findings(cloud, request.digest))
    elif intent.cause or not continued.revise or continued.revise.wanted == stack.revision:
        undoing = registry.undo_request(continued) if intent.cause else continued
        has_marked = bool(intent.resumes and intent.resumes.phase is not Phase.IN_PLACE)
        proposal = update_preview.propose(cloud, stack, undoing, is_retry=True, has_marked=has_marked)
    else:  # it was rolled back, and begins again
        proposal = update_preview.propose(cloud, stack, continued, is_retry=True, towards=continued.revise.wanted)
    if not workflow.continues:
        return proposal
    agreed = cloud.store.stacks.consent(continued)
    records = proposal.current.instances
    return dataclasses.replace(proposal, is_named=lambda name, _: not agreed or agreed.covers(records[name].first_id))


def review(cloud: Cloud, stack: Stack, request: Request, sources: Sources | None = None) -> Review:
    """The plan to show. A heal's findings are kept, since its checks take long and may not give the same twice."""
    reviewed = Review(cloud, propose(cloud, stack, request, sources))
    if registry.workflow_of(reviewed.proposal.request).heals:
        cloud.store.bucket.put(_findings_key(reviewed.digest), msgspec.json.encode(reviewed.proposal.findings))
    return reviewed


def accept(cloud: Cloud, stack: Stack, request: Request, sources: Sources | None) -> Request:
    """The request as it will run, with its revision stored and its consent. Raises if its plan is refused or stale."""
    workflow = registry.workflow_of(request)
    is_guarded = stack.is_protected or stack.protected_nodes
    if not (workflow.is_planned_first or request.digest or (is_guarded and not registry.is_change(request))):
        return request
    reviewed = Review(cloud, propose(cloud, stack, request, sources))
    if request.digest and request.digest != reviewed.digest:
        raise stale(stack)
    return bind(cloud, stack, request, reviewed)


def bind(cloud: Cloud, stack: Stack, request: Request, reviewed: Review) -> Request:
    """Like `accept`, for a caller that has just made the plan."""
    proposal = reviewed.proposal
    if refusal := proposal.refusal:
        raise refusal
    if request.digest and registry.is_change(proposal.request):  # Other workflows delete only what they name.
        request = replace(request, consent=cloud.store.bucket.pack(stack.id, reviewed.consent))
    request = imports.completed(request, proposal.takeovers)
    if proposal.revision is None:
        return request
    for value in sorted({*cloud.store.stacks.definition(stack).hidden} - {*proposal.revision.definition.hidden}):
        cloud.store.secret_uses.note_retired(stack, value)
    enlist(cloud.store, stack.id, proposal.revision.definition)
    number = cloud.store.stacks.add_revision(stack, *proposal.revision)
    return replace(request, revise=Revise(stack.revision, number), moves={}, rollback=registry.rolls_back(request))


def stale(stack: Stack) -> StalePlan:
    return StalePlan(
        f"The plan is stale: {stack.name}, or what the request would do to it, has changed since the plan was made."
        " Nothing was changed. Plan again."
    )


def _findings(cloud: Cloud, digest: str) -> dict[str, Change] | None:
    return cloud.store.bucket.find_json(_findings_key(digest), dict[str, Change]) if digest else None


def _findings_key(digest: str) -> str:
    return f"{INCOMING}findings/{digest}"
