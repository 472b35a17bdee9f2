"""Writes the state machines as JSON, since CloudFormation does not promise to read YAML's aliases."""

import copy
import json
from pathlib import Path
from typing import Any

import yaml

from stackstep.model.plan import Phase
from stackstep.workflows.phases import PHASES, Next

FOLDER = Path(__file__).parents[1] / "statemachines"


def as_written(name: str) -> str:
    return json.dumps(yaml.safe_load((FOLDER / f"{name}.asl.yaml").read_text()), indent=1) + "\n"


def workflow() -> str:
    machine = yaml.safe_load((FOLDER / "workflow.asl.yaml").read_text())
    states = machine["States"]
    pattern = states.pop("EACH PHASE")
    for phase, row in PHASES.items():
        states["Where does the run stand?"]["Choices"].append(_is("$.phase", phase) | {"Next": row.task})
        states[row.task], states[row.choice] = _task(phase, copy.deepcopy(pattern)), _choice(phase)
    return json.dumps(machine, indent=1) + "\n"


def _task(phase: Phase, state: dict[str, Any]) -> dict[str, Any]:
    row = PHASES[phase]
    state["Parameters"]["Payload"]["phase"], state["Catch"][0]["Next"] = phase, row.task
    return ({"Comment": row.comment} if row.comment else {}) | state | {"Next": row.choice}


def _choice(phase: Phase) -> dict[str, Any]:
    row = PHASES[phase]
    rules = [
        _is("$.result.status", "running") | {"Next": row.task},
        _is("$.result.status", "superseded") | {"Next": "Continued in another execution"},
        *(_rule(status, then) for status, then in (("succeeded", row.on_success), ("failed", row.on_failure)) if then),
    ]
    undo, finish = "Return to the previous revision if asked", "Record the outcome and release the lock"
    return {"Type": "Choice", "Choices": rules, "Default": undo if row.can_be_undone else finish}


def _rule(status: str, then: Next) -> dict[str, Any]:
    test, flag = _is("$.result.status", status), {"Variable": f"$.{then.only_if}", "BooleanEquals": True}
    return ({"And": [test, flag]} if then.only_if else test) | {"Next": then.via or PHASES[then.phase].task}


def _is(variable: str, value: str) -> dict[str, Any]:
    return {"Variable": variable, "StringEquals": value}
