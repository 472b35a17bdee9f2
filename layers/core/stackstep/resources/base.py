"""What a built-in type is, what its operations are given, and what they may answer."""

import abc
import copy
import dataclasses
import functools
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self, cast

import msgspec

from stackstep.aws.ec2 import Described, Ec2, Kind
from stackstep.model.definition import Definition, Node
from stackstep.model.drift import Difference
from stackstep.model.errors import StackstepError
from stackstep.model.functions import fingerprint
from stackstep.model.instance import Callback, Instance, Pause
from stackstep.model.lifecycle import (
    ABANDON,
    APPLY,
    AWAIT_HEALTH,
    CHECK,
    CREATE,
    DELETE,
    DRAIN,
    DRIFT,
    FORGET,
    HEAL,
    MAKE_WAY,
    REPAIR,
    RESUME,
    SNAPSHOT,
    SUSPEND,
    State,
)
from stackstep.model.schema import Nodes, Remark, TypeSchema, conform
from stackstep.model.signals import Signal
from stackstep.model.snapshots import VolumeCopy
from stackstep.model.stack import Stack
from stackstep.model.traits import Trait
from stackstep.resources.baseline import Baseline
from stackstep.store.stores import Stores


@dataclass(frozen=True)
class Done:
    attributes: dict[str, Any] | None = None
    """Replaces the instance's attributes, if given."""
    differences: Sequence[Difference] = ()
    """From a drift check: what it found."""


@dataclass(frozen=True)
class Failed:
    reason: str
    label: str = "Error"
    """The name of the exception that Heat would report."""
    attributes: dict[str, Any] | None = None
    can_heal: bool = False
    """From a check: the type's `heal` should mend this, with no replacement."""
    is_inconclusive: bool = False
    """From a check: AWS did not say whether it works. That fails a check, and is no reason to heal it."""


class ResourceInError(StackstepError):
    """Raised in an operation, it fails that with Heat's label for a resource that is broken or gone."""


Outcome = Done | Failed | Pause | Callback


class Children(Protocol):
    """What the engine does for a component, with the stack whose id is the instance's physical id."""

    def create(self, context: "Context", name: str) -> None: ...

    def run(self, context: "Context", workflow: str) -> Outcome:
        """Start a workflow once the stack is free, and wait for its end."""

    def cancel(self, context: "Context") -> None: ...

    def describe_wait(self, context: "Context") -> str:
        """The workflow that the component waits for, and what holds that up."""

    def store_blueprint(self, context: "Context", name: str) -> None:
        """Add the node's blueprint to the deployment's."""


