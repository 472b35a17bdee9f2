"""What a built-in type is, what its operations are given, and what they may answer."""

import dataclasses
import functools
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from stackstep.aws.ec2 import Ec2
from stackstep.model.definition import Definition, Node
from stackstep.model.drift import Difference
from stackstep.model.errors import StackstepError
from stackstep.model.functions import fingerprint
from stackstep.model.instance import Callback, Instance, Pause
from stackstep.model.lifecycle import ABANDON, APPLY, CREATE, DELETE, DRIFT, FORGET, REPAIR, SNAPSHOT
from stackstep.model.schema import Nodes, Path, Property, Remark, TypeSchema, conform
from stackstep.model.signals import Signal
from stackstep.model.snapshots import VolumeCopy
from stackstep.model.stack import Stack
from stackstep.model.traits import Trait
from stackstep.resources.baseline import Baseline, without_defaults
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
    is_repairable: bool = False
    """From a check: the type's own heal operation should mend this, with no replacement."""


class ResourceInError(StackstepError):
    """Raised in an operation, it fails that with Heat's label for a resource that is broken or gone."""


Outcome = Done | Failed | Pause | Callback


class Children(Protocol):
    """What the engine does for a component, with the stack whose id is the instance's physical id."""

    def create(self, context: "Context", name: str) -> None: ...

    def run(self, context: "Context", workflow: str) -> Outcome:
        """Start a workflow once the stack is free, and wait for its end."""

    def cancel(self, context: "Context") -> None: ...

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
    """What the workflow is to take over for this instance, in the place of making something."""
    is_restore: bool = False
    """The workflow restores a snapshot, or rolls that back."""
    seed: VolumeCopy | None = None
    """What a restore makes this instance from."""
    unknown: frozenset[str] = frozenset()
    """In the plan of an update, the properties whose values are yet to be made. They hold their defaults."""
    emit: Callable[..., None] = lambda kind, message, level=None, target=None: None
    save: Callable[[], None] = lambda: None
    """Saves the instance now. Call it before asking AWS for something. It raises if another invocation took over."""
    retag: Callable[[list[str], list[str]], None] = lambda added, removed: None
    is_being_deleted: Callable[[str], bool] = lambda instance: False
    """Whether this phase is going to delete what another instance holds."""
    children: Children | None = None
    """None outside a workflow."""

    def masked(self, output: str) -> str:
        """What a server said, without the stack's secrets. Call it before that goes into a message of ours."""
        return self.store.redactors.of(self.stack).output(output)

    def warn(self, message: str) -> None:
        self.emit("warning", message)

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

    def with_properties(self, values: dict[str, Any]) -> "Context":
        other = dataclasses.replace(self)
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

    def later(self) -> Pause:
        """An answer that asks to be called again soon. The pause grows the longer the operation has taken."""
        now = time.time()
        return Pause(now + min(15, 1 + (now - self.started_at) / 2))

    def forget(self) -> Done:
        """Record that what the instance had is gone, so that the next create makes another."""
        self.instance.start_afresh()
        return Done({})


Perform = Callable[[Context], Outcome]
Preflight = Callable[[Stores, str, Nodes], Iterable[Remark]]
"""Is given the stores, the stack's name and its nodes."""


