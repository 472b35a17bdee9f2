"""Ten times the job takes about ten times the calls to AWS."""

import collections

import pytest

from stackstep.model.run import Status
from tests.support.blueprints import blueprint, node, python
from tests.support.simulation import Simulation
from tests.support.templates import component, equipped_server, hot, ref, resource, server, waiting_stack


class Metered(Simulation):
    """Counts calls by name. A query counts once for each of the fake's short pages."""

    def __init__(self):
        super().__init__()
        self.calls = collections.Counter()

    def client(self, service):
        calls = self.calls

        class Counting:
            def __getattr__(self, name):
                calls[name] += 1
                return getattr(service, name)

        return Counting()

    def catch_up(self):
        """Let all happen that needs no time to pass."""
        soon = self.now + 1
        self.proceed(100_000, until=lambda: min(self._due(wait) for _, wait in self._actors.values()) > soon)


def signals_one_by_one(simulation, size):
    simulation.create(waiting_stack(count=size, timeout=3000))
    simulation.start("install")
    simulation.catch_up()
    url = simulation.outputs["url"]
    for number in range(size):
        simulation.request(url, {"id": number}, "PUT")
        simulation.catch_up()


def replies_one_by_one(simulation, size):
    servers = resource("OS::Heat::ResourceGroup", count=size, resource_def=server(user_data_format="SOFTWARE_CONFIG"))
    group = resource("OS::Heat::SoftwareDeploymentGroup", config=ref("c"), servers={"get_attr": ["s", "refs_map"]})
    simulation.create(hot({"s": servers, "c": component({"create": "true"}), "group": group}))
    simulation.start("install")
    simulation.proceed(100_000, until=lambda: (found := simulation.records.get("group")) and found.progress.token)
    hosts = [name.removeprefix("host#") for name in simulation.table.partitions if name.startswith("host#")]
    posts = [
        post for mailbox in map(simulation.cloud.store.hosts.mailbox, hosts) if mailbox for post in mailbox.in_order
    ]
    inputs = [each for post in posts for each in simulation.cloud.store.hosts.document(post)["inputs"]]
    simulation.calls.clear()
    for url in [each["value"] for each in inputs if each["name"] == "deploy_signal_id"]:
        simulation.request(url, {"deploy_status_code": 0})
        simulation.catch_up()


def servers_with_equipment(simulation, size):
    def named(value, number):
        if isinstance(value, dict) and "get_resource" in value:
            return ref(f"{value['get_resource']}{number}")
        if isinstance(value, dict):
            return {key: named(item, number) for key, item in value.items()}
        return [named(item, number) for item in value] if isinstance(value, list) else value

    resources = {f"{name}{n}": named(each, n) for n in range(size) for name, each in equipped_server().items()}
    simulation.install(hot(resources))
    simulation.run("check")
    simulation.start("uninstall")


def scripts(simulation, size):
    simulation.cloud.watchdog_seconds = 3600  # each of its ticks reads every instance, in the fake's short pages
    simulation.create(blueprint({"n": node(count=size, create=python("pass"))}))
    simulation.start("install")


@pytest.mark.parametrize(
    ("job", "size"), [(scripts, 40), (signals_one_by_one, 10), (replies_one_by_one, 8), (servers_with_equipment, 2)]
)
def test_calls_grow_with_the_job(job, size):
    def calls(size):
        with Metered() as simulation:
            job(simulation, size)
            assert simulation.settle().status is Status.SUCCEEDED
            return simulation.calls

    few, many = calls(size), calls(10 * size)
    assert {name: (few[name], count) for name, count in many.items() if count > 13 * max(few[name], 1)} == {}
