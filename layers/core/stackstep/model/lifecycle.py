"""The states that an instance passes through and the names of its operations, which are Cloudify's."""

from enum import StrEnum

from msgspec import Struct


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
ABSENT = frozenset({State.UNINITIALIZED, State.DELETED})
HALF_REMOVED = frozenset({State.STOPPING, State.STOPPED, State.DELETING})


class Action(StrEnum):
    """What an update, a scale or a heal does to one instance."""

    KEEP = "keep"
    CREATE = "create"
    UPDATE = "update"
    REPLACE = "replace"
    """Another is made, and the old one is deleted last."""
    RESTORE = "restore"
    """A rollback takes back the resource that a replacement had set aside."""
    REINSTALL = "reinstall"
    """It is uninstalled with all that it contains, and installed again."""
    DELETE = "delete"


DESTRUCTIVE = frozenset({Action.REPLACE, Action.RESTORE, Action.REINSTALL, Action.DELETE})
"""The actions that do away with what an instance has now."""


class Loss(StrEnum):
    """What cannot be had back once a change has deleted it."""

    MACHINE = "machine"
    DATA = "data"
    ADDRESS = "address"
    SECRET = "secret"


class Way(Struct, frozen=True):
    """What an instance does before Converge, to free an address or a port that another resource takes."""

    goes_first: bool = False
    """Its resource is deleted."""
    discards: tuple[str, ...] = ()
    """The generations of its replaced resources that are deleted."""
    gives_up: tuple[str, ...] = ()
    """What it lets go of in place."""
    obstacle: str = ""
    """Why it cannot have what it asks for itself."""


class Change(Struct, frozen=True):
    action: Action
    causes: tuple[str, ...] = ()
    is_certain: bool = True
    restores: str = ""
    """For RESTORE, the generation of the replaced resource that comes back."""
    old_goes_first: bool = False
    way: Way = Way()
    restarts: bool = False
    """The update stops and starts its machine."""
    is_stale: bool = False
    """An update would replace it for these causes, but a heal keeps it, since it is healthy."""
    is_gone: bool = False
    """A check has found that its object no longer exists."""
    loses: tuple[Loss, ...] = ()
    kept: str = ""
    """The deletion policy, if that keeps the resource or a snapshot of it."""
    refusal: str = ""
    """Why protection, or the plan that was agreed to, does not allow it."""
    restriction: str = ""
    """Why the environment's restricted_actions do not allow the change."""


UNHEALTHY = "marked unhealthy"
"""The cause of a change that someone asked for in that way."""
CONTAINED_IN = "cloudify.relationships.contained_in"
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
CHECK_DRIFT = LIFECYCLE + "check_drift"
HEAL = LIFECYCLE + "heal"
HEAL_OPERATIONS = (LIFECYCLE + "preheal", HEAL, LIFECYCLE + "postheal")
INSTALL_OPERATIONS = (
    INTERFACES + "validation.create",
    *(LIFECYCLE + name for name in ("precreate", "create", "configure", "start", "poststart")),
    INTERFACES + "monitoring.start",
)
UPDATE_OPERATIONS = tuple(
    LIFECYCLE + name
    for name in ("preupdate", "update", "postupdate", "update_config", "update_apply", "update_postapply")
)
APPLY = "stackstep.builtin.apply"
"""A built-in type's update in place. Users can neither map it nor run it."""


DRIFT = "stackstep.builtin.drift"
REPAIR = "stackstep.builtin.repair"
SNAPSHOT = "stackstep.builtin.snapshot"
MAKE_WAY = "stackstep.builtin.make_way"
DRAIN = "stackstep.builtin.drain"
AWAIT_HEALTH = "stackstep.builtin.await_health"
FORGET = "stackstep.builtin.forget"
ABANDON = "stackstep.builtin.abandon"
"""Only the engine runs these. They are methods of a `ResourceType`, and not among a node's operations."""
