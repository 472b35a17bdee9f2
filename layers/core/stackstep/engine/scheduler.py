"""Dataflow: whoever ends a task starts the tasks that were waiting for it.

Arrivals at gates only make this quick. If one is lost, the watchdog finds the ready task from the records.
"""

import time
from collections import defaultdict, deque
from collections.abc import Mapping

from stackstep.aws import machines
from stackstep.engine import tickets
from stackstep.engine.stage import Stage, lease, work_deadline
from stackstep.engine.stepper import Stepper, Superseded
from stackstep.model import graph
from stackstep.model.instance import Instance
from stackstep.model.records import Event
from stackstep.model.run import Failure, Status
from stackstep.model.stack import Stack

_EVENT_BATCH = 200
_START_BATCH = 20


class Scheduler:
    def __init__(self, stage: Stage, known: Mapping[str, Instance] | None = None) -> None:
        self._stage = stage
        self._routes = stage.plan.routes
        self._known = known or {}
        self._ready: deque[str] = deque()
        self._arrivals: dict[int, set[int]] = defaultdict(set)
        self._events: list[Event] = []
        self._unstarted: list[Instance] = []
        self._must_report = self._is_over = False

    def start(self, instance_id: str) -> None:
        self._ready.append(instance_id)

    def release(self, instance: Instance) -> None:
        """Pass on that an instance's task has ended."""
        self._stage.finished[instance.id] = instance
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
            stepper.save()
        except Superseded:
            return False
        finally:
            self._events += stepper.events
            stepper.events = []
        if stepper.progress.status is not Status.RUNNING:
            self.release(stepper.instance)
        return True

    def drain(self) -> None:
        """Start all that is ready, or as much as there is time for, and tell the workflow if it must act."""
        deadline = work_deadline(self._stage.cloud)
        while True:
            while self._ready and time.time() < deadline:
                self._begin(self._ready.popleft())
                if len(self._events) >= _EVENT_BATCH or len(self._unstarted) >= _START_BATCH:
                    self._flush()
            self._flush()
            self._record_arrivals()
            if not self._ready or time.time() >= deadline:
                break
        if (self._is_over or self._must_report or self._ready) and self._stage.refresh():
            run = self._stage.run
            machines.wake(run.token, {"status": run.outcome if self._is_over else Status.RUNNING})

    def _begin(self, instance_id: str) -> None:
        stage = self._stage
        record = self._known.get(instance_id) or stage.cloud.instances.get(stage.stack.id, instance_id)
        if record is None or record.progress.epoch >= stage.epoch:
            return
        stepper = Stepper(stage, record)
        if stage.run.halt or stepper.starts_lightly():
            stepper.proceed()
        needs_execution = stepper.progress.status is Status.RUNNING
        if needs_execution:
            stepper.progress.due = time.time() + lease(stage.cloud)
        if self.commit(stepper) and needs_execution:
            self._unstarted.append(stepper.instance)

    def _arrive(self, gate: int, instance_id: str) -> None:
        members = self._routes.members[gate]
        self._arrivals[gate].add(members[instance_id])
        if len(self._arrivals[gate]) == len(members):
            del self._arrivals[gate]  # all arrived here, so the table need not know
            self._open(gate)

    def _record_arrivals(self) -> None:
        stage, arrivals, self._arrivals = self._stage, self._arrivals, defaultdict(set)
        for gate, members in arrivals.items():
            if stage.cloud.gates.arrive(
                stage.stack.id, f"{stage.epoch}/{gate}", members, len(self._routes.members[gate])
            ):
                self._open(gate)

    def _open(self, gate: int) -> None:
        self._is_over |= gate == self._routes.END
        self._ready += self._routes.behind[gate]

    def _note_failure(self, failure: Failure) -> None:
        stage = self._stage

        def note(stack: Stack) -> bool:
            if stack.run is None or stack.run.epoch != stage.epoch or stack.run.failure:
                return False
            stack.run.failure = failure
            return True

        if not stage.run.failure:
            stage.cloud.stacks.mutate(stage.stack, note)
            stage.refresh()
            self._must_report = True  # the workflow ends the waits for signals

    def _flush(self) -> None:
        """The events go first, so that they are in the log before any that an execution adds."""
        self._stage.cloud.events.append(self._stage.stack.id, self._events)
        self._events = []
        while self._unstarted:
            tickets.start_execution(self._stage, self._unstarted.pop(0))
