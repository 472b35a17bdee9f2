"""Names that scripts compare with."""

from stackstep_scripting.context import NODE_INSTANCE, RELATIONSHIP_INSTANCE

COMPUTE_NODE_TYPE = "cloudify.nodes.Compute"

__all__ = ["COMPUTE_NODE_TYPE", "NODE_INSTANCE", "RELATIONSHIP_INSTANCE"]
