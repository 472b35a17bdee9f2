"""Follows a workflow until it ends, and reports the result."""

import shlex
from collections.abc import Callable, Mapping
from typing import Any

from stackstep_cli import following, output, progress
from stackstep_cli.client import Client
from stackstep_cli.errors import CommandError, Exit


def watch(client: Client, stack: str, execution: Mapping[str, Any], note: progress.Show) -> dict[str, Any]:
    """Show an execution's events until it ends, and return it as it ended."""
    stack_id = execution["stack_id"]
    try:
        with progress.display() as show:
            for event in following.follow(client, stack_id, execution["log_marker"], execution["id"]):
                show(event)
                note(event)
                if event["type"] == "hook":
                    command = client.hint(f"approve {shlex.quote(event['instance'])}", stack)
                    show({**event, "message": f"To go on: {command}"})
    except KeyboardInterrupt:
        raise CommandError(f"\nDetached. The workflow goes on.\n{how_to_go_on(client, stack)}", Exit.DETACHED) from None
    except CommandError as error:
        if error.http_status:
            raise
        goes_on = "goes on when the runtime is started again" if client.local else "goes on"
        raise CommandError(f"{error} The workflow {goes_on}.\n{how_to_go_on(client, stack)}", Exit.REFUSED) from None
    return _as_it_is(client, execution)


def wait(
    client: Client, execution: Mapping[str, Any], is_shown: Callable[[Mapping[str, Any]], bool] = lambda event: False
) -> dict[str, Any]:
    """Wait for an execution to end, and print only the chosen events."""
    for event in following.follow(client, execution["stack_id"], execution["log_marker"], execution["id"]):
        if is_shown(event):
            output.say(output.event_line(event))
    return _as_it_is(client, execution)


def wait_for_followers(client: Client, execution: Mapping[str, Any]) -> None:
    """Wait for the workflows that an execution's operations asked for, or the next command would find it busy."""
    for follower in execution.get("followed_by", ()):
        output.say("Waiting for a workflow that an operation asked for.")
        ended = wait(client, {**execution, "id": follower, "followed_by": ()})
        if ended["status"] != "succeeded":
            output.say("Warning: it did not succeed. The stack's events say why.")
        wait_for_followers(client, ended)


def _as_it_is(client: Client, execution: Mapping[str, Any]) -> dict[str, Any]:
    found = client.find("stacks", execution["stack_id"], "executions", execution["id"])
    return dict(
        found["execution"] if found else {**execution, "status": "cancelled", "reason": "The stack was removed."}
    )


def how_to_go_on(client: Client, stack: str) -> str:
    return f"  Follow it: {client.hint('events --follow', stack)}\n  Cancel it: {client.hint('cancel', stack)}"


def outputs_of(client: Client, stack: str, section: str = "outputs") -> dict[str, Any]:
    found = client.get("stacks", stack, section)[section]
    for item in found:
        if "output_error" in item:
            output.say(f"Warning: the output {item['output_key']} has no value: {item['output_error']}")
    return {item["output_key"]: item["output_value"] for item in found}
