"""Neither a value nor a script costs a state transition, and a last signal costs no invocation of the engine."""

import pytest

from bench import prices
from tests.support.blueprints import blueprint, node, python
from tests.support.runtime import http, until
from tests.support.templates import hot, value, waiting_stack

NOTE = python("ctx.instance.runtime_properties['done'] = True")


@pytest.fixture
def cost_of(own_runtime):
    own_runtime.start("idle", WatchdogSeconds="120")

    def cost_of(name, template):
        before = own_runtime.usage()
        execution = own_runtime.create(name, template)
        assert own_runtime.finish(execution)["status"] == "succeeded"
        own_runtime.wait_for_every_execution()
        return own_runtime.usage() - before

    return cost_of


def transitions(usage):
    return prices.bill(usage)["State transitions"][0]


def test_no_transition_for_a_value_or_a_script(cost_of):
    base = transitions(cost_of("one", hot({"v": value(0)})))
    assert transitions(cost_of("many", hot({f"v{n}": value(n) for n in range(150)}))) == base
    three_scripts = cost_of("three", blueprint({"n": node(count=2, create=NOTE, configure=NOTE, start=NOTE)}))
    assert transitions(three_scripts) == base
    one_script = cost_of("scripts", blueprint({"n": node(count=20, create=NOTE)}))
    assert transitions(one_script) == base
    assert 20 * 10 < one_script["write-units"] < 20 * 40
    assert one_script["invocations stackstep-enginefunction"] == 4


def test_a_last_signal_ends_its_waiters_execution(runtime, name):
    execution = runtime.create(name, waiting_stack())
    runtime.reach(name, waiter="CREATE_IN_PROGRESS")
    url, client = runtime.outputs(name)["url"], runtime.aws("stepfunctions")
    machine = runtime.status["outputs"]["WorkflowStateMachineArn"].replace("-workflow", "-instance")
    uuid = runtime.instances(name)["waiter"]["uuid"]
    [arn] = [
        each["executionArn"]
        for page in client.get_paginator("list_executions").paginate(stateMachineArn=machine, statusFilter="RUNNING")
        for each in page["executions"]
        if uuid in each["name"]
    ]

    def history():
        return client.get_execution_history(executionArn=arn)["events"]

    until(lambda: history()[-1]["type"] == "TaskSubmitted", "the waiter to leave its token")
    assert http("PUT", url, {}).status == 201
    assert runtime.finish(execution)["status"] == "succeeded"
    assert runtime.console_result(arn)["status"] == "SUCCEEDED"
    states = [each["stateEnteredEventDetails"]["name"] for each in history() if "stateEnteredEventDetails" in each]
    assert states[-3:] == ["Wait for a callback", "Did the caller end the task?", "Ended"]
