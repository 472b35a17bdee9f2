"""The slowest routes of the API, on stacks at the stated limits. It runs in the simulation, in this process."""

import contextlib
import gc
import io
import json
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from bench.report import Peers, print_table
from stackstep.api.routing import logger
from stackstep.aws.garbage import collect_rarely
from stackstep.engine.stacks import release
from stackstep.model.definition import MAX_INSTANCES
from stackstep.model.run import ANY_HARMLESS_PLAN
from tests.support import costs
from tests.support.fleets import plain_fleet
from tests.support.simulated import KEYS, Simulated
from tests.support.simulation import Simulation, gateway_event

SIZE = 200
"""Of servers with agents, deployments, handles, secrets, scripts and other stacks. The rest are plain instances."""
SERVERS = (MAX_INSTANCES - 1) // 4
"""Each has a port, an address and a nested template."""
CALL_SECONDS = 0.01
SHOWN = 8
STACK = "/stacks/<stack>"
RESIZED = ", with another flavor"
CLIS, HEATS = "v1", "openstack/v1"
"""The doors. Heat's clients cannot ask for the background."""


class Timing(NamedTuple):
    request: str
    stack: str
    calls: int
    seconds: float
    background_seconds: float | None
    door: str


class Timer:
    """Sends requests to functions with nothing cached. Make it before entering the simulation."""

    def __init__(self, simulation: Simulation, stack: str) -> None:
        self._simulation, self._stack, self._meter = simulation, stack, costs.Meter(simulation)
        self.door = CLIS

    def send(self, method: str, route: str, path: str, body: Any = None, detail: str = "") -> Timing:
        simulation, handed = self._simulation, list[Any]()
        headers = {"Idempotency-Key": str(uuid.uuid4()), "Prefer": "respond-async"} if self.door == CLIS else {}
        event = gateway_event(method, self.door, path, json.dumps(body).encode() if body else b"", headers)
        collect_rarely()  # the simulated table is no part of the function's memory
        with mock.patch("stackstep.api.background.invoke_later", lambda function, event: handed.append(event)):
            reply, calls, seconds = self._timed(lambda: simulation.call_api(event))
        background_seconds = None
        if handed:
            _, _, background_seconds = self._timed(lambda: simulation.call_background(handed[0]))
            reply, _, fetching = self._timed(lambda: simulation.call_api(event))
            seconds = max(seconds, fetching)
        if reply["statusCode"] >= 500 or "Preference-Applied" in reply.get("headers", {}):
            raise RuntimeError(f"{method} {path} failed")
        if method != "GET" and reply["statusCode"] >= 400:
            raise RuntimeError(f"{method} {path} was refused: {reply['body']}")
        return Timing(f"`{method} {route}`{detail}", self._stack, calls, seconds, background_seconds, self.door)

    def _clock(self) -> float:
        return float(self._simulation.now + self._meter.elapsed(CALL_SECONDS))

    def _timed(self, call: Callable[[], Any]) -> tuple[Any, int, float]:
        simulation, meter = self._simulation, self._meter
        simulation.cloud = simulation.another_process()
        clock = mock.patch.object(time, "time", self._clock)
        with meter.measuring(with_steps=False) as cost, clock:
            result = call()
        seconds = cost.seconds + cost.calls.total() * CALL_SECONDS
        simulation.now += seconds
        return result, cost.calls.total(), seconds


def _plan(timer: Timer, path: str, workflow: str, detail: str = "") -> Timing:
    body = {"workflow": workflow, "dry_run": True}
    return timer.send("POST", f"{STACK}/executions", f"{path}/executions", body, f", a plan of `{workflow}`{detail}")


def _given(template: dict[str, Any]) -> dict[str, Any]:
    files = {name: json.dumps(each) for name, each in template.get("files", {}).items()}
    return {"template": json.dumps({key: each for key, each in template.items() if key != "files"}), "files": files}


def _plans(timer: Timer, path: str, given: dict[str, Any]) -> Iterator[Timing]:
    yield timer.send("POST", "/validate", "/validate", given)
    yield timer.send("POST", "/stacks/preview", "/stacks/preview", given | {"stack_name": "new"})
    yield timer.send("PUT", f"{STACK}/preview", f"{path}/preview", given)
    yield _plan(timer, path, "uninstall")
    yield _plan(timer, path, "heal")


