"""Starts tasks by dataflow: whoever ends a task starts those that were waiting for it.

Gates only make this quick. If an arrival at one is lost, the watchdog finds the ready task from the records.
"""

import time
from collections import defaultdict, deque
from collections.abc import Mapping

from stackstep.aws import step_functions
from stackstep.engine.phase import RunningPhase
from stackstep.engine.tasks import tickets
from stackstep.engine.tasks.draft import Draft, Superseded
from stackstep.engine.tasks.stepper import Stepper
from stackstep.model import graph
from stackstep.model.instance import Instance
from stackstep.model.records import Event
from stackstep.model.run import Failure, Status
from stackstep.model.stack import Stack
from stackstep.resources.registry import type_of
from stackstep.store.table import TRANSACTION_SIZE

_EVENT_BATCH = 200
_START_BATCH = 20


class Scheduler:
    def __init__(self, phase: RunningPhase, known: Mapping[str, Instance] | None = None) -> None:
        self._phase = phase
        self._routes = phase.plan.routes
        self._known = known or {}
        self._ready: deque[str] = deque()
        self._arrivals: dict[int, set[int]] = defaultdict(set)
        self._events: list[Event] = []
        self._unstarted: list[Instance] = []
        self._must_report = self._is_over = self._is_contested = False

    def start(self, instance_id: str) -> None:
        self._ready.append(instance_id)

    def release(self, instance: Instance) -> None:
        """Tell the tasks that wait for this one that it has ended. After a failure they are skipped."""
        self._phase.finished[instance.id] = instance
        if instance.progress.status is Status.SUCCEEDED:
            for gate in self._routes.gates_after[instance.id]:
                self._arrive(gate, instance.id)
            return
        if instance.progress.failure:
            self._note_failure(instance.progress.failure)
        for ended in (instance.id, *graph.reachable(self._routes.dependants, instance.id)):
            self._arrive(self._routes.END, ended)

    def commit(self, stepper: Stepper) -> bool:
        """Save a stepper's work and release its task if that has ended. False if it was superseded."""
        try:
            stepper.draft.save()
        except Superseded:
            return False
        finally:
            self._events += stepper.draft.take_events()
        if stepper.progress.status is not Status.RUNNING:
            self.release(stepper.instance)
        return True

    def drain(self) -> None:
        """Start all that is ready, or as much as there is time for, and tell the workflow if it must act."""
        deadline = self._phase.cloud.work_deadline()
        while True:
            while self._ready and time.time() < deadline:
                if self._is_contested or not self._run_inert_together(deadline):
                    self._begin(self._ready.popleft())
                if len(self._events) >= _EVENT_BATCH or len(self._unstarted) >= _START_BATCH:
                    self._flush()
            self._flush()
            self._record_arrivals()
            if not self._ready or time.time() >= deadline:
                break
        if (self._is_over or self._must_report or self._ready) and self._phase.refresh():
            run = self._phase.run
            step_functions.wake(run.token, {"status": run.outcome if self._is_over else Status.RUNNING})

    def _run_inert_together(self, deadline: float) -> bool:
        """Run the tasks at the head of the queue that change only their own records, and save them in one write.

        Each reads the unsaved results of those before it. Nothing else can, so on a conflict all are simply dropped.
        """
        if not self._is_inert(self._ready[0]):
            return False
        before = deque(self._ready), {gate: set(members) for gate, members in self._arrivals.items()}, self._is_over
        drafts: list[Draft] = []
        while self._ready and len(drafts) < TRANSACTION_SIZE and time.time() < deadline:
            stepper = self._first_steps(self._ready[0]) if self._is_inert(self._ready[0]) else None
            if stepper is None or stepper.progress.status is not Status.SUCCEEDED:
                break
            self._ready.popleft()
            self.release(stepper.instance)
            drafts.append(stepper.draft)
        try:
            Draft.save_together(self._phase, drafts)
        except Superseded:  # from here on, each is saved before the next begins
            self._ready, arrivals, self._is_over = before
            self._arrivals, self._is_contested = defaultdict(set, arrivals), True
            for draft in drafts:
                del self._phase.finished[draft.instance.id]
            return False
        self._events += (event for draft in drafts for event in draft.take_events())
        return bool(drafts)

    def _is_inert(self, instance_id: str) -> bool:
        definition = self._phase.definition_for(instance_id)
        node = definition.node_of(instance_id) if instance_id in definition.instances else None
        return bool(node and node.builtin and type_of(definition, node).is_inert and not node.has_scripts)

    def _first_steps(self, instance_id: str) -> Stepper | None:
        """Run a task as far as it gets without an execution, and do not save it. None if it has begun already."""
        phase = self._phase
        record = self._known.get(instance_id) or phase.store.instances.get(phase.stack.id, instance_id)
        if record is None or record.progress.epoch >= phase.epoch or instance_id in phase.finished:
            return None
        stepper = Stepper(phase, record)
        if phase.run.halt or stepper.can_start_inline():
            stepper.proceed()
        return stepper

    def _begin(self, instance_id: str) -> None:
        phase = self._phase
        if (stepper := self._first_steps(instance_id)) is None:
            return
        needs_execution = stepper.progress.status is Status.RUNNING
        if needs_execution:
            stepper.progress.due = time.time() + phase.cloud.grace_seconds
        if self.commit(stepper) and needs_execution:
            self._unstarted.append(stepper.instance)

    def _arrive(self, gate: int, instance_id: str) -> None:
        members = self._routes.members[gate]
        self._arrivals[gate].add(members[instance_id])
        if len(self._arrivals[gate]) == len(members):
            del self._arrivals[gate]  # all arrivals are in this invocation, so the table is not needed
            self._open(gate)

    def _record_arrivals(self) -> None:
        phase, arrivals, self._arrivals = self._phase, self._arrivals, defaultdict(set)
        for gate, members in arrivals.items():
            size = len(self._routes.members[gate])
            if phase.store.gates.arrive(phase.stack.id, f"{phase.epoch}/{gate}", members, size):
                self._open(gate)

    def _open(self, gate: int) -> None:
        self._is_over |= gate == self._routes.END
        self._ready += self._routes.behind[gate]

    def _note_failure(self, failure: Failure) -> None:
        phase = self._phase

        def note(stack: Stack) -> bool:
            if stack.run is None or stack.run.epoch != phase.epoch or stack.run.failure:
                return False
            stack.run.failure = failure
            return True

        if not phase.run.failure:
            phase.store.stacks.mutate(phase.stack, note)
            phase.refresh()
            self._must_report = True  # so that the watchdog ends the other instances' waits

    def _flush(self) -> None:
        """Log events, then start executions, so that the log is in order."""
        self._phase.store.events.append(self._phase.stack.id, self._events)
        self._events = []
        while self._unstarted:
            tickets.start_execution(self._phase, self._unstarted.pop(0))
