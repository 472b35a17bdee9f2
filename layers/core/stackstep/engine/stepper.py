"""Takes one instance through its task's steps, on a copy of its record that is saved behind the fence."""

import time
from dataclasses import replace

from stackstep.engine import secrecy
from stackstep.engine.rounds import Round
from stackstep.engine.scope import Scope
from stackstep.engine.stage import Stage
from stackstep.model import text
from stackstep.model.errors import StackstepError
from stackstep.model.jobs import TASK_NAME
from stackstep.model.lifecycle import State
from stackstep.model.plan import Step
from stackstep.model.records import Callback, Event, Failure, Halt, Instance, Pause, Progress, Scripts, Status, Waiting
from stackstep.model.tags import MAX_TAGS
from stackstep.resources.base import Context, Done, Failed, Outcome
from stackstep.resources.registry import TYPES

_REASON_LENGTH = 4000
_HALT_REASONS = {
    Halt.CANCEL: "Cancelled",
    Halt.FORCE: "Cancelled",
    Halt.TIMEOUT: "Timed out",
    Halt.ERROR: "The workflow failed",
}


class Superseded(Exception):
    """Another invocation moved the instance on first. Nothing was written."""


class Stepper:
    def __init__(self, stage: Stage, stored: Instance) -> None:
        self._stage = stage
        self._stored = stored
        self._task = stage.plan.tasks[stored.id]
        self._node = stage.definition.node_of(stored.id)
        self._unsaved: list[Event] = []
        self._states_entered: list[State] = []
        self._first_tags: list[str] = []
        self.events: list[Event] = []
        """Those whose cause is saved. The caller logs them."""
        self.instance = stored.copy()
        if stored.progress.epoch != stage.epoch:
            self.instance.progress = Progress(epoch=stage.epoch)

    @property
    def progress(self) -> Progress:
        return self.instance.progress

    def proceed(self) -> None:
        """Run steps until the task ends or has to wait."""
        if not self.progress.begun:
            if self._stage.run.halt:
                self.interrupt()
                return
            self.progress.begun = True
            self._set_status("IN_PROGRESS", "state changed")
        for step in self._task.steps[self.progress.step :]:
            if not self._take(step):
                return
            self.progress.next_step()
        self._end(Status.SUCCEEDED, "state changed")

    def must_stop(self) -> bool:
        """Whether what the instance is waiting for is no longer worth the wait."""
        run, waiting = self._stage.run, self.progress.waiting
        if run.halt and run.halt.is_abrupt:
            return True
        if isinstance(waiting, Callback):
            return bool(run.halt or run.failure) and not waiting.is_busy
        return bool(run.halt) and isinstance(waiting, Pause)

    def interrupt(self) -> None:
        run = self._stage.run
        failed = run.failure and run.failure.instance
        reason = _HALT_REASONS[run.halt] if run.halt else f"Stopped waiting, because {failed} failed"
        give_up = TYPES[self._node.builtin].interrupt if isinstance(self.progress.waiting, Callback) else None
        if give_up and (detail := give_up(self._context(Scope(self._stage.cloud, self._stage.stack)))):
            reason = text.shorten(f"{reason}: {detail}", _REASON_LENGTH)
        self._end(Status.CANCELLED, reason)

    def fail(self, reason: str, operation: str | None = None) -> None:
        self.progress.failure = Failure(text.shorten(reason, _REASON_LENGTH), self.instance.id, operation)
        self._end(Status.FAILED, self.progress.failure.reason)

    def save(self) -> None:
        """Raises Superseded, unless the stored record is still at the point that this one started from."""
        fence = self._stored.progress.fence
        self.progress.turn += 1

        def adopt(latest: Instance) -> bool:
            if latest.progress.fence != fence:
                return False
            if new_tags := [tag for tag in self._first_tags if tag not in latest.tags]:
                latest.retag([*latest.tags, *new_tags][:MAX_TAGS])
            was_suspended, latest.status = latest.is_suspended, self.instance.status
            # One write may take it through several.
            for state in self._states_entered or [latest.state] * (was_suspended != latest.is_suspended):
                latest.announce("state", state=state)
                latest.state = state
            for name in Instance.ENGINE_FIELDS:
                setattr(latest, name, getattr(self.instance, name))
            return True

        saved = self._stage.cloud.instances.mutate(self._stage.stack.id, self._stored, adopt)
        if saved is None:
            raise Superseded
        self._stored = saved.copy()
        self.events += self._unsaved
        self._unsaved, self._states_entered, self._first_tags = [], [], []

    def _take(self, step: Step) -> bool:
        """Move a step on, and say whether it is over."""
        if self.progress.step_started_at is None:
            if step.operation and self._stage.run.halt:
                self.interrupt()
                return False
            self.progress.step_started_at = time.time()
            self.progress.state_before = self.instance.state if step.enter and step.operation else None
            self._enter(step.enter)
            self._narrate(step, step.opening)
        outcome = self._perform(step) if step.operation else Done()
        if isinstance(outcome, Waiting):
            self.progress.waiting = outcome
            if self.must_stop():
                self.interrupt()
            return False
        if isinstance(outcome, Failed):
            reason = f"{outcome.label}: resources.{self.instance.id}: {outcome.reason}"
            if self._node.narrated:
                reason = f"{self.instance.id}.{step.operation.rpartition('.')[2]}: {outcome.reason}"
            if not step.ignore_failure:
                self.fail(reason, step.operation)
                return False
            self._emit("warning", f"Ignoring failure: {reason}", step.operation)
        self._narrate(step, step.closing)
        self._enter(step.leave)
        return True

    def _perform(self, step: Step) -> Outcome | Scripts:
        waiting, stage = self.progress.waiting, self._stage
        if isinstance(waiting, Pause) and (time.time() < waiting.until or stage.run.halt):
            return waiting
        if step.pairs or not self._node.operations[step.operation].is_builtin:
            return self._run_scripts(step)
        scope = Scope(stage.cloud, stage.stack, stage.finished)
        try:
            outcome = TYPES[self._node.builtin].perform(step.operation, self._context(scope))
        except StackstepError as error:
            outcome = Failed(str(error))
        if isinstance(outcome, Done | Failed) and outcome.attributes is not None:
            self.instance.attributes = stage.cloud.instances.pack(stage.stack.id, outcome.attributes)
        if isinstance(outcome, Failed):
            return replace(outcome, reason=secrecy.mask(stage, outcome.reason, scope.secrets.values()))
        return outcome

    def _context(self, scope: Scope) -> Context:
        def emit(kind: str, message: str, level: str | None) -> None:
            if kind != "warning" or not any(said.endswith(message) for said in self._stage.definition.warnings):
                masked = secrecy.mask(self._stage, message, scope.secrets.values())
                self._emit(kind, masked, self._task.steps[self.progress.step].operation).level = level

        def add_tags(tags: list[str]) -> None:
            self._first_tags += tags

        return replace(
            scope.context(self.instance),
            action=self._task.action,
            inputs=self._stage.plan.inputs,
            emit=emit,
            save=self.save,
            add_tags=add_tags,
        )

    def _run_scripts(self, step: Step) -> Outcome | Scripts:
        progress, round_ = self.progress, Round(self._stage, self.instance)
        if not isinstance(progress.waiting, Scripts):
            if refusals := [call.operation.refusal for call in round_.calls.values() if call.operation.refusal]:
                return Failed(refusals[0])
            for call in round_.calls.values():
                sending = call.announcement("Sending task", progress.retry, self._stage.run.request)
                self._emit("sending_task", sending, step.operation).target = call.target
            return Scripts(round_.next_look(), time.time())
        started = round_.look()
        if not round_.is_over(started):
            return Scripts(round_.next_look(), progress.waiting.since)
        for warning in round_.warnings:
            self._emit("warning", warning, step.operation)
        if not started and not progress.retry:  # it was cancelled in the queue
            self._enter(progress.state_before)
            progress.step_started_at = None
        outcome, ignored = round_.judge(started)
        for index in ignored:
            self._emit("progress", f"Ignoring task {TASK_NAME} failure", step.operation).target = round_.calls[
                index
            ].target
        if isinstance(outcome, Pause) and outcome.until <= time.time() and not self._stage.run.halt:
            progress.waiting = None
            return self._run_scripts(step)
        return outcome

    def _end(self, status: Status, reason: str) -> None:
        self.progress.status = status
        self.progress.waiting = None
        self.progress.token = ""
        if self.progress.begun:
            self._set_status("COMPLETE" if status is Status.SUCCEEDED else "FAILED", reason)

    def _set_status(self, status: str, reason: str) -> None:
        operation = self.progress.failure.operation if self.progress.failure else None
        if self._task.action:
            self.instance.status, self.instance.reason = f"{self._task.action}_{status}", reason
            self.instance.updated_at = time.time()
            event = self._emit("resource", reason, operation)
            event.status, event.physical_id = self.instance.status, self.instance.physical_id or None
        elif status == "FAILED":
            self._emit("error", reason, operation)

    def _enter(self, state: State | None) -> None:
        if state and state is not self.instance.state:
            self.instance.state = state
            self._states_entered.append(state)
            if self._node.narrated:
                self._emit("state", state)

    def _narrate(self, step: Step, message: str) -> None:
        if message and (self._node.narrated or (step.operation and not self._task.action)):
            self._emit("progress", message)

    def _emit(self, kind: str, message: str, operation: str | None = None) -> Event:
        event = Event(
            time=time.time(),
            type=kind,
            message=message,
            execution=self._stage.run.id,
            instance=self.instance.id,
            operation=operation,
        )
        self._unsaved.append(event)
        return event
