"""Every route at every door with the wrong credentials, and where secrets must not show."""

import itertools
import json
import re
import subprocess

import psutil
import pytest
from botocore.credentials import Credentials

from stackstep.model.signing import Grant
from stackstep_cli.client import Client
from stackstep_cli.errors import CommandError
from tests.support.blueprints import blueprint, node, python
from tests.support.inbox import Inbox
from tests.support.runtime import ROOT, http, until
from tests.support.templates import (
    HANDLE,
    OWN_SERVER,
    component,
    deployment,
    hot,
    resource,
    server,
    value,
    waiter,
    waiting_stack,
)

ROUTES = [
    (method.upper(), path)
    for path, methods in json.loads((ROOT / "docs/openapi.json").read_text())["paths"].items()
    for method in methods
]
SIGNED_KINDS = ("handle", "reply", "policy", "host", "agent", "enrol", "toolkit", "jobs", "slot")


def signing_key(runtime, execution):
    key = {"pk": {"S": f"stack#{execution['stack_id']}"}, "sk": {"S": "stack"}}
    item = runtime.aws("dynamodb").get_item(TableName=runtime.status["outputs"]["TableName"], Key=key)["Item"]
    return json.loads(item["doc"]["S"])["signing_key"]


def test_no_route_opens_to_no_wrong_or_another_stacks_credentials(runtime, name):
    ours, theirs = (runtime.create(name + suffix, waiting_stack()) for suffix in "ab")
    for suffix in "ab":
        runtime.reach(name + suffix, waiter="CREATE_IN_PROGRESS")
    url, keys, settings = runtime.status["url"], runtime.api.credentials, runtime.home.settings()
    their_signature = runtime.outputs(name + "b")["url"].rpartition("/")[2]
    runner = "arn:aws:iam::123456789012:role/stackstep-runnerrole"  # what another stack's script has
    signers = [
        Credentials(keys.access_key, "wrong"),
        Credentials(settings.access_key(runner), settings.secret_key(runner)),
    ]
    calls = runtime.usage()
    for (method, path), door in itertools.product(ROUTES, ("v1", "reader/v1", "openstack/v1")):
        path = re.sub(r"\{\w+\}", name + "a", path)
        for token in ({}, {"X_Auth_Token": "wrong"}, {"X_Auth_Token": their_signature}):
            assert http(method, f"{url}/{door}{path}", {}, **token).status in (401, 403), (door, path)
        if door != "openstack/v1":
            assert http(method, f"{url}/{door}{path}", {}, X_Auth_Token=runtime.status["token"]).status == 403
        for signer in signers:
            with pytest.raises(CommandError) as refusal:
                Client(url, "us-east-1", signer, "", _doors=[door]).request(method, *path.split("/")[1:], body={})
            assert refusal.value.http_status in (401, 403)
    assert not any(key.startswith("calls api") for key in runtime.usage() - calls)

    subject = runtime.instances(name + "a")["handle"]["physical_id"]
    for kind, method in itertools.product(SIGNED_KINDS, ("GET", "PUT", "POST")):
        for key in ("", signing_key(runtime, theirs)):
            assert http(method, url + Grant(method, ours["stack_id"], kind, subject).path(key)).status == 403
        borrowed = Grant(
            method, theirs["stack_id"], kind, {"reply": f"{subject}.0", "slot": "0.lease"}.get(kind, subject)
        ).path(signing_key(runtime, theirs))
        assert http(method, url + borrowed, {"do": "next", "runner": "r"}).status in (403, 409)
    assert runtime.api.get("stacks", name + "a", "signals")["handles"][0]["signals"] == []
    for execution in (ours, theirs):
        runtime.run(execution["stack_id"], "uninstall", remove=True)


def test_a_web_page_or_another_user_gets_nothing_from_either_port(runtime):
    endpoint = runtime.status["aws_environment"]["AWS_ENDPOINT_URL"]
    page = {"Origin": "http://127.0.0.1:9", "Content_Type": "text/plain"}
    targets = {"X_Amz_Target": "AWSStepFunctions.StartExecution"}
    urls = [
        endpoint + path
        for path in ("/", "/2015-03-31/functions/stackstep-runnerfunction/invocations", "/moto-api/reset")
    ]
    for method, url in itertools.product(("POST", "OPTIONS"), [*urls, runtime.status["url"] + "/v1/stacks"]):
        reply = http(method, url, {}, **page, **targets)
        assert reply.status == 403 and not any(name.lower().startswith("access-control") for name in reply.headers)
    listening = psutil.Process(runtime.status["pid"]).net_connections()
    assert [each.laddr.ip for each in listening if each.status == "LISTEN"] == ["127.0.0.1"] * 2


