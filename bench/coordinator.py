"""How the cost of a coordinator grows with its targets."""

import time

from bench.report import Peers, new_runtime, print_table
from tests.support.blueprints import gathering


def _gather(size: int) -> list[object]:
    with new_runtime() as runtime:
        began = time.monotonic()
        runtime.finish(runtime.create("gather", gathering(size)), patience=3600, pause=0.25)
        seconds, usage = time.monotonic() - began, runtime.usage()
        if len(runtime.outputs("gather")["addresses"]) != size:
            raise RuntimeError("An address is missing.")
        calls, written = runtime.total(usage, "calls"), runtime.total(usage, "bytes")
        return [size, f"{seconds:.0f} s", calls, written, runtime.longest_history()]


def measure(peers: Peers) -> None:
    print_table(["Targets", "Time", "AWS calls", "Bytes written", "Longest history"], map(_gather, (100, 1000)))
