"""The commands plan, up and apply."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from stackstep.model.definition import Definition
from stackstep.model.traits import Trait
from stackstep_cli import output, ownership, plans, saved_plans, targets
from stackstep_cli.client import Client
from stackstep_cli.commands.workflows import see_through
from stackstep_cli.errors import CommandError, Exit
from stackstep_cli.options import Common, File, RunOptions, StackName
from stackstep_cli.stack_request import StackOptions, StackRequest


class Format(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"


def plan(
    file: File,
    common: Common,
    given: StackOptions,
    options: RunOptions,
    stack: Annotated[str | None, Option("--stack", "-s", metavar="NAME", help="The stack to compare with.")] = None,
    out: Annotated[Path | None, Option("--out", metavar="PLAN", help="Save the plan, for apply.")] = None,
    detailed_exitcode: Annotated[
        bool, Option("--detailed-exitcode", help="Exit with 4 if anything would change, and with 0 if not.")
    ] = False,
    shown_as: Annotated[Format, Option("--format", help="Markdown suits a pull request.")] = Format.TEXT,
) -> None:
    """Show what up would create, update, replace and delete, and what it would lose."""
    if out and not stack:
        raise CommandError("A saved plan is for one stack. Name it with -s NAME.")
    if out:
        saved_plans.check_writable(out)
    if common.as_json and shown_as is not Format.TEXT:
        raise CommandError("Give --json or --format, not both.")
    project = given.project(file, common, stack)
    output.warn(*project.definition.warnings)
    if stack or given.imports or (common.has_target and not project.definition.lacks_inputs):
        request = StackRequest(common.connect(), stack, project, given, options)
        if stack and not request.is_update:
            output.say(f"There is no stack {stack} yet.")
        foreseen = request.preview(save=bool(out))
    else:
        output.say("Names in the catalog, secrets and other stacks were not checked. For that, add -s NAME.")
        foreseen = {"changes": plans.creations(project.definition, {}, ())}
    if shown_as is Format.MARKDOWN:
        output.show(plans.as_markdown(stack, foreseen))
    elif not (common.as_json and foreseen.get("refusal")):
        plans.show(foreseen, as_json=common.as_json)
    plans.raise_refusal(foreseen)
    if out and stack:
        saved_plans.write(out, stack, foreseen, no_install=given.no_install, no_wait=options.no_wait)
        output.say(f"The plan is saved. To do exactly this, with no question: stackstep apply {shlex.quote(str(out))}")
    if detailed_exitcode and plans.has_changes(foreseen):
        raise typer.Exit(Exit.CHANGES)


def up(file: File, stack: StackName, common: Common, given: StackOptions, options: RunOptions) -> None:
    """Create a stack and install it, or update it, and print its outputs."""
    project = given.project(file, common, stack)
    output.warn(*project.input_warnings)
    client = common.connect()
    request = StackRequest(client, stack, project, given, options)
    output.say(f"{'Updating' if request.is_update else 'Creating'} {stack} on {client.label}.")
    if client.local:
        _say_if_scripts_are_unconfined(client, project.definition)
    execution = request.update_if_harmless() if request.is_update else None
    if execution is None:
        foreseen = request.preview() if request.is_update or given.imports else {}
        if request.is_update:
            agreed = plans.agree(foreseen, assumed=options.yes)
        else:
            agreed = {}
            ownership.show_imports(foreseen)
        with ownership.tagged(client, foreseen):
            execution = request.send(agreed)
    if client.local:
        _say_what_local_servers_skip(client, stack, project.definition)
    see_through(client, stack, execution, common, options, with_outputs=not given.no_install)


def apply(
    file: Annotated[Path, Argument(metavar="PLAN", help="A file from plan --out.")],
    common: Common,
    no_wait: Annotated[bool, Option("--no-wait", help="Return once the workflow has started.")] = False,
) -> None:
    """Do exactly what a saved plan says, with no question. It is refused if the stack has changed since."""
    saved, client = saved_plans.read(file), common.connect()
    output.say(f"Applying the plan for {saved.stack} on {client.label}.")
    plans.announce(saved.plan)
    with ownership.tagged(client, saved.plan):
        execution = client.request("POST", "plans", saved.id, "apply", body={"digest": saved.digest})["execution"]
    options = RunOptions(no_wait=no_wait or saved.no_wait)
    see_through(client, saved.stack, execution, common, options, with_outputs=not saved.no_install)


def _say_if_scripts_are_unconfined(client: Client, definition: Definition) -> None:

    warning = targets.script_warning(client.local)
    if warning and (definition.has_scripts or any(node.is_a(Trait.COMPONENT) for node in definition.nodes.values())):
        output.warn(warning)


def _say_what_local_servers_skip(client: Client, stack: str, definition: Definition) -> None:

    nodes = definition.nodes.values()
    if not any(node.is_a(Trait.SERVER) for node in nodes):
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
        output.warn(f"local servers have no cloud-init, so they skip the cloud-config of {', '.join(skipped)}.")
