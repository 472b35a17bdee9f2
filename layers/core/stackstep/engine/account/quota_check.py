"""Checks a plan against the account's quotas. Only a sure shortfall refuses it. Any doubt is a warning."""

import dataclasses
from collections.abc import Iterator, Sequence

from stackstep.aws import quotas
from stackstep.aws.clients import region
from stackstep.engine.account.findings import CALL_FAILED
from stackstep.engine.account.peaks import Peaks
from stackstep.engine.changes.imports import Takeover
from stackstep.engine.changes.proposal import Proposal
from stackstep.engine.cloud import Cloud
from stackstep.model import time_limit
from stackstep.model.definition import Definition
from stackstep.model.errors import Conflict
from stackstep.model.instance import Instance
from stackstep.model.lifecycle import Action, Change
from stackstep.model.plan import Phase
from stackstep.model.run import Request
from stackstep.model.stack import Stack
from stackstep.resources.ec2.quotas import group_rules, objects, peerings
from stackstep.resources.ec2.quotas.planned import Need, Planned
from stackstep.resources.ec2.quotas.usage import Usage
from stackstep.workflows import registry
from stackstep.workflows.current_stack import CurrentStack


def of_new_stack(
    cloud: Cloud, stack: Stack, definition: Definition, request: Request, takeovers: Sequence[Takeover] = ()
) -> Sequence[str]:
    """Raises if the account has no room for it, and otherwise gives the warnings."""
    if registry.workflow_of(request).phase is not Phase.INSTALL:
        return ()
    own = [name for name in definition.instances if objects.is_of_interest(definition.node_of(name))]
    current = CurrentStack(definition, {name: Instance.new(stack, definition, name) for name in own})
    changes = dict.fromkeys(own, Change(Action.CREATE))
    found = checked(cloud, Proposal(stack, request, current, changes, takeovers=takeovers))
    if found.objection:
        raise Conflict(found.objection)
    return found.warnings


def checked(cloud: Cloud, proposal: Proposal) -> Proposal:
    """The proposal, with an objection or warnings if the quotas call for them."""
    if proposal.objection:
        return proposal
    usage, reader = Usage(), quotas.Reader()
    refusals, warnings = [], []
    try:
        for need in _most_pressing(_needs(cloud, proposal, usage)):
            time_limit.check()
            try:
                limit = reader.limit(need.quota)
            except quotas.Unreadable as cause:
                warnings.append(f"Not every quota was checked: {cause}.")
                continue
            used = need.held if need.holder else usage.of(need.quota)
            if need.least > 0 and used + need.least > limit.value and limit.is_applied:
                refusals.append(_shortfall(need, limit, used, is_sure=True))
            elif used + need.most > limit.value:
                warnings.append(_shortfall(need, limit, used, is_sure=False))
    except CALL_FAILED as error:
        warnings.append(f"Not every quota was checked: {str(error).rstrip('.')}.")
    if refusals:
        refusals = _with_hint(proposal, refusals)
    return dataclasses.replace(proposal, objection="\n".join(refusals), warnings=tuple(dict.fromkeys(warnings)))


def _needs(cloud: Cloud, proposal: Proposal, usage: Usage) -> Iterator[Need]:
    imported = proposal.request.imports | {each.instance: each.id for each in proposal.takeovers}
    ids = {name: each.physical_id for name, each in proposal.current.instances.items() if each.physical_id}
    changes = proposal.changes | dict.fromkeys(imported, Change(Action.KEEP))
    planned = Planned(cloud.store, proposal.stack.name, proposal.current.definition, changes, ids | imported)
    peaks = Peaks(cloud, proposal, objects.Amounts(cloud.store, usage), imported)
    found = {each.quota: each for each in peaks.needs()}
    addresses = found.get(quotas.ADDRESSES, Need(quotas.ADDRESSES, 0, 0))
    found[quotas.ADDRESSES] = addresses._replace(most=addresses.most + objects.addresses_to_go_out(planned))
    yield from found.values()
    yield from group_rules.needs(planned)
    yield from peerings.needs(planned)


def _most_pressing(needs: Iterator[Need]) -> list[Need]:
    """For each quota, the holder that is sure to need the most of it, and the one that may."""
    by_quota: dict[quotas.Quota, list[Need]] = {}
    for need in needs:
        if max(need.least, need.most) > 0:
            by_quota.setdefault(need.quota, []).append(need._replace(most=max(need.least, need.most)))
    found = []
    for own in by_quota.values():
        found.append(max(own, key=lambda need: (need.least > 0, need.held + need.least)))
        found.append(max(own, key=lambda need: need.held + need.most))
    return list(dict.fromkeys(found))


def _shortfall(need: Need, limit: quotas.Limit, used: int, *, is_sure: bool) -> str:
    more, verb = (need.least, "needs") if is_sure or need.least == need.most else (need.most, "may need")
    quota = f"{'the quota' if limit.is_applied else 'the default quota'} in {region()} is {limit.value:,}"
    if need.holder:
        state = f"The number of {need.quota.unit} {verb} to reach {used + more:,} for {need.holder}, and {quota}."
    else:
        state = f"This {verb} {more:,} more of the account's {need.quota.unit}. It uses {used:,}, and {quota}."
    return f"{state} To raise it: {need.quota.command(used + need.most)}"


def _with_hint(proposal: Proposal, refusals: list[str]) -> list[str]:
    replaced = (name for name, change in proposal.changes.items() if change.action is Action.REPLACE)
    if not any(objects.is_counted(proposal.node_of(name)) for name in replaced):
        return refusals
    return [
        *refusals,
        "What is replaced stays until its successor is ready. To need less, replace fewer at once, as with a smaller"
        " max_batch_size.",
    ]
