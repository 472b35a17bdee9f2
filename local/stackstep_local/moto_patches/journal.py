"""Durability for services with few writes: the requests that changed them are kept, and made again on a start."""

import json

from stackstep_local.disk import Disk, Statement
from stackstep_local.moto_patches.apps import MotoApp
from stackstep_local.needs import action_of
from stackstep_local.web import Request, Response

_KEPT_HEADERS = ("host", "content-type", "x-amz-target")


def keep(service: str, request: Request, subject: str = "", seed: str = "") -> Statement:
    headers = json.dumps({name: request.headers[name] for name in _KEPT_HEADERS if name in request.headers})
    return "INSERT INTO requests VALUES (NULL, ?, ?, ?, ?, ?)", (service, subject, seed, headers, request.body)


def forget(service: str, subject: str) -> Statement:
    return "DELETE FROM requests WHERE service = ? AND subject = ?", (service, subject)


def kept(disk: Disk, service: str) -> list[tuple[Request, str]]:
    """Each request with its seed, oldest first."""
    rows = disk.read("SELECT headers, body, seed FROM requests WHERE service = ? ORDER BY position", [service])
    return [(Request("POST", "/", "", json.loads(headers), body), seed) for headers, body, seed in rows]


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
        with self._app.lock:
            response = self._app(request)
            if response.status == 200 and action in ("PutParameter", "DeleteParameter", "DeleteParameters"):
                names = parameters.get("Names") or [parameters["Name"]]
                latest = [keep("ssm", request, names[0])] if action == "PutParameter" else []
                self._disk.write([*(forget("ssm", name) for name in names), *latest])
        return response
