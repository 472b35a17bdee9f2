"""A plan, as the API gives it."""

from collections.abc import Sequence
from typing import Any

from stackstep.engine.changes import component_preview, plan_warnings
from stackstep.engine.changes.imports import Takeover
from stackstep.engine.changes.plan_values import PlanValues
from stackstep.engine.changes.proposal import Proposal
from stackstep.engine.cloud import Cloud
from stackstep.model import drift
from stackstep.model.errors import some_of
from stackstep.model.lifecycle import Action, Change
from stackstep.model.stack import Stack
from stackstep.workflows.restarts import is_on_server

_CHANGES_WITH_VALUES = 1000


def plan(cloud: Cloud, stack: Stack, proposal: Proposal) -> dict[str, Any]:
    values = PlanValues(cloud, stack, proposal)
    changing = {name: each for name, each in proposal.changes.items() if each.action is not Action.KEEP or each.causes}
    found: list[dict[str, Any]] = [
        _change(proposal, name, change) | {"destructive": proposal.is_destructive(name)}
        for name, change in changing.items()
    ]
    for view in found[:_CHANGES_WITH_VALUES]:
        view["values"] = values.of(view["instance"], view["causes"])
    found += [
        _change(proposal, name, Change(Action.DELETE, (f"the replaced {old.physical_id}",)))
        for name, record in proposal.current.instances.items()
        for old in record.replaced
        if name not in proposal.changes or old.generation != proposal.changes[name].restores
    ]
    contingent = proposal.contingent_changes()
    found += [_change(proposal, name, change) | {"contingent": True} for name, change in contingent.items()]
    inner = _of_components(cloud, stack, proposal, found)
    found += [change for each in inner for change in each["changes"]]
    refusal, forgotten = proposal.refusal(stack), plan_warnings.forgotten_inputs(cloud.store, stack, proposal)
    view = {
        "changes": found,
        "refusal": str(refusal) if refusal else proposal.restriction,
        "warnings": [
            *forgotten.values(),
            *plan_warnings.all_of(cloud.store, stack, proposal),
            *(line for each in inner for line in each["warnings"]),
        ],
        "file_warnings": proposal.current.definition.warnings if proposal.sources else (),
        "forgotten_inputs": list(forgotten),
        "deletes": [name for name, each in changing.items() if each.action is Action.DELETE and proposal.loses(name)],
    }
    return dict(values.redactor().reply(view | takeovers(proposal.takeovers)))


def takeovers(found: Sequence[Takeover]) -> dict[str, Any]:
    views = [
        each._asdict() | {"differences": [drift.view(each.instance, one) for one in each.differences]} for each in found
    ]
    return {"imports": views} if views else {}


def _of_components(cloud: Cloud, stack: Stack, proposal: Proposal, own: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The plans of the components' stacks, in which an instance is named COMPONENT/INSTANCE."""
    plans = []
    for name, inner in component_preview.proposals(cloud, stack, proposal).items():
        if inner is None:
            next(view for view in own if view["instance"] == name)["notes"].append(
                "what changes in its stack is not known yet"
            )
            continue
        found = plan(cloud, *inner)
        changes = [change | {"instance": f"{name}/{change['instance']}"} for change in found["changes"]]
        warnings = filter(None, [found["refusal"], *found["warnings"]])
        plans.append({"changes": changes, "warnings": [f"In {name}: {warning}" for warning in warnings]})
    return plans


def _change(proposal: Proposal, name: str, change: Change) -> dict[str, Any]:
    current, is_going = proposal.current, change.action in (Action.DELETE, Action.REPLACE)
    is_planned = change is proposal.changes.get(name)  # false for a contingent change, or a replaced resource's delete
    at_risk = proposal.at_risk(name, change)
    inside = current.contents(name) & current.definition.instances.keys() if change.restarts else ()
    restarted = sorted(inner for inner in inside if is_on_server(current.definition, inner))
    billed = [] if change.action in (Action.KEEP, Action.DELETE) else list(proposal.node_of(name).billed)
    on_new = list(proposal.node_of(name).notes) if change.action in (Action.CREATE, Action.REPLACE) else []
    notes = {
        "this release corrects a value that the stack was made with": is_planned and proposal.is_corrected(name),
        "imported": is_planned and any(each.instance == name for each in proposal.takeovers),
        "the old one goes first": change.old_goes_first,
        "it goes first, and a rollback cannot bring back its data": is_planned
        and proposal.is_displaced(name)
        and proposal.loses(name),
        "retained": is_going and proposal.is_retained(name),
        "stops and starts the machine" + f", with {some_of(restarted, 5)}" * bool(restarted): change.restarts,
        "reinstalled if that fails" + f", with {some_of(at_risk[1:], 5)}" * (len(at_risk) > 1): at_risk,
        "protection would stop the update here": is_planned and proposal.is_protected(name, current.protection),
        "skip_reinstall drops this change for good": change.action is Action.KEEP and proposal.skips_reinstalls,
        "left behind until an update": change.action is Action.KEEP and not proposal.skips_reinstalls,
    }
    return {
        "instance": name,
        "type": proposal.node_of(name).type,
        "change": change.action,
        "causes": change.causes,
        "values": [],
        "certain": change.is_certain,
        "notes": [note for note, holds in notes.items() if holds] + billed + on_new,
        "destructive": False,
        "contingent": False,
    }
