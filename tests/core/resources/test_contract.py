"""What holds for every type in the registry."""

import inspect

import pytest

from stackstep.model.lifecycle import APPLY, CHECK, CREATE, DELETE, HEAL
from stackstep.model.schema import TypeSchema
from stackstep.model.traits import Trait
from stackstep.resources.base import Healable, Importable, Updatable
from stackstep.resources.registry import TYPES


@pytest.mark.parametrize("name", TYPES)
def test_a_type_is_whole(name):
    resource_type = TYPES[name]
    schema = resource_type.full_schema()
    assert not inspect.isabstract(resource_type)
    assert set(resource_type.immediate) <= set(schema.operations)
    assert {*resource_type.queried, schema.secret_attribute} <= {*(schema.attributes or ()), ""}


def test_operations_and_traits_follow_from_capabilities():
    class Thing(Updatable, Healable, Importable):
        schema = TypeSchema("Example::Thing", "", {}, {}, traits=(Trait.LINK,))
        immediate = (DELETE,)

    schema = Thing.full_schema()
    assert schema.operations == {CREATE: False, APPLY: False, CHECK: False, HEAL: False, DELETE: True}
    assert (schema.traits, schema.can_be_external) == ((Trait.LINK, Trait.IMPORTABLE), False)
