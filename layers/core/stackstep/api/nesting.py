"""Shows nested templates as Heat does, as stacks of their own. Inside Stackstep they are only name prefixes."""

from collections.abc import Iterable

from msgspec.structs import replace

from stackstep.model.definition import Node
from stackstep.model.instance import Callback, Instance
from stackstep.model.lifecycle import State
from stackstep.resources.heat import deployments

MAX_DEPTH = 100


def owner(instance_id: str) -> str:
    return instance_id.rpartition("/")[0]


def short_name(instance_id: str) -> str:
    return instance_id.rpartition("/")[2]


def is_within(instance_id: str, within: str, depth: int) -> bool:
    """Whether it is in that stack, or at most `depth` stacks further in."""
    prefix = f"{within}/" if within else ""
    return instance_id.startswith(prefix) and instance_id.count("/", len(prefix)) <= depth


def siblings_among(instance_id: str, others: Iterable[str]) -> list[str]:
    """The short names of the resources beside this one that are, or that contain, any of the others."""
    within, depth = owner(instance_id), instance_id.count("/")
    return list(dict.fromkeys(other.split("/")[depth] for other in others if is_within(other, within, MAX_DEPTH)))


def is_stack(node: Node) -> bool:
    """Whether Heat shows it as a nested stack."""
    return node.computed is not None or deployments.is_group(node)


def read_depth(given: str) -> int:
    return int(given) if given.isdecimal() else MAX_DEPTH


def with_inner_statuses(instances: Iterable[Instance]) -> dict[str, Instance]:
    """Give each group or nested template the status of its resources while they are busy or have failed."""
    shown = {instance.id: instance for instance in instances}
    waits = [each.progress.waiting for each in shown.values()]
    for name in {owner(each.hook.owner) for each in waits if isinstance(each, Callback) and each.hook}:
        if name in shown and shown[name].status == "INIT_COMPLETE":  # a client needs its id to clear the hook
            shown[name] = replace(shown[name], status="CREATE_IN_PROGRESS", physical_id=shown[name].uuid)
    for name in sorted(shown, key=lambda name: -name.count("/")):
        inner, outer = shown[name], shown.get(owner(name))
        if outer is None or outer.status.endswith("_FAILED") or inner.status == "INIT_COMPLETE":
            continue
        status, reason = inner.status, f"resources.{short_name(name)}: {inner.reason}"
        if not status.endswith("_FAILED"):
            reason = "state changed"
            if outer.status == "INIT_COMPLETE":
                status = "CREATE_IN_PROGRESS"
            elif status.endswith("_COMPLETE"):
                continue
            elif status.startswith(("CREATE", "DELETE")) and outer.state is State.STARTED:
                status = "UPDATE_IN_PROGRESS"
        shown[outer.id] = replace(outer, status=status, reason=reason, physical_id=outer.uuid)
    return shown
