import json
import os
import zlib

import psutil
import pytest
import yaml

from stackstep_cli.errors import CommandError
from tests.support.blueprints import blueprint, link, node, python, shell
from tests.support.runtime import http, until

ONCE = {"task_retries": 0}


def install(runtime, name, nodes, **body):
    return runtime.finish(runtime.create(name, blueprint(nodes), **ONCE | body))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_unruly_scripts_end_cleanly_and_disturb_no_other(runtime, name):
    scripts = {
        "hangs": python("import time; time.sleep(600)", timeout=1),
        "floods": shell("yes 'a flood' | head -n 300000; echo 'the last line'"),
        "floods_forever": shell("yes", timeout=1),
        "one_long_line": python("print('x' * 5_000_000)"),
        "exits_well": python("ctx.instance.runtime_properties['kept'] = 1; exit(0)"),
        "exits_badly": python("import sys; sys.exit(3)"),
        "exits_at_once": python("import os; ctx.instance.runtime_properties['kept'] = 1; os._exit(0)"),
        "is_killed": python("import os; os.kill(os.getpid(), 9)"),
        "kills_its_group": shell("kill -9 0"),
        "prints_bytes": python("import os; os.write(1, b'caf\\xe9 \\x00\\xff\\n'); ctx.logger.info('\\ud800')"),
        "forks": python("import os\nif os.fork(): os.wait()\nctx.logger.info('in both')"),
        "leaves_a_daemon": shell("setsid sleep 600 &\nctx instance runtime-properties pid @$!"),
        "reads_input": shell("cat"),
        "saves_a_set": python("ctx.instance.runtime_properties['bad'] = {1}"),
        "innocent": python("ctx.instance.runtime_properties['kept'] = 1"),
    }
    install(runtime, name, {key: node(create=script) for key, script in scripts.items()})
    reasons = {key: reason.partition(": ")[2] for key, reason in runtime.nodes(name, "reason").items()}
    assert {key: reason for key, reason in reasons.items() if reason} == {
        "hangs": "The script was stopped at its timeout of 1 s.",
        "floods_forever": "The script was stopped at its timeout of 1 s.",
        "exits_badly": "The script exited with status 3",
        "is_killed": "The script's process was killed by signal 9, and its runtime properties were not saved.",
        "kills_its_group": "The script's process was killed by signal 9, and its runtime properties were not saved.",
        "saves_a_set": "The runtime property 'bad' cannot be saved: Object of type set is not JSON serializable",
    }
    properties, lines = runtime.nodes(name, "runtime_properties"), runtime.messages(name, "log")
    assert [properties[key] for key in ("exits_well", "exits_at_once", "innocent")] == [{"kept": 1}] * 3
    assert not is_alive(properties["leaves_a_daemon"]["pid"])
    assert {"caf\\xe9 \x00\\xff", "\\ud800", "the last line", "[297,951 lines are left out]"} <= set(lines)
    assert lines.count("in both") == 2
    assert len(lines) < 4200


def test_nothing_carries_over_from_one_job_to_the_next(runtime, name):
    litter = python("""
        import json, os, sys
        own = ('stackstep-job', 'stackstep-plugin')  # a runner keeps plugins, and unpacks again one that was changed
        scratch = os.path.dirname(os.path.dirname(os.getcwd()))
        ctx.instance.runtime_properties['seen'] = {
            'files': os.listdir() + [name for name in os.listdir(scratch) if not name.startswith(own)],
            'variables': [name for name in os.environ if name.startswith(('LEFT', 'AWS_LAMBDA', 'STACKSTEP_TABLE'))],
            'patched': hasattr(json, 'left'),
            'resource': ctx.get_resource('data.txt').decode(),
            'has_credentials': 'AWS_ACCESS_KEY_ID' in os.environ,
        }
        json.left = os.environ['LEFT'] = 'behind'
        for path in ('left', os.path.join(scratch, 'left'), '../blueprint/data.txt'):
            open(path, 'w').write('behind')
    """)
    install(runtime, name, {"n": node(create=litter, count=4)}, max_concurrency=1, files={"data.txt": "fresh"})
    clean = {"files": [], "variables": [], "patched": False, "resource": "fresh", "has_credentials": True}
    assert [found["runtime_properties"]["seen"] for found in runtime.instances(name).values()] == [clean] * 4