@dataclass
class Context:
    """What an operation is given: one instance, its properties, and the services that a type may use.

    An operation may change `instance.physical_id` and its `PrivateState`. They are saved with its answer.
    """

    store: Stores
    ec2: Ec2
    stack: Stack
    node: Node
    instance: Instance
    schema: TypeSchema
    evaluate: Callable[[Any], Any]
    definition: Definition
    look_up: Callable[[str], Instance]
    """Gives another instance of the stack."""
    action: str = ""
    """Heat's action that the instance is going through, such as DELETE, if any."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """What the workflow gives every operation."""
    imported_id: str = ""
    """What the workflow is to import for this instance, in the place of making something."""
    is_restore: bool = False
    """The workflow restores a snapshot, or rolls that back."""
    seed: VolumeCopy | None = None
    """What a restore makes this instance from."""
    unknown: frozenset[str] = frozenset()
    """In the plan of an update, the properties whose values are yet to be made. They hold their defaults."""
    partly_known: Mapping[str, Any] = field(default_factory=dict)
    """The values of those, with an expression in each place that is not known."""
    emit: Callable[..., None] = lambda kind, message, level=None, target=None: None
    save: Callable[[], None] = lambda: None
    """Saves the instance now. Call it before asking AWS for something. It raises if another invocation took over."""
    retag: Callable[[list[str], list[str]], None] = lambda added, removed: None
    is_being_deleted: Callable[[str], bool] = lambda instance: False
    """Whether this phase is going to delete what another instance holds."""
    has_task: Callable[[str], bool] = lambda instance: False
    """Whether another instance takes part in this phase. One that does not change may not."""
    children: Children | None = None
    """None outside a workflow."""

    def masked(self, output: str) -> str:
        """What a server said, without the stack's secrets. Call it before that goes into a message of ours."""
        return self.store.redactors.of(self.stack).output(output)

    def warn(self, message: str) -> None:
        """An operation may look the same thing up several times, and says it once."""
        if message not in self._warnings:
            self._warnings.add(message)
            self.emit("warning", message)

    @functools.cached_property
    def _warnings(self) -> set[str]:
        return set()

    @functools.cached_property
    def baseline(self) -> Baseline:
        return Baseline.of(self.instance, self.schema).honouring(self.changed)

    @functools.cached_property
    def written(self) -> dict[str, Any]:
        """The properties as the user wrote them, evaluated."""
        values: dict[str, Any] = self.evaluate(self.node.properties)
        return values

    @functools.cached_property
    def properties(self) -> dict[str, Any]:
        """The properties, checked and converted, with the defaults that the resource was made with."""
        declared = self.schema.properties
        if declared is None or self.node.external_id:
            return self.written if declared is None else {name: rule.default for name, rule in declared.items()}
        return conform(declared, self.baseline.effective(declared, self.written))

    @property
    def lacks_prerequisites(self) -> bool:
        """Whether something that it waits for is uninstalled or forgotten, so that its properties are not known."""
        return not all(self.look_up(name).exists for name in self.definition.prerequisites[self.instance.id])

    @property
    def was_deleted(self) -> bool:
        """Whether its delete was run by itself, as by alt_delete. That leaves the instance's state as it was."""
        instance, create = self.instance, self.node.operations.get(CREATE)
        is_empty = instance.meta.applied is None and instance.meta.generation != "0" and not instance.holds_resource
        return is_empty and instance.state is State.STARTED and create is not None and create.is_builtin

    def records_of(self, nodes: Iterable[Node]) -> list[Instance]:
        return [self.look_up(each.id) for node in nodes for each in self.definition.instances_by_node[node.name]]

    def ids_of(self, nodes: Iterable[Node]) -> list[str]:
        """The physical ids of those instances of these nodes that have one."""
        return [record.physical_id for record in self.records_of(nodes) if record.physical_id]

    def as_far_as_known(self, name: str) -> Any:
        """A property's value. In a plan, parts of it may still be expressions."""
        return self.partly_known[name] if name in self.unknown else self.properties[name]

    def with_properties(self, values: dict[str, Any]) -> "Context":
        other = copy.copy(self)
        other.properties = values
        return other

    @property
    def changed(self) -> set[str]:
        """In an update, the properties that it changes, and those that an earlier one left half changed."""
        return set(self.instance.meta.unfinished)

    @property
    def attributes(self) -> dict[str, Any]:
        return self.store.instances.attributes(self.instance)

    @property
    def started_at(self) -> float:
        """When this operation was first asked."""
        return self.instance.progress.step_started_at or 0

    @property
    def incarnation(self) -> uuid.UUID:
        """An id that stays the same, however often an operation is repeated, until `forget` is called."""
        return self.instance.incarnation

    @property
    def physical_name(self) -> str:
        return f"{self.stack.name[:100]}-{self.instance.made_as[0][:100]}-{self.incarnation.hex[:12]}"

    def later(self, waits_for: str = "") -> Pause:
        """An answer that asks to be called again soon. The pause grows the longer the operation has taken.

        `waits_for` completes the sentence "It was waiting for ...", with what holds that up. A timeout shows it.
        """
        now = time.time()
        return Pause(now + min(15, 1 + (now - self.started_at) / 2), waits_for)

    def forget(self) -> Done:
        """Record that what the instance had is gone, so that the next create makes another."""
        self.instance.start_afresh()
        return Done({})


Preflight = Callable[[Stores, str, Nodes], Iterable[Remark]]
"""Checks a stack against what the deployment has. It is given the stores, the stack's name and its nodes."""
_READ_EXTERNAL = "read_external"


