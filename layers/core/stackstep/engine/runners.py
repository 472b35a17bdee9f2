"""Hands out a stack's slots to runners, and takes them back."""

import contextlib
import time
import uuid

from msgspec.structs import replace

from stackstep.aws import functions, machines, metrics
from stackstep.aws.cloud import Cloud
from stackstep.aws.jobs import SlotLost
from stackstep.engine.stage import Stage
from stackstep.model.jobs import CENTRAL, DEFAULT_CONCURRENCY, Ending, Job, Result, Slot
from stackstep.model.records import Event
from stackstep.model.signing import Grant

MAX_LOSSES = 3
_URL_SECONDS = 3600


def lease_seconds(cloud: Cloud) -> float:
    """How long a runner may stay silent."""
    return cloud.watchdog_seconds + 15


def concurrency(stage: Stage) -> int:
    return stage.run.request.max_concurrency or stage.stack.max_concurrency or DEFAULT_CONCURRENCY


def summon(stage: Stage, wanted: int) -> None:
    """Start runners in free slots. Call it after queueing: a runner that frees its slot looks at the queue again."""
    cloud, stack = stage.cloud, stage.stack
    known = {slot.number: slot for slot in cloud.jobs.slots(stack.id, CENTRAL)} if wanted else {}
    for number in range(concurrency(stage)):
        slot = known.get(number) or Slot(lane=CENTRAL, number=number)
        if not wanted or slot.lease:
            continue
        slot.lease, slot.due = uuid.uuid4().hex, time.time() + lease_seconds(cloud)
        if cloud.jobs.save_slot(stack.id, slot):
            grant = Grant("POST", stack.id, "slot", f"{number}.{slot.lease}", int(time.time()) + _URL_SECONDS)
            functions.invoke_later(cloud.runner_function, {"url": cloud.signed_url(stack, grant)})
            wanted -= 1


def summon_for_queue(stage: Stage, most: int) -> None:
    if not stage.run.halt:
        summon(stage, len(stage.cloud.jobs.next_in(stage.stack.id, CENTRAL, stage.epoch, most)))


def free(cloud: Cloud, stack_id: str, slot: Slot) -> bool:
    return cloud.jobs.save_slot(stack_id, replace(slot, lease="", runner="", job=None))


def pass_on(stage: Stage, job: Job) -> None:
    """Wake a job's instance if that was the last of its round or, after a cancel, may have been."""
    cloud, stack_id = stage.cloud, stage.stack.id
    is_last = cloud.gates.arrive(stack_id, job.round, [job.position], job.round_size)
    if (is_last or stage.run.halt) and (instance := cloud.instances.get(stack_id, job.instance)):
        machines.wake(instance.progress.token)


def reclaim(stage: Stage) -> None:
    """Take back the slots of silent runners, and see that what is queued has runners."""
    for slot in stage.cloud.jobs.slots(stage.stack.id):
        is_stale = slot.job is not None and slot.job.epoch != stage.epoch and slot.job.is_running
        if slot.lease and (slot.due < time.time() or is_stale):
            with contextlib.suppress(SlotLost):  # its runner spoke just now
                free(stage.cloud, stage.stack.id, recover(stage, slot))
    summon_for_queue(stage, concurrency(stage))


def recover(stage: Stage, slot: Slot) -> Slot:
    """Deal with the job of a runner that is gone."""
    cloud, stack_id, job = stage.cloud, stage.stack.id, slot.job
    if job is None or job.epoch != stage.epoch:
        return slot
    if job.result is None:
        metrics.count("LostWork", cloud.name, stack_id, stage.run.id)
    if job.result is None and job.losses < MAX_LOSSES:
        slot = cloud.jobs.requeue(stack_id, slot, replace(job, losses=job.losses + 1))
        message = "The script's runner went silent, so the script runs again."
        operation = stage.plan.tasks[job.instance].steps[job.step].operation
        warning = Event(
            time=time.time(),
            type="warning",
            message=message,
            execution=stage.run.id,
            instance=job.instance,
            operation=operation,
        )
        cloud.events.append(stack_id, [warning])
        if stage.run.halt:
            pass_on(stage, job)
        return slot
    if job.result is None:
        message = f"Its runner was lost {MAX_LOSSES + 1} times. A script that uses up the memory does that."
        committed = cloud.jobs.commit(stack_id, slot, replace(job, result=Result(Ending.ABORT, message)))
        assert isinstance(committed, Slot)
        slot = committed
    pass_on(stage, job)
    return slot


def revoke(cloud: Cloud, stack_id: str) -> None:
    """Free every slot that holds a running job, so that its late result changes nothing."""
    while busy := [slot for slot in cloud.jobs.slots(stack_id) if slot.job and slot.job.is_running]:
        if all([free(cloud, stack_id, slot) for slot in busy]):  # noqa: C419 (each one must be tried)
            return
