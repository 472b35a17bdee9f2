"""What a built-in type declares, and the checking of values against it."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from stackstep.model.aws_schemas import AwsSchema, Document
from stackstep.model.definition import Node
from stackstep.model.errors import near_miss, unknown
from stackstep.model.expressions import call, is_call, is_unknown
from stackstep.model.functions import fingerprint
from stackstep.model.functions.conversions import SchemaError, convert
from stackstep.model.lifecycle import Loss
from stackstep.model.traits import Trait

Kind = Literal["string", "integer", "number", "boolean", "list", "map", "any"]


class Limit(NamedTuple):
    """Which values of a property can be done as written. An empty one always can."""

    cause: str
    """Why other values are refused, and the way round."""
    unless: str
    """The accepted values, in words."""
    allows: Callable[[Any], bool]


@dataclass(frozen=True)
class Property:
    kind: Kind
    description: str = ""
    required: bool = False
    unless: tuple[str, ...] = ()
    """Other properties, any of which meets `required` in its place."""
    nullable: bool = False
    """Null is a value, so it meets `required`."""
    default: Any = None
    minimum: float | None = None
    maximum: float | None = None
    allowed: tuple[str, ...] = ()
    items: "Property | None" = None
    fields: "Mapping[str, Property] | None" = None
    ignored: str = ""
    """Why the property has no effect here. Without a `limit`, setting it gives a warning."""
    limit: Limit | None = None
    refused: str = ""
    """Why setting it is an error: ignoring it would make something other than was asked for."""
    refers_to: tuple[str, ...] = ()
    """The types of resource that it may be a reference to."""
    updatable: bool = False
    """Whether a new value is applied in place. If not, it replaces the resource."""

    @property
    def summary(self) -> str:
        if self.limit:
            unless = f", unless {self.limit.unless}" if self.limit.unless else ""
            return f"{self.description} Refused{unless}. {self.limit.cause}".strip()
        if self.ignored or self.refused:
            return f"Ignored: {self.ignored}" if self.ignored else f"Refused. {self.refused}"
        return self.description


updatable = functools.partial(Property, updatable=True)
"""A property whose new value is applied in place."""


def ignored(reason: str, names: str) -> dict[str, Property]:
    """Properties without which a stack behaves the same. They give a warning. `names` are separated by spaces."""
    return dict.fromkeys(names.split(), Property("any", ignored=reason))


BATCH_SETTINGS = {
    "max_batch_size": Property("integer", default=1, minimum=1),
    "pause_time": Property("number", default=0, minimum=0, maximum=43200),
    "min_in_service": Property("integer", default=0, minimum=0),
}
"""The settings of a group's update_policy, and of an autoscaling group's rolling_updates."""

Nodes = Mapping[str, Node]
Path = tuple[str | int, ...]


class Quote(NamedTuple):
    """A line of a script, as it will run, and the part of it that a warning is about."""

    line: str
    word: str


class Remark(NamedTuple):
    """What a review of the whole stack says about one node."""

    node: str
    path: Path
    message: str
    code: str = "unsupported"
    """The code of a refusal, or WARNING, BILLED, NOTE or UNMET."""
    quote: Quote | None = None
    """A warning that has one names the file and the line where that text was written."""


WARNING = "warning"
BILLED = "billed"
"""The message names something that is billed by the hour and that the file does not. `plan` shows it."""
NOTE = "note"
"""`plan` shows the message beside the node."""
UNMET = "unmet"
"""The property cannot be done as it is written. That is refused, unless the stack has it already."""


@dataclass(frozen=True)
class TypeSchema:
    name: str
    description: str
    properties: Mapping[str, Property] | None
    """None accepts any property."""
    attributes: Mapping[str, str] | None
    """Descriptions by name. None accepts any name."""
    operations: Mapping[str, bool] = field(default_factory=dict)
    """By full name: whether the operation always ends at once, and so needs no execution."""
    review: Callable[[Mapping[str, Any], int | None], list[str]] = lambda properties, stack_timeout: []
    """Checks the properties that are known at compile time. It returns warnings, or raises SchemaError."""
    relate: Callable[[Node, Nodes, bool], Node] | None = None
    """Completes a node from the others, or raises SchemaError. The flag says whether the file is a blueprint."""
    claims: Callable[[Mapping[str, Any], Any], list[Any]] | None = None
    """Lists what the resource holds that only one can hold at a time. It is given values or expressions."""
    needs: Callable[[Nodes], Iterable[tuple[str, str]]] | None = None
    """Lists (waiter, prerequisite) pairs that EC2 needs and the template does not state."""
    resolve_names: Callable[[Nodes, Callable[[str], Any]], Mapping[str, dict[str, Any]]] | None = None
    """Gives new properties by node, with references in place of other nodes' names. The callback writes a reference."""
    stack_reviews: tuple[Callable[[Nodes], Iterable[Remark]], ...] = ()
    """Checks of how nodes fit together. Each is called once for a stack, as `needs` and `resolve_names` are."""
    traits: tuple[Trait, ...] = ()
    secret_attribute: str = ""
    """The attribute that holds a secret which the resource has generated. Its value is masked everywhere."""
    secret_properties: tuple[str, ...] = ()
    """The properties whose values are hidden, however they are given. A field of a list's items follows a dot."""
    can_be_external: bool = False
    takes_snapshots: bool = False
    loses: Callable[[Mapping[str, Any]], Sequence[Loss]] = lambda properties: ()
    """What is lost for good when it is deleted or replaced. It is given expressions. See `model/losses.py`."""
    is_host: bool = False
    """In a blueprint it is a Compute, whose agent runs the scripts of the nodes that it contains."""
    aws: AwsSchema | None = None
    """Set if it is made through CloudFormation."""
    aws_document: Document | None = None
    """AWS's whole schema for such a type, by which the compiler checks the inside of each property."""
    limits: Callable[[Mapping[str, Any]], Iterable[SchemaError]] = lambda properties: ()
    """What cannot be done as written, beyond each property's own `limit`. It is given values or expressions."""
    refusal: str = ""
    """Why the type cannot be used at all."""

    def claims_of(self, node: Node) -> tuple[str, ...]:
        """The fingerprints of what a node claims, as its file writes that."""
        claims = self.claims(node.properties, call("get_resource", node.name)) if self.claims else ()
        return tuple(fingerprint(claim) for claim in claims if claim)

    @functools.cached_property
    def bare_rules(self) -> dict[str, Property]:
        """The properties without their defaults, for checking and converting values without filling anything in."""
        return {name: _without_defaults(rule) for name, rule in (self.properties or {}).items()}


