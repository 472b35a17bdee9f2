"""Counts what AWS would bill, for benchmarks and for tests of how cost grows."""

import collections
import threading

from stackstep_local.web import Request, Response

_WRITES = ("PutItem", "UpdateItem", "DeleteItem", "BatchWriteItem", "TransactWriteItems", "PutObject")


class Meter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: collections.Counter[str] = collections.Counter()

    def count(self, what: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[what] += amount

    def count_call(self, identity: str, service: str, action: str, request: Request) -> None:
        caller = identity.rpartition("-")[2].removesuffix("role")
        self.count(f"calls {caller} {service}:{action}")
        if action in _WRITES:
            self.count(f"bytes {caller} {service}:{action}", len(request.body))

    def __call__(self, request: Request) -> Response:
        """The totals since the start, for a request that is signed for the service `meter`."""
        with self._lock:
            return Response.json(200, self._counts)
