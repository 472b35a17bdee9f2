"""Instances' records."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from stackstep.aws.bucket import Bucket, stack_prefix
from stackstep.aws.table import Key, Table
from stackstep.model.records import Instance

_INLINE_BYTES = 2048


class InstanceStore:
    def __init__(self, table: Table, bucket: Bucket) -> None:
        self._table = table
        self._bucket = bucket

    def get(self, stack_id: str, instance_id: str) -> Instance | None:
        return self._table.get(Key(_partition(stack_id), instance_id), Instance)

    def all(self, stack_id: str) -> dict[str, Instance]:
        return dict(self._table.query(_partition(stack_id), Instance))

    def add(self, stack_id: str, instances: Sequence[Instance]) -> None:
        """Store a batch whole. If it is there already, it is left as it is."""
        self._table.save_together([(Key(_partition(stack_id), instance.id), instance) for instance in instances])

    def mutate(self, stack_id: str, instance: Instance, change: Callable[[Instance], bool]) -> Instance | None:
        return self._table.mutate(Key(_partition(stack_id), instance.id), Instance, change, known=instance)

    def attributes(self, instance: Instance) -> dict[str, Any]:
        stored = instance.attributes
        return self._bucket.load(stored, dict) if isinstance(stored, str) else stored

    def pack(self, stack_id: str, attributes: dict[str, Any]) -> dict[str, Any] | str:
        """Attributes in the form that a record holds them: large ones go to S3, so that the item stays small."""
        encoded = msgspec.json.encode(attributes)
        if len(encoded) <= _INLINE_BYTES:
            return attributes
        key = f"{stack_prefix(stack_id)}values/{hashlib.sha256(encoded).hexdigest()}"
        self._bucket.put(key, encoded)
        return key

    def purge_page(self, stack_id: str) -> bool:
        return self._table.delete_page(_partition(stack_id))


def _partition(stack_id: str) -> str:
    return f"instances#{stack_id}"
