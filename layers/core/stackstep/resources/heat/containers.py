"""Types that hold other resources. The compiler makes their members and attributes, in `formats/hot`."""

from collections.abc import Mapping
from typing import Any

from stackstep.model.definition import MAX_INSTANCES, nested_identity, stack_arn
from stackstep.model.functions.conversions import SchemaError
from stackstep.model.lifecycle import CREATE, DELETE
from stackstep.model.private_state import PrivateState
from stackstep.model.run import MAX_TIMEOUT
from stackstep.model.schema import BATCH_SETTINGS, Property, TypeSchema
from stackstep.model.traits import Trait
from stackstep.resources.base import Done, ResourceType


class NestedState(PrivateState):
    arn: str = ""
    """What get_resource gives. One that an earlier release made has none, and goes on giving its id."""


def _review_sizes(properties: Mapping[str, Any], stack_timeout: int | None) -> list[str]:
    lowest, highest, desired = (properties.get(name) for name in ("min_size", "max_size", "desired_capacity"))
    if lowest is not None and highest is not None:
        if lowest > highest:
            raise SchemaError(("min_size",), f"It is {lowest}, which is more than max_size.")
        if desired is not None and not lowest <= desired <= highest:
            raise SchemaError(("desired_capacity",), f"It is {desired}, which is not between min_size and max_size.")
    return []


def _size(description: str, *, required: bool = True) -> Property:
    return Property("integer", description, required=required, minimum=0, updatable=True)


_MEMBER = {"type": Property("string", required=True), "properties": Property("map"), "metadata": Property("map")}


class _Container(ResourceType):
    immediate = (CREATE, DELETE)
    is_inert = True

    def create(self) -> Done:
        self.instance.physical_id = self.instance.uuid  # the API finds a nested stack by it
        return Done()


class NestedStack(_Container):
    schema = TypeSchema(
        "OS::Heat::Stack",
        "What a resource is whose type names a template. Its properties are that template's parameters, and its"
        " attributes are the outputs and resource.NAME.ATTRIBUTE.",
        None,
        None,
    )

    def create(self) -> Done:
        name, nested_id = nested_identity(self.stack.name, self.stack.id, self.instance.first_id)
        NestedState(self.instance).arn = stack_arn(name, nested_id)
        return super().create()

    def reference(self) -> Any:
        return NestedState(self.instance).arn or super().reference()


class ResourceGroup(_Container):
    schema = TypeSchema(
        "OS::Heat::ResourceGroup",
        "Copies of one resource, named 0, 1 and so on. A member's attribute gives a list, [attributes, NAME] a map,"
        " and resource.N.NAME one member's.",
        properties={
            "count": Property("integer", "How many.", default=1, minimum=0, maximum=MAX_INSTANCES, updatable=True),
            "resource_def": Property("map", "Each member.", required=True, fields=_MEMBER, updatable=True),
            "index_var": Property(
                "string", "Replaced by a member's name in its properties.", default="%index%", updatable=True
            ),
            "removal_policies": Property(
                "list",
                "Members to leave out, by name or physical id.",
                items=Property("map", fields={"resource_list": Property("list")}),
                updatable=True,
            ),
            "removal_policies_mode": Property(
                "string",
                "append also keeps out those of earlier updates.",
                default="append",
                allowed=("append", "update"),
                updatable=True,
            ),
        },
        attributes={
            "refs": "get_resource of each member.",
            "refs_map": "The same, by name.",
            "removed_rsrc_list": "The names that are left out.",
        },
        traits=(Trait.GROUP,),
    )


class ResourceChain(_Container):
    schema = TypeSchema(
        "OS::Heat::ResourceChain",
        "One resource of each listed type, named 0, 1 and so on. Their attributes are read as a ResourceGroup's.",
        properties={
            "resources": Property("list", "The types.", required=True, items=Property("string"), updatable=True),
            "concurrent": Property(
                "boolean",
                "Whether they go at once. If not, each waits for the one before.",
                default=False,
                updatable=True,
            ),
            "resource_properties": Property("map", "The properties of every member.", updatable=True),
        },
        attributes={"refs": "get_resource of each member."},
    )


class AutoScalingGroup(_Container):
    schema = TypeSchema(
        "OS::Heat::AutoScalingGroup",
        "Copies of one resource, whose number policies change. [outputs, NAME] gives a map of the members' attribute,"
        " [outputs_list, NAME] a list, and resource.N.NAME that of one member, counting from the oldest.",
        properties={
            "resource": Property("map", "Each member.", required=True, fields=_MEMBER, updatable=True),
            "min_size": _size("The fewest members."),
            "max_size": _size("The most members."),
            "desired_capacity": _size(
                "The size to begin with, if not min_size. An update resizes the group only if this changes.",
                required=False,
            ),
            "cooldown": Property(
                "integer",
                "Seconds after its create or a scale in which it does not scale.",
                minimum=0,
                maximum=MAX_TIMEOUT,
                updatable=True,
            ),
            "rolling_updates": Property(
                "map",
                "How many members an update changes at once. One by default.",
                fields=BATCH_SETTINGS,
                updatable=True,
            ),
        },
        attributes={
            "current_size": "How many members it has.",
            "refs": "get_resource of each member.",
            "refs_map": "The same, by name.",
        },
        review=_review_sizes,
        traits=(Trait.GROUP,),
    )
