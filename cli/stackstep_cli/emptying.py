"""Removing every stack of a deployment."""

from collections.abc import Mapping
from typing import Any

from stackstep_cli import output, watching
from stackstep_cli.client import Client
from stackstep_cli.errors import CommandError, Exit
from stackstep_cli.options import Common, RunOptions

_AT_ONCE = 5


def remove_all(client: Client, body: Mapping[str, Any], common: Common, options: RunOptions) -> None:
    if options.no_wait:
        raise CommandError("--all must wait, since a stack goes only after those that use it.")
    pending = [stack["stack_name"] for stack in client.pages("stacks")]
    if pending:
        output.confirm(f"This removes every stack of {client.label}: {', '.join(pending)}.", assumed=options.yes)
    removed: list[str] = []
    left: dict[str, str] = {}
    while pending:
        free = [name for name in pending if not set(_users(client, name)) & set(pending)]
        batch = (free or pending)[:_AT_ONCE]  # stacks that use each other need --force, and say so
        pending = [name for name in pending if name not in batch]
        started = {}
        for name in batch:
            try:
                started[name] = client.request("POST", "stacks", name, "executions", body=body)["execution"]
            except CommandError as error:
                left |= {} if error.http_status == 404 else {name: str(error)}
        for name, execution in started.items():
            if (ended := watching.wait(client, execution))["status"] == "succeeded":
                removed.append(name)
                output.say(f"Removed {name}.")
            else:
                left[name] = ended["reason"]
    if common.as_json:
        output.show_json({"removed": removed, "left": left})
    if left:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in left.items())
        raise CommandError(f"These stacks are left:{reasons}", Exit.WORKFLOW_FAILED)
    output.say(f"{client.label[0].upper()}{client.label[1:]} has no stacks.")


def _users(client: Client, stack: str) -> list[str]:
    found = client.find("stacks", stack, resolve_outputs=False)
    return list(found["stack"]["used_by"]) if found else []
