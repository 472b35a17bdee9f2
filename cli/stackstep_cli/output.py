"""Printing. Results go to standard output, and all else to standard error."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from stackstep_cli.errors import CommandError

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BUILT_IN_INTERFACE = re.compile(r"(?<=operation )cloudify\.interfaces\.(lifecycle\.|validation\.(?=check_status))")
has_shown_json = False
"""Standard output holds one JSON document at most, so an error that comes after one goes only to standard error."""


def plain(text: object) -> str:
    """Text with its control characters spelt out, so that what a server sent cannot drive the terminal."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", str(text))


def say(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def warn(*warnings: str) -> None:
    for warning in warnings:
        say(f"Warning: {warning}")


def show(message: str) -> None:
    print(plain(message), flush=True)


def show_json(document: Any) -> None:
    global has_shown_json
    has_shown_json = True
    print(json.dumps(document, indent=2), flush=True)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def show_values(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        show(f"{name} = {as_text(value)}")


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], write: Callable[[str], None] = print) -> None:
    """Columns that are never wrapped or cut, so that a line can be searched and copied."""
    cells = [[plain("" if cell is None else cell).replace("\n", " ") for cell in row] for row in (headings, *rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(headings))]
    for row in cells:
        write("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def event_line(event: Mapping[str, Any]) -> str:
    clock = datetime.fromisoformat(event["time"]).astimezone().time().isoformat("seconds")
    subject = ".".join(filter(None, [event["instance"], (event["operation"] or "").rpartition(".")[2]]))
    subject += f" -> {event['target']}" if event.get("target") else ""
    message = event["message"] if event["type"] == "log" else _BUILT_IN_INTERFACE.sub("", event["message"])
    if event["type"] == "resource":
        # A stored reason names its instance. This line begins with that name, so it is not repeated.
        subject = event["instance"]
        reason = message.removeprefix(f"{subject}.").replace(
            f": resources.{subject.replace('/', '.resources.')}: ", ": ", 1
        )
        message = event["status"] + ("" if message == "state changed" else f": {reason}")
    elif event["type"] == "error":
        message = message.removeprefix(f"{subject.partition(' -> ')[0]}: ")
    elif event["type"] == "warning":
        message = f"Warning: {message}"
    elif event["type"] == "log" and event["level"] not in ("stdout", "stderr", "info", "event"):
        message = f"{event['level'].upper()}: {message}"
    return plain(f"{clock}  {f'[{subject}] ' if subject else ''}{message}").replace("\n", "\n" + " " * 10)


def confirm(question: str, *, assumed: bool) -> None:
    if assumed:
        return
    if not sys.stdin.isatty():
        raise CommandError(f"{question} To go on, add --yes.", code="needs_confirmation")
    print(f"{plain(question)} Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandError("Nothing was changed.", code="declined")
