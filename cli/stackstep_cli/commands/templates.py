"""The commands plan and up."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from stackstep_cli import confinement, output, ownership, plans
from stackstep_cli.client import Client
from stackstep_cli.commands.workflows import see_through
from stackstep_cli.errors import CommandError, Exit
from stackstep_cli.options import (
    AllowUrls,
    Common,
    Environments,
    File,
    Inputs,
    Parameters,
    Rollback,
    RunOptions,
    StackName,
)

if TYPE_CHECKING:
    from stackstep.model.definition import Definition
    from stackstep_cli.files import Project
Labels = Annotated[list[str] | None, Option("--label", metavar="KEY=VALUE", help="A label for a blueprint's stack.")]
Existing = Annotated[
    bool, Option("--existing", help="In an update, keep the inputs and environments that are not given.")
]


Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="NODE=ID", help="Take over a machine, volume, address, group or network that exists."),
]


def plan(
    file: File,
    common: Common,
    stack: Annotated[str | None, Option("--stack", "-s", metavar="NAME", help="The stack to compare with.")] = None,
    inputs: Inputs = None,
    environments: Environments = None,
    parameters: Parameters = None,
    existing: Existing = False,
    allow_urls: AllowUrls = False,
    labels: Labels = None,
    imports: Imports = None,
) -> None:
    """Show what up would create, update, replace and delete, and why."""
    from stackstep.model import graph
    from stackstep_cli.files import Project
    from stackstep_cli.registry import TargetRegistry

    kept = _kept(common, stack) if existing and stack else None
    project = Project(
        file,
        inputs or (),
        environments or (),
        kept,
        registry=TargetRegistry(common, stack),
        labels=labels or (),
        allow_urls=allow_urls,
        is_checked_later=bool(stack),
    )
    for warning in project.definition.warnings:
        output.say(f"Warning: {warning}")
    importing = _importing(imports, project)
    if stack and (client := common.connect()).find("stacks", stack, resolve_outputs=False):
        body = project.request_body(client) | _workflow_parameters(parameters) | importing
        plans.show(_preview(client, "PATCH" if existing else "PUT", stack, project, body), common)
        return
    billed: dict[str, Any] = {name: node.billed for name, node in project.definition.nodes.items()}
    if stack:
        output.say(f"There is no stack {stack} yet.")
        billed |= _check_new_stack(client, stack, project, parameters, importing)
    elif importing or (common.has_target and not project.definition.lacks_inputs):
        billed |= _check_new_stack(common.connect(), "plan", project, parameters, importing)
    else:
        output.say("Names in the catalog, secrets and other stacks were not checked. For that, add -s NAME.")
    creation: dict[str, Any] = {"change": "create", "causes": [], "values": []}
    creation |= {"certain": True, "destructive": False, "contingent": False}
    names, node_of = graph.in_order(project.definition.prerequisites), project.definition.node_of
    changes = [
        {
            "instance": name,
            "type": node_of(name).type,
            "notes": ["imported"] * (name in importing.get("imports", ())) + list(billed[node_of(name).name]),
        }
        for name in names
    ]
    plans.show({"changes": [change | creation for change in changes]}, common)


def up(
    file: File,
    stack: StackName,
    common: Common,
    options: RunOptions,
    inputs: Inputs = None,
    environments: Environments = None,
    tags: Annotated[list[str] | None, Option("--tag", metavar="TAG", help="A tag for the stack.")] = None,
    no_install: Annotated[bool, Option("--no-install", help="Only store a new stack.")] = False,
    rollback: Rollback = False,
    parameters: Parameters = None,
    existing: Existing = False,
    allow_urls: AllowUrls = False,
    labels: Labels = None,
    hooks: Annotated[
        list[str] | None,
        Option("--hook", metavar="NODE=HOOK", help="Wait for approval at a point such as pre-create or post-update."),
    ] = None,
    imports: Imports = None,
) -> None:
    """Create a stack and install it, or update it, and print its outputs."""
    from stackstep_cli.files import Project
    from stackstep_cli.registry import TargetRegistry

    kept = _kept(common, stack) if existing else None
    project = Project(
        file,
        inputs or (),
        environments or (),
        kept,
        registry=TargetRegistry(common, stack),
        labels=labels or (),
        allow_urls=allow_urls,
        hooks=hooks or (),
        is_checked_later=True,
    )
    for warning in project.input_warnings:
        output.say(f"Warning: {warning}")
    importing, client = _importing(imports, project), common.connect()
    found = client.find("stacks", stack, resolve_outputs=False)
    if found and no_install:
        raise CommandError(f"The stack {stack} exists already, and --no-install only stores a new one.", Exit.REFUSED)
    if not found:
        _refuse_update_parameters(stack, parameters)
    output.say(f"{'Updating' if found else 'Creating'} {stack} on {client.label}.")
    if client.local:
        _say_if_scripts_are_unconfined(client, project.definition)
    body = project.request_body(client) | options.body() | {"disable_rollback": not rollback} | importing
    if found:
        body |= {"tags": list(dict.fromkeys([*found["stack"]["tags"], *(tags or ())]))} | _workflow_parameters(
            parameters
        )
        method = "PATCH" if existing else "PUT"
        plans.announce(foreseen := _preview(client, method, stack, project, body), assumed=options.yes)
        with ownership.tagged(client, foreseen):
            execution = client.request(method, "stacks", stack, body=body)["execution"]
    else:
        body |= {"stack_name": stack, "tags": tags, "install": not no_install}
        ownership.show_imports(foreseen := client.request("POST", "stacks", "preview", body=body) if importing else {})
        with ownership.tagged(client, foreseen):
            execution = client.request("POST", "stacks", body=body)["execution"]
    if client.local:
        _say_what_local_servers_skip(client, stack, project.definition)
    see_through(client, stack, execution, common, options, with_outputs=not no_install)


def _preview(client: Client, method: str, stack: str, project: "Project", body: Any) -> dict[str, Any]:
    """The plan, with the warnings that only the service can give, since they depend on what the stack holds."""
    plan: dict[str, Any] = client.request(method, "stacks", stack, "preview", body=body)
    unseen = [warning for warning in plan.get("file_warnings", ()) if warning not in project.definition.warnings]
    return plan | {"warnings": [*plan.get("warnings", ()), *unseen]}


def _check_new_stack(
    client: Client, stack: str, project: "Project", parameters: Sequence[str] | None, importing: Mapping[str, Any]
) -> dict[str, Any]:
    """Refuse what `up` would. Returns the notes on each node, which may depend on the catalog and other stacks."""
    _refuse_update_parameters(stack, parameters)
    body = {**project.request_body(client), "stack_name": stack, **importing}
    ownership.show_imports(foreseen := client.request("POST", "stacks", "preview", body=body))
    billed, notes = foreseen.get("billed", {}), foreseen.get("notes", {})
    return {name: [*billed.get(name, ()), *notes.get(name, ())] for name in {*billed, *notes}}


def _importing(given: Sequence[str] | None, project: "Project") -> dict[str, Any]:
    return {"imports": ownership.read_imports(given, project.definition)} if given else {}


def _refuse_update_parameters(stack: str, parameters: Sequence[str] | None) -> None:
    if parameters:
        raise CommandError(f"There is no stack {stack} to update, and -p is for updates.")


def _kept(common: Common, stack: str) -> dict[str, Any]:
    client = common.connect()
    return {part: client.get("stacks", stack, part) for part in ("environment", "files")}


def _workflow_parameters(given: Sequence[str] | None) -> dict[str, Any]:
    from stackstep_cli.files import read_values

    return {"workflow_parameters": read_values(given or (), as_yaml=True)}


def _say_if_scripts_are_unconfined(client: Client, definition: "Definition") -> None:
    from stackstep.model.definition import COMPONENT

    warning = confinement.script_warning(client.local)
    if warning and (definition.has_scripts or any(node.builtin == COMPONENT for node in definition.nodes.values())):
        output.say(f"Warning: {warning}")


def _say_what_local_servers_skip(client: Client, stack: str, definition: "Definition") -> None:
    from stackstep.model.definition import SERVER_TYPES

    nodes = definition.nodes.values()
    if not any(node.builtin in SERVER_TYPES for node in nodes):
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
