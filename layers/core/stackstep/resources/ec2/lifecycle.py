"""The contract for EC2 types, and all that they have in common.

A type that makes an object in EC2 subclasses `Ec2Object`, which gives it a create that is safe to repeat, tags, check,
`external_id` and delete. Any other subclasses `Ec2Resource`, and writes its four operations itself, and `adopt` if it
takes `external_id`. Both are patient with EC2's eventual consistency.
"""

import abc
import dataclasses
import functools
import operator
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from stackstep.aws.ec2 import OWNER_TAG, Described, Kind, Refused, origin_tags
from stackstep.model import drift
from stackstep.model.drift import Difference, Remedy
from stackstep.model.lifecycle import APPLY, CHECK, CREATE, DELETE
from stackstep.model.private_state import PrivateState
from stackstep.model.schema import TypeSchema
from stackstep.resources.base import Context, Done, Failed, Outcome, Perform, ResourceInError, ResourceType
from stackstep.resources.ec2 import tags as ec2_tags
from stackstep.resources.ec2.patience import VISIBLE_WITHIN_SECONDS, NotYet, patience

R = TypeVar("R", bound="Ec2Resource")
_MADE_ALREADY = ("Group.Duplicate", "Subnet.Conflict")
"""EC2's answers to a create that the SDK sent twice."""


class Permissions(NamedTuple):
    """The IAM actions that a type calls. `make generate` writes them into the policies. `ec2:` may be left out."""

    describe: Sequence[str] = ()
    """Allowed on anything, since IAM cannot limit them."""
    create: Sequence[str] = ()
    """Allowed only if the new object gets this deployment's tag."""
    change: Sequence[str] = ()
    """Allowed only on objects that have that tag."""
    use: Mapping[str, Sequence[str]] = {}
    """By action, the kinds of object that it may name though they lack the tag, such as the subnet of a new port."""
    create_only_if: Mapping[str, str] = {}
    """More conditions on the first action in `create`, by IAM condition key."""
    query: Sequence[str] = ()
    """What its queried attributes call. Every function that evaluates attributes is allowed these."""
    preflight: Sequence[str] = ()
    """What the API calls for it, beyond searching for the kinds that types make: in the checks before a stack is
    stored, and in the `check` of a heal's dry run."""

    def plus(self, other: "Permissions") -> "Permissions":
        return self._replace(
            describe=[*self.describe, *other.describe],
            create=[*self.create, *other.create],
            change=[*self.change, *other.change],
            use={name: [*self.use.get(name, ()), *other.use.get(name, ())] for name in {*self.use, *other.use}},
        )


class Inspection(NamedTuple):
    found: Described
    parts: list[tuple[Kind, Described]]
    """The objects that come with it, such as a machine's root disk."""
    differences: list[Difference]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ec2Type(ResourceType):
    permissions: Permissions
    kinds: tuple[Kind, ...] = ()
    """What it makes in EC2, its own kind first."""
    inspect: Callable[[Context], "Inspection"] | None = None
    """Looks at what an import names, and changes nothing."""


class Ec2State(PrivateState):
    asked_at: float = 0
    """When EC2 was last asked to make the object."""
    tag_keys: Sequence[str] = ()
    """The tags that its metadata set. Only these are ever removed."""
    stack_tags: Sequence[str] = ()
    """The stack's tags at the first try at making the object. A repeated request must be the same."""
    parts: Mapping[str, tuple[str, float]] = {}
    """By kind and label, the id of each part, if that is known, and when it was asked for."""


def patiently(method: Callable[[R], Outcome]) -> Callable[[R], Outcome]:
    """Makes an operation pause and try again after a refusal that may only mean that EC2 has yet to catch up."""

    @functools.wraps(method)
    def attempt(resource: R) -> Outcome:
        try:
            return method(resource)
        except (Refused, NotYet) as refusal:
            # An object is new from when it was made, which a lost answer may have put off.
            made_at = Ec2State(resource.instance).asked_at if resource.instance.physical_id else 0
            if time.time() >= max(resource.context.started_at, made_at) + patience(resource.context, refusal):
                raise
            return resource.context.later()

    return attempt


