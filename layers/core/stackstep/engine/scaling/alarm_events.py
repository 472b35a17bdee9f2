"""Takes CloudWatch's event for an alarm that has changed its state. One may come twice, or after a later one."""

import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from stackstep.engine.cloud import Cloud
from stackstep.engine.scaling import calls
from stackstep.engine.signals.receive import log
from stackstep.model.scaling import AlarmStatus, ScalingQueue, policies_of, stack_id_in


def on_state_change(cloud: Cloud, detail: Mapping[str, Any]) -> None:
    name, state = detail["alarmName"], detail["state"]["value"]
    stack = cloud.store.stacks.get(stack_id_in(name))
    if stack is None or stack.purge_began:
        return
    record = next((each for each in cloud.store.instances.all(stack.id).values() if each.physical_id == name), None)
    if record is None:
        return
    status = AlarmStatus(record.id, state, datetime.fromisoformat(detail["state"]["timestamp"]).timestamp())
    reason, is_news = f"The alarm {record.id} is in the state {state}", False

    def note(queue: ScalingQueue) -> None:
        nonlocal is_news
        if is_news := name not in queue.alarms or queue.alarms[name].since < status.since:
            queue.alarms[name] = status
            for policy in policies_of(cloud.store.stacks.origins(stack), record, state):
                queue.add(policy, time.time(), reason)

    queue = cloud.store.scaling.change(stack.id, note)
    if is_news:
        log(cloud.store, stack, record.id, "progress", None, f"{reason}: {detail['state'].get('reason', '')}")
    if queue.calls:
        calls.look_for_calls(cloud, stack.id, queue)
    elif (latest := cloud.store.stacks.get(stack.id)) is None or latest.purge_began:
        cloud.store.scaling.purge_page(stack.id)
