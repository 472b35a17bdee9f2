"""Shows what a change would do."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from stackstep_cli import output
from stackstep_cli.errors import CommandError, Exit
from stackstep_cli.options import Common

Changes = Sequence[Mapping[str, Any]]
_LISTED = 30


def show(plan: Mapping[str, Any], common: Common) -> None:
    changes = plan["changes"]
    if plan.get("refusal"):
        output.say(f"This would be refused. {plan['refusal']}")
    if common.as_json:
        output.show_json(changes)
        return
    if changes:
        rows = ((_verb(change), change["instance"], change["type"], _causes(change)) for change in changes)
        output.show_table(("CHANGE", "INSTANCE", "TYPE", "BECAUSE OF"), rows)
    output.say(_summary(changes))


def announce(plan: Mapping[str, Any], *, assumed: bool) -> None:
    """Say what is about to happen, and ask first if something would be replaced."""
    changes = plan["changes"]
    if plan["refusal"]:
        raise CommandError(plan["refusal"], Exit.REFUSED)
    for change in sorted(changes, key=lambda change: (not change["destructive"], change["contingent"]))[:_LISTED]:
        output.say(f"  {_verb(change)} {change['instance']}" + (f": {_causes(change)}" if _causes(change) else ""))
    output.say(_summary(changes))
    if lost := [change for change in changes if change["destructive"]]:
        verb = "replaces" if any(change["certain"] for change in lost) else "may replace"
        verb += " or deletes" * any(change["change"] == "delete" for change in lost)
        more = f" and {len(lost) - 5} more" if len(lost) > 5 else ""
        output.confirm(f"This {verb} {', '.join(change['instance'] for change in lost[:5])}{more}.", assumed=assumed)


def _verb(change: Mapping[str, Any]) -> str:
    return str(change["change"] if change["certain"] else f"may {change['change']}")


def _causes(change: Mapping[str, Any]) -> str:
    notes = ["only if an update script fails"] * change["contingent"] + change["notes"]
    return " ".join([", ".join(change["causes"]), *(f"({note})" for note in notes)]).strip()


def _summary(changes: Changes) -> str:
    counts = collections.Counter(change["change"] for change in changes if not change["contingent"])
    return "Plan: " + (", ".join(f"{count} to {verb}" for verb, count in counts.items()) or "no instance changes") + "."
