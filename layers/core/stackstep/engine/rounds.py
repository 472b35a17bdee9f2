"""A round runs each of a step's pending scripts once. The instance waits on one token for all of them."""

import time

from stackstep.engine import runners
from stackstep.engine.stage import Stage
from stackstep.model.jobs import CENTRAL, Ending, Job, call_of
from stackstep.model.records import Instance, Pause, Scripts
from stackstep.resources.base import Done, Failed, Outcome


class Round:
    def __init__(self, stage: Stage, instance: Instance) -> None:
        self._stage = stage
        self._instance = instance
        progress = instance.progress
        self._step = stage.plan.tasks[instance.id].steps[progress.step]
        self.id = f"{instance.uuid}.{progress.epoch}.{progress.step}.{progress.retry}"
        self.calls = {
            n: call_of(stage.definition, instance.id, self._step, n) for n in progress.pending_calls(self._step)
        }

    def attend(self) -> bool:
        """Queue what has not been started, and say whether the round is over. It is harmless to repeat."""
        cloud, stack_id = self._stage.cloud, self._stage.stack.id
        started = self.look()
        if self.is_over(started) or self._stage.run.halt:
            return self.is_over(started)
        if unstarted := [job for job in self._jobs() if job.call not in started]:
            cloud.jobs.queue(stack_id, unstarted)
            runners.summon(self._stage, sum(job.lane == CENTRAL for job in unstarted))
        return False

    def look(self) -> dict[int, Job]:
        """The jobs that were started. Once the run is halted, no other can start after this."""
        if self._stage.run.halt:
            self._stage.cloud.jobs.withdraw(self._stage.stack.id, self._jobs())
        return self._stage.cloud.jobs.started(self._stage.stack.id, self.id)

    def is_over(self, started: dict[int, Job]) -> bool:
        if halt := self._stage.run.halt:
            return halt.is_abrupt or not any(job.is_running for job in started.values())
        return all(call in started and started[call].result for call in self.calls)

    def judge(self, started: dict[int, Job]) -> tuple[Outcome, list[int]]:
        """What an ended round amounts to, and the calls whose failure is ignored. Notes what is still pending."""
        progress, request = self._instance.progress, self._stage.run.request
        pauses: dict[int, float] = {}
        failures: dict[int, str] = {}
        for index, call in self.calls.items():
            result = started[index].result if index in started else None
            if result is None:
                pauses[index] = 0
            elif result.ending is not Ending.DONE:
                is_retried = result.ending is Ending.RETRY or (
                    result.ending is Ending.FAILED and not self._step.ignore_failure
                )
                if is_retried and not 0 <= call.max_retries(request) <= progress.retry:
                    pauses[index] = call.retry_interval(request) if result.retry_after is None else result.retry_after
                else:
                    failures[index] = f"Towards {call.target}: {result.message}" if call.target else result.message
        ignored = list(failures) if self._step.ignore_failure else []
        progress.pending = f"{sum(1 << index for index in {*pauses, *failures} - {*ignored}):x}"
        if failures and not ignored:
            first, *others = failures.values()
            return Failed(first + (f" ({len(others)} more failed too)" if others else "")), ignored
        if not pauses:
            return Done(), ignored
        progress.retry += 1
        return Pause(time.time() + max(pauses.values())), ignored

    def _jobs(self) -> list[Job]:
        progress, placements = self._instance.progress, self._stage.definition.instances
        assert isinstance(progress.waiting, Scripts)
        return [
            Job(
                epoch=progress.epoch,
                instance=self._instance.id,
                step=progress.step,
                retry=progress.retry,
                call=index,
                round=self.id,
                position=position,
                round_size=len(self.calls),
                since=progress.waiting.since,
                lane=(call.operation.on_host and placements[call.runs_at].host) or CENTRAL,
            )
            for position, (index, call) in enumerate(self.calls.items())
        ]
