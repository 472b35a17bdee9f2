"""Runs on every entry into a phase. It compares the plan with the records, and starts whatever is missing."""

import time
from collections import Counter

from stackstep.aws import cloudwatch, step_functions
from stackstep.engine.draft import Superseded
from stackstep.engine.jobs import builds, runners
from stackstep.engine.jobs.batch import batch_id
from stackstep.engine.phase import RunningPhase
from stackstep.engine.runs import retries
from stackstep.engine.tasks import tickets
from stackstep.engine.tasks.scheduler import Scheduler
from stackstep.engine.tasks.stepper import Need, Role, Stepper
from stackstep.model.instance import Callback, Instance, Pause, Scripts
from stackstep.model.jobs import BUILDS, CENTRAL
from stackstep.model.run import Status

DESCRIBED_PER_TICK = 5
MAX_LOSSES = 5


def inspect(phase: RunningPhase, records: dict[str, Instance]) -> None:
    """Start what is ready, restart what was lost, stop what must stop, and wake the workflow if all has ended."""
    scheduler = Scheduler(phase, records)
    phase.note_finished(records.values())
    # The failure comes first: it decides which waits must stop.
    for record in sorted(phase.finished.values(), key=lambda record: record.updated_at or 0):
        if record.progress.failure and not phase.run.failure:
            scheduler.task_ended(record)
    phase.finished |= {id_: record for id_, record in records.items() if id_ not in phase.plan.tasks}
    running, ready = _running_and_ready(phase, records)
    if phase.has_scripts:
        builds.watch(phase)
    if not running and not ready:
        if not builds.is_stopping(phase):
            step_functions.wake(phase.run.token, {"status": phase.run.outcome})
        return
    for instance_id in ready:
        scheduler.start(instance_id)
    if phase.has_scripts:
        runners.reclaim(phase)
    must_run_again = _stop_waits(phase, scheduler, running)
    if not must_run_again:
        scheduler.resume(_stranded(phase, [r for r in running if r.progress.is_left_to_jobs]))
        must_run_again = _end_pauses(phase, scheduler, [r for r in running if retries.is_pause_cut_short(phase, r)])
    for driven in [] if must_run_again else _overdue(running)[:DESCRIBED_PER_TICK]:
        _check_execution(phase, scheduler, driven)
    scheduler.drain()
    if must_run_again:
        step_functions.wake(phase.run.token, {"status": Status.RUNNING})


def is_over(phase: RunningPhase, records: dict[str, Instance]) -> bool:
    return not any(_running_and_ready(phase, records))


def _running_and_ready(phase: RunningPhase, records: dict[str, Instance]) -> tuple[list[Instance], list[str]]:
    statuses = {id_: r.progress.status for id_, r in records.items() if r.progress.epoch == phase.epoch}
    # A clean-up that has succeeded deletes records, and is entered again if its execution is lost just then.
    statuses |= dict.fromkeys(phase.plan.tasks.keys() - records.keys(), Status.SUCCEEDED)
    running = [records[id_] for id_, status in statuses.items() if status is Status.RUNNING]
    ready = [
        instance_id
        for instance_id, task in phase.plan.tasks.items()
        if instance_id not in statuses and all(statuses.get(other) is Status.SUCCEEDED for other in task.after)
    ]
    return running, ready


def _overdue(running: list[Instance]) -> list[list[Instance]]:
    """The tasks of each execution that is overdue for all of them, with the longest overdue first."""
    by_execution: dict[str, list[Instance]] = {}
    for record in sorted(running, key=lambda record: record.progress.due):
        if not record.progress.is_left_to_jobs:
            by_execution.setdefault(tickets.execution_name(record), []).append(record)
    overdue = (driven for driven in by_execution.values() if driven[-1].progress.due < time.time())
    return sorted(overdue, key=lambda driven: driven[-1].progress.due)


