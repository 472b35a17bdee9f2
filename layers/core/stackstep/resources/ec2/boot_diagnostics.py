"""What EC2 knows about servers that failed to boot or to call. It goes into the events, which outlive a rollback."""

from collections.abc import Mapping

from stackstep.aws.ec2 import MACHINE, Refused
from stackstep.model.redaction import without_signatures
from stackstep.model.run import Halt
from stackstep.resources.base import Context

_SERVERS = 10
_LINES = 60
_CHARACTERS = 6000


def keep(context: Context, machines: Mapping[str, str]) -> None:
    """Log each machine's state and last console lines. `machines` maps instance names to EC2 ids."""
    for name, machine_id in [pair for pair in machines.items() if pair[1].startswith("i-")][:_SERVERS]:
        try:
            machine = MACHINE.get(machine_id)
            console = context.masked(without_signatures(machine.console())) if machine else ""
        except Refused as refusal:
            context.emit("evidence", f"{name} is {machine_id}. {refusal}", target=name)
            continue
        state = ": ".join(filter(None, (machine.state, machine.state_reason))) if machine else "gone"
        tail = "\n".join(console.splitlines()[-_LINES:])[-_CHARACTERS:]
        ending = f"Its console ends with:\n{tail}" if tail.strip() else "EC2 has no console output for it."
        context.emit("evidence", f"{name} is {machine_id}, {state}. {ending}", target=name)


def keep_if_timed_out(context: Context, machines: Mapping[str, str]) -> None:
    if context.stack.run and context.stack.run.halt is Halt.TIMEOUT:
        keep(context, machines)