class ResourceType(abc.ABC):
    """A built-in type. An object of the class stands for one resource, for the length of one call.

    A type has a `schema` and a `create`. It gains more operations by also subclassing the capabilities below.
    An operation is called again after each pause, callback and crash, so it must be safe to repeat.
    """

    schema: ClassVar[TypeSchema]
    immediate: ClassVar[Collection[str]] = ()
    """The operations that always answer Done or Failed and do not call AWS. They run in bulk, with no execution."""
    is_inert: ClassVar[bool] = False
    """Its operations change nothing but its record, so many instances can be saved in one write."""
    shares_execution: ClassVar[bool] = False
    """Its operations make a few short calls and then pause, so one execution can drive many of its instances."""
    is_disposable: ClassVar[bool] = False
    """Nothing is lost with it, so a heal may replace a healthy one to follow what it refers to."""
    is_in_aws: ClassVar[bool] = False
    """Its objects get the stack's tags, and are listed when the stack is abandoned."""
    keeps_name_if_retained: ClassVar[bool] = False
    """A retained resource keeps a name that must be unique, so a successor with that name is refused."""
    drift_takes_time: ClassVar[bool] = False
    """`drift` may have to wait, so it runs under an execution."""
    preflights: ClassVar[tuple[Preflight, ...]] = ()
    """Each is called once for a stack, however many of its types name it."""
    spent_at_create: ClassVar[tuple[str, ...]] = ()
    """Properties that preflights skip when an update leaves the resource unchanged, such as a retired image."""
    restarted_by: ClassVar[tuple[str, ...]] = ()
    """The properties whose update in place stops and starts the machine."""
    checked_in_plans: ClassVar[tuple[str, ...]] = ()
    """The properties that take only some changes in place. A plan that changes one calls `check_update`."""
    labels: ClassVar[tuple[str, ...]] = ()
    """Properties that only describe it. An update of these changes no attribute but the one of the same name."""
    named_by: ClassVar[str] = ""
    """The property that get_resource gives, if one does, so that a plan knows the value before the resource is made."""
    stable_attributes: ClassVar[tuple[str, ...]] = ()
    """The attributes that no update in place changes, so that a plan knows them."""
    queried: ClassVar[tuple[str, ...]] = ()
    """Attributes that other resources change. `query` looks them up, only when one is asked for by name."""
    has_fixed_attributes: ClassVar[bool] = False
    """Its schema lists no attributes, but the create fixes their names. Reading any other is then an error."""

    def __init__(self, context: Context) -> None:
        self.context, self.instance, self.store, self.stack = context, context.instance, context.store, context.stack

    @property
    def properties(self) -> dict[str, Any]:
        return self.context.properties

    @abc.abstractmethod
    def create(self) -> Outcome: ...

    def delete(self) -> Outcome:
        return self.context.forget()

    def retain(self) -> Outcome:
        """Takes the place of `delete` for a resource that is retained or external. It drops only our own records."""
        return self.context.forget()

    def forget(self) -> Outcome:
        """Let go of this one resource, for the workflow forget."""
        return self.retain()

    def abandon(self) -> Outcome:
        """Let go of it with the whole stack, and delete what is of no use without Stackstep."""
        return self.retain()

    def drift(self) -> Outcome:
        """Compare what is live with the properties, and answer with the differences. It changes nothing."""
        return Done()

    def repair(self) -> Outcome:
        """Put back in place what `drift` finds."""
        return Done()

    def snapshot(self) -> Outcome:
        """Copy its data for the stack's snapshot that is being taken."""
        return Done()

    def on_signal(self, latest: Signal) -> Done | None:
        """End a wait if signals have satisfied it. This runs in the signals function, so it cannot call EC2."""
        return None

    def interrupt(self) -> str:
        """Withdraw the request behind a wait for a callback that is given up, and say what it waited for."""
        return ""

    def reference(self) -> Any:
        """The value of get_resource."""
        return self.instance.physical_id or None

    def live_attributes(self) -> dict[str, Any]:
        """Attributes that are worked out on each read."""
        return {}

    def query(self) -> dict[str, Any]:
        """The attributes in `queried`."""
        return {}

    def revise(self, changes: dict[str, bool]) -> dict[str, bool]:
        """Correct a planned update. `changes` has its causes, each with whether it replaces the resource."""
        return changes

    def check_update(self) -> None:
        """Raise if `apply` would refuse the new properties. Some of them may not be known yet."""
        return

    def claims_clash(self) -> bool:
        """Whether a claim that the old resource and the new one share is on the same thing. An address may not be."""
        return True

    def make_way(self) -> Outcome:
        """Let go of what `meta.gives_up` lists. Its update in place follows later, or its delete."""
        return Done()

    def dry_run(self) -> None:
        """Raise if a create would plainly fail. It is called before an old resource is deleted to make way."""
        return

    @classmethod
    def operations(cls) -> dict[str, Callable[[Self], Outcome]]:
        """The method for each operation that its nodes have. Each capability adds its own."""
        return {CREATE: cls.create, DELETE: cls.delete}

    def run(self, operation: str) -> Outcome:
        """Call an operation's method. A family of types may wrap this, as EC2's does to try again."""
        if operation == _READ_EXTERNAL and isinstance(self, External):
            return self.read_external()
        if operation in (DRAIN, AWAIT_HEALTH) and isinstance(self, Balanced):
            return self.drain() if operation == DRAIN else self.await_health()
        if operation == MAKE_WAY:
            return self.make_way()
        if operation == DRIFT:
            return self.drift()
        if operation == REPAIR:
            return self.repair()
        return self.operations()[operation](self)

    @classmethod
    def with_schema(cls, schema: TypeSchema) -> type[Self]:
        """Another type that works in the same way."""
        return cast(type[Self], type(cls.__name__, (cls,), {"schema": schema}))

    # What follows is for the registry and the engine. No type overrides it.

    @classmethod
    def full_schema(cls) -> TypeSchema:
        """The schema for the compilers, with what follows from the type's capabilities."""
        implied = {Importable: Trait.IMPORTABLE, Balanced: Trait.BALANCED}
        return dataclasses.replace(
            cls.schema,
            operations={name: name in cls.immediate for name in cls.operations()},
            traits=(*cls.schema.traits, *(trait for base, trait in implied.items() if issubclass(cls, base))),
            can_be_external=issubclass(cls, External),
        )

    @classmethod
    def perform(cls, operation: str, context: Context) -> Outcome:
        """Run an operation. An error that is written for the user becomes its failure."""
        try:
            return cls(context)._perform(operation)
        except StackstepError as error:
            return Failed(str(error), "ResourceInError" if isinstance(error, ResourceInError) else "Error")

    @classmethod
    def end_wait(cls, operation: str, context: Context, latest: Signal) -> Outcome | None:
        """The operation's outcome, if the signals that have come make it succeed."""
        resource = cls(context)
        done = resource.on_signal(latest)
        return resource._concluded(operation, done) if done else None

    @classmethod
    def claims(cls, values: Mapping[str, Any]) -> list[str]:
        return [fingerprint(claim) for claim in cls.schema.claims(values, None) if claim] if cls.schema.claims else []

    def attributes(self) -> dict[str, Any]:
        declared = (name for name in self.schema.attributes or () if name not in self.queried)
        return dict.fromkeys(declared) | self.context.attributes | self.live_attributes()

    def _perform(self, operation: str) -> Outcome:
        context, node, instance = self.context, self.context.node, self.instance
        if operation in (DELETE, ABANDON) and node.external_id:
            return self.retain()
        if operation == DELETE and node.deletion_policy == "Retain":
            retained, outcome = instance.physical_id, self.retain()
            if retained and isinstance(outcome, Done):
                context.warn(f"{retained} is retained, and Stackstep no longer keeps track of it.")
            return outcome
        if operation in (DRIFT, REPAIR) and not instance.physical_id and node.has_scripts:
            return Done()  # A script took the place of its create.
        if operation in (CHECK, HEAL, SUSPEND, RESUME, SNAPSHOT) and context.was_deleted:
            raise ResourceInError("It no longer exists, since its delete operation was run.")
        method = {FORGET: self.forget, ABANDON: self.abandon, SNAPSHOT: self.snapshot}.get(operation)
        if method:
            return method()
        return self._begin_create() if operation == CREATE else self._concluded(operation, self.run(operation))

    def _begin_create(self) -> Outcome:
        context, instance = self.context, self.instance
        if context.node.external_id and isinstance(self, External):
            instance.physical_id = context.node.external_id
            instance.meta.baseline = msgspec.to_builtins(Baseline.present(self.schema))
            return self.run(_READ_EXTERNAL)
        if instance.meta.applied is None:
            instance.meta.baseline = msgspec.to_builtins(Baseline.present(self.schema))
            self._record_applied()
            instance.meta.born = [instance.progress.epoch, time.time()]
        if context.imported_id and not instance.holds_resource and isinstance(self, Importable):
            return self.import_existing()
        return self.run(CREATE)

    def _concluded(self, operation: str, outcome: Outcome) -> Outcome:
        if operation == APPLY and isinstance(outcome, Done):
            self._record_applied()
            self.instance.meta.baseline = msgspec.to_builtins(self.context.baseline)
        return outcome

    def _record_applied(self) -> None:
        """Fingerprint the properties, so that the next update can tell which of them changed."""
        found, context, meta = {}, self.context, self.instance.meta
        if self.schema.properties and context.node.computed is None:
            claims, rules = self.claims(context.properties), self.schema.bare_rules
            written = conform(rules, {name: context.written.get(name) for name in rules})
            found = {name: context.baseline.fingerprint(name, rule, written[name]) for name, rule in rules.items()}
            meta.claims = claims
        meta.applied = {name: each for name, each in found.items() if each}


