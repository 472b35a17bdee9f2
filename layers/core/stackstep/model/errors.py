"""Errors whose message is written for the user."""

import difflib
from collections.abc import Iterable, Sequence

LISTED_NAMES = 25


class StackstepError(Exception):
    """Anything that is reported as one message, without a traceback."""


class InvalidInput(StackstepError):
    """The request, template or parameter is wrong."""


class NotFound(StackstepError):
    """The request names something that does not exist."""


class Conflict(StackstepError):
    """The request is sound, but the stack's present state rules it out."""


class NameTaken(Conflict):
    """Another stack has that name."""


class Busy(Conflict):
    """Another workflow is running."""


class Forbidden(StackstepError):
    """The caller's signature does not grant this."""


class TooLarge(StackstepError):
    """The body is over a stated limit."""


def near_miss(name: str, known: Iterable[str], cutoff: float = 0.7) -> str:
    """A sentence that suggests the closest known name, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=cutoff)
    return f" Did you mean '{by_folded[close[0]]}'?" if close else ""


def some_of(names: Sequence[str], most: int = LISTED_NAMES) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that a name is unknown, what it may have meant, and which names are valid."""
    names = sorted(known)
    return f"Unknown {kind} '{name}'.{near_miss(str(name), names)} Valid: {some_of(names) or 'none'}."
