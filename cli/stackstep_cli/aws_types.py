"""AWS's published schemas of resource types, so that a file is checked with no account. cfn-lint carries them."""

from stackstep.model.errors import near_miss
from stackstep.model.schema import TypeSchema
from stackstep.resources import registry
from stackstep.resources.cloudformation import types

_REGION = "us-east-1"
"""It has every type. The deployment checks its own region."""


def _published(name: str) -> TypeSchema:
    from cfnlint.schema import PROVIDER_SCHEMA_MANAGER, ResourceNotFoundError

    try:
        return types.schema_from(PROVIDER_SCHEMA_MANAGER.get_resource_schema(_REGION, name).schema)
    except ResourceNotFoundError:
        known = PROVIDER_SCHEMA_MANAGER.get_resource_types(_REGION)
        return types.refused(name, f"Unknown resource type '{name}'.{near_miss(name, known, cutoff=0.8)}")


CATALOG = registry.WithAwsTypes(registry.CATALOG, _published)
