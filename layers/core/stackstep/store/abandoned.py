"""What abandoned stacks have left in AWS. It outlives the stack, so that a broken connection loses no id."""

import contextlib
from collections.abc import Iterable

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


class AbandonedStore:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    def get(self, name_or_id: str) -> Inventory | None:
        """A name gives the last stack that was abandoned under it."""
        with contextlib.suppress(MissingObject):
            return msgspec.json.decode(self._bucket.get(_PREFIX + name_or_id), type=Inventory)
        return None

    def add(self, stack: Stack, more: Iterable[Left]) -> Inventory:
        """Nothing is ever taken out, since a repeated run finds that the records have lost their ids."""
        earlier = self.get(stack.id)
        resources = earlier.resources if earlier else []
        known = {each.physical_id for each in resources}
        inventory = Inventory(
            stack.name, stack.id, resources + [each for each in more if each.physical_id not in known]
        )
        for key in (stack.id, stack.name):
            self._bucket.put(_PREFIX + key, msgspec.json.encode(inventory))
        return inventory
