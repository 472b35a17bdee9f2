"""The slowest routes of the API, on stacks at the stated limits. It runs in the simulation, in this process."""

import contextlib
import gc
import io
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from bench.report import Peers, print_table
from stackstep.api.routing import logger
from stackstep.aws.garbage import collect_rarely
from stackstep.model.definition import MAX_INSTANCES
from stackstep.model.run import ANY_HARMLESS_PLAN
from tests.support import costs
from tests.support.simulated import KEYS, Simulated

SIZE = 200
"""Of servers with agents, deployments, handles, secrets, scripts and other stacks. The rest are plain instances."""
CALL_SECONDS = 0.01
SHOWN = 12


def _requests(template: dict[str, Any], subjects: dict[str, str]) -> Iterator[tuple[str, str, str, Any]]:
    for route in costs.get_routes():
        yield "GET", route, costs.path_of(route, subjects), None
    given = {"template": json.dumps(template)}
    for method, route, body in (
        ("POST", "/validate", given),
        ("POST", "/stacks/preview", given | {"stack_name": "new"}),
        ("PUT", "/stacks/<stack>/preview", given),
        ("POST", "/stacks/<stack>/executions", {"workflow": "uninstall", "dry_run": True}),
        ("POST", "/stacks/<stack>/executions", {"workflow": "heal", "dry_run": True}),
        ("PUT", "/stacks/<stack>", given | {"digest": ANY_HARMLESS_PLAN}),  # which also answers with the plan
        ("POST", "/stacks", given | {"stack_name": "new"}),
        ("DELETE", "/stacks/<stack>/abandon", None),
    ):
        yield method, route, costs.path_of(route, subjects), body


def _timed(kind: str, template: dict[str, Any]) -> Iterator[tuple[float, list[object]]]:
    with tempfile.TemporaryDirectory() as folder:
        runtime = Simulated(Path(folder))
        simulation, meter = runtime.simulation, costs.Meter(runtime.simulation)
        with runtime:
            collect_rarely()
            subjects = costs.populate(simulation, template, SIZE)
            collect_rarely()  # the simulated table is no part of the function's memory
            for method, route, path, body in _requests(template, subjects):
                sent = json.dumps(body).encode() if body else b""
                with meter.measuring(with_steps=False) as cost:
                    status = costs.ask(simulation, path, method=method, body=sent)
                if status >= 500:
                    raise RuntimeError(f"{method} {path} failed")
                if (method, route) == ("PUT", "/stacks/<stack>"):  # the later requests need the stack idle
                    simulation.settle()
                total = cost.seconds + cost.calls.total() * CALL_SECONDS
                counts = [cost.calls.total(), cost.items, f"{cost.seconds:.2f} s", f"{total:.2f} s"]
                workflow = f", a plan of `{body['workflow']}`" if body and "workflow" in body else ""
                yield total, [f"`{method} {route}`{workflow}", kind, str(status), *counts]


def measure(peers: Peers) -> None:
    templates = {
        "Template": costs.wide_template(SIZE, MAX_INSTANCES - 5 * SIZE),
        "Blueprint": costs.wide_blueprint(SIZE, MAX_INSTANCES - 2 * SIZE),
    }
    logger.setLevel("ERROR")
    thresholds = gc.get_threshold()
    settings = KEYS | {"AWS_DEFAULT_REGION": KEYS["AWS_REGION"], "AWS_EC2_METADATA_DISABLED": "true"}
    with mock.patch.dict(os.environ, settings), contextlib.redirect_stdout(io.StringIO()):  # the functions' logs
        rows = [row for kind, template in templates.items() for row in _timed(kind, template)]
    gc.unfreeze()
    gc.set_threshold(*thresholds)
    slowest = sorted(rows, key=lambda row: -row[0])[:SHOWN]
    headings = ["Request", "Stack", "Status", "AWS calls", "Items read", "Processor", "With 10 ms a call"]
    print_table(headings, (row for _, row in slowest))
