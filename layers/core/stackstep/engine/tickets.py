"""A ticket is the input of an instance's execution: the ids that say which task it may move on."""

import re

from msgspec import Struct, to_builtins

from stackstep.engine.stage import Stage
from stackstep.model.records import Instance


class Ticket(Struct, frozen=True):
    stack: str
    instance: str
    epoch: int
    attempt: int
    run: str = ""
    """Only for the log."""

    def is_valid_for(self, instance: Instance) -> bool:
        return (instance.progress.epoch, instance.progress.attempt) == (self.epoch, self.attempt)


def start_execution(stage: Stage, instance: Instance) -> None:
    ticket = Ticket(stage.stack.id, instance.id, instance.progress.epoch, instance.progress.attempt, stage.run.id)
    stage.cloud.instance_machine.start(execution_name(instance), {"ticket": to_builtins(ticket)})


def execution_name(instance: Instance) -> str:
    return f"{name_part(instance.id, 24)}-{instance.uuid}-{instance.progress.epoch}-{instance.progress.attempt}"


def name_part(name: str, length: int) -> str:
    """A name made fit for an execution's, which has at most 80 plain characters."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:length]
