"""The blueprints that others import, or install as components."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stackstep_cli import output
from stackstep_cli.errors import CommandError
from stackstep_cli.options import AllowUrls, Common


def list_blueprints(common: Common) -> None:
    """List the stored blueprints."""
    found = common.connect().get("blueprints")["blueprints"]
    if common.as_json:
        output.show_json(found)
    else:
        output.show_table(("NAME", "BYTES"), ((each["name"], each["size"]) for each in found))


def add_blueprint(
    file: Annotated[
        Path, Argument(metavar="FILE", help="The main file. Its folder is stored with it.", show_default=False)
    ],
    common: Common,
    name: Annotated[str | None, Option("--name", "-b", metavar="NAME", help="Without it, the folder's name.")] = None,
    allow_urls: AllowUrls = False,
) -> None:
    """Store a blueprint, in the place of any of that name. A stack takes it up at its next update."""
    from stackstep_cli.files import Project
    from stackstep_cli.registry import TargetRegistry

    file, client = file / "blueprint.yaml" if file.is_dir() else file, common.connect()
    project = Project(file, (), (), registry=TargetRegistry(common), allow_urls=allow_urls)
    if project.definition.format != "blueprint":
        raise CommandError(f"{file} is a Heat template. A template nests another by its file's name.")
    for warning in project.definition.warnings:
        output.say(f"Warning: {warning}")
    name = name or file.resolve().parent.name
    client.request("PUT", "blueprints", name, body={"upload": client.upload(project.pack()), "main_file": file.name})
    output.say(f"Stored the blueprint {name} on {client.label}.")
    if common.as_json:
        output.show_json({"name": name})


def remove_blueprint(name: Annotated[str, Argument(metavar="NAME", show_default=False)], common: Common) -> None:
    """Remove a stored blueprint. Stacks keep their own copies."""
    client = common.connect()
    client.request("DELETE", "blueprints", name)
    output.say(f"Removed the blueprint {name} from {client.label}.")
    if common.as_json:
        output.show_json({"name": name})
