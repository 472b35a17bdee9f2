"""Shows what a change would do."""

import collections
import json
from collections.abc import Mapping, Sequence
from typing import Any

from stackstep.model.errors import some_of
from stackstep_cli import output, ownership
from stackstep_cli.errors import CommandError, Exit
from stackstep_cli.options import Common

Changes = Sequence[Mapping[str, Any]]
_LISTED = 30


def show(plan: Mapping[str, Any], common: Common) -> None:
    changes = plan["changes"]
    if plan.get("refusal"):
        output.say(f"This would be refused. {plan['refusal']}")
    _warn(plan)
    if common.as_json:
        output.show_json(changes)
        return
    if changes:
        rows = ((_verb(change), change["instance"], change["type"], _causes(change)) for change in changes)
        output.show_table(("CHANGE", "INSTANCE", "TYPE", "BECAUSE OF"), rows)
        if lines := [f"{change['instance']}.{line}" for change in changes for line in _values(change)]:
            output.show("\n" + "\n".join(lines))
    output.say(_summary(changes))


def announce(plan: Mapping[str, Any], *, assumed: bool) -> None:
    """Say what is about to happen, and ask first if something would be replaced."""
    changes = plan["changes"]
    if plan["refusal"]:
        raise CommandError(plan["refusal"], Exit.REFUSED)
    for change in sorted(changes, key=lambda change: (not change["destructive"], change["contingent"]))[:_LISTED]:
        output.say(f"  {_verb(change)} {change['instance']}" + (f": {_causes(change)}" if _causes(change) else ""))
        for line in _values(change):
            output.say(f"    {line}")
    output.say(_summary(changes))
    _warn(plan)
    if lost := [change for change in changes if change["destructive"]]:
        verb = "replaces" if any(change["certain"] for change in lost) else "may replace"
        verb += " or deletes" * any(change["change"] == "delete" for change in lost)
        output.confirm(f"This {verb} {some_of([change['instance'] for change in lost], 5)}.", assumed=assumed)
    if plan.get("forgotten_inputs") and plan["deletes"]:
        question = (
            f"This deletes {some_of(plan['deletes'], 5)}, and leaves out the input"
            f" {', '.join(plan['forgotten_inputs'])}. To keep the values that the stack has, add --existing."
        )
        output.confirm_on_terminal(question, assumed=assumed)


def _warn(plan: Mapping[str, Any]) -> None:
    ownership.show_imports(plan)
    for warning in plan.get("warnings", ()):
        output.say(f"Warning: {warning}")


def _values(change: Mapping[str, Any]) -> list[str]:
    def spelt(value: Mapping[str, Any], key: str, otherwise: str) -> str:
        return json.dumps(value[key], ensure_ascii=False) if key in value else otherwise

    return [
        f"{value['property']}: {spelt(value, 'old', '(an earlier value)')} -> {spelt(value, 'new', '(not known yet)')}"
        for value in change.get("values", ())
    ]


def _verb(change: Mapping[str, Any]) -> str:
    return str(change["change"] if change["certain"] else f"may {change['change']}")


def _causes(change: Mapping[str, Any]) -> str:
    notes = ["only if an update script fails"] * change["contingent"] + change["notes"]
    return " ".join([", ".join(change["causes"]), *(f"({note})" for note in notes)]).strip()


def _summary(changes: Changes) -> str:
    counts = collections.Counter(change["change"] for change in changes if not change["contingent"])
    return "Plan: " + (", ".join(f"{count} to {verb}" for verb, count in counts.items()) or "no instance changes") + "."