class Updatable(ResourceType):
    @abc.abstractmethod
    def apply(self) -> Outcome:
        """Change `updatable` properties in place. `context.changed` names them."""

    @classmethod
    def operations(cls) -> dict[str, Callable[[Self], Outcome]]:
        return {**super().operations(), APPLY: cls.apply}


class Checkable(ResourceType):
    @abc.abstractmethod
    def check(self) -> Outcome:
        """Fail if the resource does not work. It only reads."""

    @classmethod
    def operations(cls) -> dict[str, Callable[[Self], Outcome]]:
        return {**super().operations(), CHECK: cls.check}


class Healable(Checkable):
    @abc.abstractmethod
    def heal(self) -> Outcome:
        """Mend in place a failure that `check` has marked `can_heal`. If this fails, the resource is replaced."""

    @classmethod
    def operations(cls) -> dict[str, Callable[[Self], Outcome]]:
        return {**super().operations(), HEAL: cls.heal}


class Suspendable(ResourceType):
    @abc.abstractmethod
    def suspend(self) -> Outcome: ...

    @abc.abstractmethod
    def resume(self) -> Outcome: ...

    @classmethod
    def operations(cls) -> dict[str, Callable[[Self], Outcome]]:
        return {**super().operations(), SUSPEND: cls.suspend, RESUME: cls.resume}


