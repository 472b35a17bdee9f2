"""The API's routes that the page may call. The server signs them, so the page never has credentials."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from stackstep_cli.client import Client
from stackstep_cli.errors import CommandError, Exit

_READ = ("instances", "instances/*", "log", "signals", "hooks", "executions", "source", "outputs", "drift", "tags")
_ALLOWED = {
    "GET": ("stacks", "stacks/*", "servers/*/tags", *(f"stacks/*/{part}" for part in _READ)),
    "POST": ("stacks/*/executions", "stacks/*/executions/*/actions", "stacks/*/resources/*/signal"),
    "PUT": ("stacks/*/tags", "servers/*/tags"),
}


class Call(Struct, frozen=True):
    method: str
    path: list[str]
    """Its segments, unquoted."""
    query: dict[str, str | bool] = {}
    body: Any = None


def relay(client: Client, call: Call) -> Any:
    if not any(_fits(call.path, pattern.split("/")) for pattern in _ALLOWED.get(call.method, ())):
        raise CommandError("The console does not pass on that request.", Exit.REFUSED, 403)
    return client.request(call.method, *call.path, body=call.body, query=call.query)


def _fits(path: Sequence[str], pattern: Sequence[str]) -> bool:
    return len(path) == len(pattern) and all(
        part and wanted in (part, "*") for part, wanted in zip(path, pattern, strict=True)
    )
