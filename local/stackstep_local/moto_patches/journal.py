"""Durability for services with few writes: the requests that changed them are kept, and made again on a start."""

import json
import secrets
import threading
from collections.abc import Callable

from moto.moto_api._internal import mock_random

from stackstep_local.disk import Disk, Statement
from stackstep_local.moto_patches.apps import MotoApp
from stackstep_local.needs import action_of
from stackstep_local.sigv4 import scope_of
from stackstep_local.web import Request, Response

_SEEDING = threading.Lock()
_KEPT_HEADERS = ("host", "content-type", "x-amz-target")


def keep(service: str, request: Request, subject: str = "", seed: str = "") -> Statement:
    headers = {name: request.headers[name] for name in _KEPT_HEADERS if name in request.headers}
    if "authorization" in request.headers:  # moto reads the region from it
        region, signed_for = scope_of(request)
        headers["authorization"] = f"AWS4-HMAC-SHA256 Credential=kept/20200101/{region}/{signed_for}/aws4_request"
    headers |= {":method": request.method, ":path": request.path, ":query": request.query}
    return "INSERT INTO requests VALUES (NULL, ?, ?, ?, ?, ?)", (
        service,
        subject,
        seed,
        json.dumps(headers),
        request.body,
    )


def forget(service: str, subject: str) -> Statement:
    return "DELETE FROM requests WHERE service = ? AND subject = ?", (service, subject)


def write_ahead(
    disk: Disk, entry: Statement, change: Callable[[], Response], compact: Callable[[], list[Statement]] | None = None
) -> Response:
    """Keep a request, and only then make it, since moto cannot undo one. A request that is refused is taken out again.

    After a success, the statements of `compact` take the entry's place.
    """
    take_out = ("DELETE FROM requests WHERE position = ?", [disk.write([entry])])
    try:
        response = change()
    except Exception:
        disk.tidy([take_out])
        raise
    if response.status >= 300:
        disk.tidy([take_out])
    elif compact:
        disk.tidy([take_out, *compact()])
    return response


def kept(disk: Disk, service: str) -> list[tuple[Request, str]]:
    """Each request with its seed, oldest first."""
    rows = disk.read("SELECT headers, body, seed FROM requests WHERE service = ? ORDER BY position", [service])
    return [(_request(json.loads(headers), body), seed) for headers, body, seed in rows]


def _request(headers: dict[str, str], body: bytes) -> Request:
    return Request(headers.pop(":method", "POST"), headers.pop(":path", "/"), headers.pop(":query", ""), headers, body)


class Replayed:
    """One of moto's services as it is. It is loaded, and its changes are made again, when it is first called."""

    def __init__(self, disk: Disk, service: str) -> None:
        self._disk = disk
        self._service = service
        self._app = MotoApp(service)
        self._is_restored = False

    def restore(self) -> None:
        with _SEEDING:
            for earlier, seed in () if self._is_restored else kept(self._disk, self._service):
                self._change(earlier, seed)
            self._is_restored = True

    def __call__(self, request: Request) -> Response:
        self.restore()
        with _SEEDING:
            if request.method == "GET" or action_of(self._service, request).startswith(("Describe", "Get", "List")):
                return self._app(request)
            seed = secrets.token_hex(8)
            return write_ahead(self._disk, keep(self._service, request, seed=seed), lambda: self._change(request, seed))

    def _change(self, request: Request, seed: str) -> Response:
        """A request that is made again with its seed makes the same ids."""
        mock_random.seed(seed)
        try:
            return self._app(request)
        finally:
            mock_random.seed()


class ParameterStore:
    """Only a parameter's latest write is kept, so a deleted secret does not stay on disk."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._app = MotoApp("ssm")

    def restore(self) -> None:
        for request, _ in kept(self._disk, "ssm"):
            self._app(request)

    def __call__(self, request: Request) -> Response:
        action, parameters = action_of("ssm", request), json.loads(request.body)
        is_put = action in ("PutParameter", "ChangeResource")
        if not is_put and action not in ("DeleteParameter", "DeleteParameters"):
            return self._app(request)
        names = parameters.get("Names") or [parameters.get("Name", "")]
        entry = keep("ssm", request, names[0] if is_put else "")
        latest = [entry] if is_put else []
        with self._app.lock:
            return write_ahead(
                self._disk,
                entry,
                lambda: self._app(request),
                lambda: [*(forget("ssm", name) for name in names), *latest],
            )
