"""The handlers behind the workflow state machine, which takes one run through its phases."""

import functools
import time
import uuid
from typing import Any

from aws_lambda_powertools import Logger
from msgspec import Struct, field, to_builtins
from msgspec.structs import replace

from stackstep.aws import step_functions
from stackstep.engine.cloud import Cloud
from stackstep.engine.handlers import console_input, run_ends
from stackstep.engine.jobs import builds
from stackstep.engine.phase import RunningPhase
from stackstep.engine.rollouts import batches
from stackstep.engine.runs import cancel, handover, lock, planning, timeouts
from stackstep.engine.stacks import creation, queue, removal, updating
from stackstep.engine.tasks import unchanged, watchdog
from stackstep.model import text
from stackstep.model.errors import Busy, Conflict, StackstepError, some_of
from stackstep.model.instance import Instance
from stackstep.model.plan import Phase
from stackstep.model.run import Failure, Halt, Request, Resumption, Run, Status
from stackstep.model.stack import Stack
from stackstep.workflows import registry
from stackstep.workflows.phases import PHASES

MAX_TICKS = 2000
"""After this many entries into phases, a new execution takes over. Each adds some 10 of AWS's 25,000 events."""
SUPERSEDED = "superseded"

logger = Logger(child=True)


class Caller(Struct, frozen=True):
    """Identifies the calling execution and its run. A call from an execution that was replaced is ignored."""

    stack: str
    run: str
    execution: str
    iteration: int = field(default=0, name="lap")


def begin(cloud: Cloud, given: Any, execution: str, started: str) -> dict[str, Any]:
    """Take the lock, unless the API has taken it for this execution, and say where the run stands."""
    try:
        if isinstance(given, dict) and "run" in given:
            stack = cloud.store.stacks.find(str(given.get("stack")))
            # The console offers an old input for a new execution. Only an execution named after a run may drive it.
            if not (stack and cloud.store.stacks.run(stack, str(given["run"])) and given["run"] in execution):
                raise StackstepError(
                    f'Leave out "run", which the API sets. Type an input such as {console_input.EXAMPLE}'
                )
            return _position(cloud, stack, Caller(stack.id, given["run"], execution))
        if isinstance(given, dict) and isinstance(given.get("queued"), str) and given["queued"] in execution:
            return _begin_queued(cloud, Caller(str(given.get("stack")), given["queued"], execution))
        run_id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{cloud.workflow_machine.execution_arn(execution)}/{started}"))
        stack, request, sources = console_input.read(cloud, given, run_id)
        if cloud.store.stacks.run(stack, run_id) is None:
            stack, run = lock.acquire(cloud, stack, request, run_id, execution, sources)
            if run.id != run_id:
                raise StackstepError(f"Stack {stack.name} is being removed already, by the execution {run.execution}.")
        return _position(cloud, stack, Caller(stack.id, run_id, execution))
    except StackstepError as error:
        return {"phase": "refused", "cause": text.shorten(str(error), 30_000)}


def _begin_queued(cloud: Cloud, caller: Caller) -> dict[str, Any]:
    stack = cloud.store.stacks.require(caller.stack)
    entry = next((each for each in stack.queued if each.id == caller.run), None)
    if entry and not stack.run:
        earlier = cloud.store.stacks.run(stack, entry.after) if entry.after else None
        try:
            if earlier and earlier.status is not Status.SUCCEEDED:
                raise Conflict(f"The workflow {earlier.request.workflow} did not succeed.")
            lock.acquire(cloud, stack, entry.request, entry.id, caller.execution, amend=queue.take)
        except Busy:
            pass  # the end of the workflow that came between starts this one again
        except StackstepError as error:
            queue.drop(cloud, stack, entry, str(error))
    stack = cloud.store.stacks.require(caller.stack)
    queue.start_next(cloud, stack)
    return _position(cloud, stack, caller)


def resume(cloud: Cloud, caller: Caller) -> dict[str, Any]:
    """Write the records of new instances, if this run holds the lock, and say which phase is next."""
    stack = cloud.store.stacks.require(caller.stack)
    holds_lock = stack.run is not None and _driven_run(stack, caller) is stack.run
    if holds_lock and stack.stored < stack.size and not stack.purge_began:
        stack = creation.store_instances(cloud, stack)
    return _position(cloud, stack, caller)


def begin_rollback(cloud: Cloud, caller: Caller) -> dict[str, Any]:
    """After a change that did not succeed: return to the last good revision if that was asked for."""

    def roll_back(latest: Stack) -> bool:
        run = _driven_run(latest, caller)
        if run is None or run is not latest.run or run.iteration != caller.iteration or run.cause or latest.successor:
            return False
        if run.request.imports:  # a rollback would delete what was there before the stack
            return False
        if not (run.undoes_cancel or (run.request.rollback and run.outcome is Status.FAILED)):
            return False
        lock.begin_rollback(latest, run)
        _start_over(latest, run, None)
        updating.switch(cloud.store, latest, latest.settled)
        return True

    stack = timeouts.note_waits(cloud.store, cloud.store.stacks.require(caller.stack))
    if changed := cloud.store.stacks.mutate(stack, roll_back):
        assert changed.run
        lock.announce_rollback(cloud.store, changed, changed.run)
    stack = changed or cloud.store.stacks.require(caller.stack)
    position, run = _position(cloud, stack, caller), _driven_run(stack, caller)
    return position | {"phase": "finish"} if run and run.iteration == caller.iteration else position