def test_secrets_show_in_no_log_event_notification_history_or_error(own_runtime):
    runtime, hidden = own_runtime, {"get_param": "pin"}
    runtime.start()
    runtime.api.request("PUT", "secrets", "s", body={"value": "hunter2-secret"})
    inboxes = [Inbox(runtime, name) for name in ("template", "blueprint")]
    parameters = {"pin": {"type": "string", "hidden": True, "constraints": [{"length": {"max": 14}}]}}
    resources = {
        "handle": HANDLE,
        "waiter": waiter(),
        "image": server(flavor=hidden),
        "typed": resource("OS::Heat::Value", value={"get_attr": ["copy", "value"]}, type="number")
        | {"depends_on": "d"},
        "copy": value(hidden),
        "own": OWN_SERVER,
        "config": component({"create": "x"}),
        "d": deployment(server="own", input_values={"pin": hidden}),
    }
    said = []
    with pytest.raises(CommandError) as refusal:
        runtime.create(
            "template", hot(resources, parameters=parameters), parameters={"pin": "hunter2-too-long-to-take"}
        )
    executions = [runtime.create("template", hot(resources, parameters=parameters), parameters={"pin": "hunter2-pin"})]
    runtime.reach("template", d="CREATE_IN_PROGRESS", waiter="CREATE_IN_PROGRESS")
    runtime.api.request(
        "POST",
        "stacks",
        "template",
        "resources",
        "handle",
        "signal",
        body={"reason": "with hunter2-pin", "hunter2-pin": 1},
    )
    until(lambda: runtime.api.get("software_deployments")["software_deployments"])
    runtime.api.request("POST", "stacks", "template", "resources", "d", "signal", body={"deploy_stdout": "hunter2-pin"})
    leak = python("print(inputs['s']); raise OSError(inputs['s'])", inputs={"s": {"get_secret": "s"}})
    executions.append(runtime.create("blueprint", blueprint({"n": node(create=leak)}), task_retries=0))
    assert [runtime.finish(each)["status"] for each in executions] == ["failed"] * 2

    machines = runtime.aws("stepfunctions")
    for machine in machines.list_state_machines()["stateMachines"]:
        for each in machines.list_executions(stateMachineArn=machine["stateMachineArn"])["executions"]:
            said.append(machines.get_execution_history(executionArn=each["executionArn"]))
    said += [inbox.until(lambda notification: notification["event_type"] == "workflow.end") for inbox in inboxes]
    for name in ("template", "blueprint"):
        said += [
            runtime.events(name),
            runtime.api.get("stacks", name),
            runtime.api.get("stacks", name, "executions"),
            runtime.nodes(name, "reason"),
        ]
    said += [str(refusal.value), *(log.read_text() for log in runtime.home.logs.iterdir())]
    secrets = [
        "hunter2",
        runtime.status["token"],
        "/signals/[^ ]*[0-9a-f]{64}",
        *(signing_key(runtime, each) for each in executions),
    ]
    assert re.findall(f".{{0,100}}(?:{'|'.join(secrets)})", str(said)) == []


def test_users_text_stays_text_in_commands_headers_and_on_the_terminal(runtime, name, tmp_path):
    odd = "a b;touch pwned'\x1b]0;x\x07"
    runtime.create(name, blueprint({odd: node(kind="cloudify.nodes.Compute")}), tags=["\x1b[2J"])
    [hint] = until(lambda: runtime.messages(name, "agent_wanted"))
    words = subprocess.run(
        ["sh", "-c", hint.partition("it: ")[2].replace("stackstep", "printf '%s\\n'", 1)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert words.stdout.split("\n")[3].startswith(odd) and not list(tmp_path.iterdir())
    for command in (("stacks",), *((each, "-s", name) for each in ("instances", "events", "graph"))):
        assert not re.search("[\x1b\x07]", runtime.cli(*command).stdout)
    door, token = runtime.status["openstack_url"], {"X_Auth_Token": runtime.status["token"]}
    redirect = http("PUT", f"{door}/stacks/{name}/tags/x%0D%0ASet-Cookie:%20a?b=%0D%0ASet-Cookie:%20a", **token)
    created = http("PUT", redirect.headers["Location"], **token)
    assert (redirect.status, created.status) == (302, 201) and "Set-Cookie" not in {*redirect.headers, *created.headers}
    runtime.run(name, "uninstall", remove=True)


def test_a_link_takes_no_file_from_outside_a_blueprints_folder(runtime, name, tmp_path):
    folder = tmp_path / "blueprint"
    folder.mkdir()
    for file, content in (("private.py", "print('private')"), ("private.yaml", "outputs: {}")):
        (tmp_path / file).write_text(content)
        (folder / file).symlink_to(tmp_path / file)
    (folder / "above").symlink_to(tmp_path)

    def up(document, expect):
        (folder / "b.yaml").write_text(json.dumps(document))
        return runtime.cli("up", folder / "b.yaml", "-s", name, "--task-retries", "0", expect=expect).stderr

    for needy in (
        blueprint({"n": node(create="private.py")}),
        blueprint({"n": node(create="above/private.py")}),
        blueprint({}, imports=["private.yaml"]),
    ):
        assert "is a link that leads out of the blueprint's folder" in up(needy, 2)
    said = up(blueprint({"n": node(create=python("print(ctx.get_resource('private.py'))"))}), 1)
    assert said.count("so it is left out") == 3 and "print('private')" not in said
