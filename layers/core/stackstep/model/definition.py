"""A compiled stack: what should exist. It is stored once and never changed."""

from typing import Any, Literal

from msgspec import Struct

from stackstep.model.errors import NotFound, near_miss

MAX_INSTANCES = 20_000
MAX_NAME_LENGTH = 200

Side = Literal["source", "target"]


class Operation(Struct, frozen=True, omit_defaults=True):
    immediate: bool = False
    """It always ends at once, so it can run inside the engine with no execution."""


class Relationship(Struct, frozen=True, omit_defaults=True):
    target: str
    type: str = "cloudify.relationships.depends_on"
    source_operations: dict[str, Operation] = {}
    target_operations: dict[str, Operation] = {}

    def operations(self, side: Side) -> dict[str, Operation]:
        return self.source_operations if side == "source" else self.target_operations


class Node(Struct, frozen=True, omit_defaults=True):
    name: str
    type: str
    type_hierarchy: tuple[str, ...]
    builtin: str = ""
    """The built-in type that runs its operations."""
    properties: dict[str, Any] = {}
    metadata: Any = None
    operations: dict[str, Operation] = {}
    relationships: tuple[Relationship, ...] = ()
    narrated: bool = False
    """Whether each lifecycle step is an event. A Heat resource reports only the start and end of an action."""


class Placement(Struct, frozen=True, omit_defaults=True):
    """An instance's place in the stack."""

    id: str
    node: str
    index: int = 1
    host: str | None = None
    targets: tuple[tuple[str, ...], ...] = ()
    """For each relationship of the node, the instances at its other end."""

    @property
    def prerequisites(self) -> list[str]:
        return list(dict.fromkeys(target for targets in self.targets for target in targets))


class Output(Struct, frozen=True, omit_defaults=True):
    value: Any
    description: str = ""


class Definition(Struct, frozen=True, omit_defaults=True):
    format: str
    nodes: dict[str, Node]
    instances: dict[str, Placement]
    description: str = ""
    outputs: dict[str, Output] = {}
    parameters: dict[str, str] = {}
    """For display: as text, with hidden ones masked."""
    timeout: int | None = None
    """Seconds that a workflow may take unless it is given another limit."""
    warnings: tuple[str, ...] = ()

    def node_of(self, instance: str) -> Node:
        return self.nodes[self.instances[instance].node]

    def placement(self, instance: str) -> Placement:
        """Look up an instance that a user named."""
        if instance not in self.instances:
            raise NotFound(f"The Resource ({instance}) could not be found.{near_miss(instance, self.instances)}")
        return self.instances[instance]
