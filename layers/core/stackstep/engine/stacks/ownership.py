"""Which instance an object in EC2 belongs to. Its launch tag holds that instance's token."""

from collections.abc import Mapping

from stackstep.aws.ec2 import LAUNCH_TAG
from stackstep.model.instance import Instance
from stackstep.model.stack import Stack
from stackstep.store.stores import Stores

_TOKEN_LENGTH = 36
"""A part's token is that of its resource, followed by a label."""


def token_in(tags: Mapping[str, str]) -> str:
    return tags.get(LAUNCH_TAG, "")[:_TOKEN_LENGTH]


def holders_by_token(store: Stores, stack: Stack) -> dict[str, Instance]:
    """A record has its token from before the create to the delete. What it has set aside is included."""
    records = store.instances.all(stack.id).values()
    return {
        str(each.incarnation): each for record in records for each in (record, *map(record.as_it_was, record.replaced))
    }
