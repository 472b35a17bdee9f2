"""What abandoned stacks have left in AWS. It outlives the stack, so that a broken connection loses no id."""

import contextlib
from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Struct

from stackstep.model.stack import Stack
from stackstep.store.bucket import Bucket, MissingObject

_PREFIX = "abandoned/"
"""The bucket's lifecycle rule deletes what is here after DAYS."""
DAYS = 30


class Left(Struct, frozen=True):
    instance: str
    """One in a component's stack is named COMPONENT/INSTANCE."""
    type: str
    physical_id: str
    note: str = ""


class Inventory(Struct, frozen=True):
    name: str
    id: str
    resources: list[Left]
    components: dict[str, str]
    """By stack id, the instance of each component. What it finds at its own end is added from there."""


class AbandonedStore:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    def get(self, name_or_id: str) -> Inventory | None:
        """A name gives the last stack that was abandoned under it."""
        with contextlib.suppress(MissingObject):
            return msgspec.json.decode(self._bucket.get(_PREFIX + name_or_id), type=Inventory)
        return None

    def add(self, stack: Stack, more: Iterable[Left], components: Mapping[str, str] | None = None) -> None:
        """Nothing is ever taken out, since a repeated run finds that the records have lost their ids."""
        earlier = self.get(stack.id)
        base = earlier or Inventory(stack.name, stack.id, [], {})
        known = {each.physical_id for each in base.resources}
        new = [each for each in dict.fromkeys(more) if each.physical_id not in known]
        inventory = Inventory(stack.name, stack.id, [*base.resources, *new], {**base.components, **(components or {})})
        if inventory != earlier:  # so that a late duplicate overwrites nothing
            for key in (stack.name, stack.id):
                self._bucket.put(_PREFIX + key, msgspec.json.encode(inventory))
