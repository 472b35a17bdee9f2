"""moto's S3, with every object kept on disk."""

from typing import Any

from moto.s3.models import S3Backend, s3_backends

from stackstep_local.disk import Disk
from stackstep_local.home import ACCOUNT
from stackstep_local.moto_patches.apps import MotoApp

APP = MotoApp("s3")
_put_object, _delete_object = S3Backend.put_object, S3Backend.delete_object


def install(disk: Disk) -> None:
    # Copies, multipart uploads and batch deletes all end in these two.
    def put_object(backend: Any, bucket_name: str, key_name: str, *args: Any, **kwargs: Any) -> Any:
        stored = _put_object(backend, bucket_name, key_name, *args, **kwargs)
        disk.write([("REPLACE INTO objects VALUES (?, ?, ?)", (bucket_name, key_name, stored.value))])
        return stored

    def delete_object(backend: Any, bucket_name: str, key_name: str, *args: Any, **kwargs: Any) -> Any:
        disk.write([("DELETE FROM objects WHERE bucket = ? AND key = ?", (bucket_name, key_name))])
        return _delete_object(backend, bucket_name, key_name, *args, **kwargs)

    S3Backend.put_object = put_object  # type: ignore[method-assign,assignment]
    S3Backend.delete_object = delete_object  # type: ignore[method-assign,assignment]


def restore(disk: Disk, bucket: str) -> None:
    for key, body in disk.read("SELECT key, body FROM objects WHERE bucket = ?", [bucket]):
        _put_object(s3_backends[ACCOUNT]["aws"], bucket, key, body)


def put(bucket: str, key: str, body: bytes) -> None:
    with APP.lock:
        s3_backends[ACCOUNT]["aws"].put_object(bucket, key, body)
