"""Plans the workflow forget, which lets go of what an instance holds and leaves it in AWS."""

from stackstep.model import expressions
from stackstep.model.definition import IMPORTABLE_TYPES, LINK_TYPES, Definition, Placement
from stackstep.model.errors import Conflict, InvalidInput, some_of
from stackstep.model.lifecycle import FORGET, State
from stackstep.model.plan import Announce, Plan, RunOperation, Task
from stackstep.workflows.lifecycle import Instances, Parameters
from stackstep.workflows.ordering import arrange
from stackstep.workflows.selection import FILTERS, select

_STEPS = (RunOperation(FORGET), Announce(closing="Forgot node instance", leave=State.UNINITIALIZED))


def plan_forget(definition: Definition, instances: Instances, parameters: Parameters) -> Plan:
    """Attachments and the like are forgotten with it, or a later uninstall would undo them."""
    going = _with_links(definition, instances, select(definition, parameters))
    return arrange(definition.prerequisites, lambda name: Task(_STEPS, action="DELETE") if name in going else Task())


def left_behind(definition: Definition, instances: Instances, selected: set[str]) -> str:
    """A warning if what is forgotten uses something that the stack may still delete."""
    going = _with_links(definition, instances, selected)
    named = {each for name in going for each in _named_by(definition, definition.instances[name])} - going
    kinds = (*IMPORTABLE_TYPES, *definition.aws_types)
    used = [
        name
        for name in sorted(named & definition.instances.keys())
        if definition.node_of(name).builtin in kinds and not definition.node_of(name).external_id
        if instances[name].exists
    ]
    fate = "`down` releases an address even while it is in use, and fails on the others. Forget what is to be kept."
    return f"It uses {some_of(used, 5)}, which the stack still owns. {fate}" if used else ""


def _with_links(definition: Definition, instances: Instances, selected: set[str]) -> set[str]:
    chosen = {name for name in selected if instances[name].exists}
    links = {
        name
        for name, placement in definition.instances.items()
        if definition.node_of(name).builtin in LINK_TYPES and instances[name].exists
        if not chosen.isdisjoint(_named_by(definition, placement))
    }
    return chosen | links


def require_forgettable(definition: Definition, instances: Instances, parameters: Parameters) -> None:
    if not any(parameters[name] for name in FILTERS):
        raise InvalidInput("Say what to forget, with node_ids or node_instance_ids.")
    chosen = sorted(select(definition, parameters))
    for name in chosen:
        node = definition.node_of(name)
        if node.external_id:
            raise InvalidInput(f"{name} is external, so the stack never deletes it.")
        if node.builtin not in (*IMPORTABLE_TYPES, *definition.aws_types):
            raise InvalidInput(
                f"{name} is {node.type}. What can be forgotten is a server, a volume, a floating address, a security"
                " group, a network, or an AWS:: resource. To keep anything else, give it the deletion policy Retain."
            )
        if instances[name].exists and instances[name].state is not State.STARTED:
            raise Conflict(f"{name} is {instances[name].state}. Finish or roll back its install first.")
    if not any(instances[name].exists for name in chosen):
        raise Conflict(f"{some_of(chosen, 5)} is not installed, so there is nothing to forget.")


def _named_by(definition: Definition, placement: Placement) -> set[str]:
    """The instances that it refers to: those that it waits for, and those inside nested templates."""
    nodes = set(expressions.nodes_in(definition.nodes[placement.node].properties))
    return {name for name in placement.prerequisites if definition.instances[name].node in nodes} | nodes
