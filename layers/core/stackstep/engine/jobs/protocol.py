"""The server side of the job protocol. A runner repeats a request until it is answered, so each is idempotent."""

import contextlib
import random
import time
from typing import Any, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from stackstep.engine.cloud import Cloud
from stackstep.engine.evaluation import masking
from stackstep.engine.jobs import runners
from stackstep.engine.jobs.manager_api import ManagerApi, ManagerRequest
from stackstep.engine.jobs.payload import Payload
from stackstep.engine.phase import RunningPhase
from stackstep.model import text
from stackstep.model.errors import Conflict, InvalidInput, StackstepError
from stackstep.model.jobs import CENTRAL, Ending, Job, PropertyChange, Result, Slot
from stackstep.model.records import Event
from stackstep.model.run import MAX_TIMEOUT
from stackstep.model.stack import Stack
from stackstep.store.jobs import SlotLost
from stackstep.store.properties import MAX_KEY_BYTES, name_in
from stackstep.store.table import TRANSACTION_SIZE, Key, Write

_CHANGES_AT_ONCE = TRANSACTION_SIZE - 2
_WRITES_PER_SAVE = 1000
_MESSAGE_LENGTH = 2000
_ENDINGS = {
    Ending.DONE: ("task_succeeded", "Task succeeded"),
    Ending.RETRY: ("task_rescheduled", "Task rescheduled"),
    Ending.FAILED: ("task_failed", "Task failed"),
    Ending.ABORT: ("task_failed", "Task failed"),
}


T = TypeVar("T")


class Message(Struct, frozen=True):
    """What a runner sends."""

    do: Literal["next", "log", "save", "describe", "read", "list", "relationships", "manager"]
    runner: str
    job: str = ""
    lines: list[tuple[float, str, str]] = []
    """Each with its time and level."""
    first: bool = False
    """No lines of this job were sent before."""
    changes: list[PropertyChange] = []
    serial: int = 0
    """Counts the job's earlier saves."""
    result: Result | None = None
    last: bool = False
    """The runner is near its time limit, so it must not be given another job."""
    instance: str = ""
    key: str | None = None
    request: ManagerRequest | None = None
    through_manager: bool = False
    """The changes come by the Manager's API, which may write to any instance of the stack."""


class Dismissed(Conflict):
    def __init__(self) -> None:
        super().__init__("This runner's lease has ended.")


