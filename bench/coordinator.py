"""How the cost of a coordinator grows with its targets: python -m bench.coordinator [SIZE...]"""

import sys
import tempfile
import time
from pathlib import Path

from tests.support.blueprints import gathering
from tests.support.runtime import Runtime


def measure(runtime, size):
    name, before, started = f"gather-{size}", runtime.usage(), time.monotonic()
    execution = runtime.finish(runtime.create(name, gathering(size)), patience=3600)
    seconds, usage = time.monotonic() - started, runtime.usage() - before
    events = runtime.events(name)
    history = runtime.longest_history()
    assert execution["status"] == "succeeded", execution
    return {
        "targets": size,
        "gathered": len(runtime.outputs(name)["addresses"]),
        "scripts run": sum(event["type"] == "task_started" for event in events),
        "AWS calls": runtime.total(usage, "calls"),
        "bytes written": runtime.total(usage, "bytes"),
        "longest history": history,
        "seconds": round(seconds),
    }


def main(sizes):
    with tempfile.TemporaryDirectory() as folder, Runtime(Path(folder)) as runtime:
        runtime.start("idle")
        rows = [measure(runtime, size) for size in sizes]
    for column in rows[0]:
        figures = "".join(f"{row[column]:>12,}" for row in rows)
        print(f"{column:16}{figures}{rows[-1][column] / rows[0][column]:10.1f}x")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [100, 1000])
