"""Each try of a request that has an id, with its reply. They are in the bucket, whose rule deletes them after a day."""

from typing import Any

import msgspec
from msgspec import Struct

from stackstep.store.base import Store
from stackstep.store.bucket import INCOMING


class Attempt(Struct, kw_only=True):
    fingerprint: str
    seed: str
    """All tries of a request derive the same ids from it."""
    stack: str
    """The id of the stack that the request names. That name may be another's by the next try."""
    worker: str
    until: float
    """Its function cannot be running after this."""
    reply: dict[str, Any] | None = None
    may_have_begun: bool = True


class AttemptStore(Store):
    def claim(self, request: str, number: int, attempt: Attempt) -> Attempt:
        """Store a try unless that number is taken, and return the one that has it."""
        key = _key(request, number)
        if self._bucket.put_new(key, msgspec.json.encode(attempt)):
            return attempt
        return self._bucket.find_json(key, Attempt) or self.claim(request, number, attempt)

    def find(self, request: str, number: int) -> Attempt | None:
        return self._bucket.find_json(_key(request, number), Attempt)

    def put(self, request: str, number: int, attempt: Attempt) -> None:
        self._bucket.put(_key(request, number), msgspec.json.encode(attempt))

    def put_event(self, request: str, number: int, event: dict[str, Any]) -> None:
        """Keep a request for the background function. It may be too large for an asynchronous invocation."""
        self._bucket.put(f"{_key(request, number)}.event", msgspec.json.encode(event))

    def take_event(self, request: str, number: int) -> dict[str, Any] | None:
        """Only the first caller gets it."""
        key = _key(request, number)
        if not self._bucket.put_new(f"{key}.taken", b""):
            return None
        event = self._bucket.find_json(f"{key}.event", dict[str, Any])
        self._bucket.delete(f"{key}.event")
        return event


def _key(request: str, number: int) -> str:
    return f"{INCOMING}requests/{request}/{number}"