class RequestHandler:
    def __init__(self, cloud: Cloud, stack: Stack, slot: Slot, message: Message) -> None:
        self._cloud, self._store = cloud, cloud.store
        self._stack_id = stack.id
        self._phase = RunningPhase.current(cloud, stack)
        self._slot = slot
        self._message = message

    def serve(self) -> dict[str, Any]:
        """Answer the message. Raises SlotLost if the slot changed meanwhile; read it again and repeat."""
        message, job = self._message, self._slot.job
        is_about_this_job = job is not None and job.id == message.job
        if message.do == "next":
            if job and is_about_this_job and message.result:
                with contextlib.suppress(Dismissed):  # the result is not wanted, but the slot must be passed on
                    self._finish(job, message.result)
            return {"job": self._next()}
        if job is None or not is_about_this_job:
            raise Dismissed
        phase = self._phase_of(job)
        if message.do == "save":
            return {"conflict": self._save(job, None)}
        if message.do == "manager" and message.request:
            return ManagerApi(phase, job, message.request).answer()
        if message.do != "log":
            return Payload(phase, job).answer(message.do, message.instance, message.key)
        if self._slot.due - time.time() < runners.lease_seconds(self._cloud) * 0.9:
            self._renew()
            if not self._store.jobs.save_slot(self._stack_id, self._slot):
                raise SlotLost
        self._store.events.append(self._stack_id, self._lines(job))
        return {}

    def _phase_of(self, job: Job) -> RunningPhase:
        phase = self._phase
        if phase is None or phase.epoch != job.epoch or (phase.run.halt and phase.run.halt.is_abrupt):
            raise Dismissed
        return phase

    def _finish(self, job: Job, result: Result) -> None:
        phase = self._phase_of(job)
        if job.result is None:
            pause = None if result.retry_after is None else min(max(result.retry_after, 0), MAX_TIMEOUT)
            said = text.shorten(masking.mask(phase.store, phase.stack, result.message), _MESSAGE_LENGTH)
            is_conflict = result.ending is Ending.CONFLICT
            conflict = said if is_conflict else self._save(job, Result(result.ending, said, pause, result.is_drift))
            if is_conflict or conflict is not None:
                self._rerun(job, conflict or "")
                return
        self._report(phase)

    def _rerun(self, job: Job, key: str) -> None:
        self._slot = self._store.jobs.requeue(self._stack_id, self._slot, job)
        message = f"Another script changed the runtime property '{key}', so this one runs again."
        self._store.events.append(self._stack_id, [*self._lines(job), self._event(job, "warning", message)])
        if self._phase and self._phase.refresh() and self._phase.run.halt:
            runners.wake_instance(self._phase, job)

    def _report(self, phase: RunningPhase) -> None:
        job = self._slot.job
        assert job and job.result
        kind, verb = _ENDINGS[job.result.ending]
        said = Payload(phase, job).call.announcement(verb, job.retry, phase.run.request, job.result.message)
        self._store.events.fill(self._stack_id, job.entry, [*self._lines(job), self._event(job, kind, said)])
        # Look for a cancel only now that the result is stored. A cancel that comes later sees the result.
        if phase.refresh():
            runners.wake_instance(phase, job)

    def _save(self, job: Job, result: Result | None) -> str | None:
        """Write the job's changes, with its result if it has one. Returns a key that someone else changed first."""
        phase = self._phase_of(job)
        everyone = phase.definition_for(job.instance).instances
        own = everyone if self._message.through_manager else Payload(phase, job).call.instances
        # Writes that can meet a conflict go first, so that nothing is half written when one does.
        changes = sorted(self._message.changes, key=lambda change: change.version is None)
        for change in changes:
            if change.instance not in own or len(change.key.encode()) > MAX_KEY_BYTES:
                raise InvalidInput(f"A job writes only to its own instances, with keys of up to {MAX_KEY_BYTES} bytes.")
        guarded = [change for change in changes if change.version is not None]
        claimant = job.id if len(guarded) > _CHANGES_AT_ONCE else ""
        done_before = self._message.serial * _WRITES_PER_SAVE
        if claimant and job.applied <= done_before and (conflict := self._claim(job, guarded)) is not None:
            self._drop_claims(job, guarded)
            return conflict
        batches = _batches(changes) or [[]]
        for count, batch in enumerate(batches, 1):
            if done_before + count <= job.applied:
                continue
            saved = replace(job, applied=done_before + count)
            if result and count == len(batches):
                saved = replace(saved, result=result, entry=self._store.events.reserve(self._stack_id))
            while blocked := self._commit(saved, self._store.properties.writes_for(self._stack_id, batch, claimant)):
                if not claimant:
                    self._drop_claims(job, guarded)
                    return name_in(blocked[0])
        return None

    def _claim(self, job: Job, changes: list[PropertyChange]) -> str | None:
        """Reserve keys that take several transactions to write, so that any conflict shows before the first."""
        # In one order, so that of two jobs that want the same keys, one gets them all.
        for batch in _batches(sorted(changes, key=lambda change: (change.instance, change.key))):
            if blocked := self._commit(job, self._store.properties.claims_for(self._stack_id, batch, job.id)):
                return name_in(blocked[0])
        return None

    def _drop_claims(self, job: Job, changes: list[PropertyChange]) -> None:
        """After a conflict, give up this job's claims, and those of jobs that were cut off in the middle of a save."""
        if releases := self._store.properties.releases_for(self._stack_id, changes):
            slots = self._store.jobs.slots(self._stack_id)
            others = {slot.job.id for slot in slots if slot.job and slot.job.is_running} - {job.id}
            for batch in _batches([write for claimant, write in releases if claimant not in others]):
                self._commit(job, batch)

    def _commit(self, job: Job, writes: list[Write]) -> list[Key]:
        """Write to the slot and the properties in one transaction. Returns the keys that had changed, if any."""
        self._renew()
        committed = self._store.jobs.commit(self._stack_id, self._slot, job, writes)
        if not isinstance(committed, Slot):
            return committed
        self._slot = committed
        return []

    def _next(self) -> dict[str, Any] | None:
        """The job that the runner is to run now. Without one, its slot is freed."""
        while self._phase and (job := self._own_job() or self._take(self._phase)):
            try:
                return Payload(self._phase, job).document()
            except StackstepError as error:
                self._message = Message("next", self._message.runner, first=True, last=self._message.last)
                self._finish(job, Result(Ending.ABORT, str(error)))
        if not runners.free(self._store, self._stack_id, self._slot):
            raise SlotLost
        if self._slot.lane == CENTRAL:
            runners.release_permit(self._cloud, self._stack_id, self._slot.lease)
        return None

    def _own_job(self) -> Job | None:
        """The job that this runner already holds, because the answer that gave it was lost."""
        job = self._slot.job
        if job is None or not job.is_running:
            return None
        try:
            self._phase_of(job)
        except Dismissed:
            return None
        return job

    def _take(self, phase: RunningPhase) -> Job | None:
        if phase.run.halt or self._message.last or self._slot.number >= runners.concurrency(phase):
            return None
        choices = 1
        while queued := self._store.jobs.next_in(self._stack_id, self._slot.lane, phase.epoch, choices):
            self._renew()
            if taken := self._store.jobs.start(self._stack_id, self._slot, random.choice(queued)):
                self._slot = taken
                return taken.job
            choices = runners.concurrency(phase)  # on a collision, pick at random among more jobs
        return None

    def _renew(self) -> None:
        self._slot.runner, self._slot.due = self._message.runner, time.time() + runners.lease_seconds(self._cloud)

    def _lines(self, job: Job) -> list[Event]:
        phase = self._phase_of(job)
        events = []
        if self._message.first:
            said = Payload(phase, job).call.announcement("Task started", job.retry, phase.run.request)
            events.append(replace(self._event(job, "task_started", said), time=job.started_at))
        template = self._event(job, "log", "")
        for at, level, line in self._message.lines:
            at = min(max(at, job.started_at or 0), template.time)  # a host's clock may be wrong
            masked = masking.mask(self._store, phase.stack, line)
            events.append(replace(template, time=at, level=level[:10], message=masked))
        return events

    def _event(self, job: Job, kind: str, message: str) -> Event:
        assert self._phase
        payload = Payload(self._phase, job)
        operation, target = payload.step.operation, payload.call.target
        return Event(kind, message, self._phase.run.id, job.instance, operation, target=target)


