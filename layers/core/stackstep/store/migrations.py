"""Turns what an earlier release stored into today's shape, when it is read. The stored data is left as it is."""

from typing import Any

from msgspec.structs import force_setattr

from stackstep.model.definition import CLOUDIFY_EVENTS, HEAT_EVENTS, Definition
from stackstep.model.records import Record
from stackstep.model.stack import Stack

_STEP_TYPES = {
    "operation": "RunOperation",
    "pause": "Sleep",
    "defers": "Defer",
    "refusal": "Fail",
    **dict.fromkeys(("condemns", "doubts", "needs_start", "unlinks", "links", "forgives"), "Mark"),
}


def from_format_1(record: Record) -> None:
    """Format 1 did not count generated values, or those of other stacks, among a revision's secrets."""
    if isinstance(record, Stack):
        record.with_secrets = list(dict.fromkeys([*record.with_secrets, record.settled, record.revision]))


def tag_steps(plan: Any) -> Any:
    """Format 1 stored a step without its type, which shows in the fields that it has."""
    for step in (step for task in plan["tasks"].values() for step in task.get("steps", ())):
        step["type"] = next((kind for name, kind in _STEP_TYPES.items() if name in step), "Announce")
        if "defers" in step:
            step["defers"] = "It is to be reinstalled"
    return plan


def with_event_style(definition: Definition) -> Definition:
    """Format 1 did not store a blueprint's style of events. The definition is cached, so it is changed in place."""
    if definition.format == "blueprint" and definition.events == HEAT_EVENTS:
        force_setattr(definition, "events", CLOUDIFY_EVENTS)
    return definition
