"""Says what went wrong in a workflow, where that leaves the stack, and which commands lead on."""

import collections
from collections.abc import Mapping
from typing import Any

from stackstep.model.lifecycle import UNRESOLVED
from stackstep_cli.client import Client
from stackstep_cli.errors import CommandError, Exit

_LAST_LINES = 10
_LISTED = 10


class Postmortem:
    def __init__(self, client: Client, stack: str) -> None:
        self._client = client
        self._stack = stack
        self._running: dict[tuple[str, str, str | None], collections.deque[str]] = {}
        self._failed: dict[tuple[str, str], list[str]] = {}

    def note(self, event: Mapping[str, Any]) -> None:
        """Keep the last lines of each operation's last failed attempt."""
        call = (event["instance"], event["operation"], event["target"])
        if event["type"] == "log":
            self._running.setdefault(call, collections.deque(maxlen=_LAST_LINES)).append(event["message"])
        elif event["type"] in ("task_failed", "task_rescheduled", "task_succeeded"):
            lines = self._running.pop(call, ())
            if event["type"] != "task_succeeded":
                self._failed[call[:2]] = list(lines)

    def error(self, execution: Mapping[str, Any]) -> CommandError:
        ending = "was cancelled." if execution["status"] == "cancelled" else f"failed: {execution['reason']}"
        lines = [f"The workflow {execution['workflow']} on {self._stack} {ending}"]
        try:
            instances = list(self._client.instances(execution["stack_id"]))
        except CommandError:  # the stack was removed meanwhile
            instances = []
        if instances:
            stuck = [f"{found['id']} ({found['state']})" for found in instances if found["state"] in UNRESOLVED]
            more = f" and {len(stuck) - _LISTED} more" if len(stuck) > _LISTED else ""
            lines += self._failure(execution["failure"] or {})
            lines += self._silent_servers(instances) if "Timeout: " in execution["reason"] else []
            lines += [f"  Unresolved: {', '.join(stuck[:_LISTED])}{more}"] if stuck else []
            lines += self._ways_on(execution, has_unresolved=bool(stuck))
        return CommandError("\n".join(lines), Exit.WORKFLOW_FAILED)

    def _failure(self, failure: Mapping[str, Any]) -> list[str]:
        if not failure.get("operation"):
            return []
        last = [
            f"    {line}"
            for text in self._failed.get((failure["instance"], failure["operation"]), ())
            for line in text.split("\n")
        ]
        heading = f"  {failure['instance']} failed in {failure['operation']}."
        return [f"{heading} The script's last lines:", *last[-_LAST_LINES:]] if last else [heading]

    def _silent_servers(self, instances: list[dict[str, Any]]) -> list[str]:
        servers = [found for found in instances if (found["physical_id"] or "").startswith("i-")]
        where = "aws ec2 get-console-output --instance-id {}"
        if self._client.local:
            where = f"{self._client.local['home']}/servers/{{}}/console.log"
        lines = [f"  The output of {server['id']}: {where.format(server['physical_id'])}" for server in servers[:5]]
        return [*lines, "  User data runs only once, so a retry waits for a signal by hand."] if lines else []

    def _ways_on(self, execution: Mapping[str, Any], *, has_unresolved: bool) -> list[str]:
        ways = {"Install it afresh" if execution["rolled_back"] else "Continue the workflow": "retry"}
        if has_unresolved:
            ways["Roll back the unresolved"] = "run rollback"
        if execution["phase"] == "uninstall" and execution["status"] == "failed" and not execution["rolled_back"]:
            ways["Remove it, failures or not"] = "down --ignore-failure"
        else:
            ways["Remove the stack"] = "down"
        width = max(map(len, ways)) + 1
        return [f"  {label + ':':{width}} {self._client.hint(command, self._stack)}" for label, command in ways.items()]