def _batches(items: list[T]) -> list[list[T]]:
    return [items[n : n + _CHANGES_AT_ONCE] for n in range(0, len(items), _CHANGES_AT_ONCE)]


def serve_runner(cloud: Cloud, stack: Stack, number: int, lease: str, message: Message) -> dict[str, Any]:
    while True:
        slot = cloud.store.jobs.slot(stack.id, CENTRAL, number)
        if slot and slot.lease == lease and slot.runner not in ("", message.runner):
            raise Dismissed  # Lambda delivered the invocation twice; the first keeps the permit
        try:
            if slot is None or slot.lease != lease:
                raise Dismissed
            return RequestHandler(cloud, stack, slot, message).serve()
        except SlotLost:
            continue
        except Dismissed:
            runners.release_permit(cloud, stack.id, lease)
            raise


def serve_agent(cloud: Cloud, stack: Stack, lane: str, message: Message) -> dict[str, Any]:
    """Answer an agent. Each host has one slot, which its agent claims with its first request."""
    while True:
        slot = cloud.store.jobs.slot(stack.id, lane, 0) or Slot(lane=lane, number=0)
        try:
            if slot.runner != message.runner:
                if message.do != "next" or message.result or (slot.lease and slot.due > time.time()):
                    raise Dismissed
                phase = RunningPhase.current(cloud, stack)
                slot = replace(runners.recover(phase, slot) if phase else slot, lease="agent", job=None)
            return RequestHandler(cloud, stack, slot, message).serve()
        except SlotLost:
            continue
