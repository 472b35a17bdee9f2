"""A plan, as the API gives it."""

from collections.abc import Sequence
from typing import Any

from stackstep.engine.changes import moves, plan_warnings
from stackstep.engine.changes.imports import Takeover
from stackstep.engine.changes.plan_values import PlanValues
from stackstep.engine.changes.proposal import Proposal
from stackstep.engine.changes.review import Lost, Review
from stackstep.engine.cloud import Cloud
from stackstep.engine.rollouts import preview as rollout_preview
from stackstep.model import drift, time_limit
from stackstep.model.errors import some_of
from stackstep.model.lifecycle import Action, Change, State
from stackstep.model.losses import in_words
from stackstep.workflows.restarts import is_on_server

_CHANGES_WITH_VALUES = 1000
_POLICY = "deletion_policy"
_KEPT = {"Retain": "retained", "Snapshot": "a snapshot of it is kept"}


def plan(cloud: Cloud, review: Review) -> dict[str, Any]:
    """The plan of an update, a scale or a heal."""
    stack, proposal = review.stack, review.proposal
    values = PlanValues(cloud, stack, proposal)
    found = [*_moves(proposal), *_changes(proposal, values)]
    rollouts = rollout_preview.remarks(cloud, proposal)
    for change in found:
        change["notes"] = [*change["notes"], *rollouts.notes.get(change["instance"], ())]
    inner = {name: plan(cloud, each) if each else None for name, each in review.components.items()}
    warnings = [*plan_warnings.all_of(cloud.store, stack, proposal), *rollouts.warnings]
    for name, part in inner.items():
        if part is None:
            own = next(view for view in reversed(found) if view["instance"] == name)
            own["notes"].append(
                "what changes in its stack is not known yet, so the update stops if that would lose anything"
            )
        else:
            found += [change | {"instance": f"{name}/{change['instance']}"} for change in part["changes"]]
            warnings += [f"In {name}: {warning}" for warning in filter(None, [part["refusal"], *part["warnings"]])]
    view = {
        "changes": found,
        "other_changes": plan_warnings.other_changes(cloud.store, stack, proposal),
        "warnings": [*review.left_out.sentences, *review.removed_rules, *warnings],
        "file_warnings": proposal.current.definition.warnings if proposal.sources else (),
        "forgotten_inputs": review.left_out.inputs,
        "offered_moves": moves.offered(proposal) if proposal.sources else {},
    }
    return dict(values.redactor().reply(view | _terms(review) | takeovers(proposal.takeovers)))


def terms(cloud: Cloud, review: Review) -> dict[str, Any]:
    """What any workflow's dry run says of its losses."""
    return dict(cloud.store.redactors.of(review.stack).reply(_terms(review)))


def takeovers(found: Sequence[Takeover]) -> dict[str, Any]:
    views = [
        each._asdict() | {"differences": [drift.view(each.instance, one) for one in each.differences]} for each in found
    ]
    return {"imports": views} if views else {}


def _terms(review: Review) -> dict[str, Any]:
    refusal = review.proposal.refusal
    return {
        "digest": review.digest,
        "refusal": str(refusal) if refusal else review.proposal.restriction,
        "refusal_code": refusal.code if refusal else None,
        "losses": [_loss(each) for each in review.losses],
        "kept": [_going(each) | {"policy": each.change.kept} for each in review.kept],
        "questions": review.questions,
    }


def _loss(lost: Lost) -> dict[str, Any]:
    words = f"{'loses' if lost.change.is_certain else 'may lose'} its {in_words(lost.change.loses)}"
    return _going(lost) | {"loses": lost.change.loses, "named": lost.is_named, "words": words}


def _going(going: Lost) -> dict[str, Any]:
    view = {"instance": going.instance, "type": going.type, "physical_id": going.physical_id or None}
    return view | {"change": going.change.action, "certain": going.change.is_certain}


def _moves(proposal: Proposal) -> list[dict[str, Any]]:
    nodes = proposal.current.definition.nodes
    view = {"change": "move", "values": [], "certain": True, "notes": [], "loses": []}
    view |= {"old_goes_first": False, "destructive": False, "contingent": False}
    return [
        {"instance": new, "type": nodes[new].type if new in nodes else "", "causes": [f"was {old}"], "from": old} | view
        for old, new in moves.outermost(proposal.moves).items()
    ]