def choose_next_phase(cloud: Cloud, caller: Caller) -> dict[str, Any]:
    """After Converge, or a later phase of a batch. A deferred reinstall, and the next batch, go back to Release."""
    stack = cloud.store.stacks.require(caller.stack)
    run = _driven_run(stack, caller)
    if (
        run is None
        or run is not stack.run
        or run.iteration != caller.iteration
        or run.phase not in batches.BATCH_PHASES
    ):
        return _position(cloud, stack, caller)
    if run.phase is Phase.RETIRE and not _is_over(cloud, stack, run):  # a late delivery of the call before Retire
        return _position(cloud, stack, caller)
    definition, epoch = cloud.store.stacks.definition(stack), run.epoch
    can_defer = run.phase is Phase.CONVERGE and not all(map(definition.can_be_replaced, definition.instances))
    records = cloud.store.run_records.all(stack, run).values() if can_defer else ()
    deferred = [each for each in records if (each.progress.epoch, each.progress.status) == (epoch, Status.CANCELLED)]
    phase = Phase.RELEASE if deferred else batches.next_phase(cloud, stack, run)
    if phase is not Phase.RELEASE:
        return _position(cloud, stack, caller) | {"phase": phase}

    def go_on(latest: Stack) -> bool:
        if latest.run is None or latest.run.epoch != epoch:
            return False
        if deferred and latest.run.deferrals > 2 * len(definition.nodes):
            names = some_of([each.id for each in deferred], 5)
            latest.run.failure = Failure(f"The reinstalls of {names} call for each other without end.")
        else:
            latest.run.deferrals = latest.run.deferrals + 1 if deferred else 0
            _start_over(latest, latest.run, Resumption(Phase.RELEASE, follows=epoch))
        return True

    return _position(cloud, cloud.store.stacks.mutate(stack, go_on) or cloud.store.stacks.require(caller.stack), caller)


def _is_over(cloud: Cloud, stack: Stack, run: Run) -> bool:
    phase = RunningPhase.current(cloud, stack)
    return phase is not None and watchdog.is_over(phase, cloud.store.run_records.all(stack, run))


def _start_over(stack: Stack, run: Run, resumes: Resumption | None) -> None:
    run.phases, run.resumes, run.iteration = [], resumes, run.iteration + 1
    run.epoch = stack.epoch = stack.epoch + 1


def _position(cloud: Cloud, stack: Stack, caller: Caller) -> dict[str, Any]:
    run = _driven_run(stack, caller)
    phase: str
    if run is None:
        phase = SUPERSEDED
    elif run is stack.successor:
        phase = Phase.QUEUE
    elif run is stack.last:
        phase = "finish"
    elif stack.purge_began:
        phase = Phase.REMOVE
    elif stack.stored < stack.size and run.halt is not Halt.ERROR:
        phase = Phase.CREATE
    else:
        phase = run.phase or planning.Intent(run.request, run.resumes).first_phase or "finish"
    return {
        "caller": to_builtins(replace(caller, iteration=run.iteration if run else 0)),
        "phase": "finish" if run and run.halt is Halt.ERROR and run is stack.run else phase,
        "tick": cloud.watchdog_seconds,
        **registry.flags_of(run.request if run else Request("install")),
    }


def supervise(cloud: Cloud, caller: Caller, phase: Phase, token: str) -> None:
    """Enter a phase, or enter it again. The token is answered when the phase ends or must be entered again."""
    stack = cloud.store.stacks.require(caller.stack)
    if stack.run and phase is not stack.run.phase:  # a rollback may begin, which quotes the timeout
        stack = timeouts.note_waits(cloud.store, stack)
    entered = cloud.store.stacks.mutate(stack, lambda latest: _enter(cloud, latest, caller, phase, token))
    run = _driven_run(entered, caller) if entered else None
    if entered is None or run is None:
        step_functions.wake(token, {"status": SUPERSEDED})
    elif run.ticks > MAX_TICKS:
        handover.hand_over(cloud, entered, run)
        step_functions.wake(token, {"status": SUPERSEDED})
    elif phase is Phase.QUEUE:
        if run is entered.run:
            step_functions.wake(token, {"status": Status.SUCCEEDED})
        else:
            handover.reconcile(cloud, entered)
    elif phase is Phase.REMOVE:
        builds.stop_all(cloud, entered, run)  # the purge deletes the slots that name them
        is_over = not entered.purge_began or removal.purge(cloud, entered)
        step_functions.wake(token, {"status": run.outcome if is_over else Status.RUNNING})
    else:
        if run.cause and stack.run and not stack.run.cause:
            lock.announce_rollback(cloud.store, entered, run)
        records = cloud.store.run_records.all(entered, run)
        running = _planned(cloud, entered, run, records)
        unchanged.carry(running)
        watchdog.inspect(running, records)


