"""What the table holds about stacks, their runs and their instances."""

import functools
import re
import time
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, ClassVar, Literal, Self
from uuid import UUID, uuid5

from msgspec import Struct, field, json
from msgspec.structs import replace

from stackstep.model.definition import Definition, instance_uuid
from stackstep.model.lifecycle import ABSENT, State, Verdict
from stackstep.model.plan import Phase, Step

STACKS, REMOVED, INSTANCES = "stacks", "removed", "instances"
MAX_CONCURRENCY = 200
MAX_TIMEOUT = 365 * 24 * 3600
ID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
UNCONFIRMED = "unconfirmed"
"""The memo entry that an operation saves before asking AWS for something, in case the answer is lost."""
UNFINISHED = "unfinished"
"""The memo entry that names what an update in place is changing, until it has succeeded."""


class Notice(Struct, frozen=True, omit_defaults=True):
    """A change to announce. It is written with the change itself, and reaches the notifier in the table's stream."""

    kind: Literal["create", "delete", "state", "tags", "workflow_start", "workflow_end"]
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
    """What has tags, and announces its changes."""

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
        self.news.append(Notice(kind, self.sequence, time.time(), tags=tuple(self.tags), **details))

    def retag(self, tags: Iterable[str]) -> None:
        before, self.tags = set(self.tags), sorted(set(tags))
        self.announce("tags", added=tuple(sorted({*self.tags} - before)), removed=tuple(sorted(before - {*self.tags})))