def test_the_folder_travels_with_binary_files_modules_and_imports(runtime, name, tmp_path):
    folder, data = tmp_path / "app", os.urandom(7_000_000)  # more than a request to Lambda can hold
    files = {
        "data/blob.bin": data,
        "lib/helper.py": b"ANSWER = 42\n",
        "scripts/sibling.py": b"WORD = 'near'\n",
        "scripts/json.py": b"from cloudify import ctx\nimport json, sibling\nfrom lib import helper\nimport zlib\n"
        b"ctx.instance.runtime_properties.update(answer=helper.ANSWER, word=sibling.WORD, json=json.dumps(1),\n"
        b"    crc=zlib.crc32(open(ctx.download_resource('data/blob.bin'), 'rb').read()))\n",
        "scripts/windows.sh": b'\xef\xbb\xbf#!/bin/sh -e\r\nctx instance runtime-properties shell "$1 $WHO $(pwd)"\r\n',
        "types/app.yaml": yaml.safe_dump(
            {
                "node_types": {
                    "App": {
                        "derived_from": "cloudify.nodes.Root",
                        "interfaces": node(create="scripts/json.py")["interfaces"],
                    }
                }
            }
        ).encode(),
    }
    process = {"args": ["hello"], "env": {"WHO": "env wins"}, "cwd": "/"}
    start = {"implementation": "scripts/windows.sh", "inputs": {"WHO": "input", "process": process}}
    main = blueprint({"app": node(kind="my--App", start=start)}, imports=["my--types/app.yaml"])
    for path, content in {**files, "blueprint.yaml": yaml.safe_dump(main).encode()}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    runtime.cli("up", folder / "blueprint.yaml", "-s", name, "--task-retries", "0")
    expected = {"answer": 42, "word": "near", "json": "1", "crc": zlib.crc32(data), "shell": "hello env wins /"}
    assert runtime.nodes(name, "runtime_properties") == {"app": expected}

    with (folder / "huge.bin").open("wb") as huge:
        huge.truncate(51 << 20)
    assert "can hold 50 MB" in runtime.cli("up", folder / "blueprint.yaml", "-s", name + "2", expect=2).stderr


def test_scripts_import_from_the_operators_layers(own_runtime, tmp_path):
    (tmp_path / "layer/python").mkdir(parents=True)
    (tmp_path / "layer/python/operators_library.py").write_text("VERSION = 7\n")
    own_runtime.start(RunnerLayers=str(tmp_path / "layer"))
    install(own_runtime, "s", {"n": node(create=python("import operators_library; print(operators_library.VERSION)"))})
    assert own_runtime.messages("s", "log") == ["7"]


def test_secrets_and_hidden_inputs_are_masked_everywhere(runtime, name):
    secret, key = f"{name}-secret", "-----BEGIN KEY-----\nfirst-half\nsecond-half\n-----END KEY-----"
    create = python(
        """
        print('got', inputs['key'], repr(inputs['key']))
        ctx.logger.info('and %s', inputs['password'])
        ctx.instance.runtime_properties['copy'] = inputs['key']
        """,
        inputs={"key": {"get_secret": secret}, "password": {"get_input": "password"}},
    )
    start = python("raise ValueError(ctx.instance.runtime_properties['copy'].split()[2])")
    template = blueprint({"n": node(create=create, start=start)}, inputs={"password": {"hidden": True}})
    with pytest.raises(CommandError, match=f"stackstep secrets set {secret}"):
        runtime.create(name, template, parameters={"password": "hunter2"})

    runtime.cli("secrets", "set", secret, input=key + "\n")
    assert {"name": secret} in runtime.json("secrets", "list")
    execution = runtime.finish(runtime.create(name, template, parameters={"password": "hunter2"}, **ONCE))
    assert execution["reason"].endswith("ValueError: ******")
    assert runtime.nodes(name, "runtime_properties")["n"]["copy"] == key + "\n"  # OpenSSH needs the last newline
    history = runtime.aws("stepfunctions").get_execution_history(executionArn=execution["execution_arn"])
    logs = [log.read_text() for log in runtime.home.logs.iterdir()]
    shown = str([runtime.events(name), runtime.api.get("stacks", name), history, logs])
    assert "and ******" in shown
    assert not [text for text in ("first-half", "second-half", "hunter2") if text in shown]
    runtime.cli("secrets", "remove", secret, "--yes")
    runtime.cli("secrets", "remove", secret, expect=2)


def test_running_scripts_are_capped_and_a_waiting_instance_holds_no_slot(runtime, name):
    timed = python("""
        import time
        began = time.time(); time.sleep(0.3)
        ctx.instance.runtime_properties['span'] = [began, time.time()]
    """)
    pauses = python("ctx.operation.retry('later', retry_after=600)")
    nodes = {"pausing": node(create=pauses, count=3), "working": node(create=timed, count=6)}
    runtime.create(name, blueprint(nodes), max_concurrency=2)

    def spans():
        found = [i["runtime_properties"]["span"] for i in runtime.instances(name).values() if i["state"] == "started"]
        return found if len(found) == 6 else None

    found = until(spans)
    assert max(sum(began <= moment < ended for began, ended in found) for moment, _ in found) <= 2
    runtime.cli("cancel", "-s", name)


def test_retry_limits_come_from_the_operation_then_the_run(runtime, name):
    broken = "raise OSError('no')"
    nodes = {"own": node(create=python(broken, max_retries=1, retry_interval=0)), "runs": node(create=python(broken))}
    install(runtime, name, nodes, task_retries=2, task_retry_interval=0)
    assert sorted(message.partition("OSError: no")[2] for message in runtime.messages(name, "task_failed")) == [
        *("", ""),
        *(" [retry 1/1]", " [retry 1/2]", " [retry 2/2]"),
    ]


