"""Templates and their resources. Nested ones are compiled into the same stack, as nodes named `outer/inner`.

A nested template or a group is itself a node that waits for its resources. Everything is compiled when first wanted,
because an attribute of one may be asked for before its turn.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from stackstep.formats import builtin
from stackstep.formats.document import Place
from stackstep.formats.hot import batches
from stackstep.formats.hot.compilation import Compilation
from stackstep.formats.hot.environment import is_template_name
from stackstep.formats.hot.intrinsics import Intrinsics
from stackstep.formats.hot.parameters import PROJECT, read_parameters
from stackstep.formats.hot.versions import read_version
from stackstep.model import expressions
from stackstep.model.definition import (
    MAX_NAME_LENGTH,
    Node,
    Output,
    Relationship,
    Turn,
    instance_uuid,
    nested_stack_name,
)
from stackstep.model.errors import unknown
from stackstep.model.expressions import CALL, IF, UNKNOWN, call
from stackstep.model.functions.conversions import SchemaError, convert
from stackstep.model.lifecycle import CHECK, CREATE, DELETE
from stackstep.model.schema import TypeSchema

GROUP = "OS::Heat::ResourceGroup"
NESTED = "OS::Heat::Stack"
MAX_DEPTH = 10
_SECTIONS = ("heat_template_version", "description", "parameter_groups", "parameters", "resources", "outputs")
_KEYS = ("type", "properties", "metadata", "depends_on", "description", "deletion_policy", "update_policy")
_CONDITIONS_SINCE = "2016-10-14"


class Template:
    def __init__(self, compilation: Compilation, root: Place, file: str, caller: Nested | None) -> None:
        self.compilation, self.root, self.file, self.caller = compilation, root, file, caller
        if "heat_template_version" not in root:
            raise root.error("A nested template must name its heat_template_version.")
        self.version = read_version(root["heat_template_version"])
        self._has_conditions = self.version >= _CONDITIONS_SINCE
        root.entries((*_SECTIONS, *["conditions"] * self._has_conditions), "section")
        inputs = {name: expressions.literal(value) for name, value in compilation.sources.inputs.items()}
        self.parameters = read_parameters(
            root,
            caller.properties if caller else inputs,
            compilation.environment,
            caller=caller.place["properties"] if caller else None,
            must_have_all=compilation.target is not None,
        )
        compilation.hidden += self.parameters.hidden
        pseudo = self._identity() | {"OS::project_id": PROJECT}
        self.parameters.values |= {name: value or UNKNOWN for name, value in pseudo.items()}
        self.parameters.shown |= pseudo
        self.resource_places = root["resources"].entries()
        self.intrinsics = Intrinsics(self)
        for condition in root["conditions"].entries().values():
            self.intrinsics.condition(condition)
        self.resources = {name: self._resource(name, p) for name, p in self.resource_places.items() if self._exists(p)}

    def parameter(self, name: str, place: Place) -> Any:
        if name not in self.parameters.values:
            raise place.error(unknown("parameter", name, self.parameters.values))
        return self.parameters.values[name]

    def outputs(self) -> dict[str, Output]:
        found = {}
        for name, place in self.root["outputs"].entries().items():
            if "value" not in place.entries(("value", "description", *["condition"] * self._has_conditions)):
                raise place.error("An output needs a value.")
            condition = self.intrinsics.condition(place["condition"]) if "condition" in place else True
            value = None if condition is False else self.intrinsics.compile(place["value"])
            value = value if isinstance(condition, bool) else {CALL: IF, "args": [condition, value, None]}
            found[name] = Output(value, str(place["description"].value or ""))
        return found

    def _identity(self) -> dict[str, str]:
        target = self.compilation.target
        if target is None or self.caller is None:
            return {"OS::stack_id": target.id if target else "", "OS::stack_name": target.name if target else ""}
        nested_id = instance_uuid(target.id, self.caller.name)
        return {
            "OS::stack_id": nested_id,
            "OS::stack_name": nested_stack_name(target.name, self.caller.name, nested_id),
        }

    def _exists(self, place: Place) -> bool:
        place.entries((*_KEYS, *["condition", "external_id"] * self._has_conditions))
        condition = self.intrinsics.condition(place["condition"]) if "condition" in place else True
        if not isinstance(condition, bool) and not expressions.is_unknown(condition):
            raise place["condition"].error("Whether a resource exists cannot depend on a value from another resource.")
        return condition is not False

    def _resource(self, name: str, place: Place) -> Resource:
        if not 0 < len(name) <= MAX_NAME_LENGTH or "/" in name:
            raise place.error(f"A resource's name has 1 to {MAX_NAME_LENGTH} characters, and no '/'.")
        return make_resource(self, f"{self.caller.name}/{name}" if self.caller else name, place, place["type"].string())


@dataclass(frozen=True)
class Membership:
    """What a group hands to one of its members."""

    properties: Any
    metadata: Any


def make_resource(template: Template, name: str, place: Place, kind: str, member: Membership | None = None) -> Resource:
    compilation = template.compilation
    if name.count("/") > MAX_DEPTH or len(name.encode()) > 700:
        raise place.error(
            f"Templates and groups nest at most {MAX_DEPTH} deep, in names of 700 bytes. Does one hold itself?"
        )
    meant, origin = compilation.environment.meaning(kind, tuple(name.split("/")), place["type"])
    if is_template_name(meant):
        resource = Nested(template, name, place, kind, compilation.catalog[NESTED], member)
        resource.file, resource.root = compilation.load(origin or template.file, meant, place["type"])
        return resource
    if meant not in compilation.catalog or meant == NESTED:
        known = [each for each in compilation.catalog if each != NESTED]
        hint = "To stand in for it, map it to a template or to OS::Heat::None in an environment's resource_registry."
        raise place["type"].error(f"{unknown('resource type', meant, known).partition(' Valid:')[0]} {hint}")
    return (Group if meant == GROUP else Resource)(template, name, place, kind, compilation.catalog[meant], member)


class Resource:
    def __init__(
        self, template: Template, name: str, place: Place, kind: str, schema: TypeSchema, member: Membership | None
    ) -> None:
        self.name, self.place = name, place
        self._template, self._kind, self._schema, self._member = template, kind, schema, member
        self._compile = template.intrinsics.compile
        self._is_compiling = False

    @functools.cached_property
    def properties(self) -> dict[str, Any]:
        if self._is_compiling:
            raise self.place.error(f"Resources depend on each other in a cycle, through {self.name}.")
        self._is_compiling = True
        found = (self._member.properties if self._member else self._compile(self.place["properties"])) or {}
        if expressions.is_unknown(found) and expressions.is_call(found):
            return dict.fromkeys(self._property_names(), UNKNOWN)
        if not isinstance(found, dict) or expressions.is_call(found):
            raise self.place["properties"].error(
                "Write out the map of properties. Functions can give each one's value."
            )
        return found

    def facade(self, part: str) -> Any:
        if part == "deletion_policy":
            return self._deletion_policy()
        if self._member:
            return self._member.metadata if part == "metadata" else None
        return self._compile(self.place[part])

    def reference(self) -> Any:
        return call("get_resource", self.name)

    def attribute(self, path: list[Any], place: Place) -> Any:
        if not path:
            return call("get_attr", self.name)
        declared = self._attribute_names()
        if declared is not None and not expressions.is_call(path[0]) and str(path[0]) not in (*declared, "show"):
            raise place.error(unknown(f"attribute of {self._kind}", path[0], declared))
        value = call("get_attr", self.name, path[0])
        return call("select", value, path[1:], None) if path[1:] else value

    def emit(
        self, inherited: Iterable[str] = (), turns: dict[str, Turn] | None = None, *, is_retained: bool = False
    ) -> None:
        """Add its node, and those inside it. `inherited` is what the resource around it waits for."""
        compilation, metadata = self._template.compilation, self.facade("metadata")
        policy, external_id = "Retain" if is_retained else self._deletion_policy(), self._external_id()
        properties = {} if external_id else self.properties
        own = self._prerequisites([properties, metadata])
        # One that waits for a neighbour has inherited by way of that.
        is_first = all(name.rpartition("/")[0] != self.name.rpartition("/")[0] for name in own)
        targets = list(dict.fromkeys([*own, *(inherited if is_first else ())]))
        inner = self._inner()
        names, has_members = [each.name for each in inner], self._schema.name == GROUP or "servers" in properties
        policy_place = self.place["update_policy"]
        batching = (
            batches.read_batching(policy_place, self._compile, len(inner)) if has_members and not self._member else {}
        )
        turns = turns or {}
        for place, resource in enumerate(inner):
            resource.emit(targets, batches.turns_of(place, names, batching, turns), is_retained=policy == "Retain")
        computed, operations = self._computed(), builtin.operations_of(self._schema)
        if external_id:
            operations = {name: operations[CREATE] for name in (CREATE, DELETE, CHECK) if name in operations}
        elif computed is None:
            builtin.check_properties(self._schema, properties, self.place["properties"], compilation.timeout)
        node = Node(
            name=self.name,
            type=self._kind,
            type_hierarchy=tuple(dict.fromkeys((self._schema.name, self._kind))),
            builtin=self._schema.name,
            properties=properties if computed is None else {},
            metadata=metadata,
            operations=operations,
            relationships=tuple(Relationship(target) for target in names or targets),
            deletion_policy=policy,  # type: ignore[arg-type]
            external_id=external_id,
            computed=computed,
            batching=batching,
            turns={} if inner else {action: turn if is_first else Turn(turn.after) for action, turn in turns.items()},
        )
        compilation.add(node, self._schema, self.place)

    def _property_names(self) -> Iterable[str]:
        return self._schema.properties or ()

    def _attribute_names(self) -> Iterable[str] | None:
        return self._schema.attributes

    def _inner(self) -> list[Resource]:
        return []

    def _computed(self) -> dict[str, Any] | None:
        return None

    def _prerequisites(self, used: Any) -> list[str]:
        depends_on = self.place["depends_on"]
        named = [] if self._member else [depends_on] if isinstance(depends_on.value, str) else depends_on.items()
        found = [resource.name for resource in map(self._template.intrinsics.resource, named) if resource]
        own = self.name.split("/")
        for function, args in expressions.calls(used):
            if function in ("get_resource", "get_attr"):
                # What is inside a neighbour stands for the whole neighbour.
                other = args[0].split("/")
                shared = sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, own, other)))
                found.append("/".join(other[: shared + 1]))
        return found

    def _deletion_policy(self) -> str:
        given = None if self._member else self._compile(self.place["deletion_policy"])
        policy = "Delete" if given is None or expressions.is_unknown(given) else str(given).capitalize()
        allowed = ("Delete", "Retain", *["Snapshot"] * self._schema.takes_snapshots)
        if policy not in allowed:
            raise self.place["deletion_policy"].error(f"The deletion policy of {self._kind} is {' or '.join(allowed)}.")
        return policy

    def _external_id(self) -> str | None:
        place = self.place["external_id"]
        given = None if self._member else self._compile(place)
        if given is not None and self.place["depends_on"].value:
            raise place.error("An external resource cannot depend on others.")
        if given is not None and not self._schema.can_be_external:
            raise place.error(f"A resource of the type {self._kind} cannot be external.")
        if given is not None and not (isinstance(given, str) or expressions.is_unknown(given)):
            raise place.error("Expected an id that is known before the stack runs.")
        return str(given) if given else None


class Container(Resource):
    def _inner_named(self, name: str, place: Place) -> Resource | None:
        inner = {resource.name.rpartition("/")[2]: resource for resource in self._inner()}
        if name not in inner and self._template.compilation.target:
            raise place.error(unknown(f"resource of {self.name}", name, inner))
        return inner.get(name)

    def attribute(self, path: list[Any], place: Place) -> Any:
        if not (path and isinstance(path[0], str) and path[0].startswith("resource.")):
            return super().attribute(path, place)
        _, name, *attribute = path[0].split(".", 2)
        if (inner := self._inner_named(name, place)) is None:
            return UNKNOWN
        return inner.attribute([*attribute, *path[1:]], place) if attribute or path[1:] else inner.reference()


class Nested(Container):
    file: str
    root: Place

    @functools.cached_property
    def _contents(self) -> Template:
        return Template(self._template.compilation, self.root, self.file, self)

    def _property_names(self) -> Iterable[str]:
        return self.root["parameters"].entries()

    def _attribute_names(self) -> Iterable[str]:
        return self.root["outputs"].entries()

    def _inner(self) -> list[Resource]:
        return list(self._contents.resources.values())

    def _computed(self) -> dict[str, Any]:
        return {name: output.value for name, output in self._contents.outputs().items()}


class Group(Container):
    def attribute(self, path: list[Any], place: Place) -> Any:
        if not path or path[0] in self._computed_names or str(path[0]).startswith("resource."):
            return super().attribute(path, place)
        if path[0] != "attributes":
            return [member.attribute(path, place) for member in self._members.values()]
        if not path[1:]:
            raise place.error("Name the attribute of the members, as in [group, attributes, NAME].")
        return {name: member.attribute(path[1:], place) for name, member in self._members.items()}

    _computed_names = ("refs", "refs_map", "removed_rsrc_list", "show")

    @functools.cached_property
    def _members(self) -> dict[str, Resource]:
        compilation, place = self._template.compilation, self.place["properties"]
        builtin.check_properties(self._schema, self.properties, place, compilation.timeout)
        count, definition = self.properties.get("count"), self.properties["resource_def"]
        marker = self.properties.get("index_var") or "%index%"
        if expressions.is_call(definition) or expressions.is_call(definition["type"]) or expressions.is_call(marker):
            if expressions.is_unknown([definition, marker]):
                return {}
            raise place["resource_def"].error("A group's type and index_var must be known before the stack runs.")
        if expressions.is_call(count) and not expressions.is_unknown(count):
            raise place["count"].error("A group's count cannot depend on a value from another resource.")
        size = 1 if count is None or expressions.is_call(count) else convert("integer", count)
        members = {}
        for name in itertools.islice((n for n in map(str, itertools.count()) if n not in self._removed), size):
            given = compilation.copy([definition.get("properties"), definition.get("metadata")], place)
            membership = Membership(*_with_index(given, marker, name))
            members[name] = make_resource(
                self._template, f"{self.name}/{name}", place["resource_def"], str(definition["type"]), membership
            )
        return members

    @functools.cached_property
    def _removed(self) -> list[str]:
        policies = self.properties.get("removal_policies") or []
        if not expressions.is_constant(policies):
            return []
        try:
            named = [str(name) for policy in policies for name in convert("list", policy.get("resource_list") or [])]
        except SchemaError as error:
            raise self.place["properties"]["removal_policies"].error(error.cause) from None
        target = self._template.compilation.target
        before = target.previous.nodes.get(self.name) if target and target.previous else None
        is_appended = before and self.properties.get("removal_policies_mode") != "update"
        earlier = (before.computed or {}).get("removed_rsrc_list", []) if before and is_appended else []
        known = target.references if target else {}
        by_name = (known.get(name, f"{self.name}/{name}").removeprefix(f"{self.name}/") for name in named)
        return list(dict.fromkeys([*earlier, *by_name]))

    def _inner(self) -> list[Resource]:
        return list(self._members.values())

    def _computed(self) -> dict[str, Any]:
        references = {name: member.reference() for name, member in self._members.items()}
        return {"refs": list(references.values()), "refs_map": references, "removed_rsrc_list": self._removed}


def _with_index(expression: Any, marker: str, index: str) -> Any:
    """Heat replaces the marker in the values that functions give, not in their arguments."""
    if isinstance(expression, str):
        return expression.replace(marker, index)
    if expressions.is_call(expression):
        is_plain_reference = expression[CALL] == "get_resource"
        return expression if is_plain_reference else call("replace_in", expression, marker, index)
    if isinstance(expression, dict):
        return {key: _with_index(item, marker, index) for key, item in expression.items()}
    return [_with_index(item, marker, index) for item in expression] if isinstance(expression, list) else expression