class Status(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Halt(StrEnum):
    """Why a run starts nothing more."""

    CANCEL = "cancel"
    FORCE = "force"
    TIMEOUT = "timeout"
    ERROR = "error"

    @property
    def is_abrupt(self) -> bool:
        """Whether running operations are left behind rather than awaited."""
        return self is not Halt.CANCEL

    @property
    def status(self) -> Status:
        return Status.CANCELLED if self in (Halt.CANCEL, Halt.FORCE) else Status.FAILED


class Failure(Struct, frozen=True, omit_defaults=True):
    reason: str
    instance: str | None = None
    operation: str | None = None


class Revise(Struct, frozen=True):
    """From which revision of a stack to which."""

    base: int
    wanted: int


class Request(Struct, frozen=True, omit_defaults=True):
    """What someone asked to run."""

    workflow: str
    parameters: dict[str, Any] = {}
    timeout: int | None = None
    remove: bool = False
    """Remove the stack once it is uninstalled."""
    task_retries: int | None = None
    task_retry_interval: float | None = None
    max_concurrency: int | None = None
    rollback: bool = False
    """Follow a failed install with a full rollback, and a failed change with a return to the previous revision."""
    force: bool = False
    """Take the stack down though other stacks use it."""
    revise: Revise | None = None
    by: str = ""


class Resumption(Struct, frozen=True, omit_defaults=True):
    """Where a retry picks up."""

    phase: Phase
    epoch: int | None = None
    """That of the plan which it continues, if one was made."""


class Run(Record, kw_only=True, omit_defaults=True):
    """One workflow on one stack. It may span several executions of the workflow machine."""

    id: str
    request: Request
    action: str
    """Heat's name for what it is doing; empty if it leaves the stack's status alone."""
    execution: str
    """The name of the execution that drives it now."""
    started_at: float
    started_by: str = ""
    due: float
    """When its execution must next be heard from."""
    timeout: int | None = None
    deadline: float | None = None
    status: Status = Status.RUNNING
    ended_at: float | None = None
    phases: list[Phase] = []
    """Those entered so far."""
    epoch: int = 0
    halt: Halt | None = None
    failure: Failure | None = None
    """The present phase's."""
    cause: Failure | None = None
    """The failure that it rolls back."""
    undoes_cancel: bool = False
    """A change that was cancelled, and is to be rolled back."""
    lap: int = 0
    """Counts the times that it has started its phases over."""
    resumes: Resumption | None = None
    token: str = ""
    ticks: int = 0
    """Entries into a phase by the present execution, which measure the length of its history."""
    handovers: int = 0
    revivals: int = 0
    first_entry: int = 0
    last_entry: int = 0
    """The places in the event log that are reserved for its first and last lines."""

    @property
    def phase(self) -> Phase | None:
        return self.phases[-1] if self.phases else None

    @property
    def outcome(self) -> Status:
        """How the present phase ends once nothing is left running."""
        if self.halt:
            return self.halt.status
        return Status.FAILED if self.failure else Status.SUCCEEDED


class Stack(Subject, kw_only=True, omit_defaults=True):
    id: str
    name: str
    format: str
    description: str
    created_at: float
    signing_key: str
    size: int
    """How many instances it has."""
    stored: int = 0
    """How many of them have their record."""
    revision: int = 1
    settled: int = 1
    """The last revision that all its instances were brought in line with."""
    had_scripts: bool = False
    """In an earlier revision."""
    with_secrets: list[int] = []
    """Its latest revisions that have something to mask."""
    is_protected: bool = False
    updated_at: float | None = None
    timeout: int | None = None
    max_concurrency: int | None = None
    rolls_back: bool = False
    """Whether it was created with automatic rollback."""
    users: dict[str, str] = {}
    """The names of the stacks that read its capabilities, by `<their id>/<the instance that does, if one does>`."""
    uses: list[str] = []
    """The ids of the stacks that may list it among their users."""
    status: str = "INIT_COMPLETE"
    reason: str = ""
    epoch: int = 0
    """Counts the phases ever begun. An instance takes no write from a phase older than its last."""
    run: Run | None = None
    """The lock."""
    successor: Run | None = None
    """Takes the lock when `run` ends."""
    last: Run | None = None
    log_start: int = 1
    dismantled: bool = False
    """Its data is being deleted, or has been."""
    removed_at: float | None = None

    @property
    def listing(self) -> tuple[str, str]:
        return (REMOVED, self.id) if self.removed_at else (STACKS, self.name)

    def at(self, revision: int | None) -> "Stack":
        """A view of it with an earlier revision. Without a version, it cannot be saved."""
        return self if revision in (None, self.revision) else replace(self, revision=revision, version="")

    def find_run(self, run_id: str) -> Run | None:
        return next((run for run in (self.run, self.successor, self.last) if run and run.id == run_id), None)


class Waiting(Struct, frozen=True, tag=True, omit_defaults=True):
    until: float


class Pause(Waiting, frozen=True):
    """The operation is asked again at `until`."""


class Callback(Waiting, frozen=True):
    """The operation is asked again when the channel holds more than `seen` signals, or at `until`."""

    channel: str
    seen: int
    is_busy: bool = False
    """A script is running at the other end, so a cancel or another's failure waits for it."""


class Scripts(Waiting, frozen=True):
    """The step goes on when each of its pending calls has run once more."""

    since: float


class Progress(Struct, kw_only=True, omit_defaults=True):
    """How far an instance is through its task. `epoch`, `attempt` and `turn` are the fence."""

    epoch: int = 0
    attempt: int = 1
    """Names the execution that may move it on."""
    turn: int = 0
    """Counts this attempt's writes."""
    status: Status = Status.RUNNING
    begun: bool = False
    verdict: Verdict | None = None
    step: int = 0
    step_started_at: float | None = None
    state_before: State | None = None
    """The state to go back to if the step is cancelled before any of its scripts starts."""
    retry: int = 0
    pending: str = ""
    """The step's calls that have yet to succeed, as bits in hexadecimal. Empty stands for all."""
    waiting: Pause | Callback | Scripts | None = None
    token: str = ""
    due: float = 0
    losses: int = 0
    failure: Failure | None = None

    @property
    def fence(self) -> tuple[int, int, int]:
        return self.epoch, self.attempt, self.turn

    def pending_calls(self, step: Step) -> list[int]:
        bits = int(self.pending or "-1", 16)
        return [call for call in range(len(step.pairs) or 1) if bits >> call & 1]

    def next_step(self) -> None:
        self.step, self.retry, self.pending = self.step + 1, 0, ""
        self.step_started_at = self.state_before = self.waiting = None


class Former(Struct, kw_only=True, omit_defaults=True):
    """What an instance had before it was replaced. It stays in the instance's own item until it is deleted."""

    revision: int
    state: State
    physical_id: str
    attributes: dict[str, Any] | str
    memo: dict[str, Any]
    is_in_the_way: bool = False
    """It holds something that its successor needs, so it goes first."""

    @property
    def generation(self) -> str:
        return str(self.memo.get("generation", 0))


class Instance(Subject, kw_only=True, omit_defaults=True):
    id: str
    uuid: str
    created_at: float
    updated_at: float | None = None
    state: State = State.UNINITIALIZED
    stack_name: str = ""
    node: str = ""
    type: str = ""
    """Like the two before it, this is here because notifications are made from the item alone."""
    status: str = "INIT_COMPLETE"
    reason: str = ""
    physical_id: str = ""
    attributes: dict[str, Any] | str = {}
    """What its built-in operations produced, or the key of the S3 object that holds it."""
    memo: dict[str, Any] = {}
    """What its built-in operations keep for themselves."""
    progress: Progress = field(default_factory=Progress)
    revision: int = 1
    """The one that it was last brought in line with, and by which it is taken down."""
    formers: list[Former] = []
    unlinked: list[str] = []
    """Targets in that revision whose links a change has undone."""
    linking: list[str] = []
    """Those whose links a change has begun to establish, so they may or may not be."""
    is_condemned: bool = False
    """The change that is under way reinstalls it, and so does a retry of that."""

    ENGINE_FIELDS: ClassVar = (
        "updated_at",
        "state",
        "status",
        "reason",
        "physical_id",
        "attributes",
        "memo",
        "progress",
        "type",
        "revision",
        "formers",
        "unlinked",
        "linking",
        "is_condemned",
    )
    """Those that a step may write. Other writers share the item, and their fields are left alone."""

    @classmethod
    def new(cls, stack: Stack, definition: Definition, instance_id: str) -> "Instance":
        node = definition.node_of(instance_id)
        return cls(
            id=instance_id,
            uuid=instance_uuid(stack.id, instance_id),
            created_at=stack.updated_at or stack.created_at,
            revision=stack.revision,
            # An update may have removed one of this name, whose numbers must not be used again.
            sequence=stack.epoch * 1_000_000,
            memo={"generation": str(stack.epoch)} if stack.epoch else {},
            stack_name=stack.name,
            node=node.name,
            type=node.type,
        )

    @property
    def listing(self) -> tuple[str, str]:
        return INSTANCES, self.uuid

    def announce(self, kind: Any, **details: Any) -> None:
        super().announce(
            kind, **{"old_state": self.state, "state": self.state, "is_suspended": self.is_suspended} | details
        )

    @property
    def generation(self) -> str:
        """Tells apart the things that it has had, one after another."""
        return str(self.memo.get("generation", 0))

    @property
    def incarnation(self) -> UUID:
        return uuid5(UUID(self.uuid), self.generation)

    def start_afresh(self, tag: str = "") -> None:
        self.physical_id = ""
        self.memo = {"generation": f"{self.progress.epoch}.{self.progress.step}{tag}"}

    def find_former(self, generation: str) -> Former | None:
        return next((former for former in self.formers if former.generation == generation), None)

    def as_it_was(self, former: Former) -> "Instance":
        same = ("revision", "state", "physical_id", "attributes", "memo")
        return replace(self, **{name: getattr(former, name) for name in same})

    @property
    def exists(self) -> bool:
        """Whether there is anything to take down, beside its formers."""
        return self.state not in ABSENT or self.holds_resource

    @property
    def is_suspended(self) -> bool:
        """Wholly or in part."""
        return self.status.startswith(("SUSPEND_", "RESUME_")) and self.status != "RESUME_COMPLETE"

    @property
    def holds_resource(self) -> bool:
        """Whether something made for it may still exist, whatever its state says."""
        return bool(self.physical_id or self.memo.get(UNCONFIRMED))


class Event(Struct, kw_only=True, omit_defaults=True):
    time: float
    type: str
    message: str
    execution: str | None = None
    instance: str | None = None
    operation: str | None = None
    target: str | None = None
    """The other end of a relationship's operation."""
    level: str | None = None
    """Of a script's line: a logging level, or the stream that it was printed to."""
    status: str | None = None
    """Set on the events that Heat would have."""
    physical_id: str | None = None
    id: str = ""
    """Its place in the log, filled in on reading."""
