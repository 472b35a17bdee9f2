"""The event log: whole at /log, and the part that Heat would have at /events."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from aws_lambda_powertools.event_handler.openapi.params import Query

from stackstep.api import heat_views, paging, views
from stackstep.api.routing import STACK, router, visit
from stackstep.engine import handover
from stackstep.model.errors import NotFound
from stackstep.model.records import Event

Limit = Annotated[int | None, Query(ge=1)]
Direction = Literal["asc", "desc"]


@router.get(STACK + "/log")
def read_log(stack: str, marker: str = "", limit: Limit = None) -> dict[str, Any]:
    """`running` is read before the events, so once it is empty and `more` is false, only last lines can follow."""
    cloud = visit().cloud
    current = handover.reconcile(cloud, visit().stack)
    events, more = paging.fill_page(map(views.event, cloud.events.read(current, marker)), limit)
    return {"events": events, "more": more, "running": [run.id for run in (current.run, current.successor) if run]}


@router.get(STACK + "/events")
def list_events(stack: str, marker: str = "", limit: Limit = None, sort_dir: Direction = "asc") -> dict[str, Any]:
    return _page(None, marker, limit, sort_dir)


@router.get(STACK + "/resources/<name>/events")
def list_resource_events(
    stack: str, name: str, marker: str = "", limit: Limit = None, sort_dir: Direction = "asc"
) -> dict[str, Any]:
    if unquote(name) != visit().stack.name:
        visit().cloud.stacks.definition(visit().stack).placement(unquote(name))
    return _page(unquote(name), marker, limit, sort_dir)


@router.get(STACK + "/resources/<name>/events/<event_id>")
def show_event(stack: str, name: str, event_id: str) -> dict[str, Any]:
    for event in _heat_events(unquote(name), ""):
        if event["id"] == event_id:
            return {"event": event}
    raise NotFound(f"The Event ({event_id}) could not be found.")


def _page(resource: str | None, marker: str, limit: int | None, direction: Direction) -> dict[str, Any]:
    if direction == "asc":
        events = _heat_events(resource, marker)
    else:
        events = reversed([event for event in _heat_events(resource, "") if not marker or event["id"] < marker])
    return {"events": paging.fill_page(events, limit)[0]}


def _heat_events(resource: str | None, after: str) -> Iterable[dict[str, Any]]:
    stack = handover.reconcile(visit().cloud, visit().stack)
    query = router.current_event.multi_value_query_string_parameters

    def is_wanted(event: Event) -> bool:
        action, _, status = (event.status or "").partition("_")
        name = event.instance or stack.name
        fields = {"resource_name": name, "resource_action": action, "resource_status": status}
        return bool(action) and resource in (None, name) and all(v in query.get(k, [v]) for k, v in fields.items())

    return (heat_views.event(visit(), event) for event in visit().cloud.events.read(stack, after) if is_wanted(event))
