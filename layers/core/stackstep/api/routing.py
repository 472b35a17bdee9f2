"""The router that every route registers with."""

from typing import Any

from aws_lambda_powertools.event_handler import APIGatewayRestResolver, Response

from stackstep.api.doors import Visit

STACK = "/stacks/<stack>"
router = APIGatewayRestResolver(enable_validation=True)


def visit() -> Visit:
    current: Visit = router.context["visit"]
    return current


def respond(status: int, body: Any = None, **headers: str) -> Response[Any]:
    return Response(int(status), None if body is None else "application/json", body, dict(headers))
