"""The S3 bucket."""

import functools
from typing import TypeVar

import msgspec
from botocore.exceptions import ClientError

from stackstep.aws.clients import client, code_of
from stackstep.model.errors import TooLarge

UPLOADS = "uploads/"
T = TypeVar("T")


class MissingObject(Exception):
    """An object is gone, as it is once its stack is being removed."""


def stack_prefix(stack_id: str) -> str:
    return f"stacks/{stack_id}/"


class Bucket:
    def __init__(self, name: str) -> None:
        self.name = name
        self._decoded = functools.lru_cache(maxsize=32)(self._decode)

    def get(self, key: str, limit: int | None = None) -> bytes:
        try:
            reply = client("s3").get_object(Bucket=self.name, Key=key)
        except ClientError as error:
            if code_of(error) == "NoSuchKey":
                raise MissingObject(key) from None
            raise
        with reply["Body"] as body:
            if limit and reply["ContentLength"] > limit:
                raise TooLarge(f"s3://{self.name}/{key} is larger than {limit:,} bytes.")
            return bytes(body.read())

    def put(self, key: str, body: bytes) -> None:
        client("s3").put_object(Bucket=self.name, Key=key, Body=body)

    def put_once(self, key: str, value: object) -> None:
        """Store a value as JSON unless the key is taken. Of several writers, all then load the first one's."""
        try:
            client("s3").put_object(Bucket=self.name, Key=key, Body=msgspec.json.encode(value), IfNoneMatch="*")
        except ClientError as error:
            if code_of(error) != "PreconditionFailed":
                raise

    def load(self, key: str, kind: type[T]) -> T:
        """What `put_once` stored. It never changes, so a warm function keeps it: do not modify it."""
        value: T = self._decoded(key, kind)  # type: ignore[arg-type]
        return value

    def delete_page(self, prefix: str) -> bool:
        """Delete some of the objects under a prefix, and say whether any may remain."""
        page = client("s3").list_objects_v2(Bucket=self.name, Prefix=prefix)
        keys = [{"Key": found["Key"]} for found in page.get("Contents", ())]
        if not keys:
            return False
        reply = client("s3").delete_objects(Bucket=self.name, Delete={"Objects": keys, "Quiet": True})
        if errors := reply.get("Errors"):
            raise OSError(f"S3 did not delete {errors[0]['Key']}: {errors[0]['Code']}")
        return bool(page.get("IsTruncated"))

    def _decode(self, key: str, kind: type[T]) -> T:
        return msgspec.json.decode(self.get(key), type=kind)
