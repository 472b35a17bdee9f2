"""Keeps a home that holds every type, for later releases to plan against: python -m tests.local.homes.record_types"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from stackstep_local.home import FORMAT
from tests.local.homes import record
from tests.support.runtime import Runtime, http, until

FILES = Path(__file__).with_name("files")
STACKS = {"types": ["template.yaml", "-i", "token=t0ken"], "scripted": ["blueprint/blueprint.yaml"]}


def fill(runtime):
    runtime.cli("secrets", "set", "password", "s3cret")
    runtime.cli("catalog", "set", "image", "Debian 12", "ami-0123456789abcdef0")
    started = runtime.json("up", *STACKS["types"], "-s", "types", "--no-wait", cwd=FILES)
    until(lambda: len(runtime.json("signals", "-s", "types")) == 3)
    for handle in runtime.json("signals", "-s", "types"):
        method, url = re.search(r"-X (\w+) .*?(http[^' ]+)", handle["command"]).groups()
        body = {"Status": "SUCCESS", "Reason": "r", "UniqueId": "1", "Data": "d"} if "cfn" in handle["handle"] else {}
        assert http(method, url, body).status < 300
    assert runtime.finish(started["execution"])["status"] == "succeeded"

    started = runtime.json("up", *STACKS["scripted"], "-s", "scripted", "--no-wait", cwd=FILES)
    agents = until(
        lambda: [
            a for a in runtime.api.get("stacks", "scripted", "agents")["agents"] if a["instance"].startswith("own")
        ]
    )
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"HOME": folder, "STACKSTEP_AGENT_HOME": folder}
        agent = subprocess.Popen(
            ["sh", "-c", agents[0]["command"]], cwd=folder, env=environment, start_new_session=True
        )
        try:
            assert runtime.finish(started["execution"])["status"] == "succeeded"
        finally:
            os.killpg(agent.pid, 9)


if __name__ == "__main__":
    kept = Path(__file__).with_name(f"format-{FORMAT}-types")
    kept.mkdir()  # one that was released is never written again
    with tempfile.TemporaryDirectory() as folder:
        with Runtime(Path(folder)) as runtime:
            runtime.start("process", strict=False)
            fill(runtime)
        record.keep(runtime, kept)
