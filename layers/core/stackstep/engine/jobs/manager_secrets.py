"""The secrets of Cloudify's Manager API, as far as a job's rights allow."""

import json
from collections.abc import Mapping
from typing import Any

from stackstep.engine.access.rights import Rights
from stackstep.engine.phase import RunningPhase
from stackstep.model.errors import Conflict, NotFound


class ManagerSecrets:
    def __init__(self, phase: RunningPhase, rights: Rights) -> None:
        self._phase, self._store, self._rights = phase, phase.store, rights

    def list(self) -> list[dict[str, Any]]:
        hidden = self._store.secret_grants.hidden()
        names = filter(self._rights.may_list_secret, self._store.secrets.entries())
        return [{"key": name, "is_hidden_value": name in hidden} for name in names]

    def get(self, name: str) -> dict[str, Any]:
        self._rights.require_secret(name)
        value = self._require(name)
        self._rights.scope.note_read(name, value)
        return self._view(name, value)

    def delete(self, name: str) -> dict[str, Any]:
        """It succeeds for a secret that is gone, since a runner may have to send this twice."""
        self._rights.require_secret_change(name)
        self._store.secrets.delete(name)
        self._store.secret_grants.unhide(name)
        self._log(f"deletes the secret '{name}'")
        return {"key": name}

    def put(self, name: str, body: Mapping[str, Any], *, must_exist: bool) -> dict[str, Any]:
        self._rights.require_secret_change(name)
        before = self._require(name) if must_exist else self._store.secrets.get(name)
        value = body.get("value")
        value = before if value is None else value if isinstance(value, str) else json.dumps(value)
        if before not in (None, value) and not (must_exist or body.get("update_if_exists")):
            raise Conflict(f"The secret `{name}` already exists")
        # As in Cloudify, only an update can make a hidden secret plain again.
        if body.get("is_hidden_value") and self._store.secret_grants.hidden_by(name) is None:
            self._store.secret_grants.hide(name, self._phase.stack.name)  # first, so that it is never seen plain
        elif not body.get("is_hidden_value") and (before is None or (must_exist and "is_hidden_value" in body)):
            self._store.secret_grants.unhide(name)
        if value is None or value != before:
            self._store.secret_uses.note_secret(self._phase.stack, name, value or "")
            self._store.secrets.put(name, value or "", secret=True)
            self._log(f"sets the secret '{name}'")
        elif body.get("value") is None:
            self._rights.scope.note_read(name, value)
        return self._view(name, value or "")

    def _require(self, name: str) -> str:
        value = self._store.secrets.get(name)
        if value is None:
            raise NotFound(f"Requested `Secret` with ID `{name}` was not found")
        return value

    def _view(self, name: str, value: str) -> dict[str, Any]:
        is_hidden = self._store.secret_grants.hidden_by(name) is not None
        return {"key": name, "value": value, "visibility": "tenant", "is_hidden_value": is_hidden}

    def _log(self, deed: str) -> None:
        self._store.events.append(self._phase.stack, [self._rights.event(deed, self._phase.run.id)])
