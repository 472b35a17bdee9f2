"""A ticket is the input of an instance's execution: the ids that say which task it may move on."""

import re

from msgspec import Struct, to_builtins

from stackstep.aws.cloud import Cloud
from stackstep.model.records import Instance


class Ticket(Struct, frozen=True):
    stack: str
    instance: str
    epoch: int
    attempt: int

    def is_valid_for(self, instance: Instance) -> bool:
        return (instance.progress.epoch, instance.progress.attempt) == (self.epoch, self.attempt)


def start_execution(cloud: Cloud, stack_id: str, instance: Instance) -> None:
    ticket = Ticket(stack_id, instance.id, instance.progress.epoch, instance.progress.attempt)
    cloud.instance_machine.start(execution_name(instance), {"ticket": to_builtins(ticket)})


def execution_name(instance: Instance) -> str:
    return f"{name_part(instance.id, 24)}-{instance.uuid}-{instance.progress.epoch}-{instance.progress.attempt}"


def name_part(name: str, length: int) -> str:
    """A name made fit for an execution's, which has at most 80 plain characters."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:length]