class Ec2Resource(abc.ABC):
    """One resource, for the length of one call. Each operation may be called again, so it must be safe to repeat."""

    schema: ClassVar[TypeSchema]
    permissions: ClassVar[Permissions]
    other_kinds: ClassVar[tuple[Kind, ...]] = ()
    """What it makes besides an object of its own kind. `doctor` looks for these too."""

    def __init__(self, context: Context) -> None:
        self.context, self.instance, self.ec2 = context, context.instance, context.ec2

    @property
    def properties(self) -> dict[str, Any]:
        return self.context.properties

    @abc.abstractmethod
    def create(self) -> Outcome: ...

    @abc.abstractmethod
    def check(self) -> Outcome:
        """Fail if the resource is not as it was made. It only reads."""

    @abc.abstractmethod
    def apply(self) -> Outcome:
        """Update the resource in place. `context.changed` names the properties."""

    @abc.abstractmethod
    def delete(self) -> Outcome: ...

    def heal(self) -> Outcome:
        """Mend what a check has found repairable. A type offers this by naming HEAL in `resource_type`."""
        return patiently(type(self).create)(self)

    def drift(self) -> Iterable[Difference]:
        """How what is live differs from the properties. Unless a type says more, it exists if its check passes."""
        try:
            is_there = isinstance(self.check(), Done)
        except (Refused, ResourceInError) as error:
            if isinstance(error, Refused) and not error.code.endswith("NotFound"):
                raise
            is_there = False
        return [] if is_there else [self.gone(Remedy.IN_PLACE)]

    def repair(self) -> Outcome:
        """Put back what `drift` finds and can be put back in place."""
        return self.heal()

    def gone(self, remedy: Remedy = Remedy.REPLACE) -> Difference:
        return drift.gone(Remedy.NONE if self.context.node.external_id else remedy)

    @property
    def is_comparable(self) -> bool:
        """Whether it has properties to compare with."""
        return not (self.context.node.external_id or self.context.lacks_prerequisites)

    def tag_drift(self, kind: Kind, found: Described) -> list[Difference]:
        wanted = self._kept_tags() | {OWNER_TAG: self.ec2.deployment}
        return ec2_tags.differences(kind, found, wanted, self._metadata)

    def repair_tags(self, kind: Kind, found: Described) -> None:
        if ec2_tags.differences(kind, found, self._kept_tags(), self._metadata):
            kind.tag_all([found], self._kept_tags())

    def _kept_tags(self) -> dict[str, str]:
        stack, is_nameless = self.context.stack, self.instance.meta.imported_as and not self.properties.get("name")
        shared = ec2_tags.stack_tags(stack.shared_tags, self._metadata) if stack.former_tags is None else {}
        return shared | ({} if is_nameless else {"Name": self.name}) | self._metadata

    @property
    def _metadata(self) -> dict[str, str]:
        return ec2_tags.metadata_tags(self.properties.get("metadata", {}))

    @property
    def token(self) -> str:
        return str(self.context.incarnation)

    @property
    def name(self) -> str:
        return str(self.properties.get("name") or self.context.physical_name)

    def tags(self) -> dict[str, str]:
        """The EC2 tags that its objects are made with."""
        shared = ec2_tags.stack_tags(Ec2State(self.instance).stack_tags, self._metadata)
        return {"Name": self.name, **origin_tags(self.context.stack.name, self.context.node.name), **shared}

    def part(self, kind: Kind, request: Mapping[str, Any], label: str = "") -> Described:
        """Find or make another object that the resource needs, such as a VPC's gateway. It is made only once."""
        state, key, token = Ec2State(self.instance), f"{kind.name}:{label}", self.token + label
        part_id, asked_at = state.parts.get(key, ("", 0))
        found = [each for each in kind.made_with(token) if not kind.is_gone(each)] if asked_at else []
        if chosen := next((each for each in found if part_id in ("", each[kind.id_key])), None):
            return dict(chosen)
        if time.time() >= asked_at + VISIBLE_WITHIN_SECONDS or (kind.takes_token and not part_id):
            self._note_part(key, ("", time.time()))
            try:
                tagging = self.ec2.tagging(token, self.tags(), kind.name)
                part_id = kind.make(token, {"TagSpecifications": tagging, **request})
            except Refused:
                self._note_part(key, None)
                raise
            self.note_part(kind, label, part_id)
            if made := kind.get(part_id):
                return made
        raise NotYet(f"EC2 does not show the new {kind.name}.")

    def delete_parts(
        self, kind: Kind, prepare: Callable[[Described], None] = lambda found: None, *, keep: str | None = None
    ) -> None:
        """Delete its parts of one kind, with any twins, apart from that with the label `keep`."""
        for key, (_, asked_at) in list(Ec2State(self.instance).parts.items()):
            name, _, label = key.partition(":")
            if name == kind.name and label != keep:
                found = kind.made_with(self.token + label)
                if not found and time.time() < asked_at + VISIBLE_WITHIN_SECONDS:
                    raise NotYet(f"EC2 does not show the new {kind.name}.")
                for each in found:
                    prepare(each)
                    kind.remove(each[kind.id_key])
                self._note_part(key, None)

    def note_part(self, kind: Kind, label: str, part_id: str) -> None:
        self._note_part(f"{kind.name}:{label}", (part_id, time.time()))

    def _note_part(self, key: str, note: tuple[str, float] | None) -> None:
        state = Ec2State(self.instance)
        self.instance.meta.unconfirmed |= not self.instance.physical_id  # so that a delete looks for the part
        state.parts = {name: each for name, each in {**state.parts, key: note}.items() if each}
        self.context.save()

    @classmethod
    def variant(cls, context: Context) -> "Ec2Resource":
        """Lets a type hand some of its resources to another class."""
        return cls(context)

    @classmethod
    def resource_type(cls, more: Mapping[str, Callable[[Self], Outcome]] | None = None, **hooks: Any) -> Ec2Type:
        """The type for the registry. `more` adds methods as operations, and `hooks` are other fields of `Ec2Type`."""
        lasting = {CHECK: cls._bound("check")} | {key: cls._bound(each.__name__) for key, each in (more or {}).items()}
        for operation, name in ((CREATE, "create"), (APPLY, "apply"), (DELETE, "delete")):
            lasting[operation] = cls._bound(name, patiently)
        hooks = {"kinds": cls.other_kinds, "adopt": cls._bound("adopt") if hasattr(cls, "adopt") else None} | hooks
        hooks["drift"] = lambda context: Done(differences=list(cls.variant(context).drift()))
        hooks["repair"] = cls._bound("repair", patiently)
        return Ec2Type(cls.schema, lasting=lasting, permissions=cls.permissions, **hooks)

    @classmethod
    def _bound(cls, name: str, wrap: Callable[[Any], Any] = lambda method: method) -> Perform:
        return lambda context: wrap(operator.methodcaller(name))(cls.variant(context))


