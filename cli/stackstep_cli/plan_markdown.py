"""A plan as Markdown, for a comment on a pull request. Names and values come from files, so all of them stay text."""

import re
from collections.abc import Iterable, Sequence

from stackstep_cli import output, plans

_ROWS = 100
"""A longer plan is cut, since GitHub takes a comment of 65,536 characters."""


def render(stack: str | None, plan: plans.Plan) -> str:
    changes = plan["changes"]
    parts = [f"### Plan for {_code(stack)}" if stack else "### Plan"]
    if plan.get("refusal"):
        parts.append(f"**This would be refused.** {_text(plan['refusal'])}")
    for title, items in plans.sections(plan).items():
        parts += [f"**{title}**", _list([f"{_code(name)} {_text(rest)}" for name, rest in items], _ROWS // 4)]
    if flags := plans.move_flags(plan):
        parts.append(f"{plans.OFFER} {_code(flags)}")
    parts.append(_text(plans.summary(plan)))
    if changes:
        rows = [
            _row([plans.verb(each), _code(each["instance"]), _code(each["type"]), _text(", ".join(each["causes"]))])
            for each in changes[:_ROWS]
        ]
        parts.append("\n".join([_row(["Change", "Instance", "Type", "Because of"]), "|---|---|---|---|", *rows]))
        if changes[_ROWS:]:
            parts.append(f"And {len(changes) - _ROWS:,} more.")
    if values := plans.value_lines(changes):
        parts += ["**Values**", _list([_code(line) for line in values], _ROWS // 2)]
    notes = [*plans.note_lines(changes), *plan.get("warnings", ())]
    notes += [f"{each['instance']} takes over {each['id']}" for each in plan.get("imports", ())]
    if notes:
        parts += ["**Notes**", _list([_text(note) for note in notes], _ROWS // 4)]
    return "\n\n".join(parts)


def _list(items: Sequence[str], most: int) -> str:
    more = [f"and {len(items) - most:,} more"] if items[most:] else []
    return "\n".join(f"- {item}" for item in [*items[:most], *more])


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in cells) + " |"


def _text(text: str) -> str:
    """A backslash does not keep @name from notifying someone, so an invisible joiner does."""
    return re.sub(r"[\\`*_\[\]<>&|~#$]", r"\\\g<0>", _one_line(text)).replace("@", "@&zwj;")


def _code(text: str) -> str:
    line = _one_line(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def _one_line(text: str) -> str:
    return " ".join(output.plain(text).split())
