"""What the last drift check found."""

from typing import Any

from stackstep.api import paging
from stackstep.api.routing import STACK, api_call, router
from stackstep.model import drift

_INSTANCES_PER_PAGE = 1000


@router.get(STACK + "/drift")
def list_drift(stack: str, marker: str = "") -> dict[str, Any]:
    """List the differences that the workflow drift last found. It reads nothing live."""
    records = api_call().store.instances.all(api_call().stack.id)
    drifted = (records[name] for name in sorted(records) if name > marker and records[name].meta.drift)
    found = ({"id": each.id, "views": [drift.view(each.id, one) for one in drift.recorded(each)]} for each in drifted)
    page, more = paging.fill_page(found, _INSTANCES_PER_PAGE)
    return {"drift": [view for each in page for view in each["views"]], "next_marker": page[-1]["id"] if more else None}