class Ec2Object(Ec2Resource):
    """A type defines `request` and `read`, and `update` if a property can change in place. `found` is a `Described`."""

    kind: ClassVar[Kind]
    visible_within: ClassVar = VISIBLE_WITHIN_SECONDS

    @abc.abstractmethod
    def request(self) -> Mapping[str, Any]:
        """The arguments of the kind's create call. Tags and the client token are added."""

    @abc.abstractmethod
    def read(self, found: Any) -> dict[str, Any]:
        """The live object, under the type's own property and attribute names."""

    def update(self, found: Any) -> Outcome:
        """Bring the live object in line with the properties, apart from its tags."""
        return self.done(found)

    def finish_create(self, found: Any) -> Outcome:
        """Called once the new object shows. Answer `context.later()` until it is ready."""
        return self.update(found)

    def prepare_delete(self, found: Any) -> bool:
        """Do what must come before the delete, and say whether that is done."""
        return True

    def compare(self, found: Any) -> Iterable[Difference]:
        """How the live object differs from the properties, apart from its tags. It only reads."""
        return ()

    def restore(self, found: Any) -> Outcome:
        """Put back what `compare` finds."""
        return self.update(found)

    def clean_up(self) -> None:
        """Called once the object is gone, to delete what came with it."""

    def done(self, found: Any) -> Outcome:
        """Succeed, with those of `read`'s values that the schema lists as attributes."""
        attributes = self.context.schema.attributes or {}
        return Done({name: value for name, value in self.read(found).items() if name in attributes})

    def create(self) -> Outcome:
        found = self.find() or self._make()
        if found is None:
            return self.lost(None) if self.instance.physical_id and not self.may_be_hidden else self.context.later()
        if not self.kind.takes_token:
            self._delete_twins()
        Ec2State(self.instance).stack_tags = ()
        return self._with_tags(self.finish_create(found))

    def apply(self) -> Outcome:
        return self._with_tags(self.update(self.require()))

    def check(self) -> Outcome:
        self.require()
        return Done()

    def drift(self) -> Iterable[Difference]:
        if (found := self.find()) is None or self.kind.is_gone(found):
            return [self.gone()]
        return [*self.compare(found), *self.tag_drift(self.kind, found)] if self.is_comparable else []

    def repair(self) -> Outcome:
        self.repair_tags(self.kind, found := self.require())
        return self.restore(found)

    def adopt(self) -> Outcome:
        """Read the object that `external_id` names."""
        return self.done(self.require())

    def delete(self) -> Outcome:
        # The token also finds a twin that EC2 did not show at the create.
        objects = self.kind.made_with(self.token) if self.instance.holds_resource else []
        objects = objects or list(filter(None, [self.find()]))
        if not objects and self.may_be_hidden:
            return self.context.later()
        for found in (each for each in objects if not self.kind.is_gone(each)):
            if not self.prepare_delete(found):
                return self.context.later()
            try:
                self.kind.remove(found[self.kind.id_key])
            except Refused:
                # What someone else has just deleted has no tag, so EC2 may refuse it as not ours.
                if self.kind.get(found[self.kind.id_key]):
                    raise
        if objects:  # so that a clean-up that has to wait does not take the object for hidden
            Ec2State(self.instance).asked_at = 0
        self.clean_up()
        return self.forget()

    def lost(self, found: Any) -> Outcome:
        """The answer of a create whose object has vanished. The next create makes another."""
        reason = f"{self.instance.physical_id} no longer exists."
        self.clean_up()
        self.forget()
        return Failed(reason)

    def forget(self) -> Done:
        return self.context.forget()

    def find(self) -> Any:
        """The resource's object, by its id or, if the answer to the create was lost, by its token."""
        instance = self.instance
        if instance.physical_id:
            return self.kind.get(instance.physical_id)
        if found := next(iter(self.kind.made_with(self.token) if instance.meta.unconfirmed else ()), None):
            instance.physical_id, instance.meta.unconfirmed = found[self.kind.id_key], False
        return found

    def require(self) -> Any:
        return self.kind.require(self.instance.physical_id)

    @property
    def may_be_hidden(self) -> bool:
        """Whether the object is so new that EC2 may not show it."""
        return time.time() < Ec2State(self.instance).asked_at + self.visible_within

    def tags(self, *, with_metadata: bool = True) -> dict[str, str]:
        return super().tags() | (self._metadata if with_metadata else {})

    @classmethod
    def resource_type(cls, more: Mapping[str, Callable[[Self], Outcome]] | None = None, **hooks: Any) -> Ec2Type:
        return super().resource_type(more, kinds=(cls.kind, *cls.other_kinds), **hooks)

    def _make(self) -> Any:
        """Ask EC2 for the object, unless that could make a second one. None until EC2 shows it."""
        instance, state = self.instance, Ec2State(self.instance)
        if instance.physical_id or (self.may_be_hidden and not self.kind.takes_token):
            return None
        is_first_try = not instance.meta.unconfirmed
        if is_first_try:
            state.stack_tags = list(self.context.stack.shared_tags) or ()
        request = {"TagSpecifications": self.ec2.tagging(self.token, self.tags(), self.kind.name), **self.request()}
        instance.meta.unconfirmed, state.asked_at, state.tag_keys = True, time.time(), list(self._metadata)
        self.context.save()
        try:
            instance.physical_id = self.kind.make(self.token, request)
        except Refused as refusal:
            if refusal.code.endswith(_MADE_ALREADY) and time.time() < self.context.started_at + 3 * self.visible_within:
                return None
            if is_first_try and state.parts:  # so only those were made
                state.asked_at = 0
            elif is_first_try:
                self.forget()
            raise
        instance.meta.unconfirmed = False
        self.context.save()
        return self.kind.get(instance.physical_id)

    def _delete_twins(self) -> None:
        """Without a client token, a request that the SDK sent twice may have made two objects."""
        made = (each[self.kind.id_key] for each in self.kind.made_with(self.token))
        if twins := [each for each in made if each != self.instance.physical_id]:
            self.context.save()  # this fails if another invocation has taken over, and may have chosen a twin
            for twin in twins:
                self.kind.remove(twin)

    def _with_tags(self, outcome: Outcome) -> Outcome:
        """After an update has succeeded, follow a change of name or metadata. Tags that others have added stay."""
        state, own = Ec2State(self.instance), self.instance.physical_id
        if isinstance(outcome, Done) and self.context.changed & {"name", "metadata"}:
            removed = [key for key in state.tag_keys if key not in (*self._metadata, "Name")]
            state.tag_keys = [*self._metadata, *removed]
            self.context.save()
            if removed:
                self.kind.untag_all([{self.kind.id_key: own}], removed)
            self.kind.set_tags(own, {"Name": self.name, **self._metadata})
            state.tag_keys = list(self._metadata)
        return outcome
