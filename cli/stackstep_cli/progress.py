"""Shows a workflow's events: with a live summary on a terminal, as plain lines in a pipe."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from stackstep_cli import output

Show = Callable[[Mapping[str, Any]], None]
_LISTED = 8
_UNPRINTED = ("state", "sending_task")


@contextlib.contextmanager
def display() -> Iterator[Show]:
    if not sys.stderr.isatty():
        yield lambda event: output.say(output.event_line(event)) if event["type"] not in _UNPRINTED else None
        return

    from rich.console import Console, Group
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    busy: dict[str, tuple[float, str]] = {}
    ended = {"COMPLETE": 0, "FAILED": 0}
    spinner, started = Spinner("dots"), time.monotonic()

    def summary() -> Group:
        now, rows = time.monotonic(), list(busy.items())
        failed = f", {ended['FAILED']} failed" if ended["FAILED"] else ""
        spinner.text = Text(f"{ended['COMPLETE']} done, {len(rows)} in progress{failed}  {now - started:.0f} s", "bold")
        lines = [f"  {name}  {doing}  {now - since:.0f} s" for name, (since, doing) in rows[:_LISTED]]
        lines += [f"  and {len(rows) - _LISTED} more"] if len(rows) > _LISTED else []
        return Group(spinner, *(Text(output.plain(line), "dim", no_wrap=True) for line in lines))

    def show(event: Mapping[str, Any]) -> None:
        instance, outcome = event["instance"], (event["status"] or "").partition("_")[2]
        if event["type"] == "resource" and outcome in ended:
            ended[outcome] += 1
            busy.pop(instance, None)
        elif event["type"] == "resource":
            busy[instance] = (time.monotonic(), event["status"])
        if event["type"] not in _UNPRINTED:
            style = "yellow" if event["type"] == "warning" else {"FAILED": "red", "COMPLETE": "green"}.get(outcome, "")
            live.console.print(Text(output.event_line(event), style), soft_wrap=True)
        elif instance in busy and event["type"] == "state":
            busy[instance] = (busy[instance][0], event["message"])

    with Live(console=Console(stderr=True), get_renderable=summary, transient=True, redirect_stdout=False) as live:
        yield show