def _planned(cloud: Cloud, stack: Stack, run: Run, records: dict[str, Instance]) -> RunningPhase:
    """The run's present phase. Its plan is made once."""
    if stored := cloud.store.stacks.plan(stack.id, run.epoch):
        return RunningPhase(cloud, stack, run, stored)
    phase = RunningPhase(cloud, stack, run, planning.new_plan(cloud, stack, run, records))
    phase.plan = cloud.store.stacks.fix_plan(stack.id, run.epoch, unchanged.leave_out(phase, records))
    return phase


def _enter(cloud: Cloud, stack: Stack, caller: Caller, phase: Phase, token: str) -> bool:
    run, now = _driven_run(stack, caller), time.time()
    # A late delivery must not take the run back to a phase that it has left.
    if run is None or run is stack.last or run.iteration != caller.iteration:
        return False
    if phase in run.phases[:-1] or (phase is Phase.QUEUE and run.phases):
        return False
    run.token, run.due, run.ticks = token, now + cloud.watchdog_seconds + cloud.grace_seconds, run.ticks + 1
    if phase is not Phase.QUEUE and phase is not run.phase:
        fallback = PHASES[run.phase].on_failure if run.phase else None
        if fallback and fallback.phase is phase:
            lock.begin_rollback(stack, run)
        run.phases.append(phase)
        run.epoch = stack.epoch = stack.epoch + 1
        if run.timeout and run.deadline is None:
            run.deadline = now + run.timeout
    if phase is Phase.CLEAN_UP:
        stack.settled = stack.revision
    if phase is Phase.REMOVE and not run.halt:
        stack.purge_began, stack.log_start = True, run.first_entry
    if run.deadline and now >= run.deadline:
        cancel.apply(stack, run, Halt.TIMEOUT)
    return True


def finish(cloud: Cloud, caller: Caller, error: str | None) -> dict[str, Any]:
    """Record the outcome and release the lock. `error` names what the machine caught, if it caught anything."""
    stack = cloud.store.stacks.require(caller.stack)
    run = _driven_run(stack, caller)
    if run and run is stack.run and not error and run.phase is Phase.CONVERGE and run.outcome is Status.SUCCEEDED:
        # An execution keeps the machine that it began with, and an earlier release's lacks the phase that comes next.
        handover.hand_over(cloud, stack, run)
        return {"status": SUPERSEDED}
    if run and run is stack.run:
        if error or run.halt is Halt.ERROR:
            stack = _stop_after_error(cloud, stack, run, error)
        stack = timeouts.note_waits(cloud.store, stack)
        run_ends.call(run_ends.UNDER_THE_LOCK, cloud, stack, stack.find_run(run.id) or run)
        try:
            run_ends.call(run_ends.TIDYING, cloud, stack, run)
        except Exception:  # the next run tries again, and the lock must still be released
            logger.warning("Could not prune old plans and revisions", exc_info=True)
        stack = lock.release(cloud, stack, run.id, functools.partial(run_ends.call, run_ends.WITH_THE_RELEASE, cloud))
        run = stack.find_run(run.id)
    if run is None or run.status is Status.RUNNING:
        return {"status": SUPERSEDED}
    lock.publish(cloud.store, stack, run)
    run_ends.call(run_ends.WAITERS + run_ends.AFTERWARDS, cloud, stack, run)
    failure = run.cause or run.failure
    where = f" at {failure.instance}" if failure and failure.instance else ""
    summary = f"Workflow {run.request.workflow} {run.status}{where}. For details: stackstep events -s {stack.name}"
    return {"stack": stack.name, "run": run.id, "status": run.status, "summary": summary}


def _stop_after_error(cloud: Cloud, stack: Stack, run: Run, error: str | None) -> Stack:
    def note(latest: Stack) -> bool:
        if latest.run is None or latest.run.id != run.id:
            return False
        cancel.apply(latest, latest.run, Halt.ERROR)
        cause = f"The engine failed with {error}. Its log and the execution {run.execution} have the details."
        latest.run.failure = latest.run.failure or Failure(cause)
        return True

    stack = cloud.store.stacks.mutate(stack, note) or stack
    try:
        if phase := RunningPhase.of(cloud, stack, run.epoch):
            watchdog.inspect(phase, cloud.store.instances.all(stack.id))
    except Exception:
        # What broke the phase may break this too, and the lock must still be released.
        logger.exception("Could not stop the run's instances")
    return stack


def _driven_run(stack: Stack, caller: Caller) -> Run | None:
    run = stack.find_run(caller.run)
    return run if run and run.execution == caller.execution else None
