"""The commands forget and abandon, which let go of things and leave them running."""

from typing import Annotated

from typer import Argument, Option

from stackstep.model.errors import some_of, unknown
from stackstep_cli import output, ownership, plans
from stackstep_cli.commands.workflows import see_through
from stackstep_cli.errors import CommandError
from stackstep_cli.options import Common, RunOptions, StackName

DryRun = Annotated[bool, Option("--dry-run", help="Only print what would be let go.")]


def forget(
    node: Annotated[str, Argument(metavar="NODE", help="A node, or one instance.", show_default=False)],
    stack: StackName,
    common: Common,
    options: RunOptions,
    dry_run: DryRun = False,
) -> None:
    """Let go of a resource, and leave it as it is. A server takes its ports, addresses and volumes along."""
    if options.no_wait:
        raise CommandError("forget must wait, since it removes Stackstep's tags afterwards.")
    client = common.connect()
    everyone = {each["id"]: each for each in client.instances(stack)}
    if not (meant := [name for name, each in everyone.items() if node in (name, each["node"])]):
        raise CommandError(unknown("node", node, {each["node"] for each in everyone.values()}))
    body = {"workflow": "forget", "parameters": {"node_instance_ids": meant}} | options.body()
    foreseen = client.request("POST", "stacks", stack, "executions", body=body | {"dry_run": True})
    plans.announce(foreseen if dry_run else foreseen | {"warnings": []})  # the run logs its warnings
    if dry_run:
        if common.as_json:
            output.show_json(foreseen["kept"])
        return
    going = [everyone[each["instance"]] for each in foreseen["kept"]]
    tags = ownership.tags_to_remove(client, [each["ec2_id"] for each in going if each["ec2_id"]])
    output.say(f"Forgetting {node} of {stack} on {client.label}.")
    started = client.request("POST", "stacks", stack, "executions", body=body | {"digest": foreseen["digest"]})
    see_through(client, stack, started["execution"], common, options)
    ownership.untag(client, tags)
    nodes = some_of(list(dict.fromkeys(each["node"] for each in going)), 20)
    output.say(f"All of that is left as it is. Take {nodes} out of the file, or the next update makes it anew.")
