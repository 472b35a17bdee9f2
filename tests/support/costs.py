"""Counts what a request or a command costs, on a deployment in which everything has a given size."""

import collections
import contextlib
import cProfile
import dataclasses
import re
import time

from stackstep.api.app import router
from tests.support.blueprints import blueprint, link, node, shell
from tests.support.plugins import add_blueprint, add_plugin
from tests.support.simulation import DONE, Proxy, gateway_event
from tests.support.templates import HANDLE, OWN_SERVER, component, deployment, hot, ref, resource, value

ITEMS_IN_A_PAGE = 1000
"""About what DynamoDB's megabyte holds."""


@dataclasses.dataclass
class Cost:
    calls: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    items: int = 0
    """Read from the table."""
    steps: int = 0
    """Calls of functions outside the simulated AWS. Unlike time, they do not depend on the machine."""
    seconds: float = 0
    """Of the processor, outside the simulated AWS."""


class Meter:
    """Make it before the simulation is entered."""

    def __init__(self, simulation):
        self._cost, self._profile, self._depth = Cost(), None, 0
        inner = simulation.client
        simulation.client = lambda service: Proxy(inner(service), self._call)
        simulation.table.PAGE = ITEMS_IN_A_PAGE

    @contextlib.contextmanager
    def measuring(self, *, with_steps=True):
        cost = self._cost = Cost(seconds=-time.process_time())
        self._profile = cProfile.Profile(subcalls=False) if with_steps else None
        with self._profile or contextlib.nullcontext():
            yield cost
        cost.seconds += time.process_time()
        cost.steps = sum(each.callcount for each in self._profile.getstats()) if with_steps else 0
        self._cost, self._profile = Cost(), None

    def elapsed(self, call_seconds):
        """The time of what is being measured, so far."""
        return self._cost.seconds + time.process_time() + self._cost.calls.total() * call_seconds

    def _call(self, operation, function, /, *args, **request):
        with self._in_aws():
            reply = function(*args, **request)
        self._cost.calls[operation] += not operation.startswith("generate_")
        if operation == "batch_get_item":
            self._cost.items += sum(len(each["Keys"]) for each in request["RequestItems"].values())
        elif operation in ("get_item", "query"):
            self._cost.items += len(reply.get("Items", [None]))
        return reply

    @contextlib.contextmanager
    def _in_aws(self):
        began, profile = time.process_time(), None if self._depth else self._profile
        self._depth += 1
        if profile:
            profile.disable()
        try:
            yield
        finally:
            self._depth -= 1
            self._cost.seconds -= 0 if self._depth else time.process_time() - began
            if profile:
                profile.enable()


def group(count, member):
    return resource("OS::Heat::ResourceGroup", count=count, resource_def=member)


def wide_template(size, values):
    """`size` each of servers with agents, deployments in a group and alone, handles, secrets and outputs."""
    resources = {
        "hosts": group(size, OWN_SERVER),
        "config": component({"create": "true"}),
        "deploy": resource(
            "OS::Heat::SoftwareDeploymentGroup", config=ref("config"), servers={"get_attr": ["hosts", "refs_map"]}
        ),
        "values": group(values, value("%index%")),
        "passwords": group(size, resource("OS::Heat::RandomString")),
        "own": OWN_SERVER,
        "handle": HANDLE,
        "handles": group(size, HANDLE),
    }
    resources |= {f"single{n}": deployment(server="own") for n in range(size)}
    outputs = {f"out{n}": {"get_attr": [f"single{n}", "deploy_status_code"]} for n in range(size)}
    return hot(resources, outputs | {"url": {"get_attr": ["handle", "endpoint"]}})


def wide_blueprint(size, unscripted):
    """Each unscripted instance has ten links."""
    script = shell("true", inputs={"key": {"get_secret": "key"}})
    nodes = {
        "base": node(count=10),
        "app": node(create=script, count=size),
        "rest": node(link("base"), count=unscripted),
    }
    return blueprint(nodes, capabilities={"ids": {"value": {"get_attributes_list": ["app", "node_instance_id"]}}})


def populate(simulation, template, stacks):
    """Install `template` as the stack `wide`, beside other stacks. Gives what stands for each part of a route."""
    simulation.parameters.values["/stackstep/test/api-url"] = ""  # its agents and runners call paths
    store = simulation.cloud.store
    simulation.script = lambda job: DONE
    store.secrets.put("key", "a secret value", secret=True)
    add_blueprint(store, "stored", blueprint({"n": node()}))
    add_plugin(store)
    for number in range(stacks):
        simulation.now += 1
        simulation.create(hot({"v": value(number)}), f"other{number}")
    gone = simulation.stack_id
    assert simulation.run("install").status == "succeeded"
    simulation.run("abandon", remove=True)
    simulation.create(template, "wide", tags=["blue"])
    _install(simulation)
    assert simulation.run("snapshot").status == "succeeded", simulation.stack.reason
    return _subjects(simulation) | {"/abandoned": gone}


def _install(simulation):
    """Agents poll only when all else waits, since a round of polls at each turn would take most of the time."""
    simulation.start("install")
    while simulation.stack.run:
        simulation.now += 1
        while any(simulation._due(wait) <= simulation.now for _, wait in simulation._actors.values()):
            simulation.step()
        simulation.agent = lambda inputs: {"deploy_status_code": 0}
        simulation._serve_deployments()
        simulation.agent = None
    assert simulation.settle().status == "succeeded", simulation.stack.reason


def _subjects(simulation):
    store, stack, records = simulation.cloud.store, simulation.stack, simulation.records
    last = "handle" if "handle" in records else next(iter(records))
    if last == "handle":
        simulation.request(simulation.outputs["url"], {}, "PUT")
    events = [each.id for each in store.events.read(stack) if each.instance == last and each.status]
    sent, [plugin] = max(store.deployments.all(), key=lambda each: each.member, default=None), store.plugins.all()
    assert simulation.api("PUT", f"/servers/{records[last].uuid}/tags/blue")[0] == 201
    return {
        **dict.fromkeys(("/resources", "/instances", "/signals"), last),
        **dict.fromkeys(("/executions", "/snapshots"), stack.last.id),
        "/stacks": "wide",
        "/servers": records[last].uuid,
        "/tags": "blue",
        "/sources": "t.yaml",
        "/events": events[-1],
        "/outputs": "url",
        "<number>": "1",
        "/software_configs": sent and sent.config,
        "/software_deployments": sent and sent.id,
        "/metadata": sent and sent.server,
        "/plugins": plugin.name,
        "<version>": plugin.version_number,
        "/blueprints": "stored",
        "/secrets": "key",
        "/security_groups": "default",
        "/template_versions": "2021-04-16",
        "/resource_types": "OS::Heat::Value",
    }


def get_routes():
    """Every GET route but the one that another function answers."""
    routes = (*router._static_routes, *router._dynamic_routes)
    return sorted({route.path for route in routes if route.method == "GET"} - {"/notifications"})


def path_of(route, subjects):
    """A part is known by the word before it, or else by its own name."""
    if route == "/instances":
        return f"{route}?q={subjects[route]}"
    return re.sub(r"(/\w+)?/(<\w+>)", lambda part: f"{part[1] or ''}/{subjects[part[1] or part[2]]}", route)


def ask(simulation, path, door="v1"):
    """The status of the answer, from a function that has cached nothing."""
    simulation.cloud = simulation.another_process()
    return simulation.call_api(gateway_event("GET", door, path, b""))["statusCode"]
