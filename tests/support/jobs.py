"""Takes a job as a runner or an agent would, and asks through its URL."""

import json
import re
import uuid

from tests.support.blueprints import link, node, python

ON_HOST = {"host": node(kind="cloudify.nodes.Compute")}
KEY = "k" * 64


def on_host(**inputs):
    return ON_HOST | {"app": node(link("host", "contained_in"), create=python("pass", inputs=inputs))}


def in_runner(**inputs):
    return {"app": node(create=python("pass", inputs=inputs))}


def agent_url(simulation):
    """The URL in the line that `agent-command` prints."""
    [agent] = simulation.api("GET", f"/stacks/{simulation.stack_id}/agents")[1]["agents"]
    return re.search(r"/signals/\S+", agent["command"])[0]


def enrol(simulation, url, key=KEY):
    """Fetch the agent, and enrol as it does. Gives the URL to poll."""
    source = simulation.fetch(url, None, "GET")
    return simulation.request(re.search(r'ENROLMENT_URL = "(.+)"', source)[1], {"key": key})["url"]


class Job:
    """The first job of a new stack, which stays running."""

    def __init__(self, simulation, template, name="shop"):
        self._simulation, urls, invoke = simulation, [], simulation.invoke
        simulation.create(template, name)
        stack_id = simulation.stack_id

        def intercept(**request):
            url = json.loads(request["Payload"]).get("url", "")
            urls.append(url) if stack_id in url else invoke(**request)

        simulation.invoke = intercept
        simulation.start("install")
        if "host" in template["node_templates"]:
            simulation.proceed(200, until=lambda: simulation.events("agent_wanted"))
            self.poll_url = enrol(simulation, agent_url(simulation))
            simulation.proceed(200, until=lambda: self._poll()["jobs"])
            self.offered = self._poll()
            urls.append(self.offered["jobs"]["url"])
        simulation.proceed(200, until=lambda: urls)
        self.url = urls[0]
        self.document = self.send("next")["job"]
        assert self.document, simulation.events("task_failed")

    def send(self, do, **fields):
        return self._simulation.request(self.url, {"do": do, "runner": "r", **fields})

    def manager(self, method, path, body=None, **query):
        request = {"id": str(uuid.uuid4()), "method": method, "path": path, "body": body or {}}
        request["query"] = {name: [value] for name, value in query.items()}
        return self.send("manager", job=self.document["id"], request=request)

    def _poll(self):
        return self._simulation.request(self.poll_url, None, "GET")["stackstep"]
