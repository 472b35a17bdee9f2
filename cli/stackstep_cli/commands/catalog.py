"""The catalog of names for images, flavors and networks."""

from typing import Annotated

from typer import Argument

from stackstep_cli import output
from stackstep_cli.options import Common

Kind = Annotated[str, Argument(metavar="KIND", help="image, flavor, network or zone.", show_default=False)]
Name = Annotated[str, Argument(metavar="NAME", help="As templates write it; '*' for the fallback.", show_default=False)]


def list_entries(common: Common) -> None:
    """List the entries."""
    entries = common.connect().get("catalog")["catalog"]
    if common.as_json:
        output.show_json(entries)
    else:
        output.show_table(("KIND", "NAME", "VALUE"), ((e["kind"], e["name"], e["value"]) for e in entries))


def set_entry(
    kind: Kind,
    name: Name,
    value: Annotated[str, Argument(metavar="VALUE", help="What EC2 calls it.", show_default=False)],
    common: Common,
) -> None:
    """Add or change an entry."""
    client = common.connect()
    client.request("PUT", "catalog", kind, name, body={"value": value})
    output.say(f"The {kind} '{name}' is now {value} on {client.label}.")
    if common.as_json:
        output.show_json({"kind": kind, "name": name, "value": value})


def remove_entry(kind: Kind, name: Name, common: Common) -> None:
    """Remove an entry."""
    client = common.connect()
    client.request("DELETE", "catalog", kind, name)
    output.say(f"Removed the {kind} '{name}' from {client.label}.")
    if common.as_json:
        output.show_json({"kind": kind, "name": name, "value": None})
