"""Stopping a run. The flag is set here, and the run's own execution acts on it."""

from stackstep.aws import machines
from stackstep.aws.cloud import Cloud
from stackstep.model.run import Halt, Run, Status
from stackstep.model.stack import Stack


def halt(cloud: Cloud, stack: Stack, run_id: str, why: Halt) -> Stack:
    def flag(latest: Stack) -> bool:
        run = latest.find_run(run_id)
        return run is not None and apply(latest, run, why)

    changed = cloud.stacks.mutate(stack, flag)
    if changed and (run := changed.find_run(run_id)):
        machines.wake(run.token, {"status": Status.RUNNING})
    return changed or cloud.stacks.require(stack.id)


def apply(stack: Stack, run: Run, why: Halt) -> bool:
    """Set the flag, unless a stronger one is set. Half a removal is of no use to anyone, so that goes on."""
    if run.status is not Status.RUNNING or (stack.dismantled and why is not Halt.ERROR):
        return False
    if run.halt is why or (run.halt and run.halt.is_abrupt and why is not Halt.FORCE):
        return False
    # A cancel that is still waiting for its operations when time runs out stays a cancel.
    run.halt = Halt.FORCE if run.halt is Halt.CANCEL and why is Halt.TIMEOUT else why
    return True
