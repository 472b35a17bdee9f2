"""What a server's agent sees."""

import json

from tests.support.runtime import http, until


def posted(url, action):
    """The inputs of each deployment that is posted for an action."""
    inputs = [
        {i["name"]: i["value"] for i in job["inputs"]} for job in json.loads(http("GET", url).text)["deployments"]
    ]
    return [found for found in inputs if found["deploy_action"] == action]


def agents_of(runtime, name):
    return until(lambda: runtime.api.get("stacks", name, "agents")["agents"])
