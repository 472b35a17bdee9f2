"""The real engine and state machine definitions in one thread, on a clock of its own and in a seeded order.

Executions and runners are generators. Each yields what it waits for, and the seed picks who goes next.
"""

import base64
import collections
import contextlib
import contextvars
import functools
import io
import itertools
import json
import random
import time
import uuid
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock
from urllib.parse import parse_qs

import boto3
from botocore.exceptions import ClientError

from stackstep.api import app, plan_view, signed
from stackstep.aws import clients, sts
from stackstep.engine.cloud import Cloud
from stackstep.engine.evaluation.scope import Scope
from stackstep.engine.handlers.dispatch import dispatch
from stackstep.engine.runs import agreement, cancel, lock
from stackstep.engine.stacks import creation
from stackstep.formats import archive
from stackstep.formats.sources import Sources, Target
from stackstep.model import drift
from stackstep.model.lifecycle import Action
from stackstep.model.plan import Phase
from stackstep.model.run import Request
from stackstep.store.bucket import INCOMING
from stackstep.store.hosts import Poll
from stackstep_scripting.link import START_SECONDS
from tests.support import fake_codebuild, rate_limits
from tests.support.fake_aws import FakeCloudWatch, FakeDynamoDb, FakeParameterStore, FakeS3, error
from tests.support.fake_ec2 import FakeEc2
from tests.support.runtime import ROOT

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
    "STACKSTEP_DELETION_MACHINE": f"{MACHINES}-deletion",
    "STACKSTEP_BACKGROUND": "background",
    "STACKSTEP_CLOUDFORMATION_ROLE": "arn:aws:iam::123456789012:role/cloudformation",
    "STACKSTEP_BUILD_PROJECT": "builds",
    "STACKSTEP_BUILD_ROLE": fake_codebuild.ROLE,
}
DONE = {"ending": "done"}
NO_BALANCERS = SimpleNamespace(
    describe_load_balancers=lambda **request: {"LoadBalancers": []},
    describe_target_groups=lambda **request: {"TargetGroups": []},
)


@functools.cache
def machine(name):
    return json.loads((ROOT / f"statemachines/{name}.asl.json").read_text())


class InvocationFailed(Exception):
    pass


class HttpError(Exception):
    def __init__(self, reply):
        super().__init__(f"HTTP {reply['statusCode']}: {reply['body']}")
        self.status, self.headers = reply["statusCode"], reply["headers"]


@dataclass
class Wait:
    until: float = 0
    token: str | None = None
    not_before: float = 0
    """When the calls that came before it have ended."""


class Proxy:
    def __init__(self, service, call):
        self._service, self._call = service, call

    def __getattr__(self, operation):
        return functools.partial(self._call, operation, getattr(self._service, operation))


def sources(template, inputs=None):
    """A template's keys `files` and `environment` hold what comes with it."""
    files = {name: json.dumps(content).encode() for name, content in template.get("files", {}).items()}
    text = json.dumps({key: value for key, value in template.items() if key not in ("files", "environment")})
    environments = (("env.yaml", json.dumps(template["environment"])),) if "environment" in template else ()
    return Sources("t.yaml", text, files.get, inputs or {}, environments, pack=lambda: archive.pack([]))


def gateway_event(method, door, path, body, headers=None, host="127.0.0.1"):
    """What API Gateway hands to a function."""
    route, _, query = path.partition("?")
    values = parse_qs(query, keep_blank_values=True)
    return {
        "resource": f"/{door}/{{proxy+}}",
        "path": f"/{door}{route}",
        "httpMethod": method,
        "headers": headers or {},
        "queryStringParameters": {name: each[-1] for name, each in values.items()} or None,
        "multiValueQueryStringParameters": values or None,
        "pathParameters": {"proxy": route.removeprefix("/")},
        "requestContext": {"path": f"/api/{door}{route}", "domainName": host, "stage": "api"},
        "body": base64.b64encode(body).decode() or None,
        "isBase64Encoded": bool(body),
    }


def function_context(seconds):
    return SimpleNamespace(aws_request_id="request", get_remaining_time_in_millis=lambda: seconds * 1000)


def at(path, document):
    return functools.reduce(lambda value, key: value[key], path.split(".")[1:], document)


