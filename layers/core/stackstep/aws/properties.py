"""Runtime properties, an item for each key, so that writers of different keys never meet."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import UNSET

from stackstep.aws.bucket import Bucket
from stackstep.aws.table import Key, Table, Write
from stackstep.model.jobs import Change
from stackstep.model.records import Record

MAX_KEY_BYTES = 200


class _Stored(Record, omit_defaults=True):
    value: Any = None
    object: str = ""
    """The S3 key of a large value, which is there in a list of its own."""


class Entry(NamedTuple):
    key: str
    value: Any
    version: str


class PropertyStore:
    def __init__(self, table: Table, bucket: Bucket) -> None:
        self._table = table
        self._bucket = bucket

    def get(self, stack_id: str, instance_ids: Sequence[str], key: str) -> dict[str, Entry]:
        """One key of several instances, for those that have it."""
        if len(key.encode(errors="replace")) > MAX_KEY_BYTES:
            return {}
        keys = {_key(stack_id, instance_id, key): instance_id for instance_id in instance_ids}
        return {keys[at]: self._entry(key, stored) for at, stored in self._table.get_many(list(keys), _Stored).items()}

    def of(self, stack_id: str, instance_id: str, after: str | None, page_size: int | None = None) -> Iterator[Entry]:
        prefix = f"{instance_id}/"
        start = "" if after is None else prefix + after
        for sort, stored in self._table.query(
            _partition(stack_id), _Stored, prefix=prefix, after=start, page_size=page_size
        ):
            yield self._entry(sort.removeprefix(prefix), stored)

    def all(self, stack_id: str) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for sort, stored in self._table.query(_partition(stack_id), _Stored):
            instance_id, _, key = sort.partition("/")
            found.setdefault(instance_id, {})[key] = self._entry(key, stored).value
        return found

    def write_for(self, stack_id: str, change: Change) -> Write:
        """A change as part of a transaction. A large value is in S3 by the time that this returns."""
        key = _key(stack_id, change.instance, change.key)
        if change.value is UNSET:
            return Write(key, None, change.version)
        aside = self._bucket.set_aside(stack_id, [change.value])
        return Write(key, _Stored(object=aside) if aside else _Stored(change.value), change.version)

    def remove_all(self, stack_id: str, instance_id: str) -> None:
        while self._table.delete_page(_partition(stack_id), f"{instance_id}/"):
            pass

    def purge_page(self, stack_id: str) -> bool:
        return self._table.delete_page(_partition(stack_id))

    def _entry(self, key: str, stored: _Stored) -> Entry:
        return Entry(key, self._bucket.load(stored.object, list)[0] if stored.object else stored.value, stored.version)


def _partition(stack_id: str) -> str:
    return f"properties#{stack_id}"


def _key(stack_id: str, instance_id: str, key: str) -> Key:
    return Key(_partition(stack_id), f"{instance_id}/{key}")
