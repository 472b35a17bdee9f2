"""Reads a stack's event log as it grows, follows a workflow until it ends, and reports the result."""

import contextlib
import itertools
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from stackstep_cli import output
from stackstep_cli.client import Client
from stackstep_cli.errors import CommandError, Exit
from stackstep_cli.trouble import Trouble, report_ignored

LAST_LINES = ("workflow_succeeded", "workflow_failed", "workflow_cancelled")
_LAST_LINE_PATIENCE = 5
"""Seconds to wait for a workflow's last event, which is written just after the workflow ends."""
Event = Mapping[str, Any]
_LISTED = 8
_TROUBLE_CHANGES = ("task_failed", "task_succeeded", "task_rescheduled", "resource", "warning", "progress", "error")
_UNPRINTED = ("state", "sending_task")


def read_log(client: Client, stack_id: str, marker: str = "") -> Iterator[dict[str, Any]]:
    while True:
        page = client.get("stacks", stack_id, "log", marker=marker)
        yield from page["events"]
        if not page["more"]:
            return
        marker = page["events"][-1]["id"]


def follow(client: Client, stack_id: str, marker: str = "", execution: str | None = None) -> Iterator[dict[str, Any]]:
    """Events until an execution has ended or, given none, until the stack is idle."""
    return itertools.chain.from_iterable(_follow_pages(client, stack_id, marker, execution))


def _follow_pages(client: Client, stack_id: str, marker: str, execution: str | None) -> Iterator[list[dict[str, Any]]]:
    awaited = {execution} if execution else set()
    ended: set[str] = set()
    began = last_news = last_running = time.monotonic()
    while True:
        page = client.get("stacks", stack_id, "log", marker=marker)
        now = time.monotonic()
        for count, event in enumerate(page["events"], 1):
            marker, last_news = event["id"], now
            if event["type"] == "workflow_started" and not execution:
                awaited.add(event["execution"])
            elif event["type"] in LAST_LINES:
                ended.add(event["execution"])
            if execution in ended:
                yield page["events"][:count]
                return
        yield page["events"]
        if page["more"]:
            continue
        if execution in page["running"] or (page["running"] and not execution):
            last_running = now
        elif awaited <= ended or now - last_running > _LAST_LINE_PATIENCE:
            return
        # The first pauses are short, since a workflow that changes nothing ends within a moment.
        time.sleep(min(1 if client.local else 3, 0.2 + (now - last_news) / 10, 0.025 + (now - began) / 10))


def watch(client: Client, stack: str, execution: Mapping[str, Any], note: Callable[[Event], None]) -> dict[str, Any]:
    """Show an execution's events until it ends, and return it as it ended."""
    stack_id, trouble = execution["stack_id"], Trouble(client, stack)

    def with_advice(event: Event) -> Iterator[Event]:
        advice = trouble.note(event)
        shown = trouble.without_repeats(event)
        yield _as_abandoning(shown) if execution["workflow"] == "abandon" else shown
        note(event)
        if advice:
            yield {**event, "type": "progress", "instance": None, "operation": None, "message": advice}
        if event["type"] == "hook":
            command = client.hint(f"approve {shlex.quote(event['instance'])}", stack)
            yield {**event, "message": f"To go on: {command}"}

    try:
        with _display(trouble) as show:
            for page in _follow_pages(client, stack_id, execution["log_marker"], execution["id"]):
                show([shown for event in page for shown in with_advice(event)])
    except KeyboardInterrupt:
        raise CommandError(f"\nDetached. The workflow goes on.\n{how_to_go_on(client, stack)}", Exit.DETACHED) from None
    except CommandError as error:
        if error.http_status:
            raise
        goes_on = "goes on when the runtime is started again" if client.local else "goes on"
        raise CommandError(f"{error} The workflow {goes_on}.\n{how_to_go_on(client, stack)}", Exit.REFUSED) from None
    ignored = report_ignored(client, stack, execution) if trouble.has_ignored else []
    return _as_it_is(client, execution) | {"ignored": ignored}


