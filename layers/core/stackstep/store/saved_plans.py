"""Requests that were planned, and wait to be applied. They hold hidden inputs, so they stay in the bucket."""

import contextlib
from typing import Any

import msgspec
from msgspec import Struct

from stackstep.store.bucket import Bucket, MissingObject

_PREFIX = "saved-plans/"
"""The bucket's lifecycle rule deletes what is here after DAYS."""
DAYS = 30


class SavedPlan(Struct, frozen=True, omit_defaults=True):
    stack: str
    """The id of the stack to update, or nothing for a new one."""
    digest: str
    body: dict[str, Any]
    revision: int = 0
    is_patch: bool = False
    folder: bytes | None = None
    """What the body's `upload` named, which is itself kept for only a day."""


class SavedPlanStore:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    def put(self, plan_id: str, plan: SavedPlan) -> None:
        self._bucket.put(_PREFIX + plan_id, msgspec.json.encode(plan))

    def get(self, plan_id: str) -> SavedPlan | None:
        with contextlib.suppress(MissingObject):
            return msgspec.json.decode(self._bucket.get(_PREFIX + plan_id), type=SavedPlan)
        return None

    def remove(self, plan_id: str) -> None:
        self._bucket.delete(_PREFIX + plan_id)
