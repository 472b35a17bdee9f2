"""Commands that change nothing."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option

from stackstep.model.labels import pairs_of
from stackstep.model.tags import Search
from stackstep_cli import following, output, watching
from stackstep_cli.options import Common, StackName, TagFilters


def stacks(
    common: Common,
    filters: TagFilters,
    labels: Annotated[
        list[str] | None, Option("--label", metavar="KEY[=VALUE]", help="Only those with this label.")
    ] = None,
) -> None:
    """List the stacks."""
    found = [
        {
            "name": stack["stack_name"],
            "id": stack["id"],
            "format": stack["format"],
            "status": stack["stack_status"],
            "reason": stack["stack_status_reason"],
            "created_at": stack["creation_time"],
            "tags": stack["tags"],
            "labels": stack["labels"],
            "component_of": stack["component_of"],
        }
        for stack in common.connect().pages("stacks", **filters.query(), label=labels)
    ]
    if common.as_json:
        output.show_json(found)
        return
    rows = ((s["name"], s["status"], s["format"], s["created_at"], ",".join(s["tags"])) for s in found)
    heads = ("NAME", "STATUS", "FORMAT", "CREATED", "TAGS")
    if any(shown := [",".join(map("=".join, pairs_of(stack["labels"]))) for stack in found]):
        output.show_table((*heads, "LABELS"), ((*row, each) for row, each in zip(rows, shown, strict=True)))
    else:
        output.show_table(heads, rows)


def instances(
    common: Common,
    filters: TagFilters,
    stack: Annotated[str | None, Option("--stack", "-s", metavar="NAME", help="Without it, every stack.")] = None,
) -> None:
    """List instances and their states, or search them by tags."""
    if stack is None:
        _search_instances(common, filters)
        return
    wanted = Search({name: [value] for name, value in filters.query().items()})
    found = [instance for instance in common.connect().instances(stack) if wanted.keeps(instance["tags"])]
    if common.as_json:
        output.show_json(found)
        return
    rows = (
        (i["id"], i["type"], i["state"], i["status"], i["host"], i.get("ec2_id"), i.get("address"), ",".join(i["tags"]))
        for i in found
    )
    output.show_table(("ID", "TYPE", "STATE", "STATUS", "HOST", "EC2 ID", "ADDRESS", "TAGS"), rows)


def _search_instances(common: Common, filters: TagFilters) -> None:
    same = ("node", "type", "state", "status", "tags")
    found = [
        {
            "stack": server["stack_name"],
            "id": server["name"],
            "uuid": server["id"],
            **{key: server[key] for key in same},
        }
        for server in common.connect().pages("servers", **filters.query())
    ]
    found.sort(key=lambda instance: (instance["stack"], instance["id"]))
    if common.as_json:
        output.show_json(found)
        return
    rows = ((i["stack"], i["id"], i["uuid"], i["type"], i["state"], ",".join(i["tags"])) for i in found)
    output.show_table(("STACK", "ID", "UUID", "TYPE", "STATE", "TAGS"), rows)


def outputs(stack: StackName, common: Common) -> None:
    """Print a stack's outputs."""
    (output.show_json if common.as_json else output.show_values)(watching.outputs_of(common.connect(), stack))


def capabilities(stack: StackName, common: Common) -> None:
    """Print what other stacks can read from a stack."""
    found = watching.outputs_of(common.connect(), stack, "capabilities")
    (output.show_json if common.as_json else output.show_values)(found)


def events(
    stack: StackName,
    common: Common,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until no workflow is running.")] = False,
) -> None:
    """Print a stack's events, oldest first."""
    client = common.connect()
    stack_id = client.get("stacks", stack, resolve_outputs=False)["stack"]["id"]
    found = (following.follow if follow else following.read_log)(client, stack_id)
    if common.as_json:
        output.show_json(list(found))
        return
    for event in found:
        if event["type"] != "state":
            output.show(output.event_line(event))


def executions(stack: StackName, common: Common) -> None:
    """List the workflows that have run on a stack."""
    found = common.connect().get("stacks", stack, "executions")["executions"]
    if common.as_json:
        output.show_json(found)
        return
    rows = (
        (e["id"], e["workflow"], e["status"], e["started_at"], e["ended_at"], e["started_by"], e["reason"])
        for e in found
    )
    output.show_table(("ID", "WORKFLOW", "STATUS", "STARTED", "ENDED", "BY", "REASON"), rows)


def signals(stack: StackName, common: Common) -> None:
    """Show who is waiting, what has come, the time left, and how to signal by hand."""
    handles = common.connect().get("stacks", stack, "signals")["handles"]
    if common.as_json:
        output.show_json(handles)
    else:
        output.show("\n\n".join(map(_describe_handle, handles)) or f"{stack} has no handle with a URL.")


def _describe_handle(handle: Mapping[str, Any]) -> str:
    lines = [handle["handle"]]
    for waiter in handle["waiters"]:
        state = f"is waiting, {waiter['seconds_left']} s left" if waiter["waiting"] else f"is {waiter['status']}"
        late = f", and {waiter['late']} too late" if waiter["late"] else ""
        lines.append(f"  {waiter['instance']} {state}: {waiter['received']} of {waiter['count']} received{late}")
    for signal in handle["signals"]:
        data = "" if signal["data"] is None else f"  data: {json.dumps(signal['data'], ensure_ascii=False)}"
        line = f"  {signal['time']}  id {signal['id']}  {signal['status']}  {signal['reason']}{data}"
        lines.append(line.replace("\n", "\n    "))
    if handle["refused"]:
        lines.append(f"  {handle['refused']} refused, the last because: {handle['last_refusal']}")
    return "\n".join([*lines, "  To signal by hand:", f"    {handle['command']}"])
