"""The S3 bucket."""

import collections
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from botocore.exceptions import ClientError

from stackstep.aws.clients import client, code_of, ignoring
from stackstep.model.errors import TooLarge

UPLOADS = "uploads/"
INCOMING = "incoming/"
"""Uploads and large replies go under this prefix. Its objects expire after a day."""
_INLINE_BYTES = 2048
_URL_SECONDS = 900
_KEPT_BYTES = 32 * 1024 * 1024
"""Of JSON that `load` keeps between invocations. Decoded, it takes some seven times as much memory."""
T = TypeVar("T")


class MissingObject(Exception):
    """An object is gone, as it is once its stack is being removed."""


def stack_prefix(stack_id: str) -> str:
    return f"stacks/{stack_id}/"


def user_data_key(stack_id: str, server: str) -> str:
    return f"{stack_prefix(stack_id)}user-data/{server}"


class Bucket:
    def __init__(self, name: str) -> None:
        self.name = name
        self._decoded = functools.lru_cache(maxsize=32)(self._decode)
        self._decoded_bytes = 0
        self._written: collections.deque[tuple[str, bytes]] = collections.deque(maxlen=2)

    def get(self, key: str, limit: int | None = None) -> bytes:
        found = self.find(key, limit)
        if found is None:
            raise MissingObject(key)
        return found

    def find(self, key: str, limit: int | None = None) -> bytes | None:
        with ignoring("NoSuchKey"):
            reply = client("s3").get_object(Bucket=self.name, Key=key)
            with reply["Body"] as body:
                if limit and reply["ContentLength"] > limit:
                    raise TooLarge(f"s3://{self.name}/{key} is larger than {limit:,} bytes.")
                return bytes(body.read())
        return None

    def find_json(self, key: str, kind: type[T]) -> T | None:
        found = self.find(key)
        return None if found is None else msgspec.json.decode(found, type=kind)

    def put(self, key: str, body: bytes) -> None:
        client("s3").put_object(Bucket=self.name, Key=key, Body=body)

    def putter(self, key: str, body: bytes) -> Callable[[], object]:
        """`put`, for another thread to call. The client is made here, since boto3 cannot make two at once."""
        return functools.partial(client("s3").put_object, Bucket=self.name, Key=key, Body=body)

    def put_once(self, key: str, value: object) -> None:
        """Store a value as JSON unless the key is taken. Of several writers, all then load the first one's."""
        encoded = msgspec.json.encode(value)
        if self.put_new(key, encoded):
            self._written.append((key, encoded))  # it is usually loaded next

    def put_new(self, key: str, body: bytes) -> bool:
        """False if the key is taken, perhaps by an earlier copy of this very request."""
        for tries_left in reversed(range(5)):
            try:
                client("s3").put_object(Bucket=self.name, Key=key, Body=body, IfNoneMatch="*")
                return True
            except ClientError as error:
                if code_of(error) == "PreconditionFailed":
                    break
                if code_of(error) != "ConditionalRequestConflict" or not tries_left:  # another is writing it just now
                    raise
        return False

    def load(self, key: str, kind: type[T], migrate: Callable[[Any], Any] | None = None) -> T:
        """What `put_once` stored. It never changes, so a warm function keeps it: do not modify it."""
        value: T = self._decoded(key, kind, migrate)  # type: ignore[arg-type]
        return value

    def trim(self) -> None:
        """Forget what `load` has kept, if that is much. Call it between invocations, so that none decodes twice."""
        if self._decoded_bytes > _KEPT_BYTES:
            self._decoded.cache_clear()
            self._decoded_bytes = 0

    def pack(self, stack_id: str, value: T) -> T | str:
        """A value as a record holds it. A large one goes to S3, and its key for `load` takes its place."""
        return value if len(msgspec.json.encode(value)) <= _INLINE_BYTES else self.put_value(stack_id, value)

    def put_value(self, stack_id: str, value: object) -> str:
        """Put a value of any size in S3 and return its key, for `load`."""
        encoded = msgspec.json.encode(value)
        key = f"{stack_prefix(stack_id)}values/{hashlib.sha256(encoded).hexdigest()}"
        self.put(key, encoded)
        return key

    def url(self, action: str, key: str, **signed: object) -> str:
        """A presigned URL for one request. Use it soon: it stops working with this function's credentials."""
        request = {"Bucket": self.name, "Key": key, **signed}
        return str(client("s3").generate_presigned_url(action, request, ExpiresIn=_URL_SECONDS))

    def sizes(self, prefix: str) -> Iterator[tuple[str, int]]:
        for page in client("s3").get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix):
            yield from ((found["Key"], found["Size"]) for found in page.get("Contents", ()))

    def size_of(self, key: str) -> int | None:
        return dict(self.sizes(key)).get(key)

    def delete(self, key: str) -> None:
        client("s3").delete_object(Bucket=self.name, Key=key)

    def delete_page(self, prefix: str) -> bool:
        """Delete some of the objects under a prefix, and say whether any may remain."""
        page = client("s3").list_objects_v2(Bucket=self.name, Prefix=prefix)
        keys = [found["Key"] for found in page.get("Contents", ())]
        if keys:
            self.delete_many(keys)
        return bool(page.get("IsTruncated"))

    def delete_many(self, keys: Sequence[str]) -> None:
        """S3 takes up to 1,000 at once."""
        objects = [{"Key": key} for key in keys]
        reply = client("s3").delete_objects(Bucket=self.name, Delete={"Objects": objects, "Quiet": True})
        if errors := reply.get("Errors"):
            raise OSError(f"S3 did not delete {errors[0]['Key']}: {errors[0]['Code']}")

    def _decode(self, key: str, kind: type[T], migrate: Callable[[Any], Any] | None) -> T:
        stored = dict(self._written).get(key) or self.get(key)
        self._decoded_bytes += len(stored)
        try:
            return msgspec.json.decode(stored, type=kind)
        except msgspec.ValidationError:
            if migrate is None:
                raise
            return msgspec.convert(migrate(msgspec.json.decode(stored)), kind)