def _as_abandoning(event: Mapping[str, Any]) -> Mapping[str, Any]:
    """The log has Heat's statuses, in which an abandon is a DELETE. That would read as if the servers were going."""
    if event["type"] == "resource":
        return {**event, "status": event["status"].replace("DELETE_", "ABANDON_")}
    if event["type"] in ("workflow_started", *LAST_LINES):
        return {**event, "message": event["message"].replace("Stack DELETE", "Stack ABANDON", 1)}
    return event


def wait(
    client: Client, execution: Mapping[str, Any], is_shown: Callable[[Mapping[str, Any]], bool] = lambda event: False
) -> dict[str, Any]:
    """Wait for an execution to end, and print only the chosen events."""
    for event in follow(client, execution["stack_id"], execution["log_marker"], execution["id"]):
        if is_shown(event):
            output.say(output.event_line(event))
    return _as_it_is(client, execution)


def wait_for_followers(client: Client, execution: Mapping[str, Any]) -> None:
    """Wait for the workflows that an execution's operations asked for, or the next command would find it busy."""
    for follower in execution.get("followed_by", ()):
        output.say("Waiting for a workflow that an operation asked for.")
        ended = wait(client, {**execution, "id": follower, "followed_by": ()})
        if ended["status"] != "succeeded":
            output.warn("it did not succeed. The stack's events say why.")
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
            output.warn(f"the output {item['output_key']} has no value: {item['output_error']}")
    return {item["output_key"]: item["output_value"] for item in found}


@contextlib.contextmanager
def _display(trouble: Trouble) -> Iterator[Callable[[Sequence[Event]], None]]:
    """Show a page of events with a live summary on a terminal, and as plain lines in a pipe."""
    if not sys.stderr.isatty():
        yield _show_plainly
        return

    from rich.console import Console, Group
    from rich.live import Live
    from rich.segment import Segment, Segments
    from rich.spinner import Spinner
    from rich.text import Text

    busy: dict[str, tuple[float, str]] = {}
    ended = {"COMPLETE": 0, "FAILED": 0}
    troubles: list[str] = []
    spinner, started = Spinner("dots"), time.monotonic()

    def summary() -> Group:
        now, rows = time.monotonic(), list(busy.items())
        failed = f", {ended['FAILED']} failed" if ended["FAILED"] else ""
        spinner.text = Text(f"{ended['COMPLETE']} done, {len(rows)} in progress{failed}  {now - started:.0f} s", "bold")
        lines = [f"  {name}  {doing}  {now - since:.0f} s" for name, (since, doing) in rows[:_LISTED]]
        lines += [f"  and {len(rows) - _LISTED} more"] if len(rows) > _LISTED else []
        failing = (Text(output.plain(line), "red", no_wrap=True) for line in troubles)
        return Group(*failing, spinner, *(Text(output.plain(line), "dim", no_wrap=True) for line in lines))

    def show(events: Sequence[Event]) -> None:
        if any(event["type"] in _TROUBLE_CHANGES for event in events):
            troubles[:] = trouble.summary()
        if lines := [line for event in events for line in take_in(event)]:
            live.console.print(Segments(lines), crop=False)  # once for a page, since each print redraws the summary

    def take_in(event: Event) -> Iterator[Segment]:
        instance, outcome = event["instance"], (event["status"] or "").partition("_")[2]
        if event["type"] == "resource" and outcome in ended:
            ended[outcome] += 1
            busy.pop(instance, None)
        elif event["type"] == "resource":
            busy[instance] = (time.monotonic(), event["status"])
        if event["type"] not in _UNPRINTED:
            style = "yellow" if event["type"] == "warning" else {"FAILED": "red", "COMPLETE": "green"}.get(outcome, "")
            yield from (Segment(output.event_line(event), live.console.get_style(style or "none")), Segment.line())
        elif instance in busy and event["type"] == "state":
            busy[instance] = (busy[instance][0], event["message"])

    with Live(console=Console(stderr=True), get_renderable=summary, transient=True, redirect_stdout=False) as live:
        yield show


def _show_plainly(events: Sequence[Event]) -> None:
    if lines := [output.event_line(event) for event in events if event["type"] not in _UNPRINTED]:
        output.say("\n".join(lines))
