"""What the engine works with: the stores, the clients for AWS's other services, and the deployment's settings.

A function that only reads and writes records takes `Stores` instead.
"""

import functools
import os
import time
from collections.abc import Mapping

from stackstep.aws.ec2 import Defaults, Ec2
from stackstep.aws.step_functions import StateMachine
from stackstep.model.definition import Definition, Node
from stackstep.store.stores import Stores


def _claims_of(definition: Definition, node: Node) -> tuple[str, ...]:
    from stackstep.resources.registry import claims_of  # imported late, because a signal needs no type

    return claims_of(definition, node)


class Cloud:
    def __init__(self, settings: Mapping[str, str]) -> None:
        self.store = Stores(settings, _claims_of)
        self.name = settings["STACKSTEP_DEPLOYMENT"]
        self.workflow_machine = StateMachine(settings["STACKSTEP_WORKFLOW_MACHINE"])
        self.instance_machine = StateMachine(settings["STACKSTEP_INSTANCE_MACHINE"])
        self.scaling_machine = StateMachine(settings["STACKSTEP_SCALING_MACHINE"])
        self.tagging_machine = StateMachine(settings["STACKSTEP_TAGGING_MACHINE"])
        self.deletion_machine = StateMachine(settings["STACKSTEP_DELETION_MACHINE"])
        defaults = Defaults(
            settings.get("STACKSTEP_SUBNET", ""),
            settings.get("STACKSTEP_SECURITY_GROUPS", "").replace(",", " ").split(),
            self.store.default_instance_profile,
            int(settings.get("STACKSTEP_ROOT_DISK_SIZE", 0)),
        )
        self.ec2 = Ec2(self.name, defaults)
        self.background_function = settings.get("STACKSTEP_BACKGROUND", "")
        self.notifier_function = settings.get("STACKSTEP_NOTIFIER", "")
        self.engine_function = settings.get("STACKSTEP_ENGINE", "")
        self.engine_role = settings.get("STACKSTEP_ENGINE_ROLE", "")
        self.runner_function = settings.get("STACKSTEP_RUNNER", "")
        self.build_project = settings.get("STACKSTEP_BUILD_PROJECT", "")
        self.build_role = settings.get("STACKSTEP_BUILD_ROLE", "")
        self.max_runners = int(settings.get("STACKSTEP_MAX_RUNNERS", 0))
        self.watchdog_seconds = int(settings["STACKSTEP_WATCHDOG_SECONDS"])

    @property
    def grace_seconds(self) -> float:
        """How long an execution may be overdue before the engine asks Step Functions whether it is alive."""
        return self.watchdog_seconds * 2

    def work_deadline(self) -> float:
        """When bulk work should stop and ask to be called again, so that the watchdog does not start it twice."""
        return time.time() + self.watchdog_seconds * 2 / 3


def from_environment() -> Cloud:
    """What an invocation begins with. The same one serves every invocation of a process."""
    cloud = _of_this_process()
    cloud.store.bucket.trim()
    return cloud


@functools.cache
def _of_this_process() -> Cloud:
    return Cloud(os.environ)
