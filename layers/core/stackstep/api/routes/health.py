"""The route behind `stackstep doctor`."""

from typing import Any

from stackstep.api.routing import api_call, router
from stackstep.engine import doctor


@router.get("/health")
def check_health() -> dict[str, Any]:
    """Check the catalog, the account's Lambda concurrency, and EC2 for what no stack owns and for open servers."""
    return {"findings": [finding._asdict() for finding in doctor.findings(api_call().cloud)]}
