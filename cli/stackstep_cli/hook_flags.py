"""Turns the values of --hook into a Heat environment, which is how the service takes hooks in either format."""

import json
from collections.abc import Sequence
from typing import Any

from stackstep.formats.hot.environment import matches
from stackstep.model.definition import HOOKS, Definition
from stackstep.model.errors import unknown
from stackstep_cli.errors import CommandError

NAME = "--hook"


def as_environment(flags: Sequence[str]) -> str:
    resources: dict[str, Any] = {}
    for flag in flags:
        path, hooks = _parse(flag)
        entry = resources
        for pattern in path:
            entry = entry.setdefault(pattern, {})
        entry["hooks"] = [*entry.get("hooks", ()), *hooks]
    return json.dumps({"resource_registry": {"resources": resources}})


def check_names(flags: Sequence[str], definition: Definition) -> None:
    """Refuse a flag that matches nothing, since the workflow would then not stop where it was meant to."""
    for path, _ in map(_parse, flags):
        # Which members a group has may depend on the stack, so only the outermost name is checked.
        outermost = {name.partition("/")[0] for name in definition.nodes}
        if not any(matches([name], path[:1]) for name in outermost):
            raise CommandError(f"{NAME}: {unknown('node', path[0], outermost)}")


def _parse(flag: str) -> tuple[list[str], list[str]]:
    node, _, names = flag.rpartition("=")
    if not node:
        raise CommandError(f"{NAME} takes NODE=HOOK, as in web=pre-create, and got '{flag}'.")
    hooks = [name.strip() for name in names.split(",")]
    if wrong := [name for name in hooks if name not in HOOKS]:
        raise CommandError(f"{NAME}: {unknown('hook', wrong[0], HOOKS)}")
    return node.split("/"), hooks
