"""Routes each event of the engine function to its handler. Running executions send these, so they are a format."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

import msgspec

from stackstep.aws import shared_reads
from stackstep.engine.account import checks
from stackstep.engine.cloud import Cloud
from stackstep.engine.handlers import instance_machine, shared_execution, workflow_machine
from stackstep.engine.handlers.workflow_machine import Caller
from stackstep.engine.runs import handover
from stackstep.engine.scaling import scaler
from stackstep.engine.stacks import aws_tags, snapshot_deletion
from stackstep.engine.tasks.tickets import Ticket
from stackstep.model.plan import Phase


@shared_reads.one_invocation()
def dispatch(cloud: Cloud, event: Mapping[str, Any]) -> Any:
    match event:
        case {"source": "aws.states", "detail": detail}:
            return _on_execution_ended(cloud, detail)
        case {"source": "aws.cloudwatch", "detail": detail}:
            return scaler.on_alarm(cloud, detail)
        case {"action": "scale", "stack": stack, "due": due}:
            return scaler.check(cloud, stack, due)
        case {"action": "spread_tags", "stack": stack, "since": since}:
            return aws_tags.spread(cloud, stack, since)
        case {"action": "delete_snapshot", "deletion": deletion}:
            return snapshot_deletion.advance(cloud.store, msgspec.convert(deletion, snapshot_deletion.Deletion))
        case {"action": "give_up_deletion", "deletion": deletion}:
            return snapshot_deletion.give_up(cloud.store, msgspec.convert(deletion, snapshot_deletion.Deletion))
        case {"action": "check_account"}:
            return list(checks.run(cloud))
    return _for_a_run(cloud, event)


def _for_a_run(cloud: Cloud, event: Mapping[str, Any]) -> Any:
    match event:
        case {"action": "begin", "input": given, "execution": execution, "started": started}:
            return workflow_machine.begin(cloud, given, execution, started)
        case {"action": "resume", "caller": caller}:
            return workflow_machine.resume(cloud, msgspec.convert(caller, Caller))
        case {"action": "turn_back", "caller": caller}:
            return workflow_machine.begin_rollback(cloud, msgspec.convert(caller, Caller))
        case {"action": "go_round", "caller": caller}:
            return workflow_machine.choose_next_phase(cloud, msgspec.convert(caller, Caller))
        case {"action": "supervise", "caller": caller, "phase": phase, "token": token}:
            return workflow_machine.supervise(cloud, msgspec.convert(caller, Caller), Phase(phase), token)
        case {"action": "finish", "state": state}:
            error = state.get("error", {}).get("Error")
            return workflow_machine.finish(cloud, msgspec.convert(state["caller"], Caller), error)
        case {"action": "advance", "ticket": {"sharers": _} as ticket}:
            return shared_execution.advance(cloud, msgspec.convert(ticket, Ticket))
        case {"action": "advance", "ticket": ticket}:
            return instance_machine.advance(cloud, msgspec.convert(ticket, Ticket))
        case {"action": "start_tasks", "stack": stack, "epoch": epoch, "instances": instances}:
            return instance_machine.start_tasks(cloud, stack, epoch, instances)
        case {"action": "park", "ticket": ticket, "token": token}:
            return instance_machine.park(cloud, msgspec.convert(ticket, Ticket), token)
    raise ValueError(f"Not an event of the engine's: it has the keys {sorted(event)}")


def _on_execution_ended(cloud: Cloud, detail: Mapping[str, Any]) -> None:
    """Step Functions' event for a stopped or failed execution may never come, so due times back it up."""
    given = json.loads(detail.get("input") or "null")
    if not isinstance(given, dict):
        return
    if detail["stateMachineArn"] == cloud.instance_machine.arn:
        with contextlib.suppress(msgspec.ValidationError):
            instance_machine.expire(cloud, msgspec.convert(given.get("ticket"), Ticket))
        return
    stack = cloud.store.stacks.find(str(given.get("stack")))
    # Past the limit, only an API request revives the run. One that can never end would otherwise loop for ever.
    if stack and stack.run and stack.run.revivals <= handover.MAX_REVIVALS:
        handover.revive(cloud, stack, detail["name"], detail["status"])


def log_keys(event: Mapping[str, Any]) -> dict[str, Any]:
    """The ids in an event, for every log line that it causes."""
    ids = event.get("ticket") or event.get("caller") or event.get("state", {}).get("caller")
    ids = ids or event.get("deletion") or {}
    return {
        "action": event.get("action", "status"),
        "stack": ids.get("stack") or event.get("stack"),
        "execution": ids.get("run"),
        "instance": ids.get("instance") or ids.get("sharers"),
    }
