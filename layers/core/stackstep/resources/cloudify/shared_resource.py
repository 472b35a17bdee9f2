"""cloudify.nodes.SharedResource, which declares that a stack uses another."""

from stackstep.model import limits
from stackstep.model.expressions import call
from stackstep.model.lifecycle import APPLY, CREATE, DELETE
from stackstep.model.schema import Limit, Property, TypeSchema
from stackstep.resources.base import Context, Done, ResourceType
from stackstep.resources.sharing import end_use, find_installed_provider, note_use


def _create(context: Context) -> Done:
    provider = find_installed_provider(context.store, context.properties["resource_config"]["deployment"]["id"])
    note_use(context.store, context.stack, provider, context.instance.id)
    capabilities = context.evaluate(call("get_capabilities", provider.id))
    return Done({"deployment": {"id": provider.name}, "capabilities": capabilities})


def _revise(context: Context, changes: dict[str, bool]) -> dict[str, bool]:
    """Its attribute is a copy of the other stack's capabilities, so it is updated when they change."""
    provider = None if changes else context.store.stacks.find(context.properties["resource_config"]["deployment"]["id"])
    if provider is None or provider.purge_began or provider.status == "DELETE_COMPLETE":
        return changes
    is_current = context.evaluate(call("get_capabilities", provider.id)) == context.attributes.get("capabilities")
    return {} if is_current else {"capabilities": False}


def _delete(context: Context) -> Done:
    end_use(context.store, context.stack, context.instance.id)
    return context.forget()


SAME_MANAGER = Limit(
    "The other stack is always in this deployment of Stackstep.",
    "its host is this machine",
    lambda client: limits.is_written_map(client) and client.get("host") in (None, "", "localhost", "127.0.0.1"),
)
_DEPLOYMENT = Property("map", required=True, fields={"id": Property("string", "The stack's name.", required=True)})

SHARED_RESOURCE = ResourceType(
    TypeSchema(
        "cloudify.nodes.SharedResource",
        "Stands for another stack, which cannot be removed while this is installed.",
        properties={
            "resource_config": Property(
                "map", "{deployment: {id: NAME}}", required=True, fields={"deployment": _DEPLOYMENT}
            ),
            **limits.unsupported("client", SAME_MANAGER),
        },
        attributes={"deployment": "{id: NAME}", "capabilities": "The other stack's, as they were at the last update."},
        claims=lambda properties, reference: [
            reference or "its use"
        ],  # the old one must go first, or its delete would end the new one's use
    ),
    immediate={CREATE: _create, APPLY: _create, DELETE: _delete},
    revise=_revise,
    is_disposable=True,
)
TYPES = (SHARED_RESOURCE,)
