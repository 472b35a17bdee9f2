"""How long to go on trying after EC2 refuses a call. EC2 is eventually consistent, so some refusals pass."""

from collections.abc import Iterator

from stackstep.aws.ec2 import Refused
from stackstep.model.errors import StackstepError
from stackstep.model.instance import Instance
from stackstep.model.references import read_by
from stackstep.resources.base import Context

VISIBLE_WITHIN_SECONDS = 60
_PATIENCE_SECONDS = 600
_BRIEF_SECONDS = 10
_OFTEN_NEW = ("InvalidGroup", "InvalidSecurityGroup", "InvalidNetworkInterface", "InvalidSubnet", "InvalidKeyPair")
"""What a user may have made just before the stack. Waiting long for these would make a misspelt name slow to fail."""
_PASSING = (
    *("DependencyViolation", "InvalidNetworkInterface.InUse", "InvalidIPAddress.InUse", "VolumeInUse"),
    *("IncorrectState", "IncorrectInstanceState", "Resource.AlreadyAssociated"),
    *("InvalidPlacementGroup.InUse", "ResourceInUse"),
)
"""Refusals that end by themselves, as when a terminated machine lets go of its interface."""


class NotYet(StackstepError):
    """Something that an operation needs is on its way. The operation is tried again, and in the end fails with this."""


def used_by(context: Context) -> Iterator[Instance]:
    """The instances that its properties refer to."""
    definition = context.definition
    for node in read_by(context.node.properties, definition.nodes):
        yield from (context.look_up(each.id) for each in definition.instances_by_node[node.name])


def patience(context: Context, refusal: Refused | NotYet) -> float:
    """How long to go on, in seconds."""
    if isinstance(refusal, NotYet) or refusal.code in _PASSING:
        return _PATIENCE_SECONDS
    if "invalid iam instance profile" in str(refusal).lower():
        return VISIBLE_WITHIN_SECONDS
    if not refusal.code.endswith("NotFound"):
        return 0
    recently = context.started_at - VISIBLE_WITHIN_SECONDS * 5
    is_new = context.instance.holds_resource or any(record.meta.born[1] > recently for record in used_by(context))
    if is_new:
        return VISIBLE_WITHIN_SECONDS
    return _BRIEF_SECONDS if refusal.code.startswith(_OFTEN_NEW) else 0
