"""The base classes of the records in the table, and the events of a stack's log."""

import functools
import re
import time
from collections.abc import Iterable
from typing import Any, Literal, Self

from msgspec import Struct, field, json

from stackstep.model.lifecycle import State

STACKS, REMOVED, INSTANCES = "stacks", "removed", "instances"
ID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Notice(Struct, frozen=True, omit_defaults=True):
    """A change to announce. It is written with the change itself, and reaches the notifier in the table's stream."""

    kind: Literal["create", "delete", "state", "tags", "drift", "workflow_start", "workflow_end"]
    sequence: int
    time: float
    old_state: State | None = None
    state: State | None = None
    tags: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    run: str = ""
    is_suspended: bool = False


class Record(Struct, kw_only=True, omit_defaults=True):
    version: str = ""
    """Changes with every write, so that a write from a stale copy is refused. Empty until first stored."""

    def copy(self) -> Self:
        return json.decode(json.encode(self), type=type(self))


class Subject(Record, kw_only=True, omit_defaults=True, dict=True):
    """A record that has tags and sends notifications: a stack or an instance."""

    tags: list[str] = []
    sequence: int = 0
    """Counts its notices."""

    @functools.cached_property
    def news(self) -> list[Notice]:
        """The notices of this copy's own changes. A copy or a fresh read has none."""
        return []

    @property
    def listing(self) -> tuple[str, str]:
        """Its collection and its key there, for the search index."""
        raise NotImplementedError

    def announce(self, kind: Any, **details: Any) -> None:
        self.sequence += 1
        self.news.append(Notice(kind, self.sequence, time.time(), tags=tuple(sorted(self.tags)), **details))

    def _arranged(self, tags: Iterable[str]) -> list[str]:
        return sorted(set(tags))

    def retag(self, tags: Iterable[str]) -> None:
        before, self.tags = set(self.tags), self._arranged(tags)
        self.announce("tags", added=tuple(sorted({*self.tags} - before)), removed=tuple(sorted(before - {*self.tags})))


class Event(Struct, omit_defaults=True):
    type: str
    message: str
    execution: str | None = None
    instance: str | None = None
    operation: str | None = None
    time: float = field(default_factory=lambda: time.time())
    target: str | None = None
    """The other end of a relationship's operation."""
    level: str | None = None
    """For a line of a script's output: its logging level, or the stream that it was printed to."""
    status: str | None = None
    """Set on the events that Heat would have."""
    physical_id: str | None = None
    id: str = ""
    """Its place in the log, filled in on reading."""
