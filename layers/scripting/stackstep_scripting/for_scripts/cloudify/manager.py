"""A script's way to the Manager's API."""

from typing import Any

from cloudify_rest_client import Client

from .state import ctx


def get_rest_client(*args: Any, **options: Any) -> Client:
    return Client(ctx._manager)


def get_node_instance(node_instance_id: str, **options: Any) -> Any:
    return get_rest_client().node_instances.get(node_instance_id)
