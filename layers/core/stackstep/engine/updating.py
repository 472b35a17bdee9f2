"""Giving a stack a new revision, going back to the last good one, and forgetting what is gone."""

import dataclasses
from typing import NamedTuple

from msgspec.structs import replace

from stackstep.aws.cloud import Cloud
from stackstep.engine import creation, planning, preview, revisions
from stackstep.engine.judging import Ruling
from stackstep.formats.sources import Sources, Target
from stackstep.model import text
from stackstep.model.definition import Definition, Node
from stackstep.model.errors import Conflict, InvalidInput
from stackstep.model.lifecycle import State, Verdict
from stackstep.model.plan import Phase
from stackstep.model.records import Instance, Request, Revise, Stack
from stackstep.resources import sharing
from stackstep.workflows import registry, rehearsal, scaling
from stackstep.workflows.standing import Standing

_UNSTORED = -1


class Proposal(NamedTuple):
    revision: revisions.Revision | None
    standing: Standing
    rulings: dict[str, Ruling]

    def node_of(self, instance: str) -> Node:
        is_wanted = instance in self.standing.definition.instances
        return (self.standing.definition if is_wanted else self.standing.definition_of(instance)).node_of(instance)


def propose(cloud: Cloud, stack: Stack, request: Request, sources: Sources | None = None) -> Proposal:
    """What an update or a scale would do. Nothing is stored."""
    if stack.dismantled or stack.status.startswith("SUSPEND_"):
        raise InvalidInput(f"Updating a stack when it is {stack.status} is not supported.")
    standing, parameters = planning.standing_of(cloud, stack), registry.parameters_of(request)
    previous, revision = standing.definition, None
    if request.workflow == "scale":
        previous, sources = scaling.resized(previous, parameters), revisions.sources_of(cloud, stack)
    if sources:
        references = {record.physical_id: name for name, record in standing.instances.items() if record.physical_id}
        target = Target(stack.id, stack.name, request.timeout or stack.timeout, previous, references)
        revision = revisions.compile_revision(cloud, sources, target)
        standing = _towards(stack, standing, revision.definition)
    registry.check(request, standing.definition)
    if any(operation.refusal for operation in standing.definition.operations()):
        rehearsal.refuse_the_impossible(standing, rehearsal.rehearse(Request("install"), standing, Phase.INSTALL))
    creation.check_named(cloud, standing.definition)
    return Proposal(revision, standing, preview.rulings(cloud, stack, standing, parameters))


def _towards(stack: Stack, standing: Standing, wanted: Definition) -> Standing:
    if wanted.format != stack.format:
        raise InvalidInput("A template cannot update a blueprint's stack, nor a blueprint a template's.")
    added = {name: Instance.new(stack.at(_UNSTORED), wanted, name) for name in wanted.instances}
    return dataclasses.replace(
        standing, definition=wanted, revision=_UNSTORED, instances=added | dict(standing.instances)
    )


def prepare(cloud: Cloud, stack: Stack, request: Request, sources: Sources | None = None) -> Request:
    """Store the revision that a request leads to. The stack takes it up together with the lock."""
    proposal = propose(cloud, stack, request, sources)
    for name, ruling in proposal.rulings.items() if stack.is_protected else ():
        if ruling.is_certain and is_destructive(ruling, proposal.standing.instances[name]):
            raise planning.protected(stack, f"{ruling.verdict} {name}, for {', '.join(ruling.causes)}")
    if proposal.revision is None:
        return request
    parameters = registry.parameters_of(request)
    rolls_back = request.rollback or (parameters.get("rollback_if_failed", False) and parameters["delta"] > 0)
    number = cloud.stacks.add_revision(stack, *proposal.revision)
    return replace(request, revise=Revise(stack.revision, number), rollback=rolls_back)


def is_destructive(ruling: Ruling, record: Instance) -> bool:
    return ruling.verdict in (Verdict.REPLACE, Verdict.REINSTALL) and record.state is State.STARTED


def protect(cloud: Cloud, stack: Stack, *, is_on: bool) -> None:
    def flag(latest: Stack) -> bool:
        if latest.dismantled or (is_on and (latest.run or latest.successor)):
            raise Conflict(
                f"Stack {latest.name} is {latest.status}. Protection cannot reach a workflow that has begun."
            )
        latest.is_protected = is_on
        return True

    cloud.stacks.mutate(stack, flag)


def take_up(cloud: Cloud, stack: Stack, revise: Revise) -> None:
    if stack.revision == revise.wanted:
        return
    if stack.revision not in (revise.base, stack.settled):
        raise Conflict(f"Stack {stack.name} was changed meanwhile. Try again.")
    switch(cloud, stack, revise.wanted)


def switch(cloud: Cloud, stack: Stack, revision: int) -> None:
    """Change a copy of the stack's record. The run then gives new instances theirs."""
    stack.had_scripts |= cloud.stacks.definition(stack).has_scripts
    stack.revision = revision
    definition = cloud.stacks.definition(stack)
    stack.size, stack.stored = len(definition.instances), 0
    stack.description = text.shorten(definition.description, 2000)


def forget_leftovers(cloud: Cloud, stack: Stack) -> None:
    """Delete the records of removed instances. One whose failed delete was ignored stays, for the next try."""
    definition, records = cloud.stacks.definition(stack), cloud.instances.all(stack.id)
    gone = [
        name
        for name, record in records.items()
        if name not in definition.instances and not (record.exists or record.formers)
    ]
    for name in gone if stack.had_scripts else ():
        cloud.properties.remove_all(stack.id, name)
    cloud.instances.remove(stack.id, gone)
    sharing.keep_only(cloud, stack, definition.named["get_capability"])
