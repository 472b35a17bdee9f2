"""Evaluates expressions against a stack as it stands."""

from collections.abc import Mapping
from typing import Any

from stackstep.aws.cloud import Cloud
from stackstep.model import expressions
from stackstep.model.errors import unknown
from stackstep.model.functions import EvaluationError
from stackstep.model.records import Instance, Stack
from stackstep.resources.base import Context
from stackstep.resources.registry import TYPES


class Scope:
    """It reads each instance once, so make a new one to see later changes."""

    def __init__(self, cloud: Cloud, stack: Stack, known: Mapping[str, Instance] | None = None) -> None:
        self.cloud = cloud
        self.stack = stack
        self.definition = cloud.stacks.definition(stack)
        self._known = known if known is not None else {}
        self._read: dict[str, Instance] = {}

    def instance(self, instance_id: str) -> Instance:
        record = self._known.get(instance_id) or self._read.get(instance_id)
        if record is None:
            record = self.cloud.instances.get(self.stack.id, instance_id) or Instance.new(self.stack, instance_id)
            self._read[instance_id] = record
        return record

    def evaluate(self, expression: Any) -> Any:
        return expressions.evaluate(expression, self._look_up)

    def context(self, instance: Instance) -> Context:
        node = self.definition.node_of(instance.id)
        return Context(self.cloud, self.stack, node, instance, TYPES[node.builtin].schema, self.evaluate)

    def attributes(self, instance_id: str) -> dict[str, Any]:
        context = self.context(self.instance(instance_id))
        return TYPES[context.node.builtin].attributes(context)

    def _look_up(self, name: str, args: list[Any]) -> Any:
        if name == "get_resource":
            context = self.context(self.instance(args[0]))
            return TYPES[context.node.builtin].reference(context)
        if name == "get_attr":
            return self._attribute(*args)
        raise EvaluationError(f"There is no function {name}.")

    def _attribute(self, instance_id: str, *name: Any) -> Any:
        attributes = self.attributes(instance_id)
        if not name:
            return attributes
        schema = TYPES[self.definition.node_of(instance_id).builtin].schema
        if schema.attributes is None:
            return attributes.get(str(name[0]))
        if name[0] == "show":
            return {"id": self.instance(instance_id).physical_id, **attributes}
        if str(name[0]) not in schema.attributes:
            raise EvaluationError(unknown(f"attribute of {instance_id}", name[0], schema.attributes))
        return attributes[name[0]]