def fill(template, document, context):
    return {
        key.removesuffix(".$"): at(value, context if value.startswith("$$") else document)
        if key.endswith(".$")
        else value
        for key, value in template.items()
    }


def holds(rule, document):
    if "And" in rule:
        return all(holds(part, document) for part in rule["And"])
    if "IsPresent" in rule:
        parent, _, key = rule["Variable"].rpartition(".")
        return (key in at(parent, document)) == rule["IsPresent"]
    return at(rule["Variable"], document) == rule.get("StringEquals", rule.get("BooleanEquals"))


class Simulation:
    def __init__(self, seed=0):
        self.random = random.Random(seed)
        self.now = 1_800_000_000.0
        self.table, self.bucket, self.parameters, self.ec2 = FakeDynamoDb(), FakeS3(), FakeParameterStore(), FakeEc2()
        self.elb, self.cloudformation, self.cloudwatch = NO_BALANCERS, None, FakeCloudWatch()
        self.cloud = self.another_process()
        self.script = lambda job: DONE
        """Gives a job's result, or None for a runner that dies."""
        self.codebuild = fake_codebuild.FakeCodeBuild(self)
        self.build_seconds = lambda job: 2
        """How long a job takes in a build."""
        self.stop_seconds = 20
        """How long it then takes to end, once it is told to stop."""
        self.trace = []
        """(began or ended, instance, operation, target) for each run of a script."""
        self.phases = []
        """The phase in which each of those runs began."""
        self.agent = None
        """If set, it is given each deployment's inputs as soon as that is posted, and gives the reply."""
        self.account_concurrency = 10
        self.dismissals = 0
        """How many runners were told to stop. Any other refusal of a runner fails the test."""
        self.statuses = {}
        self._answered = set()
        self.inputs = {}
        """Of each execution, its machine and its input."""
        self.other_services = {}
        self.rate_limits = None
        """If set to a RateLimits, the calls of executions and runners are held to AWS's rates."""
        self.call_seconds = 0
        """How long each of their calls takes."""
        self.throttled = collections.Counter()
        """By operation, the calls that were still turned away when the SDK gave up."""
        self._spent = 0
        """The time that the present turn's calls have taken. The clock stands still in a turn."""
        self._actors = {}
        self._running = set()
        self._tokens = {}
        self._numbers = itertools.count()

    def __enter__(self):
        services = {
            "dynamodb": self.table,
            "s3": self.bucket,
            "ssm": self.parameters,
            "ec2": self.ec2,
            "elbv2": self.elb,
            "cloudwatch": self.cloudwatch,
            "cloudformation": self.cloudformation,
            "codebuild": self.codebuild,
            **self.other_services,
        }
        self._patches = contextlib.ExitStack()
        self._patches.callback(clients.client.cache_clear)
        for owner, name, replacement in (
            (boto3, "client", lambda service, config: self._timed(service, self.client(services.get(service, self)))),
            (clients, "pass_json_through", lambda client: None),  # the fake table is not called over HTTP
            (time, "time", lambda: self.now),
            (time, "sleep", lambda seconds: None),
            (uuid, "uuid4", lambda: uuid.UUID(int=self.random.getrandbits(128))),
            (random, "choice", self.random.choice),
            (clients, "beside", self._one_after_another),
            (sts, "endpoint", lambda: fake_codebuild.STS),
            (sts, "signer_of", fake_codebuild.signer_of),
        ):
            self._patches.enter_context(mock.patch.object(owner, name, replacement))
        clients.client.cache_clear()
        return self

    def __exit__(self, *exception):
        self._patches.close()

    def _timed(self, name, service):
        def call(operation, function, /, *args, **request):
            if self._running and not operation.startswith("generate_"):
                self._take_time(name, operation, request)
            return function(*args, **request)

        return Proxy(service, call)

    def _take_time(self, service, operation, request):
        """The SDK tries a throttled call again, which here is a wait for its tokens. It takes effect at once."""
        self._spent += self.call_seconds
        if self.rate_limits is None:
            return
        latest = self.now + self._spent + rate_limits.SDK_SECONDS
        ready = self.rate_limits.take(service, operation, request, self.now, latest)
        self._spent = max(self._spent, (latest if ready is None else ready) - self.now)
        if ready is None:
            self.throttled[operation] += 1
            raise rate_limits.throttling(service)

    @staticmethod
    def _one_after_another(other, main):
        """The count comes first, so that another worker can come between it and the body."""
        result = main()
        other()
        return result

    # What a test does

    def create(self, template, name="shop", tags=(), **inputs):
        self.stack_id = creation.create(
            self.cloud, sources(template, inputs), Target(str(uuid.uuid4()), name), Request("install"), tags
        ).id

    def install(self, template):
        self.create(template)
        assert self.run("install").status == "succeeded", self.stack.reason

    def propose(self, template, **parameters):
        return agreement.propose(self.cloud, self.stack, Request("update", parameters), sources(template))

    def preview(self, template, **parameters):
        return self.dry_run("update", parameters, template)

    def dry_run(self, workflow, parameters=None, template=None, **request):
        """The plan of a workflow, as the API gives it."""
        asked = Request(workflow, parameters or {}, **request)
        return plan_view.plan(
            self.cloud, agreement.review(self.cloud, self.stack, asked, template and sources(template))
        )

    def plan(self, template, **parameters):
        changes = self.propose(template, **parameters).changes
        return {name: change for name, change in changes.items() if change.action is not Action.KEEP}

    def start_update(self, template, parameters=None, **request):
        lock.start(self.cloud, self.stack, Request("update", parameters or {}, **request), sources(template))

    def update(self, template, parameters=None, **request):
        self.start_update(template, parameters, **request)
        return self.settle()

    def start(self, workflow, parameters=None, **request):
        return lock.start(self.cloud, self.stack, Request(workflow, parameters or {}, **request))

    def run(self, workflow, parameters=None, **request):
        self.start(workflow, parameters, **request)
        return self.settle()

    def drift(self):
        """Run the workflow, and give what it found by (instance, property)."""
        assert self.run("drift").status == "succeeded", self.stack.last.failure
        found = (drift.view(name, each) for name, record in self.records.items() for each in drift.recorded(record))
        return {(each["instance"], each["property"]): each for each in found}

    def repair(self, yes=False):
        return self.run("heal", {"repair_drift": True, "allow_data_loss": yes})

    def cancel(self, force=False):
        if self.stack.run and not self.stack.purge_began:
            cancel.request(self.cloud.store, self.stack, self.stack.run, force=force)

    def api(self, method, path, body=None, door="v1"):
        """A request to the API, past its authentication. Gives the status and the body."""
        event = gateway_event(method, door, path, b"" if body is None else json.dumps(body).encode())
        reply = self.call_api(event)
        return reply["statusCode"], json.loads(reply["body"] or "null")

    def call_api(self, event):
        return app.serve(self.cloud, event, function_context(29))

    def call_background(self, event):
        return app.serve_in_background(self.cloud, event, function_context(300))

    def settle(self):
        """Go on until nothing is left to happen, and return the last run."""
        self.proceed(200_000)
        assert not self._actors, "it does not end"
        assert self.stack.run is None, "the lock is stuck"
        return self.stack.last

    def proceed(self, turns, until=lambda: False):
        for _ in range(turns):
            if not self._actors or until():
                return
            self.now = max(self.now + 0.001, min(self._due(wait) for _, wait in self._actors.values()))
            self._serve_deployments()
            self.step()

    def step(self):
        """Let one of those that are due go on. It may be called in the middle of another's turn."""
        due = [
            name
            for name, (_, wait) in self._actors.items()
            if self._due(wait) <= self.now and name not in self._running
        ]
        if due:
            actor, _ = self._actors[name := self.random.choice(due)]
            self._running.add(name)
            outer, self._spent = self._spent, 0
            wait = contextvars.Context().run(next, actor, None)  # each is a process of its own
            if wait and self._spent:
                wait = Wait(wait.until and wait.until + self._spent, wait.token, self.now + self._spent)
            self._spent = outer
            self._running.remove(name)
            if self._actors.get(name, (None,))[0] is actor:
                self._actors[name] = (actor, wait)
                if wait is None:
                    del self._actors[name]

    def after(self, seconds):
        return Wait(self.now + seconds)

    def spawn(self, kind, actor, until=0):
        self._actors[f"{kind}-{next(self._numbers)}"] = (actor, Wait(until))

    # Where a subclass brings in faults

    def client(self, service):
        return service

    def call_engine(self, event):
        try:
            return json.loads(json.dumps(dispatch(self.cloud, event)))
        except ClientError as refusal:
            if self.rate_limits and clients.is_throttled(refusal):
                raise InvocationFailed from refusal
            raise

    def acknowledged(self, job, result):
        pass

    def ask(self, url, body, method="POST"):
        """A request that is repeated until it is answered."""
        return self.request(url, body, method)
        yield

    @property
    def stack(self):
        return self.cloud.store.stacks.get(self.stack_id)

    @property
    def phase(self):
        """Read past any fault."""
        stored = json.loads(self.table.partitions[f"stack#{self.stack_id}"]["stack"]["doc"]["S"])
        return Phase(stored["run"]["phases"][-1]) if stored.get("run", {}).get("phases") else None

    @property
    def definition(self):
        return self.cloud.store.stacks.definition(self.stack)

    @property
    def states(self):
        return {name: record.state for name, record in self.cloud.store.instances.all(self.stack_id).items()}

    @property
    def records(self):
        return self.cloud.store.instances.all(self.stack_id)

    @property
    def outputs(self):
        scope = Scope(self.cloud, self.stack)
        return {name: scope.evaluate(output.value) for name, output in self.definition.outputs.items()}

    def leftovers(self, *, may_expire=False):
        """What a removed stack has left, beyond the record of its removal."""
        items = [
            (name, key)
            for name, found in self.table.partitions.items()
            for key, item in found.items()
            if not ("expires" in item and (may_expire or name.startswith(("events#", "stack#", "parameters#"))))
        ]
        objects = (key for key in self.bucket.objects if not key.startswith(INCOMING))  # those expire
        return [*items, *objects, *self.ec2.alive, *self.ec2.objects, *self.cloudwatch.alarms]

    def _serve_deployments(self):
        for partition in [name for name in self.table.partitions if self.agent and name.startswith("host#")]:
            mailbox = self.cloud.store.hosts.mailbox(partition.removeprefix("host#"))
            for post in mailbox.in_order if mailbox else ():
                if post.id not in self._answered:
                    self._answered.add(post.id)
                    inputs = {each["name"]: each["value"] for each in self.cloud.store.hosts.document(post)["inputs"]}
                    self.spawn("agent", self._reply(inputs["deploy_signal_id"], self.agent(inputs)))
            if mailbox and mailbox.poll is None:
                self.cloud.store.hosts.note_poll(mailbox.host.id, Poll(self.now, ""))

    def _reply(self, url, body):
        try:
            yield from self.ask(url, body)
        except HttpError as refusal:
            # A reply that is sent again may find that the deployment has taken the first, and closed its channel.
            _, _, stack, _, subject, *_ = url.split("/")
            is_open = f"{subject.partition('.')[0]}/channel" in self.table.partitions[f"channels#{stack}"]
            if refusal.status != 403 or is_open:
                raise

    def events(self, kind):
        return [event for event in self.cloud.store.events.read(self.stack) if event.type == kind]

    def another_process(self):
        """What a function that has cached nothing works with."""
        return Cloud(SETTINGS | {"STACKSTEP_RUNNER": "runner", "STACKSTEP_ENGINE": "engine"})

    def request(self, url, body, method="POST"):
        return json.loads(self.fetch(url, body, method) or "{}")

    def fetch(self, url, body, method):
        event = {
            "httpMethod": method,
            "pathParameters": {"proxy": url.removeprefix("/signals/")},
            "body": json.dumps(body),
        }
        was_dismantled = self._is_dismantled(url)
        reply = signed.serve(self.cloud, event)
        if reply["statusCode"] >= 300:
            refusal = HttpError(reply)
            refusal.dismantled = {was_dismantled, self._is_dismantled(url)}  # another worker may have come between
            raise refusal
        return reply["body"]

    # Step Functions and Lambda, as the engine calls them

    def start_execution(self, **request):
        if request["name"] not in self.statuses:
            self.inputs[request["name"]] = (request["stateMachineArn"], request["input"])
            self.run_from_the_top(request["name"])

    def run_from_the_top(self, name):
        arn, given = self.inputs[name]
        self.statuses[name] = "RUNNING"
        self._actors[name] = (self._execute(machine(arn.rpartition("-")[2]), name, json.loads(given)), Wait())

    def describe_execution(self, **request):
        if (name := request["executionArn"].rpartition(":")[2]) not in self.statuses:
            raise error("ExecutionDoesNotExist")
        return {"status": self.statuses[name]}

    def stop_execution(self, **request):
        if self._actors.pop(name := request["executionArn"].rpartition(":")[2], None):
            self.statuses[name] = "ABORTED"

    def send_task_success(self, **request):
        if self._tokens.get(request["taskToken"], "closed") is not None:
            raise error("TaskTimedOut")
        self._tokens[request["taskToken"]] = json.loads(request["output"])

    def invoke(self, **request):
        if request["FunctionName"] == "engine" and "InvocationType" not in request:
            return {"Payload": io.StringIO(json.dumps(self.call_engine(json.loads(request["Payload"]))))}
        if request["FunctionName"] == "engine":
            self.spawn("invocation", self._invoke_engine(json.loads(request["Payload"])))
            return None
        if request["FunctionName"] == "background":
            self.spawn("background", self._invoke_background(json.loads(request["Payload"])))
            return None
        name = f"runner-{next(self._numbers)}"
        self._actors[name] = (self._run_jobs(name, json.loads(request["Payload"])["url"]), Wait())
        return None

    def get_service_quota(self, **request):
        return {"Quota": {"Value": 1e6}}

    def get_account_settings(self):
        return {"AccountLimit": {"UnreservedConcurrentExecutions": self.account_concurrency}}

    def _due(self, wait):
        return max(wait.not_before, 0 if self._tokens.get(wait.token) is not None else wait.until)

    def _execute(self, definition, name, document):
        state = definition["States"][definition["StartAt"]]
        while state["Type"] not in ("Succeed", "Fail"):
            following = state.get("Next")
            if state["Type"] == "Choice":
                following = next((rule["Next"] for rule in state["Choices"] if holds(rule, document)), state["Default"])
            elif state["Type"] == "Wait":
                yield Wait(self.now + (state.get("Seconds") or at(state["SecondsPath"], document)))
            else:
                document, following = yield from self._retried_task(state, name, document)
                if following is None:
                    break
            state = definition["States"][following]
        self.statuses[name] = "SUCCEEDED" if state["Type"] == "Succeed" else "FAILED"

    def _retried_task(self, state, name, document):
        rule = next(
            (rule for rule in state.get("Retry", ()) if "States.ALL" in rule["ErrorEquals"]), {"MaxAttempts": 0}
        )
        for attempt in range(rule["MaxAttempts"] + 1):
            with contextlib.suppress(InvocationFailed):
                return (yield from self._task(state, name, document))
            yield Wait(self.now + self.random.uniform(0, min(20, 2**attempt)))
        catch = next((rule for rule in state.get("Catch", ()) if "States.ALL" in rule["ErrorEquals"]), None)
        return catch and document | {catch["ResultPath"].removeprefix("$."): {"Error": "Fault"}}, catch and catch[
            "Next"
        ]

    def new_token(self):
        token = f"token-{next(self._numbers)}"
        self._tokens[token] = None
        return token

    def _task(self, state, name, document):
        token = self.new_token()
        context = {"Execution": {"Name": name, "StartTime": "then"}, "Task": {"Token": token}}
        yield Wait()
        try:
            result = self.call_engine(fill(state["Parameters"]["Payload"], document, context))
        except InvocationFailed:
            self._tokens.pop(token, None)
            raise
        if not state["Resource"].endswith("waitForTaskToken"):
            return result, state["Next"]
        yield Wait(self.now + at(state["TimeoutSecondsPath"], document), token)
        answer = self._tokens.pop(token)
        if answer is None:
            state, answer = (
                next(c for c in state["Catch"] if "States.Timeout" in c["ErrorEquals"]),
                {"Error": "States.Timeout"},
            )
        return document | {state["ResultPath"].removeprefix("$."): answer}, state["Next"]

    def _invoke_engine(self, event):
        for _ in range(3):  # as often as Lambda tries
            with contextlib.suppress(InvocationFailed):
                self.call_engine(event)
                return
            yield Wait(self.now + 60)

    def _invoke_background(self, event):
        self.call_background(event)
        yield from ()

    def _run_jobs(self, name, url):
        try:
            yield from self._take_jobs(name, url)
        except HttpError as refusal:
            if refusal.status not in (403 if each else 409 for each in refusal.dismantled):
                raise
            self.dismissals += 1

    def run_build(self, build):
        """What the build specification does. Gives False if the build fails."""
        entry, asking = build.environment["STACKSTEP_ENTRY_URL"], {"do": "next", "runner": build.id}
        try:
            url = (yield from self.ask(entry, fake_codebuild.proof(entry, build=build.id)))["url"]
            answer, idle_since = (yield from self.ask(url, asking)), self.now
            while answer["job"] or answer.get("wait"):
                if not answer["job"]:
                    yield self.after(1)
                    answer = yield from self.ask(url, asking | {"last": self.now > idle_since + 30})
                    continue
                result = yield from self._run_long_job(url, build.id, answer["job"])
                if result is None:
                    return False
                answer, idle_since = (yield from self._report(url, asking, [(answer["job"], result)], [])), self.now
        except HttpError as refusal:
            if refusal.status not in (403, 409):
                raise
            self.dismissals += 1
        return True

    def _run_long_job(self, url, name, job):
        subject, *target = (instance["id"] for instance in job["instances"])
        call = (subject, job["operation"].rpartition(".")[2], target[0] if target else None)
        self.trace.append(("began", *call))
        self.phases.append(phase := self.phase)
        ends, is_stopped = self.now + self.build_seconds(job), False
        while self.now < ends:
            yield self.after(min(job["heartbeat"], ends - self.now))
            answer = yield from self.ask(url, {"do": "log", "runner": name, "job": job["id"]})
            if answer.get("stop") and not is_stopped:
                ends, is_stopped = self.now + self.stop_seconds, True
        result = self.script(job)
        if result is not None:
            self.trace.append(("ended", *call))
            self.phases.append(phase)
        return result | {"ending": "failed"} if result and is_stopped else result

    def _is_dismantled(self, url):
        item = self.table.partitions.get(f"stack#{url.split('/')[2]}", {}).get("stack")
        return bool(item and json.loads(item["doc"]["S"]).get("dismantled"))

    def _take_jobs(self, name, url):
        answer = yield from self.ask(url, {"do": "next", "runner": name})
        while answer["job"]:
            unstarted, ended, since = [answer["job"], *answer["more"]], [], self.now
            while unstarted and self.now <= since + START_SECONDS:
                job, seconds = unstarted.pop(0), self.random.choice([0, 0, 0.1, 2])
                subject, *target = (instance["id"] for instance in job["instances"])
                call = (subject, job["operation"].rpartition(".")[2], target[0] if target else None)
                self.trace.append(("began", *call))
                self.phases.append(phase := self.phase)
                if seconds > 0.5 and (ended or unstarted):
                    yield from self._report(url, {"do": "report", "runner": name}, ended, unstarted)
                    unstarted, ended = [], []
                yield Wait(self.now + seconds)
                if (result := self.script(job)) is None:
                    return
                self.trace.append(("ended", *call))
                self.phases.append(phase)
                ended.append((job, result))
            asking = {"do": "next", "runner": name, "last": self.random.random() < 0.2}
            answer = yield from self._report(url, asking | {"room": self.random.choice([1, 3, 30])}, ended, unstarted)

    def _report(self, url, message, ended, unstarted):
        reports = [
            {"job": job["id"], "result": result, **{part: result.get(part, []) for part in ("changes", "lines")}}
            for job, result in ended
        ]
        *earlier, last = reports or [{}]
        answer = yield from self.ask(
            url, message | last | {"earlier": earlier, "unstarted": [each["id"] for each in unstarted]}
        )
        for job, result in ended:
            self.acknowledged(job, result)
        return answer
