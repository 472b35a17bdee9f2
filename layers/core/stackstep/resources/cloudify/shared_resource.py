"""cloudify.nodes.SharedResource, which declares that a stack uses another."""

from stackstep.model import limits
from stackstep.model.expressions import call
from stackstep.model.lifecycle import APPLY, CREATE, DELETE
from stackstep.model.schema import Limit, Property, TypeSchema
from stackstep.resources.base import Done, Updatable
from stackstep.resources.sharing import end_use, find_installed_provider, note_use

SAME_MANAGER = Limit(
    "The other stack is always in this deployment of Stackstep.",
    "its host is this machine",
    lambda client: limits.is_written_map(client) and client.get("host") in (None, "", "localhost", "127.0.0.1"),
)
_DEPLOYMENT = Property("map", required=True, fields={"id": Property("string", "The stack's name.", required=True)})


class SharedResource(Updatable):
    schema = TypeSchema(
        "cloudify.nodes.SharedResource",
        "Stands for another stack, which cannot be removed while this is installed.",
        properties={
            "resource_config": Property(
                "map", "{deployment: {id: NAME}}", required=True, fields={"deployment": _DEPLOYMENT}
            ),
            **limits.unsupported("client", SAME_MANAGER),
        },
        attributes={"deployment": "{id: NAME}", "capabilities": "The other stack's, as they were at the last update."},
        # The old one must go first, or its delete would end the new one's use.
        claims=lambda properties, reference: [reference or "its use"],
    )
    immediate = (CREATE, APPLY, DELETE)
    is_disposable = True

    def create(self) -> Done:
        provider = find_installed_provider(self.store, self.properties["resource_config"]["deployment"]["id"])
        note_use(self.store, self.stack, provider, self.instance.id)
        capabilities = self.context.evaluate(call("get_capabilities", provider.id))
        return Done({"deployment": {"id": provider.name}, "capabilities": capabilities})

    apply = create

    def delete(self) -> Done:
        end_use(self.store, self.stack, self.instance.id)
        return self.context.forget()

    def revise(self, changes: dict[str, bool]) -> dict[str, bool]:
        """Its attribute is a copy of the other stack's capabilities, so it is updated when they change."""
        provider = None if changes else self.store.stacks.find(self.properties["resource_config"]["deployment"]["id"])
        if provider is None or provider.purge_began or provider.status == "DELETE_COMPLETE":
            return changes
        capabilities = self.context.evaluate(call("get_capabilities", provider.id))
        is_current = capabilities == self.context.attributes.get("capabilities")
        return {} if is_current else {"capabilities": False}
