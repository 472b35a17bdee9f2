"""Routes each event of the engine function to its handler. Running executions send these, so they are a format."""

from collections.abc import Mapping
from typing import Any

import msgspec

from stackstep.engine.cloud import Cloud
from stackstep.engine.handlers import instance_machine, status_events, workflow_machine
from stackstep.engine.handlers.workflow_machine import Caller
from stackstep.engine.scaling import alarm_events, scaler
from stackstep.engine.stacks import aws_tags
from stackstep.engine.tasks.tickets import Ticket
from stackstep.model.plan import Phase


def dispatch(cloud: Cloud, event: Mapping[str, Any]) -> Any:
    match event:
        case {"source": "aws.states", "detail": detail}:
            return status_events.on_execution_ended(cloud, detail)
        case {"source": "aws.cloudwatch", "detail": detail}:
            return alarm_events.on_state_change(cloud, detail)
        case {"action": "scale", "stack": stack, "due": due}:
            return scaler.look(cloud, stack, due)
        case {"action": "spread_tags", "stack": stack, "since": since}:
            return aws_tags.spread(cloud, stack, since)
        case {"action": "begin", "input": given, "execution": execution, "started": started}:
            return workflow_machine.begin(cloud, given, execution, started)
        case {"action": "resume", "caller": caller}:
            return workflow_machine.resume(cloud, msgspec.convert(caller, Caller))
        case {"action": "turn_back", "caller": caller}:
            return workflow_machine.begin_rollback(cloud, msgspec.convert(caller, Caller))
        case {"action": "go_round", "caller": caller}:
            return workflow_machine.repeat_or_clean_up(cloud, msgspec.convert(caller, Caller))
        case {"action": "supervise", "caller": caller, "phase": phase, "token": token}:
            return workflow_machine.supervise(cloud, msgspec.convert(caller, Caller), Phase(phase), token)
        case {"action": "finish", "state": state}:
            error = state.get("error", {}).get("Error")
            return workflow_machine.finish(cloud, msgspec.convert(state["caller"], Caller), error)
        case {"action": "advance", "ticket": ticket}:
            return instance_machine.advance(cloud, msgspec.convert(ticket, Ticket))
        case {"action": "start_tasks", "stack": stack, "epoch": epoch, "instances": instances}:
            return instance_machine.start_tasks(cloud, stack, epoch, instances)
        case {"action": "park", "ticket": ticket, "token": token}:
            return instance_machine.park(cloud, msgspec.convert(ticket, Ticket), token)
    raise ValueError(f"Not an event of the engine's: it has the keys {sorted(event)}")


def log_keys(event: Mapping[str, Any]) -> dict[str, Any]:
    """The ids in an event, for every log line that it causes."""
    ids = event.get("ticket") or event.get("caller") or event.get("state", {}).get("caller") or {}
    return {
        "action": event.get("action", "status"),
        "stack": ids.get("stack") or event.get("stack"),
        "execution": ids.get("run"),
        "instance": ids.get("instance"),
    }
