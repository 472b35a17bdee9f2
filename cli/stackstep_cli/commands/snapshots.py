"""The commands for a stack's snapshots."""

import itertools
import time
from typing import Annotated, Any

from typer import Argument, Option

from stackstep.model.errors import some_of, unknown
from stackstep_cli import output
from stackstep_cli.client import Client
from stackstep_cli.commands import workflows
from stackstep_cli.errors import CommandError, Exit
from stackstep_cli.options import Common, Rollback, RunOptions, StackName

_LONGEST_PAUSE = 3
Snapshot = Annotated[str, Argument(metavar="SNAPSHOT", help="Its name or its id.")]


def create_snapshot(
    stack: StackName,
    common: Common,
    options: RunOptions,
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A name for the snapshot.")] = None,
) -> None:
    """Keep the stack's definition and its volumes' data. Prints the snapshot's id."""
    client = common.connect()
    body = {"workflow": "snapshot", "parameters": {"name": name} if name else {}} | options.body()
    output.say(f"Taking a snapshot of {stack} on {client.label}.")
    execution = client.start(stack, body)
    workflows.see_through(client, stack, execution, common, options)
    if not common.as_json:
        output.show(execution["id"])


def list_snapshots(stack: StackName, common: Common) -> None:
    """List the stack's snapshots, the oldest first."""
    found = common.connect().get("stacks", stack, "snapshots")["snapshots"]
    if common.as_json:
        output.show_json(found)
    elif found:
        rows = (
            (each["id"], each["name"], _status(each), each["creation_time"], str(each["volumes"]), str(each["size"]))
            for each in found
        )
        output.show_table(("ID", "NAME", "STATUS", "TAKEN", "VOLUMES", "GIB"), rows)
    else:
        output.say(f"{stack} has no snapshots.")


def show_snapshot(snapshot: Snapshot, stack: StackName, common: Common) -> None:
    """Show a snapshot's volumes, and what it does not cover."""
    client = common.connect()
    found = client.get("stacks", stack, "snapshots", _find(client, stack, snapshot)["id"])["snapshot"]
    if common.as_json:
        output.show_json(found)
        return
    facts = {"id": found["id"], "name": found["name"], "taken": found["creation_time"], "status": _status(found)}
    output.show_values({key: value for key, value in (facts | {"reason": found["status_reason"]}).items() if value})
    rows = [
        (name, each["resource_id"], each["resource_data"]["snapshot_id"], str(each["resource_data"]["size"]))
        for name, each in found["data"]["resources"].items()
    ]
    if rows:
        output.show("")
        output.show_table(("INSTANCE", "VOLUME", "EBS SNAPSHOT", "GIB"), rows)
    for what, names in found["data"]["not_covered"].items():
        output.show(f"It does not cover {what}: {some_of(names)}.")


def restore_snapshot(
    snapshot: Snapshot,
    stack: StackName,
    common: Common,
    options: RunOptions,
    dry_run: workflows.DryRun = False,
    rollback: Rollback = False,
    rerun_scripts: Annotated[
        bool, Option("--rerun-scripts", help="Let install scripts and user data run on the restored volumes.")
    ] = False,
) -> None:
    """Go back to a snapshot's definition and data. The volumes' present data is lost, so it asks first."""
    parameters = [f"snapshot_id={_find(common.connect(), stack, snapshot)['id']}"]
    if rerun_scripts:
        parameters.append("rerun_scripts=true")
    workflows.run("restore", stack, common, options, parameters, dry_run=dry_run, rollback=rollback)


def delete_snapshot(snapshot: Snapshot, stack: StackName, common: Common) -> None:
    """Delete a snapshot, with its EBS snapshots."""
    client = common.connect()
    found = _find(client, stack, snapshot)
    client.request("DELETE", "stacks", stack, "snapshots", found["id"])
    _await_deletion(client, stack, found["id"])
    output.say(f"Deleted the snapshot {snapshot} of {stack} on {client.label}.")
    common.report({"stack": stack, "snapshot": found["id"]})


def _await_deletion(client: Client, stack: str, snapshot_id: str) -> None:
    """A snapshot of many volumes is deleted after the API has answered."""
    for look in itertools.count():
        listed = client.find("stacks", stack, "snapshots") or {"snapshots": []}
        left = next((each for each in listed["snapshots"] if each["id"] == snapshot_id), None)
        if left is None:
            return
        if left["status"] == "FAILED":
            raise CommandError(left["status_reason"], Exit.REFUSED, code="conflict")
        if look == 0:
            output.say(f"Deleting the EBS snapshots of {left['volumes']} volumes. That goes on if you stop waiting.")
        time.sleep(min(0.2 * (look + 1), _LONGEST_PAUSE))


def _status(snapshot: dict[str, Any]) -> str:
    return str(snapshot["status"] if snapshot["action"] == "CREATE" else f"{snapshot['action']}_{snapshot['status']}")


def _find(client: Client, stack: str, name_or_id: str) -> dict[str, Any]:
    """As in Heat, several snapshots may have one name."""
    everything: list[dict[str, Any]] = client.get("stacks", stack, "snapshots")["snapshots"]
    found = [each for each in everything if each["id"] == name_or_id]
    found = found or [each for each in everything if each["name"] == name_or_id]
    if not found:
        known = {each["name"] or each["id"] for each in everything}
        raise CommandError(unknown("snapshot", name_or_id, known), code="refused")  # released codes do not change
    if len(found) > 1:
        ids = ", ".join(f"{each['id']} (taken {each['creation_time']})" for each in found)
        raise CommandError(f"{len(found)} snapshots are named '{name_or_id}'. Give the id of one: {ids}")
    return found[0]
