"""The values of ctx.type."""

from stackstep_scripting.context import NODE_INSTANCE, RELATIONSHIP_INSTANCE

__all__ = ["NODE_INSTANCE", "RELATIONSHIP_INSTANCE"]
