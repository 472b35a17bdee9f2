"""Counts what AWS would bill, for benchmarks and for tests of how cost grows."""

import collections
import json
import math
import threading

from stackstep_local.web import Request, Response

_WRITES = ("PutItem", "UpdateItem", "DeleteItem", "BatchWriteItem", "TransactWriteItems", "PutObject")
_INDEXED = ("listing", "label", "tags")
_Item = dict[str, dict[str, object]]


def _size(item: _Item) -> int:
    return sum(len(name) + len(str(value).encode()) for name, typed in item.items() for value in typed.values())


class Meter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: dict[str, float] = collections.defaultdict(int)

    def count(self, what: str, amount: float = 1) -> None:
        with self._lock:
            self._counts[what] += amount

    def count_call(self, identity: str, service: str, action: str, request: Request) -> None:
        caller = identity.rpartition("-")[2].removesuffix("role")
        self.count(f"calls {caller} {service}:{action}")
        if action in _WRITES:
            self.count(f"bytes {caller} {service}:{action}", len(request.body))
        elif action == "PublishBatch":
            self.count("messages sns", request.body.count(b".Id="))
        elif action == "PutEvents":
            self.count("messages events", len(json.loads(request.body)["Entries"]))

    def count_reads(self, response: Response) -> None:
        """A unit for each item of a batch, and for each 4 KB. JSON is longer than what DynamoDB measures."""
        items = response.body.count(b'"pk"') if response.body.startswith(b'{"Responses"') else 1
        self.count("read-units", max(items, math.ceil(len(response.body) / 4096)))

    def count_write(self, before: _Item | None, after: _Item | None, *, in_transaction: bool) -> None:
        """Count the write of one item. A refused write is billed too."""
        old, new = before or {}, after or {}
        units = max(1, *(math.ceil(_size(item) / 1024) for item in (old, new))) * (2 if in_transaction else 1)
        entries = [[item.get(name) for name in _INDEXED] for item in (old, new) if "listing" in item]
        self.count("write-units", units + (0 if entries[:1] == entries[1:] else len(entries)))

    def __call__(self, request: Request) -> Response:
        """The totals since the start, for a request that is signed for the service `meter`."""
        with self._lock:
            return Response.json(200, self._counts)
