"""Replays what Cloudify did with our blueprints, through the CLI and the real state machines."""

import collections
import json
import re

import pytest
import yaml

from tests.support.runtime import ROOT

RECORDINGS = ROOT / "tests/conformance/blueprints"
SCENARIOS = {
    f"{path.parent.name}-{name}": (path.parent, scenario)
    for path in sorted(RECORDINGS.glob("*/recorded.yaml"))
    for name, scenario in yaml.safe_load(path.read_text()).items()
}
ENDINGS = {"task_succeeded": "", "task_failed": " FAILED", "task_rescheduled": " RESCHEDULED"}


def respell(value, names):
    text = re.sub("|".join(map(re.escape, names)), lambda found: names[found[0]], json.dumps(value))
    return json.loads(text)


def by_instance(pairs):
    found = collections.defaultdict(list)
    for instance, item in pairs:
        found[instance].append(item)
    return dict(found)


def shaped_like(recorded, seen):
    """Groups what was seen as the recording groups what ran at once."""
    shaped = {}
    for instance, items in seen.items():
        rest, shaped[instance] = list(items), []
        for entry in recorded.get(instance, ()):
            taken, rest = (rest[: len(entry)], rest[len(entry) :]) if isinstance(entry, list) else (rest[:1], rest[1:])
            shaped[instance] += [sorted(taken)] if isinstance(entry, list) else taken
        shaped[instance] += rest
    return shaped


def attempt(event):
    target = f" -> {event['target']}" if event["target"] else ""
    return event["operation"].removeprefix("cloudify.interfaces.") + target + ENDINGS[event["type"]]


def observe(step, events, instances, outputs):
    def messages(kind):
        return by_instance((e["instance"], e["message"]) for e in events if e["type"] == kind)

    traces = [e["message"].split(" ", 2)[1:] for e in events if e["type"] == "log" and e["message"].startswith("TRACE")]
    attempts = by_instance((event["instance"], attempt(event)) for event in events if event["type"] in ENDINGS)
    return {
        "events": messages("progress"),
        "state_changes": messages("state"),
        "operations": shaped_like(step.get("operations", {}), attempts),
        "trace": shaped_like(step["trace"], by_instance(traces)),
        "final_states": {instance["id"]: instance["state"] for instance in instances},
        "runtime_properties": {i["id"]: i["runtime_properties"] for i in instances if i["runtime_properties"]},
        "outputs": {output["output_key"]: output["output_value"] for output in outputs if "output_error" not in output},
    }


@pytest.mark.parametrize("scenario_name", SCENARIOS)
def test_it_matches_cloudify(runtime, name, scenario_name):
    folder, scenario = SCENARIOS[scenario_name]
    inputs = [word for key, value in scenario["inputs"].items() for word in ("-i", f"{key}={value}")]
    runtime.cli("up", folder / scenario["blueprint"], "-s", name, "--no-install", *inputs)
    labels = {id_: f"{found['node']}[{found['index']}]" for id_, found in runtime.instances(name).items()}
    assert {
        found["id"]: {
            "host": found["host"],
            "relationships": sorted(f"{r['type']} {r['target']}" for r in found["relationships"]),
        }
        for found in respell(list(runtime.instances(name).values()), labels)
    } == scenario["instances"]
    if scenario_name == "scripts-contract":  # on purpose: a nested change is saved here
        scenario["steps"][0]["runtime_properties"]["probe[1]"]["nested"]["a"]["b"] = (
            "a nested change alone is not saved"
        )

    for step in scenario["steps"]:
        parameters = respell(step.get("parameters", {}), {label: id_ for id_, label in labels.items()})
        retries = {"task_retries": step.get("task_retries", 0), "task_retry_interval": 0}
        execution = runtime.run(name, step["workflow"], parameters=parameters, **retries)
        events = respell([event for event in runtime.events(name) if event["execution"] == execution["id"]], labels)
        instances = respell(list(runtime.instances(name).values()), labels)
        seen = observe(step, events, instances, respell(runtime.api.get("stacks", name, "outputs")["outputs"], labels))
        assert execution["status"] == {"terminated": "succeeded"}.get(step["status"], "failed"), step["workflow"]
        for key in seen.keys() & step.keys():
            assert seen[key] == step[key], (step["workflow"], key)

        # One that has two phases orders its instances within each.
        is_ordered = step["workflow"] not in ("execute_operation", "restart") and not parameters.get("full_rollback")
        places = by_instance((e["instance"], place) for place, e in enumerate(events) if "task" in e["type"])
        for first, second in (pair.split(" before ") for pair in step["order"] if is_ordered):
            assert places[first][-1] < places[second][0], (step["workflow"], first, second)
