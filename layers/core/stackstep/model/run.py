"""A run is one workflow on one stack. These records say what was asked, and how far it has got."""

from enum import StrEnum
from typing import Any

from msgspec import Struct, field

from stackstep.model.consent import Consent
from stackstep.model.plan import Phase
from stackstep.model.records import Record

MAX_CONCURRENCY = 200
MAX_RETRIES = 1_000_000
MAX_TIMEOUT = 365 * 24 * 3600

ANY_HARMLESS_PLAN = "0" * 32
"""As an update's digest, it agrees to whatever plan loses nothing and asks nothing."""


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
    target: str | None = None
    """The other end, if it is a relationship's operation."""


class Revise(Struct, frozen=True):
    """The revision that an update starts from, and the one that it leads to."""

    base: int
    wanted: int


class PolicyCall(Struct, frozen=True):
    cooldown: float
    number: int
    """Its place in the stack's queue of calls, or 0 if a lasting alarm repeats it."""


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
    supersedes: bool = False
    """An update that meets a running install or change cancels that, and follows it."""
    call: PolicyCall | None = None
    """Set on a scale that a policy started."""
    depth: int = 0
    """How many workflows, each asked for by an operation of the one before, have led to it."""
    imports: dict[str, str] = {}
    """By instance, the id of what it takes over in the place of making something."""
    moves: dict[str, str] = {}
    """For an update: the new name of each node that it moves, by the old one. Its revision then holds them."""
    digest: str = ""
    """The digest of the plan that was agreed to, if any."""
    consent: Consent | str | None = None
    """What that plan lets the run lose, or the key of the S3 object that holds it."""


class Resumption(Struct, frozen=True, omit_defaults=True):
    """Where a retry picks up."""

    phase: Phase
    epoch: int | None = None
    """The epoch of the plan to continue, if the phase got as far as making one."""
    follows: int | None = None
    """If the run itself goes back to this phase: the epoch of the plan that it comes from."""


class Run(Record, kw_only=True, omit_defaults=True):
    """One workflow on one stack. It may span several executions of the workflow machine."""

    id: str
    request: Request
    action: str
    """Heat's action, such as CREATE. It is empty if the run leaves the stack's status alone."""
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
    """The phases that it has entered in this iteration."""
    epoch: int = 0
    halt: Halt | None = None
    failure: Failure | None = None
    """The first failure in the present phase."""
    cause: Failure | None = None
    """If the run has turned into a rollback, the failure that caused that."""
    waits: str = ""
    """If it has timed out: the instances that were waiting, and for what."""
    undoes_cancel: bool = False
    """The update was cancelled, with a request to roll it back."""
    lets_finish: bool = False
    """It was cancelled, but built-in types finish the actions that they have begun."""
    hurried_at: float = 0
    """When someone last asked that the scripts which had failed wait no longer for their retries."""
    no_retries_in: int = 0
    """The epoch in which someone asked to stop retrying. A rollback that follows has its retries again."""
    iteration: int = field(default=0, name="lap")
    """Counts the times that it has started its phases over, for a deferred reinstall, a batch or a rollback."""
    deferrals: int = 0
    """How many of those in a row were for deferred reinstalls."""
    resumes: Resumption | None = None
    followed_by: list[str] = []
    """The workflows that its operations asked for on the same stack."""
    token: str = ""
    ticks: int = 0
    """How often the present execution has entered a phase. It stands in for the length of its history."""
    handovers: int = 0
    revivals: int = 0
    first_entry: int = 0
    last_entry: int = 0
    """The places in the event log that are reserved for its first and last lines."""

    @property
    def phase(self) -> Phase | None:
        return self.phases[-1] if self.phases else None

    @property
    def stops_retrying(self) -> bool:
        return 0 < self.no_retries_in == self.epoch

    @property
    def timeout_reason(self) -> str:
        """It begins with Heat's words."""
        return f"Timed out: {self.waits or f'its {self.timeout} s ran out between two steps, with nothing waiting'}"

    @property
    def outcome(self) -> Status:
        """How the present phase ends once nothing is left running."""
        if self.halt:
            return self.halt.status
        return Status.FAILED if self.failure else Status.SUCCEEDED