def test_the_rest_of_ctx(runtime, name):
    look = python("""
        from cloudify.exceptions import NonRecoverableError
        def refused(action):
            try:
                action()
            except NonRecoverableError:
                return True
        [relationship] = ctx.instance.relationships
        ctx.instance.runtime_properties['facts'] = [
            ctx.type, ctx.deployment.id, ctx.workflow_id, ctx.node.type_hierarchy, ctx.operation.max_retries,
            relationship.type_hierarchy, relationship.target.node.name, ctx.instance.host_ip,
            relationship.target.instance.runtime_properties['colour'],
            refused(lambda: ctx.source), refused(lambda: ctx.node.properties.update(a=1)),
            refused(lambda: ctx.get_resource('../lock')),
        ]
        ctx.instance.update()
        ctx.instance.runtime_properties.pop('doomed')
    """)
    server = node(
        kind="cloudify.nodes.Compute",
        properties={"install_agent": False, "ip": "192.0.2.9"},
        create=shell("ctx instance runtime-properties colour red"),
    )
    app = node(link("server", "contained_in"), create=shell("ctx instance runtime-properties doomed 1"), start=look)
    assert install(runtime, name, {"server": server, "app": app})["status"] == "succeeded"
    kinds = ["cloudify.relationships.depends_on", "cloudify.relationships.contained_in"]
    facts = ["node-instance", name, "install", ["cloudify.nodes.Root"], 0, kinds, "server", "192.0.2.9", "red"]
    assert runtime.nodes(name, "runtime_properties")["app"] == {"facts": [*facts, True, True, True]}


def test_a_node_is_gated_on_an_outside_signal_and_a_blueprint_launches_a_server(runtime, name):
    nodes = {
        "handle": node(kind="OS::Heat::SwiftSignalHandle"),
        "gate": node(
            kind="OS::Heat::SwiftSignal",
            properties={"handle": {"get_attribute": ["handle", "endpoint"]}, "timeout": 300},
        ),
        "server": node(kind="OS::Nova::Server", properties={"image": "ami-0123456789abcdef0", "flavor": "t3.small"}),
        "app": node(
            "gate", "server", start=shell('echo "$data"', inputs={"data": {"get_attribute": ["gate", "data"]}})
        ),
    }
    execution = runtime.create(name, blueprint(nodes))
    until(lambda: runtime.nodes(name)["gate"] == "creating")
    assert runtime.nodes(name)["app"] == "uninitialized"
    http("PUT", runtime.nodes(name, "runtime_properties")["handle"]["endpoint"], {"data": "go"})
    assert runtime.finish(execution)["status"] == "succeeded"
    assert [json.loads(line) for line in runtime.messages(name, "log")] == [{"1": "go"}]
    runtime.cli("down", "-s", name)
    assert [machine["State"]["Name"] for machine in runtime.machines(name)] == ["terminated"]


def test_a_script_that_was_running_when_the_runtime_was_killed_runs_again(own_runtime, tmp_path):
    marker = tmp_path / "ran"
    script = shell(f"if [ ! -e {marker} ]; then echo $$ > {marker}.new; mv {marker}.new {marker}; exec sleep 600; fi")
    own_runtime.start(WatchdogSeconds="3")
    execution = own_runtime.create("s", blueprint({"n": node(create=script)}), **ONCE)
    until(marker.exists)
    own_runtime.kill()
    until(lambda: not is_alive(int(marker.read_text())), "the script to be ended")
    own_runtime.start()
    assert own_runtime.finish(execution)["status"] == "succeeded"


def test_output_keeps_its_order_across_both_streams_and_names_its_instance_once(runtime, name, tmp_path):
    script = shell("for n in $(seq 1 2 99); do echo $n; echo $((n + 1)) >&2; done; exit 1", max_retries=0)
    (tmp_path / "b.yaml").write_text(json.dumps(blueprint({"box": node(create=script)})))
    runtime.cli("up", tmp_path / "b.yaml", "-s", name, expect=1)
    logged = [(event["level"], event["message"]) for event in runtime.events(name) if event["type"] == "log"]
    assert logged == [("stdout" if n % 2 else "stderr", str(n)) for n in range(1, 101)]
    [instance] = runtime.instances(name)
    assert max(line.count(instance) for line in runtime.cli("events", "-s", name).stdout.splitlines()) == 1


def test_scripts_that_follow_another_get_more_runners_than_a_new_account_would_allow(own_runtime):
    """The first script's report starts the others, so it is the signals function that asks for the account's limit."""
    own_runtime.start()
    nodes = {"first": node(create=shell("true")), "rest": node(link("first"), create=shell("sleep 1"), count=8)}
    execution = own_runtime.create("shop", blueprint(nodes), max_concurrency=8)
    assert own_runtime.finish(execution)["status"] == "succeeded"
    assert own_runtime.usage()["calls signals lambda:GetAccountSettings"] == 1