def _without_defaults(rule: Property) -> Property:
    fields = rule.fields and {name: _without_defaults(field) for name, field in rule.fields.items()}
    return replace(rule, default=None, items=rule.items and _without_defaults(rule.items), fields=fields)


Catalog = Mapping[str, TypeSchema]


Report = Callable[[SchemaError], None]
"""A callback for each mistake. Unless it raises, checking goes on."""


def _raise(error: SchemaError) -> None:
    raise error


def conform(
    declared: Mapping[str, Property],
    given: Mapping[str, Any],
    path: Path = (),
    *,
    noun: str = "property",
    compiled: bool = False,
    report: Report = _raise,
) -> dict[str, Any]:
    """Check and convert values, and fill in defaults. With `compiled`, calls pass: their values come later."""
    strangers = [name for name in given if name not in declared]
    for name in strangers:
        report(SchemaError((*path, name), unknown(noun, name, declared), code="unknown_property"))
    values = {}
    for name, rule in declared.items():
        value = given.get(name)
        if value is None and rule.required and not (rule.nullable and name in given):
            is_waived = any(other not in declared or given.get(other) is not None for other in rule.unless)
            if not is_waived and not near_miss(name, strangers):  # a misspelling is one mistake, not two
                report(SchemaError(path, f"The {noun} '{name}' is required.", code="missing_value"))
        values[name] = rule.default if value is None else _conform_value(rule, value, (*path, name), compiled, report)
    return values


def _conform_value(rule: Property, value: Any, path: Path, compiled: bool, report: Report) -> Any:
    if compiled and is_call(value) and (not rule.refused or is_unknown(value)):
        return value
    if rule.refused and value == "":  # the usual default of a parameter that is optional
        return None
    try:
        value = converted(rule, value, path)
    except SchemaError as error:
        return report(error)
    if rule.items:
        return [_conform_value(rule.items, item, (*path, n), compiled, report) for n, item in enumerate(value)]
    return value if rule.fields is None else conform(rule.fields, value, path, compiled=compiled, report=report)


def converted(rule: Property, value: Any, path: Path = ()) -> Any:
    """Convert one value, and check it against the rule's bounds."""
    if rule.refused:
        raise SchemaError(path, rule.refused, code="unsupported")
    value = convert(rule.kind, value, path)
    if rule.minimum is not None and value < rule.minimum:
        raise SchemaError(path, f"Must be at least {rule.minimum}.")
    if rule.maximum is not None and value > rule.maximum:
        raise SchemaError(path, f"Must be at most {rule.maximum}.")
    if rule.allowed and value not in rule.allowed:
        raise SchemaError(path, f"Must be one of {', '.join(rule.allowed)}.")
    return value


def ignored_properties(declared: Mapping[str, Property], given: Any) -> list[tuple[Path, str]]:
    """The path of each property that is set but has no effect, with the reason."""
    found: list[tuple[Path, str]] = []
    for name, value in given.items() if isinstance(given, dict) and not is_call(given) else ():
        rule = declared[name]
        if rule.ignored and not rule.limit and value is not None:
            found.append(((name,), rule.ignored))
        elif rule.items and rule.items.fields and isinstance(value, list):
            for index, item in enumerate(value):
                found += [((name, index, *path), why) for path, why in ignored_properties(rule.items.fields, item)]
    return found
