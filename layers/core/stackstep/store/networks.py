"""The entries of the deployment's topology. They share one partition, so that one query reads them all."""

import functools
import time
from collections.abc import Callable
from typing import Any, TypeVar

from stackstep.aws import shared_reads
from stackstep.model.records import Record
from stackstep.model.topology import AnyEntry, Entry, Topology
from stackstep.store.base import Store
from stackstep.store.table import Key

_PARTITION = "networks"
E = TypeVar("E", bound=Entry)


class _SpareRequest(Record):
    at: float = 0
    is_closed: bool = False
    """Whether the machine has been deleted."""


class NetworkStore(Store):
    def read(self) -> Topology:
        return Topology(self.entries())

    def entries(self) -> list[Entry]:
        return list(self._by_sort_key().values())

    def _by_sort_key(self) -> dict[str, Entry]:
        kinds: Any = AnyEntry
        return shared_reads.until_next_call(_PARTITION, lambda: dict(self._table.query(_PARTITION, kinds)))

    def get(self, kind: type[E], entry_id: str) -> E | None:
        key = _key(kind, entry_id)
        if not shared_reads.was_read(_PARTITION):
            return self._table.get(key, kind)
        # An invocation that has needed the whole topology is about to need it again.
        found = self._by_sort_key().get(key.sort)
        return found.copy() if isinstance(found, kind) else None

    def put(self, entry: Entry) -> None:
        shared_reads.note_change()
        self._table.put(_key(type(entry), entry.id), entry)

    def add(self, entry: Entry) -> None:
        """Write an entry, unless there is one with its id."""
        shared_reads.note_change()
        self._table.save(_key(type(entry), entry.id), entry)

    def change(self, entry: E, change: Callable[[E], None]) -> None:
        """Change an entry that others write too. One that has been deleted stays so."""

        def apply(latest: E) -> bool:
            change(latest)
            return True

        shared_reads.note_change()
        self._table.mutate(_key(type(entry), entry.id), type(entry), apply, entry)

    def delete(self, kind: type[Entry], entry_id: str) -> None:
        shared_reads.note_change()
        self._table.delete(_key(kind, entry_id))

    def delete_unchanged(self, entry: Entry) -> None:
        """Delete an entry, unless someone has written it since it was read."""
        shared_reads.note_change()
        self._table.delete(_key(type(entry), entry.id), entry.version)

    def note_spare_request(self, machine_id: str) -> bool:
        """Note that EC2 is being asked for the address that a machine goes out by. It is no part of the topology.

        False if the machine has been deleted, and so nobody would release the address.
        """

        def note(request: _SpareRequest) -> None:
            if not request.is_closed:
                request.at = time.time()

        return not self._change_spare_request(machine_id, note).is_closed

    def spare_requested_at(self, machine_id: str) -> float:
        request = self._table.get(_spare_key(machine_id), _SpareRequest)
        return request.at if request else 0

    def close_spare_requests(self, machine_id: str) -> float:
        """Refuse any later request, and give the time of the last."""

        def close(request: _SpareRequest) -> None:
            request.is_closed = True

        return self._change_spare_request(machine_id, close).at

    def forget_spare_request(self, machine_id: str) -> None:
        def forget(request: _SpareRequest) -> None:
            request.at = 0

        self._change_spare_request(machine_id, forget)

    def _change_spare_request(self, machine_id: str, change: Callable[[_SpareRequest], None]) -> _SpareRequest:
        return self._table.upsert(_spare_key(machine_id), _SpareRequest, change, expiring=True)

    def snapshot(self) -> "NetworkStore":
        return _Snapshot(self._table, self._bucket)


class _Snapshot(NetworkStore):
    """Reads the topology once, for callers that change nothing."""

    def read(self) -> Topology:
        return self._topology

    def get(self, kind: type[E], entry_id: str) -> E | None:
        found = self._entries.get(_key(kind, entry_id))
        return found if isinstance(found, kind) else None

    @functools.cached_property
    def _entries(self) -> dict[Key, Entry]:
        return {_key(type(entry), entry.id): entry for entry in self.entries()}

    @functools.cached_property
    def _topology(self) -> Topology:
        return Topology(self._entries.values())


def _key(kind: type[Entry], entry_id: str) -> Key:
    return Key(_PARTITION, f"{kind.__name__}/{entry_id}")


def _spare_key(machine_id: str) -> Key:
    return Key(f"spare#{machine_id}", "request")
