import json
import stat

import yaml

from stackstep_local import processes
from tests.support.runtime import http, until
from tests.support.templates import server, waiting_stack


def test_killed_during_a_wait_it_finishes_when_the_signal_comes_to_the_same_url(own_runtime, tmp_path):
    runtime, template = own_runtime, waiting_stack(count=2)
    template["resources"]["web"] = server(f"echo boot >> {tmp_path}/boots; sleep 600 & SIGNAL")
    runtime.start()
    runtime.cli("catalog", "set", "image", "Debian 12", "ami-0123456789abcdef0")
    execution = runtime.create("shop", template)
    runtime.reach("shop", web="CREATE_COMPLETE", waiter="CREATE_IN_PROGRESS")
    until(lambda: any(event["type"] == "signal" for event in runtime.events("shop")))
    until(lambda: list(runtime.home.servers.glob("*/booted")))

    def snapshot():
        machines = [
            (m["InstanceId"], m["PublicIpAddress"], m["PrivateIpAddress"], m["SubnetId"])
            for m in runtime.machines("shop")
        ]
        return (
            runtime.outputs("shop"),
            runtime.instances("shop"),
            runtime.events("shop"),
            runtime.api.get("catalog"),
            machines,
        )

    before = snapshot()
    runtime.kill()
    runtime.start()
    assert snapshot() == before
    assert http("PUT", before[0]["url"], {"data": "after"}).status == 201
    assert runtime.finish(execution)["status"] == "succeeded"
    assert runtime.outputs("shop")["data"] == '{"1": null, "2": "after"}'
    assert (tmp_path / "boots").read_text() == "boot\n"

    assert "sleep" in [process.name() for process in processes.find_marked(runtime.home)]
    runtime.cli("local", "stop")
    assert processes.find_marked(runtime.home) == []
    assert runtime.home.settings().servers is None


def test_idle_servers_run_nothing_and_the_watchdog_ticks_meanwhile(own_runtime, tmp_path):
    runtime, template = own_runtime, waiting_stack()
    template["resources"]["web"] = server(f"touch {tmp_path}/ran; SIGNAL")
    (path := tmp_path / "t.yaml").write_text(yaml.safe_dump(template))
    runtime.start("idle", WatchdogSeconds="3", OpenStackDoor="off")
    started = runtime.cli("up", path, "-s", "shop", "--no-wait", "--json")
    assert "Servers are idle here" in started.stderr and "stackstep signals -s shop" in started.stderr
    execution, machines = json.loads(started.stdout)["execution"], runtime.aws("stepfunctions")

    def entries():
        events = machines.get_execution_history(executionArn=execution["execution_arn"])["events"]
        return [event.get("stateEnteredEventDetails", {}).get("name") for event in events].count("Install")

    until(lambda: entries() >= 2, "the watchdog to enter the phase again")
    runtime.reach("shop", web="CREATE_COMPLETE")
    http("PUT", runtime.outputs("shop")["url"])
    assert runtime.finish(execution)["status"] == "succeeded"
    assert not (tmp_path / "ran").exists()
    assert http("GET", runtime.status["url"] + "/openstack/v1/stacks", X_Auth_Token="any").status == 401
    assert "other settings" in runtime.cli("local", "start", "--servers", "process", expect=3).stderr


def test_secrets_and_data_are_private(runtime):
    for name in ("settings.json", "status.json", "state.sqlite"):
        assert stat.S_IMODE((runtime.home.path / name).stat().st_mode) == 0o600
    endpoint = runtime.status["aws_environment"]["AWS_ENDPOINT_URL"]
    assert [http("GET", endpoint + path).status for path in ("/", "/stackstep-bucket", "/moto-api/data.json")] == [
        403
    ] * 3
    assert {"pid", "url", "openstack_url", "token", "aws_environment", "outputs"} <= set(
        runtime.json("local", "status")
    )


def test_a_home_from_a_newer_release_is_refused(own_runtime):
    own_runtime.home.prepare()
    (own_runtime.home.path / "settings.json").write_text('{"format": 99}')
    assert "A newer release" in own_runtime.cli("local", "start", expect=3).stderr
