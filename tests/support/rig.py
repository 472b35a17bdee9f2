"""The engine in this process, with the test playing Step Functions, to deliver calls twice, late or never."""

import itertools
import json
import uuid

import yaml
from botocore.exceptions import ClientError

from stackstep.engine.cloud import Cloud
from stackstep.engine.handlers.dispatch import dispatch
from stackstep.engine.runs import lock
from stackstep.engine.signals import receive
from stackstep.engine.stacks import creation
from stackstep.formats.sources import Sources, Target
from stackstep.model.run import Request

MACHINES = "arn:aws:states:us-east-1:123456789012:stateMachine:test"
SETTINGS = {
    "STACKSTEP_DEPLOYMENT": "test",
    "STACKSTEP_TABLE": "table",
    "STACKSTEP_BUCKET": "bucket",
    "STACKSTEP_WATCHDOG_SECONDS": "30",
    "STACKSTEP_WORKFLOW_MACHINE": f"{MACHINES}-workflow",
    "STACKSTEP_INSTANCE_MACHINE": f"{MACHINES}-instance",
    "STACKSTEP_SCALING_MACHINE": f"{MACHINES}-scaling",
    "STACKSTEP_TAGGING_MACHINE": f"{MACHINES}-tagging",
    "STACKSTEP_CLOUDFORMATION_ROLE": "arn:aws:iam::123456789012:role/cloudformation",
}


class FakeStepFunctions:
    def __init__(self):
        self.inputs, self.statuses, self.answers, self.described = {}, {}, {}, []

    def start_execution(self, **request):
        self.inputs.setdefault(request["name"], json.loads(request["input"]))
        self.statuses.setdefault(request["name"], "RUNNING")

    def describe_execution(self, **request):
        self.described.append(name := request["executionArn"].rpartition(":")[2])
        if name not in self.statuses:
            raise ClientError({"Error": {"Code": "ExecutionDoesNotExist"}}, "DescribeExecution")
        return {"status": self.statuses[name]}

    def stop_execution(self, **request):
        self.statuses[request["executionArn"].rpartition(":")[2]] = "ABORTED"

    def send_task_success(self, **request):
        if request["taskToken"] in self.answers:
            raise ClientError({"Error": {"Code": "TaskTimedOut"}}, "SendTaskSuccess")
        self.answers[request["taskToken"]] = json.loads(request["output"])


class Rig:
    def __init__(self, step_functions):
        self.machines = step_functions
        self.cloud = Cloud(SETTINGS)
        self._tokens = map(str, itertools.count())

    def call(self, action, **event):
        return dispatch(self.cloud, {"action": action, **event})

    def create(self, template, **request):
        sources = Sources("t.yaml", yaml.safe_dump(template, sort_keys=False))
        self.stack_id = creation.create(self.cloud, sources, Target(str(uuid.uuid4()), "shop"), Request("install")).id
        self.start("install", **request)

    def start(self, workflow, **request):
        self.take_over(lock.start(self.cloud, self.stack, Request(workflow, **request)).execution)

    def take_over(self, execution):
        self.state = self.call("begin", input=self.machines.inputs[execution], execution=execution, started="now")
        while self.state["phase"] == "create":
            self.state = self.call("resume", caller=self.state["caller"])

    def tick(self, phase=None):
        """Enter the phase, and return the answer if one came at once."""
        self.token = next(self._tokens)
        self.call("supervise", caller=self.state["caller"], phase=phase or self.state["phase"], token=self.token)
        return self.answer

    @property
    def answer(self):
        return self.machines.answers.get(self.token, {}).get("status")

    def finish(self, **state):
        return self.call("finish", state=self.state | state)["status"]

    def tickets(self, instance):
        tickets = [given["ticket"] for given in self.machines.inputs.values() if "ticket" in given]
        return [ticket for ticket in tickets if ticket["instance"] == instance]

    def advance(self, instance):
        return self.call("advance", ticket=self.tickets(instance)[-1])["next"]

    def park(self, instance):
        """Leave a token for an instance, and return a function that says whether it has been answered."""
        token = next(self._tokens)
        self.call("park", ticket=self.tickets(instance)[-1], token=token)
        return lambda: token in self.machines.answers

    def signal(self, handle="handle", **body):
        channel = self.cloud.store.channels.get(self.stack_id, self.instance(handle).physical_id)
        receive.receive(self.cloud.store, self.stack, channel, json.dumps(body).encode())

    @property
    def stack(self):
        return self.cloud.store.stacks.get(self.stack_id)

    def instance(self, instance):
        return self.cloud.store.instances.get(self.stack_id, instance)

    def statuses(self):
        return {id_: record.status for id_, record in self.cloud.store.instances.all(self.stack_id).items()}

    def events(self):
        return list(self.cloud.store.events.read(self.stack))
