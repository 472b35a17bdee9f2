"""A compiled stack: what should exist. Each revision is stored once and never changed.

A large stack has many of the classes with `gc=False`. They hold only plain data, so the collector need not walk them.
"""

import functools
import re
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct

from stackstep.model import expressions, graph
from stackstep.model.aws_schemas import AwsSchema
from stackstep.model.errors import NotFound, near_miss
from stackstep.model.lifecycle import CONTAINED_IN
from stackstep.model.origins import Origins
from stackstep.model.traits import Trait

PROJECT = "stackstep"
ARN_PREFIX = "arn:openstack:heat::"
MAX_INSTANCES = 20_000
MAX_NAME_LENGTH = 200
ARCHIVE = "stored_archive"
"""The property in which the compiler tells a component where its blueprint is in the stack's folder."""
HOOKS = tuple(f"{when}-{action}" for action in ("create", "update", "delete") for when in ("pre", "post"))

Side = Literal["source", "target"]


def instance_uuid(stack_id: str, instance_id: str) -> str:
    return str(uuid.uuid5(uuid.UUID(stack_id), instance_id))


def nested_identity(stack_name: str, stack_id: str, origin: str) -> tuple[str, str]:
    """The name and the id of a nested template's or a group's stack."""
    nested_id = instance_uuid(stack_id, origin)
    return re.sub(r"[^A-Za-z0-9_.-]", "-", f"{stack_name[:100]}-{origin[-100:]}-{nested_id[-12:]}"), nested_id


def stack_arn(name: str, stack_id: str) -> str:
    """Heat's own name for a stack, which is no ARN of AWS's."""
    return f"{ARN_PREFIX}{PROJECT}:stacks/{name}/{stack_id}"


class Operation(Struct, frozen=True, omit_defaults=True, gc=False):
    """A script, a task of a plugin, or else one of the operations of the node's built-in type."""

    immediate: bool = False
    """It always ends at once, so it can run inside the engine with no execution."""
    script: str = ""
    """A path in the blueprint's folder."""
    source: str = ""
    """An inline script."""
    plugin: str = ""
    task: str = ""
    """The package name of a plugin, and the dotted name of a function in it."""
    inputs: dict[str, Any] = {}
    on_host: bool = False
    max_retries: int | None = None
    retry_interval: float | None = None
    timeout: float | None = None
    timeout_recoverable: bool = True
    refusal: str = ""
    """Why it cannot run. A workflow that would reach it is refused."""
    files: str = ""
    """The hash of the Terraform module or the playbook that it applies."""

    @property
    def is_builtin(self) -> bool:
        return not (self.is_job or self.refusal)

    @property
    def is_job(self) -> bool:
        return bool(self.script or self.source or self.task)


class PluginUse(Struct, frozen=True, omit_defaults=True):
    version: str
    key: str
    """What the blueprint calls it."""
    properties: dict[str, Any] = {}
    """The properties that the plugin's import gives."""


class WorkflowAlias(Struct, frozen=True, omit_defaults=True):
    """A blueprint's name for a built-in workflow, with parameters of its own."""

    workflow: str
    defaults: dict[str, Any] = {}
    required: tuple[str, ...] = ()


class Relationship(Struct, frozen=True, omit_defaults=True, gc=False):
    target: str
    type: str = "cloudify.relationships.depends_on"
    type_hierarchy: tuple[str, ...] = ("cloudify.relationships.depends_on",)
    source_operations: dict[str, Operation] = {}
    target_operations: dict[str, Operation] = {}

    def operations(self, side: Side) -> dict[str, Operation]:
        return self.source_operations if side == "source" else self.target_operations

    @property
    def scripts(self) -> list[Operation]:
        return [*self.source_operations.values(), *self.target_operations.values()]


class Batching(Struct, frozen=True, omit_defaults=True):
    size: int
    pause: float = 0
    min_in_service: int = 0


class Hook(Struct, frozen=True, array_like=True):
    """A point at which a workflow waits until someone clears it."""

    owner: str
    """The node that it is set on or, in a plan, that node's instance."""
    name: str


class Facade(Struct, frozen=True, omit_defaults=True):
    """How a node that was translated to a built-in type looks to its blueprint. Both hold expressions."""

    properties: dict[str, Any] = {}
    runtime_properties: dict[str, Any] = {}