def _of_wide_stack(kind: str, template: dict[str, Any]) -> Iterator[Timing]:
    with tempfile.TemporaryDirectory() as folder:
        runtime = Simulated(Path(folder))
        simulation, timer = runtime.simulation, Timer(runtime.simulation, kind)
        with runtime:
            subjects, given = costs.populate(simulation, template, SIZE), _given(template)
            path = costs.path_of(STACK, subjects)
            for route in costs.get_routes():
                yield timer.send("GET", route, costs.path_of(route, subjects))
            yield from _plans(timer, path, given)
            yield timer.send("PUT", STACK, path, given | {"digest": ANY_HARMLESS_PLAN})  # it answers with the plan
            simulation.settle()
            yield timer.send("POST", "/stacks", "/stacks", given | {"stack_name": "new"})
            yield timer.send("DELETE", f"{STACK}/abandon", f"{path}/abandon")


def _of_servers() -> Iterator[Timing]:
    simulation = Simulation()
    timer, path, given = Timer(simulation, "Servers"), "/stacks/shop", _given(plain_fleet(SERVERS))
    with simulation:
        simulation.install(plain_fleet(SERVERS))
        for route in ("", "/instances", "/resources", "/export", "/agents", "/drift"):
            yield timer.send("GET", STACK + route, path + route)
        yield timer.send("GET", "/servers/detail", "/servers/detail")
        yield from _plans(timer, path, given)
        resized = _given(plain_fleet(SERVERS, flavor="t3.large"))
        yield timer.send("PUT", f"{STACK}/preview", f"{path}/preview", resized, RESIZED)
        for machine in simulation.ec2.machines.values():
            machine.states = ["terminated"]
        yield _plan(timer, path, "heal", ", with all machines gone")
        yield timer.send("POST", "/stacks", "/stacks", given | {"stack_name": "new"})
        timer.door = HEATS
        yield from _as_heats_client(timer, f"{path}/{simulation.stack_id}", given, resized)
        timer.door = CLIS
        yield timer.send("DELETE", STACK, path)


def _as_heats_client(timer: Timer, path: str, given: dict[str, Any], resized: dict[str, Any]) -> Iterator[Timing]:
    for route in ("", "/resources?nested_depth=2", "/events?nested_depth=2", "/template"):
        yield timer.send("GET", STACK + route, path + route)
    yield timer.send("POST", "/validate", "/validate", given)
    yield timer.send("POST", "/stacks/preview", "/stacks/preview", given | {"stack_name": "other"})
    yield timer.send("POST", "/stacks", "/stacks", given | {"stack_name": "other"})
    yield timer.send("PUT", f"{STACK}/preview", f"{path}/preview", given)
    yield timer.send("PUT", f"{STACK}/preview", f"{path}/preview", resized, RESIZED)
    with mock.patch.object(release, "digest", return_value="later"):
        yield timer.send("PUT", f"{STACK}/preview", f"{path}/preview", resized, f"{RESIZED}, after an upgrade")
    yield timer.send("PUT", STACK, path, resized, RESIZED)


def measure(peers: Peers) -> None:
    logger.setLevel("ERROR")
    thresholds = gc.get_threshold()
    settings = KEYS | {"AWS_DEFAULT_REGION": KEYS["AWS_REGION"], "AWS_EC2_METADATA_DISABLED": "true"}
    with mock.patch.dict(os.environ, settings), contextlib.redirect_stdout(io.StringIO()):  # the functions' logs
        timings = [
            *_of_wide_stack("Template", costs.wide_template(SIZE, MAX_INSTANCES - 5 * SIZE)),
            *_of_wide_stack("Blueprint", costs.wide_blueprint(SIZE, MAX_INSTANCES - 2 * SIZE)),
            *_of_servers(),
        ]
    gc.unfreeze()
    gc.set_threshold(*thresholds)
    slowest = sorted(timings, key=lambda each: -each.seconds)
    of_cli, of_heat = ([each for each in slowest if each.door == door] for door in (CLIS, HEATS))
    shown = [each for rank, each in enumerate(of_cli) if rank < SHOWN or each.background_seconds]
    print_table(["Request", "Stack", "AWS calls", "Answered in", "Then in the background"], map(_row, shown))
    rows = ([each.request, each.calls, f"{each.seconds:.2f} s"] for each in of_heat[:SHOWN])
    print()
    print_table(["Request at the OpenStack door", "AWS calls", "Answered in"], rows)


def _row(timing: Timing) -> list[object]:
    in_background = f"{timing.background_seconds:.1f} s" if timing.background_seconds else ""
    return [timing.request, timing.stack, timing.calls, f"{timing.seconds:.2f} s", in_background]
