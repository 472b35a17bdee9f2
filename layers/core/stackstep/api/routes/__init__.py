"""Importing this registers every route. A route's `stack` is resolved at the door, and comes from `visit()`."""

from stackstep.api.routes import (
    catalog,
    events,
    executions,
    health,
    language,
    notifications,
    resources,
    secrets,
    software,
    stacks,
    tags,
    updates,
)

__all__ = [
    "catalog",
    "events",
    "executions",
    "health",
    "language",
    "notifications",
    "resources",
    "secrets",
    "software",
    "stacks",
    "tags",
    "updates",
]
