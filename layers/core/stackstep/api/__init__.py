"""The HTTP API. A door is a path prefix with its own authentication; docs/reference/api.md lists the four."""
