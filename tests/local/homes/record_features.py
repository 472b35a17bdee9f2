"""Keeps a home that uses what the other homes do not: python -m tests.local.homes.record_features NAME"""

import hashlib
import json
import sys
import tempfile
from pathlib import Path

from stackstep.model.plugins import Runtime as Platform
from tests.local.homes import record
from tests.support.runtime import Runtime, http, until

FILES = Path(__file__).with_name("features")
STACKS = {
    "tiers": ["three-tier/stack.yaml", "--hook", "database=pre-delete"],
    "scaled": ["autoscaling/stack.yaml", "-i", "cooldown=0"],
    "workers": ["workers/template.yaml", "-i", "workers=1", "--tag", "team=shop"],
    "parts": ["components/blueprint.yaml"],
    "user": ["user.yaml", "--label", "stage=test"],
    "others": ["others.yaml"],
}
PLUGIN = {
    "plugins": {
        "kept": {"executor": "central_deployment_agent", "package_name": "kept-plugin", "package_version": "1"}
    },
    "node_types": {"kept.Thing": {"derived_from": "cloudify.nodes.Root"}},
}


def up(runtime, name, *more):
    return runtime.json("up", *STACKS[name], *more, "-s", name, "--yes", cwd=FILES)


def add_plugin(runtime):
    """Its bundle is never run, so that the home stays small."""
    bundle, here = b"a bundle", Platform.here()
    body = {"yaml": json.dumps(PLUGIN), "digest": hashlib.sha256(bundle).hexdigest(), "size": len(bundle)}
    body |= {"python": here.python, "system": here.system, "machine": here.machine}
    http("PUT", runtime.api.request("POST", "plugins", body=body)["url"], bundle, Content_Type="application/zip")
    assert "plugin" in runtime.api.request("POST", "plugins", body=body)


def fill(runtime):
    add_plugin(runtime)
    runtime.cli("blueprints", "add", FILES / "components/service")
    for name in ("tiers", "scaled", "parts", "user"):
        up(runtime, name)
    runtime.cli("protect", "-s", "tiers", "system_disk")
    http("POST", runtime.outputs("scaled")["grow_url"])
    until(lambda: runtime.api.get("stacks", "scaled")["stack"]["stack_status"] == "UPDATE_COMPLETE")

    install = up(runtime, "workers", "--no-wait")["execution"]
    until(lambda: runtime.json("signals", "-s", "workers"))
    runtime.api.request("POST", "stacks", "workers", "resources", "handle", "signal", body={"data": "ready"})
    assert runtime.finish(install)["status"] == "succeeded"

    ec2 = runtime.aws("ec2")
    volume = ec2.create_volume(Size=1, AvailabilityZone="us-east-1a", VolumeType="gp3", Encrypted=True)["VolumeId"]
    up(runtime, "others", "--import", f"found={volume}")
    ec2.stop_instances(InstanceIds=[runtime.instances("others")["addressed"]["ec2_id"]])
    runtime.run("others", "drift")


def picture(runtime, port):
    """What users can see, with that port in URLs."""
    seen = {part: runtime.api.get(part) for part in ("plugins", "blueprints", "secrets")}
    for name in (*STACKS, "parts-web"):
        parts = {part: runtime.api.get("stacks", name, part) for part in ("drift", "executions")}
        seen[name] = parts | {"stack": runtime.api.get("stacks", name), "in_ec2": sorted(runtime.in_ec2(name))}
        seen[name]["ids"] = {key: each["physical_id"] for key, each in runtime.instances(name).items()}
    return json.loads(json.dumps(seen).replace(f":{runtime.home.settings().api_port}/", f":{port}/"))


if __name__ == "__main__":
    kept = Path(__file__).with_name(sys.argv[1])
    kept.mkdir()  # one that was released is never written again
    with tempfile.TemporaryDirectory() as folder:
        with Runtime(Path(folder)) as runtime:
            runtime.start("idle", strict=False)
            fill(runtime)
            seen = picture(runtime, runtime.home.settings().api_port)
            (kept / "seen.json").write_text(json.dumps(seen, indent=1) + "\n")
        record.keep(runtime, kept)
