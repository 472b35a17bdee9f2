"""The workflows that can be run, and the planner of each phase."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from stackstep.model.definition import Definition
from stackstep.model.errors import InvalidInput, unknown
from stackstep.model.plan import Phase, Plan
from stackstep.model.records import Request
from stackstep.model.schema import Property, SchemaError, conform
from stackstep.workflows.lifecycle import Instances, Parameters, plan_install, plan_uninstall
from stackstep.workflows.selection import FILTERS, select

MAX_PARAMETER_BYTES = 64 * 1024  # they are kept in the stack's item


@dataclass(frozen=True)
class Workflow:
    description: str
    parameters: Mapping[str, Property]
    phase: Phase | None
    """Where the workflow machine begins it."""
    action: str = ""
    """Heat's name for it, if it changes the stack's status."""


IGNORE_FAILURE = {"ignore_failure": Property("boolean", "Go on when an operation fails.", default=False)}

WORKFLOWS = {
    "create": Workflow("Stores the stack's instances and installs nothing.", {}, None),
    "install": Workflow("Brings up every instance, targets first.", FILTERS, Phase.INSTALL, "CREATE"),
    "uninstall": Workflow(
        "Takes down every instance, sources first.", FILTERS | IGNORE_FAILURE, Phase.UNINSTALL, "DELETE"
    ),
}

_PLANNERS: dict[Phase, Callable[[Definition, Instances, Parameters], Plan]] = {
    Phase.INSTALL: plan_install,
    Phase.UNINSTALL: plan_uninstall,
}


def check(request: Request, definition: Definition) -> None:
    """Refuse a request that cannot be planned, before it takes the lock."""
    if len(json.dumps(request.parameters)) > MAX_PARAMETER_BYTES:
        raise InvalidInput(f"A workflow's parameters can have at most {MAX_PARAMETER_BYTES:,} bytes as JSON.")
    parameters = _parameters(request)
    select(definition, parameters)
    if request.remove and (request.workflow != "uninstall" or any(parameters[name] for name in FILTERS)):
        raise InvalidInput("A stack is removed only after the workflow uninstall, with no filters.")


def plan(phase: Phase, request: Request, definition: Definition, instances: Instances) -> Plan:
    return _PLANNERS[phase](definition, instances, _parameters(request))


def _parameters(request: Request) -> dict[str, Any]:
    if request.workflow not in WORKFLOWS:
        raise InvalidInput(unknown("workflow", request.workflow, WORKFLOWS))
    try:
        return conform(WORKFLOWS[request.workflow].parameters, request.parameters, noun="parameter")
    except SchemaError as error:
        raise InvalidInput(f"Workflow {request.workflow}: {error}") from None
