"""The states that an instance passes through and the names of its operations, which are Cloudify's."""

from enum import StrEnum


class State(StrEnum):
    UNINITIALIZED = "uninitialized"
    INITIALIZING = "initializing"
    CREATING = "creating"
    CREATED = "created"
    CONFIGURING = "configuring"
    CONFIGURED = "configured"
    STARTING = "starting"
    STARTED = "started"
    STOPPING = "stopping"
    STOPPED = "stopped"
    DELETING = "deleting"
    DELETED = "deleted"


UNRESOLVED = frozenset({State.CREATING, State.CONFIGURING, State.STARTING})
"""Where a failed install leaves an instance with an operation half done."""

INTERFACES = "cloudify.interfaces."
LIFECYCLE = INTERFACES + "lifecycle."
RELATIONSHIP_LIFECYCLE = INTERFACES + "relationship_lifecycle."
CREATE = LIFECYCLE + "create"
START = LIFECYCLE + "start"
STOP = LIFECYCLE + "stop"
DELETE = LIFECYCLE + "delete"
SUSPEND = LIFECYCLE + "suspend"
RESUME = LIFECYCLE + "resume"
AWAIT_AGENT = INTERFACES + "cloudify_agent.create"
DISMISS_AGENT = INTERFACES + "cloudify_agent.delete"
CUSTOM_ACTIONS = "stackstep.interfaces.actions."
CHECK = INTERFACES + "validation.check_status"