class Node(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    type: str
    type_hierarchy: tuple[str, ...]
    builtin: str = ""
    """The built-in type that it is or derives from, if any."""
    traits: tuple[Trait, ...] = ()
    secret_attribute: str = ""
    """`traits` and `secret_attribute` are copied from the built-in type's schema."""
    properties: dict[str, Any] = {}
    metadata: Any = None
    operations: dict[str, Operation] = {}
    switched_off: tuple[str, ...] = ()
    """The operations of its built-in type that the blueprint maps to nothing."""
    relationships: tuple[Relationship, ...] = ()
    deletion_policy: Literal["Delete", "Retain", "Snapshot"] = "Delete"
    external_id: str | None = None
    """Names something that exists already, which is only read."""
    computed: dict[str, Any] | None = None
    """For a nested template or a group, its attributes as expressions. Its resources are nodes named `<name>/...`."""
    batching: dict[str, Batching] = {}
    """By action, how many of a group's members go at once."""
    zones: tuple[str, ...] = ()
    """For a group: the zones that it spreads its members over."""
    is_spare: bool = False
    """It is part of a member that a rollout adds for a while."""
    follows: tuple[str, ...] = ()
    """Nodes whose update this node waits for, though it does not depend on them."""
    claims: tuple[str, ...] = ()
    """Fingerprints of what it needs that only one resource can hold at a time, such as a port."""
    removed: dict[str, str] = {}
    """For a group: the member that each id in its removal policies named, when that member still existed."""
    in_place: dict[str, bool] = {}
    """In a blueprint, its built-in type's properties, and whether each can be updated in place."""
    description: str = ""
    billed: tuple[str, ...] = ()
    """The objects that come with the node, are billed by the hour, and are not named in the file."""
    notes: tuple[str, ...] = ()
    """Remarks that a plan shows beside the node."""

    hooks: tuple[Hook, ...] = ()
    """The hooks that the node waits at: its own, and those of the nested templates and groups around it."""
    restricted: tuple[str, ...] = ()
    """What an update may not do to it: update, replace, or both."""
    facade: Facade | None = None

    @property
    def written_properties(self) -> dict[str, Any]:
        """The properties that its scripts see."""
        return self.facade.properties if self.facade else self.properties

    def is_a(self, *kinds: str) -> bool:
        """Whether it has one of these traits, or its built-in type has one of these names."""
        return self.builtin in kinds or not set(kinds).isdisjoint(self.traits)

    @property
    def has_scripts(self) -> bool:
        is_linked_by_script = any(link.source_operations or link.target_operations for link in self.relationships)
        return is_linked_by_script or not all(operation.is_builtin for operation in self.operations.values())


class Placement(Struct, frozen=True, omit_defaults=True, gc=False):
    """One instance in a definition: its node, its host, and the instances that it is linked to."""

    id: str
    node: str
    index: int = 1
    host: str | None = None
    targets: tuple[tuple[str, ...], ...] = ()
    """For each relationship of the node, the instances at its other end."""
    copies: dict[str, int] = {}
    """Which copy of each scaling group it belongs to."""

    @property
    def prerequisites(self) -> list[str]:
        return list(dict.fromkeys(target for targets in self.targets for target in targets))


class Scale(Struct, frozen=True, omit_defaults=True):
    """The copies of a node or a scaling group. A copy keeps its number for life, and numbers are never reused."""

    parent: str | None
    declared: int | None
    """The size that the file asks for, if it asks for one."""
    count: int
    """How many go into a new copy of the parent."""
    copies: dict[int, tuple[int, ...]] = {}
    """The numbers of its copies, by the number of the parent's copy that they are in. With no parent that is 0."""
    last: int = 0
    lowest: int = 0
    highest: int | None = None
    cooldown: float = 0
    """Seconds after its create or a scale in which policies leave it alone, unless a policy has its own."""
    drops_oldest: bool = False
    """Whether a scale removes the oldest copies unless it is told otherwise. If not, it removes the newest."""
    zones: dict[int, str] = {}
    """By number, the zone of each member of a group that spreads them."""


class Output(Struct, frozen=True, omit_defaults=True):
    value: Any
    description: str = ""


class EventStyle(Struct, frozen=True):
    """What a stack's nodes log, so that the log reads as it would in the tool that the file was written for."""

    kinds: tuple[str, ...]
    """The events that each step logs. The start and the end of an action are always logged."""
    failure: str
    """The format of a failure's reason. `call` is the instance with its operation's short name.

    In `instance`, a slash is written as `.resources.`, which is how Heat names a nested resource.
    """


HEAT_EVENTS = EventStyle((), "{label}: resources.{instance}: {reason}")
CLOUDIFY_EVENTS = EventStyle(("state", "progress"), "{call}: {reason}")


class Definition(Struct, frozen=True, omit_defaults=True, dict=True):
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
    capabilities: dict[str, Output] | None = None
    """What other stacks may read. Without any declared, that is the outputs."""
    hidden: tuple[str, ...] = ()
    """The values of hidden inputs, which are masked wherever they would be shown."""
    hidden_defaults: tuple[str, ...] = ()
    """The values that hidden inputs would have had, if others had not been given."""
    refused_workflows: dict[str, str] = {}
    """The workflows that the file declares and Stackstep cannot run, with the reason."""
    workflow_aliases: dict[str, WorkflowAlias] = {}
    scales: dict[str, Scale] = {}
    immutable: dict[str, str] = {}
    """The digests of parameters that no update may change."""
    constrained: tuple[str, ...] | None = None
    """The digests of the values that custom constraints have accepted. None if none were checked."""
    events: EventStyle = HEAT_EVENTS
    plugins: dict[str, PluginUse] = {}
    """By package name."""
    blueprints: tuple[str, ...] = ()
    """The stored blueprints that it imports or installs. A copy of each is kept in the stack's folder."""
    labels: dict[str, tuple[str, ...]] = {}
    resource_tags: dict[str, Any] = {}
    typed_inputs: dict[str, Any] = {}
    """Those of a blueprint's `parameters` that are neither text nor hidden, as values."""
    aws_types: dict[str, AwsSchema] = {}
    """The types that it has made through CloudFormation."""
    origins: Origins = Origins()
    release: str = ""
    """The digest of the release that compiled it. Empty in older definitions."""
    has_traits: bool = False
    """False in a definition that was stored before nodes had traits, until it is migrated."""

    @functools.cached_property
    def views(self) -> dict[str, "Definition"]:
        """A cache of this definition in other names, by the digest of their origins."""
        return {}

    @property
    def shared(self) -> dict[str, Output]:
        return self.outputs if self.capabilities is None else self.capabilities

    @functools.cached_property
    def has_scripts(self) -> bool:
        return any(operation.is_job for operation in self.operations())

    @property
    def has_folder(self) -> bool:
        """Whether the blueprint's whole folder is stored with it."""
        installers = (node for node in self.nodes.values() if node.is_a(Trait.COMPONENT, Trait.STORED_BLUEPRINT))
        return self.has_scripts or bool(self.blueprints) or any(ARCHIVE in node.properties for node in installers)

    @functools.cached_property
    def has_hooks(self) -> bool:
        return any(node.hooks for node in self.nodes.values())

    @functools.cached_property
    def instances_by_node(self) -> dict[str, list[Placement]]:
        """Each node's instances, in the order of their indexes."""
        found: dict[str, list[Placement]] = {name: [] for name in self.nodes}
        for placement in sorted(self.instances.values(), key=lambda placement: placement.index):
            found[placement.node].append(placement)
        return found

    @functools.cached_property
    def prerequisites(self) -> dict[str, list[str]]:
        return {name: placement.prerequisites for name, placement in self.instances.items()}

    @functools.cached_property
    def dependants(self) -> dict[str, list[str]]:
        return graph.reverse(self.prerequisites)

    @functools.cached_property
    def claimants(self) -> dict[str, set[str]]:
        """By claim, the nodes that make it."""
        found: dict[str, set[str]] = {}
        for node in self.nodes.values():
            for claim in node.claims:
                found.setdefault(claim, set()).add(node.name)
        return found

    @functools.cached_property
    def named(self) -> dict[str, set[str]]:
        """The secrets and the other stacks that its expressions name outright, by function."""
        found: dict[str, set[str]] = {"get_secret": set(), "get_capability": set()}
        for name, args in expressions.calls(self._expressions):
            if name in found and isinstance(args[0], str):
                found[name].add(args[0])
        return found

    @functools.cached_property
    def capabilities_read(self) -> list[tuple[str, list[Any]]]:
        """Each call that reads another stack's capability, with its arguments."""
        reading = ("get_capability", "get_group_capability")
        return [(name, args) for name, args in expressions.calls(self._expressions) if name in reading]

    @functools.cached_property
    def provided(self) -> dict[str, set[str]]:
        """The secrets and the stacks that its own nodes make, by function. They need not exist before the install."""
        secrets, stacks = [], []
        for node in self.nodes.values():
            if node.is_a(Trait.STORED_SECRET):
                secrets.append(node.properties.get("secret_name"))
            elif node.is_a(Trait.COMPONENT):
                secrets += node.properties.get("secrets") or ()
                stacks.append(((node.properties.get("resource_config") or {}).get("deployment") or {}).get("id"))
        found = {"get_secret": secrets, "get_capability": stacks}
        return {function: {name for name in names if isinstance(name, str)} for function, names in found.items()}

    @functools.cached_property
    def attributes_read(self) -> dict[str, set[str | None]]:
        """By node, the attributes that its expressions read. None stands for all, or for one that is not known yet."""
        found: dict[str, set[str | None]] = {}
        others = [[node.metadata, node.computed] for node in self.nodes.values()]
        for function, args in expressions.calls([self._expressions, others]):
            if not function.startswith("get_attr") or expressions.is_call(args[0]):
                continue
            nodes = [args[0]] if isinstance(args[0], str) else [self.instances[each].node for each in args[0]]
            asked = args[1:] if function == "get_attributes_dict" else args[1:2] or [None]
            names = (each[0] if isinstance(each, list) and each else each for each in asked)
            read = {name if isinstance(name, str) and name != "show" else None for name in names}
            for node in nodes:
                found.setdefault(node, set()).update(read)
        return found

    @property
    def lacks_inputs(self) -> bool:
        """Whether it was compiled only to be validated, without a value that it needs."""
        return expressions.is_unknown([self._expressions, [node.metadata for node in self.nodes.values()]])

    @property
    def _expressions(self) -> list[Any]:
        return [
            [node.properties for node in self.nodes.values()],
            [node.facade.properties for node in self.nodes.values() if node.facade],
            [operation.inputs for operation in self.operations()],
            [self.resource_tags, *(plugin.properties for plugin in self.plugins.values())],
            [output.value for output in (*self.outputs.values(), *(self.capabilities or {}).values())],
        ]

    @property
    def has_secrets(self) -> bool:
        """Whether a secret of its own, or of another stack, can get into its values."""
        makes_some = any(node.secret_attribute or node.is_a(Trait.COMPONENT) for node in self.nodes.values())
        return bool(makes_some or self.all_hidden or self.named["get_secret"] or self.named["get_capability"])

    @property
    def all_hidden(self) -> tuple[str, ...]:
        return *self.hidden, *self.hidden_defaults

    @functools.cached_property
    def names(self) -> frozenset[str]:
        """The names that messages may use: of its nodes, instances, types, properties, inputs and outputs."""
        inner = (name for node in self.nodes.values() for name in (node.type, *node.properties))
        return frozenset([*self.nodes, *self.instances, *inner, *self.parameters, *self.outputs])

    def operations(self) -> Iterator[Operation]:
        for node in self.nodes.values():
            yield from node.operations.values()
            for relationship in node.relationships:
                yield from relationship.scripts

    def node_of(self, instance: str) -> Node:
        return self.nodes[self.instances[instance].node]

    def copies_with(self, entity: str, instances: Iterable[str]) -> set[int]:
        """The copies of a scaled node or group that hold any of these instances."""
        placements = (self.instances[name] for name in instances if name in self.instances)
        return {
            each.copies.get(entity, each.index) for each in placements if entity == each.node or entity in each.copies
        }

    def can_be_replaced(self, instance: str) -> bool:
        """Whether an old and a new copy can exist side by side: a built-in type with no scripts and no contents."""
        return self.instances[instance].node in self._unscripted and instance not in self._holders

    @functools.cached_property
    def _unscripted(self) -> set[str]:
        return {name for name, node in self.nodes.items() if node.builtin and not node.has_scripts}

    def links_of(self, instance: str) -> dict[str, dict[str, Relationship]]:
        """An instance's relationships, by target instance and then by relationship type."""
        found: dict[str, dict[str, Relationship]] = {}
        for link, targets in zip(self.node_of(instance).relationships, self.instances[instance].targets, strict=True):
            for target in targets:
                found.setdefault(target, {})[link.type] = link
        return found

    def container_of(self, instance: str) -> str | None:
        placement = self.instances[instance]
        for link, targets in zip(self.nodes[placement.node].relationships, placement.targets, strict=True):
            if CONTAINED_IN in link.type_hierarchy and targets:
                return targets[0]
        return None

    def server_of(self, instance: str) -> str | None:
        """The EC2 server that contains it, directly or through other instances."""
        container = self.container_of(instance)
        if container is None or self.node_of(container).is_a(Trait.SERVER):
            return container
        return self.server_of(container)

    @functools.cached_property
    def _holders(self) -> set[str | None]:
        """A translated port or subnet follows a new network by its properties, as in a template."""
        contents = (name for name in self.instances if not self.node_of(name).facade)
        return {*(placement.host for placement in self.instances.values()), *map(self.container_of, contents)}

    def placement(self, instance: str) -> Placement:
        """Look up an instance that a user named."""
        if instance not in self.instances:
            raise NotFound(f"The Resource ({instance}) could not be found.{near_miss(instance, self.instances)}")
        return self.instances[instance]
