"""Stream records as messages in Nova's versioned envelope. Every field is named here, so nothing else can leak."""

import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from stackstep.aws.publisher import Message
from stackstep.model import drift
from stackstep.model.instance import Instance
from stackstep.model.records import Notice
from stackstep.model.stack import Stack
from stackstep.store import table
from stackstep.store.instances import stack_of

_INSTANCE_EVENTS = {"create": "instance.create.end", "delete": "instance.delete.end", "drift": "instance.drift"}
_STACK_EVENTS = {"tags": "stack.update", "workflow_start": "workflow.start", "workflow_end": "workflow.end"}
_NOT_APPLICABLE = (
    "user_id reservation_id display_description host_name host node os_type architecture availability_zone flavor"
    " image_uuid key_name kernel_id ramdisk_id launched_at terminated_at task_state progress locked_reason"
    " auto_disk_config request_id action_initiator_user action_initiator_project old_display_name"
)


def messages_of(record: Mapping[str, Any], deployment: str) -> list[Message]:
    change = record["dynamodb"]
    partition = change["Keys"]["pk"]["S"]
    if partition.startswith("stack#"):
        stack, notices = table.from_image(change["NewImage"], Stack)
        return [_about_stack(stack, notice, deployment) for notice in notices]
    instance, notices = table.from_image(change.get("NewImage") or change["OldImage"], Instance)
    if record["eventName"] == "REMOVE":
        state, time = instance.state, change["ApproximateCreationDateTime"]
        notices = [Notice("delete", instance.sequence + 1, time, state, state, tuple(instance.tags))]
    return [_about_instance(stack_of(partition), instance, notice, deployment) for notice in notices]


def _about_instance(stack_id: str, instance: Instance, notice: Notice, deployment: str) -> Message:
    states = {"old_state": notice.old_state, "state": notice.state, "old_task_state": None, "new_task_state": None}
    period = {"audit_period_beginning": _time(instance.created_at), "audit_period_ending": _time(notice.time)}
    data = {
        **dict.fromkeys(_NOT_APPLICABLE.split()),
        "ip_addresses": [],
        "block_devices": [],
        "shares": [],
        "metadata": {},
        "locked": False,
        "power_state": "suspended" if notice.is_suspended else None,
        "uuid": instance.uuid,
        "tenant_id": deployment,
        "display_name": instance.id,
        "created_at": _time(instance.created_at),
        "updated_at": _time(notice.time),
        "deleted_at": _time(notice.time) if notice.kind == "delete" else None,
        "state": notice.state,
        "state_update": _versioned("InstanceStateUpdatePayload", "1.0", states),
        "audit_period": _versioned("AuditPeriodPayload", "1.0", period),
        "node_id": instance.node,
        "node_type": instance.type,
        **_common(stack_id, instance.stack_name, notice),
    }
    if notice.kind == "drift":
        data["differences"] = [drift.view(instance.id, each) for each in drift.recorded(instance)]
    event_type = _INSTANCE_EVENTS.get(notice.kind, "instance.update")
    filters = {"stack": instance.stack_name, "instance": instance.uuid, "state": str(notice.state)}
    return _message(
        event_type, _versioned("InstanceUpdatePayload", "2.1", data), instance.uuid, notice, deployment, filters
    )


def _about_stack(stack: Stack, notice: Notice, deployment: str) -> Message:
    data = _common(stack.id, stack.name, notice) | {"stack_status": stack.status, "removed": bool(stack.removed_at)}
    if run := stack.find_run(notice.run):
        failure = run.cause or run.failure
        data |= {"execution": run.id, "workflow": run.request.workflow, "status": run.status}
        data |= {"failed_instance": failure and failure.instance, "failed_operation": failure and failure.operation}
    payload = _versioned("WorkflowPayload" if run else "StackUpdatePayload", "1.0", data, "stackstep")
    return _message(_STACK_EVENTS[notice.kind], payload, stack.id, notice, deployment, {"stack": stack.name})


def _common(stack_id: str, stack_name: str, notice: Notice) -> dict[str, Any]:
    return {
        "stack_id": stack_id,
        "stack_name": stack_name,
        "sequence": notice.sequence,
        "tags": notice.tags,
        "tags_added": notice.added,
        "tags_removed": notice.removed,
    }


def _message(
    event_type: str, payload: dict[str, Any], subject: str, notice: Notice, deployment: str, filters: dict[str, str]
) -> Message:
    envelope = {
        "message_id": str(uuid.uuid5(uuid.UUID(subject), f"notice {notice.sequence}")),
        "event_type": event_type,
        "priority": "INFO",
        "publisher_id": f"stackstep:{deployment}",
        "timestamp": datetime.fromtimestamp(notice.time, UTC).strftime("%Y-%m-%d %H:%M:%S.%f"),
        "payload": payload,
    }
    return Message(envelope, subject, filters | {"event_type": event_type, "change": notice.kind})


def _versioned(name: str, version: str, data: Mapping[str, Any], namespace: str = "nova") -> dict[str, Any]:
    parts = {"name": name, "namespace": namespace, "version": version, "data": data}
    return {f"nova_object.{key}": value for key, value in parts.items()}


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
