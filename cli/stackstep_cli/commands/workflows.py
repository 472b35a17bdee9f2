"""Commands that start or stop a workflow."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from stackstep_cli import output, watching
from stackstep_cli.client import Client
from stackstep_cli.errors import CommandError, Exit
from stackstep_cli.options import Common, Force, Rollback, RunOptions, StackName
from stackstep_cli.postmortem import Postmortem

if TYPE_CHECKING:
    from stackstep.model.definition import Definition

File = Annotated[Path, Argument(metavar="FILE", help="A Heat template or a Cloudify blueprint.", show_default=False)]
Inputs = Annotated[
    list[str] | None, Option("--input", "-i", metavar="KEY=VALUE|FILE", help="The value of a parameter or an input.")
]
Environments = Annotated[list[Path] | None, Option("--environment", "-e", metavar="FILE", help="A Heat environment.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only print the operations, in order.")]


def validate(file: File, common: Common, inputs: Inputs = None, environments: Environments = None) -> None:
    """Check a file. Needs no runtime and no parameter values."""
    from stackstep_cli.files import Project

    definition = Project(file, inputs or (), environments or ()).definition
    for warning in definition.warnings:
        output.say(f"Warning: {warning}")
    counts = {
        "nodes": len(definition.nodes),
        "instances": len(definition.instances),
        "outputs": len(definition.outputs),
    }
    if common.as_json:
        output.show_json({"valid": True, "format": definition.format, **counts, "warnings": definition.warnings})
    else:
        output.show(f"{file} is valid ({', '.join(f'{name}: {count}' for name, count in counts.items())}).")


def up(
    file: File,
    stack: StackName,
    common: Common,
    options: RunOptions,
    inputs: Inputs = None,
    environments: Environments = None,
    tags: Annotated[list[str] | None, Option("--tag", metavar="TAG", help="A tag for the stack.")] = None,
    no_install: Annotated[bool, Option("--no-install", help="Only store the stack.")] = False,
    rollback: Rollback = False,
) -> None:
    """Create a stack, install it and print its outputs."""
    from stackstep_cli.files import Project

    project = Project(file, inputs or (), environments or ())
    client = common.connect()
    output.say(f"Creating {stack} on {client.label}.")
    body = project.request_body(client) | options.body()
    body |= {"stack_name": stack, "tags": tags, "install": not no_install, "disable_rollback": not rollback}
    try:
        execution = client.request("POST", "stacks", body=body)["execution"]
    except CommandError as error:
        if error.http_status != 409:
            raise
        again, remove = client.hint("run install", stack), client.hint("down", stack)
        raise CommandError(f"{error}\n  Continue its install: {again}\n  Remove it: {remove}", Exit.REFUSED) from None
    if client.local:
        _say_what_local_servers_skip(client, stack, project.definition)
    see_through(client, stack, execution, common, options, with_outputs=not no_install)


def _say_what_local_servers_skip(client: Client, stack: str, definition: "Definition") -> None:
    nodes = definition.nodes.values()
    if not any(node.builtin in ("OS::Nova::Server", "stackstep.nodes.Server") for node in nodes):
        return
    skipped = [
        node.name
        for node in nodes
        if node.builtin == "OS::Heat::CloudConfig" or str(node.properties.get("user_data")).startswith("#cloud-config")
    ]
    if client.local["servers"] == "idle":
        output.say(
            "Servers are idle here: their user data does not run, so they send no signal and have no agent."
            f" For the command that signals by hand: {client.hint('signals', stack)}"
        )
    elif skipped:
        output.say(f"Warning: local servers have no cloud-init, so they skip the cloud-config of {', '.join(skipped)}.")


def run(
    workflow: Annotated[str, Argument(metavar="WORKFLOW", help="Such as install or uninstall.", show_default=False)],
    stack: StackName,
    common: Common,
    options: RunOptions,
    parameters: Annotated[
        list[str] | None, Option("--parameter", "-p", metavar="KEY=VALUE|FILE", help="A parameter, as YAML.")
    ] = None,
    dry_run: DryRun = False,
    rollback: Rollback = False,
    force: Force = False,
) -> None:
    """Run a workflow on a stack."""
    from stackstep.model.functions.conversions import TRUE_WORDS
    from stackstep.workflows.selection import FILTERS
    from stackstep_cli.files import read_values

    values = read_values(parameters or (), as_yaml=True)
    body = {"workflow": workflow, "parameters": values, "rollback": rollback, "force": force} | options.body()
    client = common.connect()
    if dry_run:
        _show_rehearsal(client.request("POST", "stacks", stack, "executions", body=body | {"dry_run": True}), common)
        return
    is_full_rollback = rollback or str(values.get("full_rollback")).lower() in TRUE_WORDS
    if is_full_rollback and any(values.get(name) for name in FILTERS):
        output.confirm(f"A full rollback uninstalls all of {stack}, whatever the filters say.", assumed=options.yes)
    output.say(f"Running {workflow} on {stack} on {client.label}.")
    execution = client.request("POST", "stacks", stack, "executions", body=body)["execution"]
    see_through(client, stack, execution, common, options, with_outputs=execution["workflow"] == "install")


def retry(stack: StackName, common: Common, options: RunOptions, dry_run: DryRun = False, force: Force = False) -> None:
    """Continue the last workflow, which failed or was cancelled, without repeating what it finished."""
    run("retry", stack, common, options, dry_run=dry_run, force=force)


def _show_rehearsal(rehearsal: Mapping[str, Any], common: Common) -> None:
    operations = rehearsal["operations"]
    if common.as_json:
        output.show_json(operations)
    elif operations:
        rows = (
            (o["phase"], o["instance"], o["operation"], o["target"], o["script"], "ignored" * o["ignore_failure"])
            for o in operations
        )
        output.show_table(("PHASE", "INSTANCE", "OPERATION", "TARGET", "SCRIPT", "FAILURE"), rows)
    else:
        output.say("It would run no operation.")
    if rehearsal["more"]:
        output.say(f"Only the first {len(operations):,} operations are shown. Use a filter to see others.")


def down(
    stack: StackName,
    common: Common,
    options: RunOptions,
    ignore_failure: Annotated[bool, Option("--ignore-failure", help="Go on when an operation fails.")] = False,
    force: Force = False,
) -> None:
    """Uninstall a stack and remove it. A running workflow is cancelled first."""
    client = common.connect()
    output.say(f"Removing {stack} from {client.label}.")
    body = {"workflow": "uninstall", "remove": True, "force": force, "parameters": {"ignore_failure": ignore_failure}}
    execution = client.request("POST", "stacks", stack, "executions", body=body | options.body())["execution"]
    see_through(client, stack, execution, common, options)


def cancel(
    stack: StackName,
    common: Common,
    force: Annotated[bool, Option("--force", help="Do not wait for running operations.")] = False,
    no_wait: Annotated[bool, Option("--no-wait", help="Return once the workflow has been told.")] = False,
) -> None:
    """Stop the running workflow. Nothing is undone."""
    client = common.connect()
    running = [item for item in client.get("stacks", stack, "executions")["executions"] if not item["ended_at"]]
    if not running:
        raise CommandError(f"No workflow is running on {stack}.", Exit.REFUSED)
    output.say(f"Cancelling {running[-1]['workflow']} on {stack} on {client.label}.")
    if not (force or no_wait):
        output.say("It ends when its running scripts do. To kill them, add --force.")
    for execution in reversed(running):  # a queued one first, or it would start
        path = ("stacks", execution["stack_id"], "executions", execution["id"], "actions")
        client.request("POST", *path, body={"action": "force-cancel" if force else "cancel"})
    execution = running[-1] if no_wait else watching.wait(client, running[-1])
    output.say(f"The workflow is {'being cancelled' if no_wait else execution['status']}.")
    if common.as_json:
        output.show_json({"stack": stack, "execution": execution})


def see_through(
    client: Client,
    stack: str,
    execution: Mapping[str, Any],
    common: Common,
    options: RunOptions,
    *,
    with_outputs: bool = False,
) -> None:
    postmortem = Postmortem(client, stack)
    if options.no_wait:
        output.say(f"Started the execution {execution['id']}.\n{watching.how_to_go_on(client, stack)}")
    else:
        execution = watching.watch(client, stack, execution, postmortem.note)
    has_succeeded = execution["status"] == "succeeded"
    outputs = watching.outputs_of(client, execution["stack_id"]) if with_outputs and has_succeeded else {}
    if common.as_json:
        output.show_json({"stack": stack, "status": execution["status"], "execution": execution, "outputs": outputs})
    else:
        output.show_values(outputs)
    if not (has_succeeded or options.no_wait):
        raise postmortem.error(execution)
