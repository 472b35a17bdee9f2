"""Changing a node's instances a few at a time, so that the others go on serving.

Updates in place take turns within Converge. A reinstall spans Release and Converge, so each batch of those is a lap.
"""

from collections import Counter
from collections.abc import Collection, Mapping

from stackstep.model import graph
from stackstep.model.definition import Definition
from stackstep.model.lifecycle import State
from stackstep.model.schema import Property
from stackstep.workflows.current_stack import CurrentStack
from stackstep.workflows.lifecycle import Parameters

PARAMETERS = {
    "max_batch_size": Property("integer", minimum=1),
    "pause_time": Property("number", default=0, minimum=0, maximum=43200),
}


def held_back(current: CurrentStack, reinstalls: Collection[str], parameters: Parameters) -> set[str]:
    """Those to be reinstalled that wait for a later lap: behind a full batch, or behind a prerequisite that waits."""
    size, definition = parameters.get("max_batch_size"), current.definition
    if not size:
        return set()
    installed = {
        name for name in reinstalls if name in definition.instances and current.instances[name].state is State.STARTED
    }
    taken = Counter(
        definition.instances[name].node for name in {*reinstalls} - installed if name in definition.instances
    )
    held, waiting = set[str](), set[str]()
    for node in graph.in_order(
        {name: [link.target for link in each.relationships] for name, each in definition.nodes.items()}
    ):
        for name in (each.id for each in definition.instances_by_node[node]):
            is_behind = not waiting.isdisjoint(definition.prerequisites[name])
            container = definition.container_of(name)
            if name in installed and container in reinstalls:  # it goes with its container
                held |= {name} if container in held else set()
            elif name in installed and (is_behind or taken[node] >= size):
                held.add(name)
            elif name in installed:
                taken[node] += 1
            waiting |= {name} if is_behind or name in held else set()
    return held


def turns(definition: Definition, existing: Collection[str], parameters: Parameters) -> Mapping[str, list[str]]:
    """For each existing instance beyond its node's first batch, the batch before its own."""
    size, found = parameters.get("max_batch_size") or 0, dict[str, list[str]]()
    for placements in definition.instances_by_node.values() if size else ():
        names = [each.id for each in placements if each.id in existing]
        for start in range(size, len(names), size):
            found |= dict.fromkeys(names[start : start + size], names[start - size : start])
    return found