def _changes(proposal: Proposal, values: PlanValues) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for name, change in proposal.changes.items():
        time_limit.check()
        policies = _policies(proposal, name, change)
        if change.action is not Action.KEEP or change.causes or policies:
            view = _change(proposal, name, change)
            if len(found) < _CHANGES_WITH_VALUES:
                view["values"] = values.of(name, change.causes)
            if policies:  # only Stackstep's record changes, but it decides what a later delete loses
                view["causes"], view["values"] = [*change.causes, _POLICY], [*view["values"], policies]
                view["change"] = Action.UPDATE if change.action is Action.KEEP else change.action
            found.append(view)
    found += [_change(proposal, name, change) for name, _, change in proposal.discards]
    return found + [_change(proposal, name, each) | {"contingent": True} for name, each in proposal.contingent.items()]


def _policies(proposal: Proposal, name: str, change: Change) -> dict[str, str] | None:
    """The old and the new deletion policy, if they differ."""
    if change.action in (Action.CREATE, Action.DELETE) or proposal.current.instances[name].state is not State.STARTED:
        return None
    old, new = proposal.current.node_of(name).deletion_policy, proposal.node_of(name).deletion_policy
    return None if old == new else {"property": _POLICY, "old": old, "new": new}


def _change(proposal: Proposal, name: str, change: Change) -> dict[str, Any]:
    is_planned = change is proposal.changes.get(name)  # false for a contingent change, or a replaced resource's delete
    goes_first = (
        change.old_goes_first or change.action is Action.REINSTALL or (is_planned and proposal.is_displaced(name))
    )
    return {
        "instance": name,
        "type": proposal.node_of(name).type,
        "change": change.action,
        "causes": change.causes,
        "values": [],
        "certain": change.is_certain,
        "notes": _notes(proposal, name, change, is_planned=is_planned),
        "loses": change.loses,
        "old_goes_first": goes_first,
        "destructive": bool(change.loses) and not proposal.is_named(name, change),
        "contingent": False,
    }


def _unfinished(proposal: Proposal, name: str, change: Change) -> list[str]:
    unfinished = proposal.current.instances[name].meta.unfinished if change.action is Action.UPDATE else ()
    return [f"an earlier update of {', '.join(unfinished)} did not finish"] if unfinished else []


def _notes(proposal: Proposal, name: str, change: Change, *, is_planned: bool) -> list[str]:
    current, notes = proposal.current, []
    if is_planned and proposal.is_corrected(name):
        notes.append("this release corrects a value that the stack was made with")
    if is_planned and any(each.instance == name for each in proposal.takeovers):
        notes.append("imported")
    if current.instances[name].exists and current.node_of(name).is_spare:
        notes.append("part of a spare member that an earlier rollout left")
    notes += _unfinished(proposal, name, change)
    if change.old_goes_first:
        notes.append("the old one goes first")
    if change.way.gives_up and not change.way.goes_first:
        notes.append("it first lets go of an address or a port that another resource takes")
    if is_planned and change.loses and proposal.is_displaced(name):
        notes.append("it goes first, and a rollback cannot bring back its data")
    elif is_planned and change.way.goes_first and change.action is Action.DELETE:
        notes.append("it goes first, so that its address is free")
    if change.kept:
        notes.append(_KEPT[change.kept])
    if change.restarts:
        inside = current.contents(name) & current.definition.instances.keys()
        restarted = sorted(inner for inner in inside if is_on_server(current.definition, inner))
        notes.append("stops and starts the machine" + (f", with {some_of(restarted, 5)}" if restarted else ""))
    if change.refusal:
        notes.append("protection would stop the update here")
    if change.action is Action.KEEP and change.causes:
        skips = proposal.request.parameters.get("skip_reinstall")
        notes.append("skip_reinstall drops this change for good" if skips else "left behind until an update")
    if change.action not in (Action.KEEP, Action.DELETE):
        notes += proposal.node_of(name).billed
    if change.action in (Action.CREATE, Action.REPLACE):
        notes += proposal.node_of(name).notes
    return notes
