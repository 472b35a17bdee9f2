"""Runs a command. It is the one place where errors become a message and an exit status."""

import atexit
import gc
import os
import sys
from typing import Any

import typer

from stackstep.model.errors import StackstepError
from stackstep_cli import output
from stackstep_cli.errors import CommandError, Exit
from stackstep_local.home import LocalError

_REFUSALS = (Exit.BAD_INPUT, Exit.REFUSED)


def main() -> None:
    gc.set_threshold(500_000)  # what the commands import stays, so collecting it would only take time
    atexit.register(gc.freeze)  # Python's exit would walk through every object several times
    from stackstep_cli import tree

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app = tree.build(*sys.argv[1:2])
        sys.exit(app(prog_name="stackstep", standalone_mode=False))
    except typer.TyperException as error:
        _reword(error)
        error.show()  # type: ignore[attr-defined]
        _exit(StackstepError(error.format_message(), code="usage"), Exit.BAD_INPUT)
    except CommandError as error:
        _fail(error, error.status)
    except StackstepError as error:
        _fail(error, Exit.BAD_INPUT)
    except LocalError as error:
        _fail(StackstepError(str(error), code="local_runtime"), Exit.REFUSED)
    except Exception as error:
        if os.environ.get("STACKSTEP_DEBUG"):
            raise
        message = f"{type(error).__name__}: {error}. Set STACKSTEP_DEBUG=1 for the traceback."
        _fail(StackstepError(message, code="internal_error"), Exit.REFUSED)


def _reword(error: Any) -> None:
    """Say what a usage error's likely cause is, where typer's own words do not."""
    error.message = error.message.removeprefix("Value error, ")
    if not error.message.startswith("Got unexpected extra argument"):
        return
    given = error.ctx.params
    if "stack" in given and not given["stack"]:
        error.message += ". A stack is named with -s NAME."
    else:
        error.message += ". If a value has spaces, put it in quotes."


def _fail(error: StackstepError, status: Exit) -> None:
    output.say(f"Error: {error}" if status in _REFUSALS else str(error))
    _exit(error, status)


def _exit(error: StackstepError, status: Exit) -> None:
    # The raw arguments are read because a usage error leaves no parsed ones.
    if status in _REFUSALS and "--json" in sys.argv and not output.has_shown_json:
        output.show_json({"errors": [vars(problem) for problem in error.problems]})
    sys.exit(status)
