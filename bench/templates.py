"""Heat templates. One client sends the same requests to Heat and to Stackstep's OpenStack door."""

import functools
import json
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from bench.report import Peers, beside, median, new_runtime, print_table, timed, watching_memory
from tests.support.runtime import Runtime, http, until
from tests.support.templates import HANDLE, hot, value, waiter


@dataclass(frozen=True)
class Orchestrator:
    url: str
    token: str

    @classmethod
    def of(cls, runtime: Runtime) -> "Orchestrator":
        return cls(runtime.status["openstack_url"], runtime.status["token"])

    def ask(self, method: str, path: str, body: Any = b"") -> Any:
        reply = http(method, f"{self.url}/{path}", body, X_Auth_Token=self.token, Content_Type="application/json")
        if reply.status >= 300:
            raise RuntimeError(f"{method} {path}: {reply.status} {reply.text}")
        return json.loads(reply.text)

    def create(self, template: dict[str, Any]) -> str:
        name = f"bench-{uuid.uuid4().hex[:8]}"
        created = self.ask("POST", "stacks", {"stack_name": name, "template": template})
        return f"stacks/{name}/{created['stack']['id']}"

    def complete(self, stack: str) -> None:
        began = time.monotonic()
        while "IN_PROGRESS" in (status := self.ask("GET", f"{stack}?resolve_outputs=false")["stack"]["stack_status"]):
            time.sleep(0.01 + (time.monotonic() - began) / 50)  # looking takes the same two cores
        if status != "CREATE_COMPLETE":
            raise RuntimeError(f"{stack} is {status}")

    def time_to_create(self, template: dict[str, Any]) -> float:
        return timed(lambda: self.complete(self.create(template)))

    def time_after_signal(self, delay: float, *, is_spare: bool = False) -> float:
        """A spare signal comes when nothing waits any more, so it is only stored."""
        stack = self.create(hot({"handle": HANDLE, "waiter": waiter()}))

        def resource(name: str) -> Any:
            return self.ask("GET", f"{stack}/resources/{name}")["resource"]

        until(lambda: resource("waiter")["resource_status"] == "CREATE_IN_PROGRESS")
        url = resource("handle")["attributes"]["endpoint"]

        def signal() -> None:
            http("PUT", url, {"status": "SUCCESS"})
            self.complete(stack)

        if is_spare:
            signal()
        time.sleep(1 + delay)
        return timed(signal)


def values(count: int) -> dict[str, Any]:
    return hot({f"v{n}": value(n) for n in range(count)})


def chain(length: int) -> dict[str, Any]:
    return hot({f"v{n}": value({"get_attr": [f"v{n - 1}", "value"]} if n else 0) for n in range(length)})


def _signals(side: Orchestrator, *, is_spare: bool = False, runs: int = 27) -> float:
    """The signals are spread over the second between two of Heat's polls."""
    delays = iter(range(runs))
    return median(lambda: side.time_after_signal(next(delays) / runs, is_spare=is_spare), runs)


def _creates(template: dict[str, Any], runs: int, side: Orchestrator) -> float:
    return median(lambda: side.time_to_create(template), runs)


def compare(peers: Peers) -> None:
    works: list[tuple[str, Callable[[Orchestrator], float], float]] = [
        ("Last signal sent to stack complete", _signals, 0.15),
        ("Chain of 20 values", functools.partial(_creates, chain(20), 15), 0.15),
        ("200 independent values", functools.partial(_creates, values(200), 1), 0.02),
    ]
    heat = Orchestrator(peers.heat_url.rstrip("/"), peers.heat_token) if peers.heat_url else None
    with new_runtime() as runtime:
        ours = Orchestrator.of(runtime)
        for side in filter(None, (ours, heat)):
            side.time_after_signal(0)  # these warm it
            _creates(chain(20), 3, side)
        rows = (beside(name, measure(ours), heat and measure(heat), target) for name, measure, target in works)
        print_table(["Work", "Stackstep", "Heat", "Ratio", "Target"], rows)
        floor = _signals(ours, is_spare=True)
        print(f"\nStoring a signal that nothing waits for, and one look at the stack: {floor:.3f} s")


def many_values(peers: Peers) -> None:
    rows = []
    for count in (1000, 10_000):
        with new_runtime() as runtime:
            Orchestrator.of(runtime).time_to_create(values(1))
            runtime.wait_for_every_execution()
            before = runtime.transitions()
            seconds = Orchestrator.of(runtime).time_to_create(values(count))
            runtime.wait_for_every_execution()
            rows.append((count, seconds, runtime.transitions() - before))
    print_table(
        ["Values", "Time", "Times the first", "State transitions"],
        ([count, f"{seconds:.1f} s", f"{seconds / rows[0][1]:.1f}", states] for count, seconds, states in rows),
    )


def many_waits(peers: Peers, count: int = 1000) -> None:
    resources = {f"h{n}": HANDLE for n in range(count)} | {f"w{n}": waiter(f"h{n}", timeout=3600) for n in range(count)}
    template = hot(resources, {f"u{n}": {"get_attr": [f"h{n}", "endpoint"]} for n in range(count)})
    with new_runtime() as runtime, watching_memory(runtime) as memory:
        ours, began = Orchestrator.of(runtime), time.monotonic()
        stack = ours.create(template)
        name = stack.split("/")[1]
        until(lambda: list(runtime.statuses(name).values()).count("CREATE_IN_PROGRESS") == count, patience=900, pause=2)
        waiting, urls = time.monotonic() - began, runtime.outputs(name).values()

        def signal_all() -> None:
            with ThreadPoolExecutor(4) as senders:
                list(senders.map(lambda url: http("PUT", url, {}), urls))

        ending = timed(lambda: (signal_all(), ours.complete(stack)))
        storing = timed(signal_all)  # nothing waits now, so this is the least that any way of waking could take
    print_table(
        [
            "Waits at once",
            "Until all wait",
            "Signalling all, to complete",
            "Only storing as many",
            "Memory, with the workers",
        ],
        [[count, f"{waiting:.0f} s", f"{ending:.0f} s", f"{storing:.0f} s", f"{max(memory):,.0f} MB"]],
    )
