"""The proposal of a workflow that only runs operations: what its uninstall, rollback or delete operation loses."""

from stackstep.engine.changes.decide import Terms, decide
from stackstep.engine.changes.proposal import Proposal
from stackstep.engine.cloud import Cloud
from stackstep.engine.evaluation.scope import Scope
from stackstep.engine.stacks import loading
from stackstep.model.lifecycle import Action, Change
from stackstep.model.run import Request
from stackstep.model.stack import Stack
from stackstep.workflows import registry, removals


def propose(cloud: Cloud, stack: Stack, request: Request) -> Proposal:
    current = loading.current_stack(cloud, stack)
    if lets_go := registry.workflow_of(request).lets_go:
        going = lets_go(current.definition, current.instances, registry.selected(request, current.definition))
        kept = {name: Change(Action.DELETE, kept="Retain") for name in current.definition.instances if name in going}
        return Proposal(stack, request, current, kept, deletes_replaced=False)
    scope, terms = Scope(cloud, stack, current.instances), Terms(current.guard)
    removal = removals.of(request, current)

    def deletes(names: list[str]) -> dict[str, Change]:
        return {name: decide(scope, current.instances[name], Change(Action.DELETE), terms) for name in names}

    selected = registry.selected(request, current.definition) | set(current.leftovers)
    return Proposal(
        stack,
        request,
        current,
        deletes(removal.certain),
        if_failed=lambda: deletes(removal.if_failed),
        is_named=lambda name, change: change.is_certain and name in selected,
        deletes_replaced=removal.is_whole,
    )
