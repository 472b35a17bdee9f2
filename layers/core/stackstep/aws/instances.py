"""Instances' records."""

from collections.abc import Callable, Sequence
from typing import Any

from stackstep.aws.bucket import Bucket
from stackstep.aws.table import Key, Table, Write
from stackstep.model.records import Instance


class InstanceStore:
    def __init__(self, table: Table, bucket: Bucket) -> None:
        self._table = table
        self._bucket = bucket

    def get(self, stack_id: str, instance_id: str) -> Instance | None:
        return self._table.get(Key(_partition(stack_id), instance_id), Instance)

    def get_many(self, stack_id: str, instance_ids: Sequence[str]) -> dict[str, Instance]:
        found = self._table.get_many([Key(_partition(stack_id), name) for name in instance_ids], Instance)
        return {instance.id: instance for instance in found.values()}

    def all(self, stack_id: str) -> dict[str, Instance]:
        return dict(self._table.query(_partition(stack_id), Instance))

    def add(self, stack_id: str, instances: Sequence[Instance]) -> None:
        """Store a batch whole. If it is there already, it is left as it is."""
        self._table.transact([Write(Key(_partition(stack_id), instance.id), instance, "") for instance in instances])

    def mutate(self, stack_id: str, instance: Instance, change: Callable[[Instance], bool]) -> Instance | None:
        return self._table.mutate(Key(_partition(stack_id), instance.id), Instance, change, known=instance)

    def attributes(self, instance: Instance) -> dict[str, Any]:
        stored = instance.attributes
        return self._bucket.load(stored, dict) if isinstance(stored, str) else stored

    def pack(self, stack_id: str, attributes: dict[str, Any]) -> dict[str, Any] | str:
        """Attributes in the form that a record holds them: large ones go to S3, so that the item stays small."""
        return self._bucket.set_aside(stack_id, attributes) or attributes

    def purge_page(self, stack_id: str) -> bool:
        return self._table.delete_page(_partition(stack_id))


def _partition(stack_id: str) -> str:
    return f"instances#{stack_id}"