class Balanced(ResourceType):
    """A load balancer sends traffic to it. Rollouts and scales go by what that says of its health."""

    @abc.abstractmethod
    def drain(self) -> Outcome:
        """Take it out of service, and wait until its connections have ended."""

    @abc.abstractmethod
    def await_health(self) -> Outcome:
        """Put it in service if it is not, and wait until it is healthy."""

    @classmethod
    @abc.abstractmethod
    def out_of_service(cls, records: Sequence[Instance]) -> set[str]:
        """Those of these instances that get no traffic now."""


class External(ResourceType):
    """It takes `external_id`, which names something that the stack only reads."""

    @abc.abstractmethod
    def read_external(self) -> Outcome:
        """Answer with the attributes. The external id is the instance's physical id by now."""


class ImportPreview(NamedTuple):
    found: Described
    parts: list[tuple[Kind, Described]]
    """The objects that come with it, such as a machine's root disk."""
    differences: list[Difference]
    warnings: Sequence[str] = ()


class Importable(ResourceType):
    """A stack can come to own the object that `context.imported_id` names, and can forget it again."""

    @abc.abstractmethod
    def preview_import(self) -> ImportPreview:
        """Describe the object, for a plan. It changes nothing."""

    @abc.abstractmethod
    def import_existing(self) -> Outcome:
        """Takes the place of `create`. It changes nothing that runs."""
