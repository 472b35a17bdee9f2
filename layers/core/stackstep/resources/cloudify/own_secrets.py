"""Secrets that a node makes, and that go with it."""

from collections.abc import Collection, Sequence

from stackstep.model.errors import Conflict
from stackstep.model.private_state import PrivateState
from stackstep.resources.base import Context


class SecretsState(PrivateState):
    own_secrets: Sequence[str] = ()


def put(context: Context, name: str, value: str) -> None:
    state = SecretsState(context.instance)
    if name not in state.own_secrets:
        if context.store.secrets.get(name) is not None:
            raise Conflict(f"The secret '{name}' exists already, and would be deleted with this node.")
        state.own_secrets = [*state.own_secrets, name]
        context.save()
    context.store.secrets.put(name, value, secret=True)


def keep_only(context: Context, names: Collection[str]) -> None:
    state = SecretsState(context.instance)
    for name in state.own_secrets:
        if name not in names:
            context.store.secrets.delete(name)
            context.store.secret_grants.unhide(name)
    state.own_secrets = [name for name in state.own_secrets if name in names]