def _stranded(phase: RunningPhase, waiting: list[Instance]) -> list[str]:
    """Of the tasks that wait for scripts, those with no job in the queue or in a slot. Nobody else would go on."""
    if not waiting:
        return []
    # The queue is read first, since jobs move from it to the slots.
    alive = phase.store.jobs.queued_batches(phase.stack.id, CENTRAL, phase.epoch)
    alive |= phase.store.jobs.queued_batches(phase.stack.id, BUILDS, phase.epoch)
    alive |= {job.batch for slot in phase.store.jobs.slots(phase.stack.id, CENTRAL) for job in slot.jobs}
    return [record.id for record in waiting if batch_id(record) not in alive]


def _stop_waits(phase: RunningPhase, scheduler: Scheduler, running: list[Instance]) -> bool:
    """End the tasks that must stop, and say whether there were any."""
    if not phase.run.halt and not phase.run.failure:
        return False
    deadline, found = phase.cloud.work_deadline(), False
    driven = Counter(map(tickets.execution_name, running))
    for record in running:
        stepper = Stepper(phase, record)
        if time.time() > deadline:
            return True
        waiting = record.progress.waiting
        if (isinstance(waiting, Scripts) and phase.run.halt) or (isinstance(waiting, Callback) and stepper.must_stop()):
            try:
                # This reads the results that have come, and waits only for scripts that are running.
                stepper.advance(Role.EXECUTION)
            except Superseded:
                continue
        elif stepper.must_stop():
            stepper.interrupt()
        if stepper.need is not Need.NOTHING:
            continue
        found = True
        if not scheduler.commit(stepper):
            continue
        execution = tickets.execution_name(record)
        driven[execution] -= 1
        if not isinstance(record.progress.waiting, Pause):
            step_functions.wake(record.progress.token)
        elif not driven[execution]:
            phase.cloud.instance_machine.stop(execution, "The workflow ended this wait.")
    return found


def _end_pauses(phase: RunningPhase, scheduler: Scheduler, paused: list[Instance]) -> bool:
    """Nothing wakes a Wait state, so a new execution takes each task over. Says whether time ran out first."""
    deadline = phase.cloud.work_deadline()
    for record in paused:
        if time.time() > deadline:
            return True
        stepper = Stepper(phase, record)
        stepper.progress.waiting = Pause(0, "its next try to begin")
        stepper.progress.next_attempt(time.time() + phase.cloud.grace_seconds)
        if scheduler.commit(stepper):
            tickets.start_execution(phase, stepper.instance)
            if not record.progress.shared_execution:
                phase.cloud.instance_machine.stop(tickets.execution_name(record), "The pause was cut short.")
    return False


def _check_execution(phase: RunningPhase, scheduler: Scheduler, driven: list[Instance]) -> None:
    record = driven[-1]
    status = phase.cloud.instance_machine.status(tickets.execution_name(record))
    due = time.time() + phase.cloud.grace_seconds
    if status == "RUNNING":

        def extend(latest: Instance) -> bool:
            latest.progress.due = due
            return latest.progress.fence == record.progress.fence

        phase.store.instances.mutate(phase.stack.id, record, extend)
        return
    cloudwatch.count_metric("LostWork", phase.cloud.name, phase.stack.id, phase.run.id)
    for record in driven:
        _restart(phase, scheduler, record, status)


def _restart(phase: RunningPhase, scheduler: Scheduler, record: Instance, status: str | None) -> None:
    """The task gets an execution of its own, so that one which breaks its execution takes no other with it again."""
    stepper = Stepper(phase, record)
    progress = stepper.progress
    if progress.losses >= MAX_LOSSES:
        progress.begun = True
        stepper.fail(
            f"Its execution was lost {MAX_LOSSES + 1} times. The last, {tickets.execution_name(record)}, is"
            f" {status or 'missing'}. The engine function's log has the cause."
        )
        scheduler.commit(stepper)
        return
    progress.next_attempt(time.time() + phase.cloud.grace_seconds)
    progress.losses += 1
    if scheduler.commit(stepper):
        tickets.start_execution(phase, stepper.instance)