@dataclass(frozen=True)
class ResourceType:
    """A built-in type. An operation is called again after each pause, callback and crash, so it must be repeatable."""

    declaration: TypeSchema
    immediate: Mapping[str, Perform] = field(default_factory=dict)
    """Operations that always answer Done or Failed, which lets them run in bulk with no execution."""
    lasting: Mapping[str, Perform] = field(default_factory=dict)
    """Operations that call AWS or may have to wait. Each runs under an execution of the instance machine."""
    live_attributes: Callable[[Context], dict[str, Any]] | None = None
    """Attributes that are worked out on each read."""
    queried: tuple[str, ...] = ()
    """Attributes that other resources change. `query` looks them up, only when one is asked for by name."""
    query: Callable[[Context], dict[str, Any]] = lambda context: {}
    reference: Callable[[Context], Any] = lambda context: context.instance.physical_id or None
    """The value of get_resource."""
    preflight: Preflight | None = None
    """Checks a stack against what the deployment has. It is called once for a stack that uses the type."""
    catalog_names: Callable[[Mapping[str, Any]], Iterable[tuple[Path, str, Any]]] = lambda properties: ()
    """Lists the place, the kind and the value of each name in the properties that the catalog is to resolve."""
    spent_at_create: tuple[str, ...] = ()
    """Properties for which those two do not refuse an unchanged resource, such as an image that is since retired."""
    custom: Callable[[str, Context], Outcome] | None = None
    """Runs the operations that `TypeSchema.relate` adds to one node, such as a component's own actions."""
    on_signal: Callable[[Context, Signal], Done | None] | None = None
    """Ends a wait that signals have satisfied, or gives None. It runs in the signals function, so without EC2."""
    interrupt: Callable[[Context], str] | None = None
    """Called when a wait for a callback is given up. It withdraws its request, and says how far that got."""
    adopt: Perform | None = None
    """Reads what `external_id` names, which is the instance's physical id by then."""
    release: Perform = Context.forget
    """Takes the place of delete for what is retained. It drops only Stackstep's own records."""
    drift: Perform = lambda context: Done()
    """Compares what is live with the properties, and answers with the differences. It changes nothing."""
    drift_takes_time: bool = False
    """That check may have to wait, so it runs under an execution."""
    repair: Perform = lambda context: Done()
    """Puts back in place what that check finds."""
    snapshot: Perform = lambda context: Done()
    """Copies its data for the stack's snapshot that is being taken."""
    take_over: Perform | None = None
    """Takes the place of create for an import. It changes nothing in AWS."""
    forget: Perform | None = None
    """Drops the records of something that is to stay, if that takes more than `release` does."""
    abandon: Perform | None = None
    """The same, when the whole stack is let go. It deletes what is of no use without Stackstep."""
    revise: Callable[[Context, dict[str, bool]], dict[str, bool]] = lambda context, changes: changes
    """Lets a type override which property changes force a replacement. It gets and returns {name: replaces}."""
    claims_clash: Callable[[Context], bool] = lambda context: True
    """Whether a claim that the old resource and the new one share is on the same thing. An address may not be."""
    dry_run: Callable[[Context], None] | None = None
    """Raises if a create would plainly fail. It is called before an old one is deleted to make way."""
    is_inert: bool = False
    """Its operations change nothing but its record, so many instances can be saved in one write."""
    is_disposable: bool = False
    """Nothing is lost with it, so a heal may replace a healthy one to follow what it refers to."""
    restarted_by: tuple[str, ...] = ()
    """The properties whose update in place stops and starts the machine."""
    stable_attributes: tuple[str, ...] = ()
    """Those that no update in place changes, so that a plan knows them."""
    labels: tuple[str, ...] = ()
    """Properties that only describe it. An update of these changes no attribute but the one of the same name."""
    named_by: str = ""
    """The property that get_resource gives, if one does, so that a plan knows that before the resource is made."""
    has_fixed_attributes: bool = False
    """Its schema lists no attributes, but the create fixes their names. Reading any other is then an error."""

    @functools.cached_property
    def schema(self) -> TypeSchema:
        operations = dict.fromkeys(self.immediate, True) | dict.fromkeys(self.lasting, False)
        traits = (*self.declaration.traits, Trait.IMPORTABLE) if self.take_over else self.declaration.traits
        return dataclasses.replace(
            self.declaration, operations=operations, traits=traits, can_be_external=self.adopt is not None
        )

    def perform(self, operation: str, context: Context) -> Outcome:
        """Run an operation. An error that is written for the user becomes its failure."""
        try:
            return self._perform(operation, context)
        except StackstepError as error:
            return Failed(str(error), "ResourceInError" if isinstance(error, ResourceInError) else "Error")

    def _perform(self, operation: str, context: Context) -> Outcome:
        node, instance = context.node, context.instance
        if operation == DELETE and (node.external_id or node.deletion_policy == "Retain"):
            retained, outcome = "" if node.external_id else instance.physical_id, self.release(context)
            if retained and isinstance(outcome, Done):
                context.warn(f"{retained} is retained, and Stackstep no longer keeps track of it.")
            return outcome
        if operation == CREATE and node.external_id and self.adopt:
            instance.physical_id = node.external_id
            instance.meta.baseline = msgspec.to_builtins(Baseline.present(self.schema))
            return self.adopt(context)
        if operation in (DRIFT, REPAIR) and not instance.physical_id and node.has_scripts:  # one replaced its create
            return Done()
        if hook := {DRIFT: self.drift, REPAIR: self.repair, FORGET: self.forget or self.release}.get(operation):
            return hook(context)
        if operation == SNAPSHOT:
            return self.snapshot(context)
        if operation == ABANDON:
            return self.release(context) if node.external_id else (self.abandon or self.release)(context)
        if self.custom and operation not in self.schema.operations:
            return self.custom(operation, context)
        if operation == CREATE and instance.meta.applied is None:
            instance.meta.baseline = msgspec.to_builtins(Baseline.present(self.schema))
            self._record_applied(context)
            instance.meta.born = [instance.progress.epoch, time.time()]
        if operation == CREATE and self.take_over and context.imported_id and not instance.holds_resource:
            return self.take_over(context)
        return self._concluded(operation, context, (self.immediate.get(operation) or self.lasting[operation])(context))

    def end_wait(self, operation: str, context: Context, latest: Signal) -> Outcome | None:
        """The operation's outcome, if the signals that have come make it succeed."""
        done = self.on_signal(context, latest) if self.on_signal else None
        return self._concluded(operation, context, done) if done else None

    def _concluded(self, operation: str, context: Context, outcome: Outcome) -> Outcome:
        if operation == APPLY and isinstance(outcome, Done):
            self._record_applied(context)
            context.instance.meta.baseline = msgspec.to_builtins(context.baseline)
        return outcome

    @functools.cached_property
    def bare_rules(self) -> dict[str, Property]:
        return without_defaults(self.schema.properties or {})

    def claims(self, values: Mapping[str, Any]) -> list[str]:
        return [fingerprint(claim) for claim in self.schema.claims(values, None) if claim] if self.schema.claims else []

    def _record_applied(self, context: Context) -> None:
        """Fingerprint the properties, so that the next update can tell which of them changed."""
        found, meta = {}, context.instance.meta
        if self.schema.properties and context.node.computed is None:
            claims, rules = self.claims(context.properties), self.bare_rules
            written = conform(rules, {name: context.written.get(name) for name in rules})
            found = {name: context.baseline.fingerprint(name, rule, written[name]) for name, rule in rules.items()}
            meta.claims = claims
        meta.applied = {name: each for name, each in found.items() if each}

    def attributes(self, context: Context) -> dict[str, Any]:
        live = self.live_attributes(context) if self.live_attributes else {}
        declared = (name for name in self.declaration.attributes or () if name not in self.queried)
        return dict.fromkeys(declared) | context.attributes | live
