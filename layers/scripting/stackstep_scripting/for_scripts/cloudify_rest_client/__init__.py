"""The calls of Cloudify's REST client that Stackstep answers, for scripts. A plugin brings the real client."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from stackstep_scripting.errors import MissingMember, NotGranted
from stackstep_scripting.manager import Manager

from .exceptions import CloudifyClientError, ForbiddenError


class Item(dict[str, Any]):
    """Its keys can be read as attributes. As in Cloudify, one that it lacks is None."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.get(name)


class Listing(list[Item]):
    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__(map(Item, body["items"]))
        self.items, self.metadata = list(self), Item(pagination=Item(body["metadata"]["pagination"]))


class _Part:
    _path = ""

    def __init__(self, manager: Manager) -> None:
        self._manager = manager

    def __getattr__(self, name: str) -> Any:
        whole = ".".join(filter(None, [self._path.replace("-", "_"), name]))
        raise MissingMember(f"Stackstep has only part of the Manager's API, and not {whole}.")

    def _call(self, method: str, *names: str, body: Any = None, query: dict[str, Any] | None = None) -> Item:
        given = {key: value if isinstance(value, (list, tuple)) else [value] for key, value in (query or {}).items()}
        texts = {key: list(map(str, values)) for key, values in given.items() if values != [None]}
        path = "/".join(filter(None, [self._path, *(quote(str(name), safe="") for name in names)]))
        try:
            status, answer = self._manager.request(method, f"/{path}", texts, body or {})
        except NotGranted as refusal:
            raise ForbiddenError(str(refusal)) from None
        if status >= 400:
            raise CloudifyClientError(answer["message"], status, answer["error_code"])
        return Item(answer)


class _Collection(_Part):
    def list(self, **query: Any) -> Listing:
        return Listing(self._call("GET", query=query))


class _Secrets(_Collection):
    _path = "secrets"

    def get(self, key: str) -> Item:
        return self._call("GET", key)

    def create(
        self,
        key: str,
        value: Any,
        update_if_exists: bool = False,
        is_hidden_value: bool = False,
        *args: Any,
        **options: Any,
    ) -> Item:
        body = {"value": value, "update_if_exists": update_if_exists, "is_hidden_value": is_hidden_value}
        return self._call("PUT", key, body=body)

    def update(
        self,
        key: str,
        value: Any = None,
        visibility: Any = None,
        is_hidden_value: bool | None = None,
        *args: Any,
        **options: Any,
    ) -> Item:
        hiding = {} if is_hidden_value is None else {"is_hidden_value": is_hidden_value}
        return self._call("PATCH", key, body={"value": value, **hiding})

    def delete(self, key: str) -> None:
        self._call("DELETE", key)


class _NodeInstances(_Collection):
    _path = "node-instances"

    def get(self, node_instance_id: str, **options: Any) -> Item:
        return self._call("GET", node_instance_id)

    def update(
        self,
        node_instance_id: str,
        state: Any = None,
        runtime_properties: Any = None,
        version: int = 0,
        force: bool = False,
    ) -> Item:
        body = {"state": state, "runtime_properties": runtime_properties, "version": version}
        return self._call("PATCH", node_instance_id, body=body, query={"force": force or None})


class _Nodes(_Collection):
    _path = "nodes"

    def list(self, deployment_id: str | None = None, node_id: str | None = None, **query: Any) -> Listing:
        return super().list(**{"id": node_id, **query}, deployment_id=deployment_id)

    def get(self, deployment_id: str, node_id: str, **options: Any) -> Item | None:
        return next(iter(self.list(deployment_id, node_id)), None)


class _Section(_Part):
    _path = "deployments"

    def __init__(self, manager: Manager, name: str) -> None:
        super().__init__(manager)
        self._name = name

    def get(self, deployment_id: str) -> Item:
        return self._call("GET", deployment_id, self._name)


class _Deployments(_Collection):
    _path = "deployments"

    def __init__(self, manager: Manager) -> None:
        super().__init__(manager)
        self.outputs, self.capabilities = _Section(manager, "outputs"), _Section(manager, "capabilities")

    def get(self, deployment_id: str, **options: Any) -> Item:
        return self._call("GET", deployment_id)


class _Executions(_Collection):
    _path = "executions"

    def get(self, execution_id: str, **options: Any) -> Item:
        return self._call("GET", execution_id)

    def start(self, deployment_id: str, workflow_id: str, parameters: Any = None, *args: Any, **options: Any) -> Item:
        body = {"deployment_id": deployment_id, "workflow_id": workflow_id, "parameters": parameters}
        return self._call(
            "POST", body={**body, "dry_run": options.get("dry_run"), "scheduled_time": options.get("schedule")}
        )

    create = start


class _Version(_Part):
    def get_version(self) -> Item:
        return self._call("GET", "version")


class Client(_Part):
    def __init__(self, manager: Manager) -> None:
        super().__init__(manager)
        self.secrets, self.node_instances, self.nodes = _Secrets(manager), _NodeInstances(manager), _Nodes(manager)
        self.deployments, self.executions, self.manager = _Deployments(manager), _Executions(manager), _Version(manager)
