"""What the CLI says of how the local runtime runs users' code."""

from collections.abc import Mapping
from typing import Any


def describe(status: Mapping[str, Any]) -> str:
    if status["servers"] == "process":
        return "Servers' user data and scripts run unconfined, as you (--servers process)."
    idle = "Servers are idle: their user data does not run."
    if status["servers"] == "idle":
        return f"{idle} {script_warning(status) or 'Scripts run in a bubblewrap sandbox.'}"
    return script_warning(status) or "Servers' user data and scripts run in a bubblewrap sandbox."


def script_warning(status: Mapping[str, Any]) -> str | None:
    if status.get("scripts") == "sandbox":
        return None
    if status["servers"] == "process":
        return "Scripts and plugins run unconfined, as you (--servers process)."
    return (
        "Scripts and plugins run unconfined, as you: there is no sandbox. Install bubblewrap, and restart the runtime."
    )
