"""Seeded stacks of both formats, and a picture of what they have made."""

import random

from stackstep.model.lifecycle import State
from stackstep.model.run import Status
from tests.support.blueprints import blueprint, link, node, python
from tests.support.simulation import Simulation
from tests.support.templates import component, hot, ref, resource, server, value

IMAGES = ("ami-0123456789abcdef0", "ami-0123456789abcdef1")

FLAVORS = ("t3.small", "t3.large")


class Choices:
    """The same answers for the same seed, but for a share of the questions."""

    def __init__(self, seed, variant):
        self._seed, self._variant = seed, variant
        self._share = (0.25, 0.25, 0.04)[seed % 3]  # only a small change leaves bystanders

    def __call__(self, question, options):
        own = random.Random(f"{self._seed} {question} {self._variant}")
        return (own if own.random() < self._share else random.Random(f"{self._seed} {question}")).choice(list(options))


def random_template(pick):
    resources, outputs = {}, {}

    def some_text(question):
        name = pick(question, ["x", "y", *"abcd"])
        return outputs.get(name, name)

    for name in pick("order", ["abcd", "abcd", "dcba"]):
        kind = pick(name, ["value", "test", "config", "group", None])
        if kind == "value":
            resources[name], outputs[name] = value(some_text(f"{name} text")), {"get_attr": [name, "value"]}
        elif kind == "test":
            replaces = pick(f"{name} replaces", [True, False])
            resources[name] = resource(
                "OS::Heat::TestResource", value=some_text(f"{name} text"), update_replace=replaces
            )
            outputs[name] = {"get_attr": [name, "output"]}
        elif kind == "config":
            resources[name] = resource("OS::Heat::SoftwareConfig", config=some_text(f"{name} text"))
            outputs[name] = {"get_attr": [name, "config"]}
        elif kind == "group":
            member = value({"list_join": ["%index%", ["", some_text(f"{name} text")]]})
            resources[name] = resource(
                "OS::Heat::ResourceGroup", count=pick(f"{name} count", range(4)), resource_def=member
            )
            resources[name]["update_policy"] = {"rolling_update": {"pause_time": pick("pause", [0, 5])}}
            outputs[name] = {"list_join": ["+", {"get_attr": [name, "value"]}]}
    add_machines(pick, resources, outputs, some_text)
    return hot(resources, outputs)


def add_machines(pick, resources, outputs, some_text):
    servers = [name for name in ("s", "t") if pick(name, [True, True, False])]
    with_port = pick("port", [None, "s", "t"])
    for name in servers:
        wiring = {}
        if name == with_port:
            resources["port"], wiring = resource("OS::Neutron::Port"), {"networks": [{"port": ref("port")}]}
        elif group := pick(f"{name} group", [None, "g", "h"]):
            resources[group], wiring = resource("OS::Neutron::SecurityGroup"), {"security_groups": [ref(group)]}
        looks = {"image": pick(f"{name} image", IMAGES), "flavor": pick(f"{name} flavor", FLAVORS)}
        resources[name] = server(user_data_format="SOFTWARE_CONFIG", **looks, **wiring)
    if (holder := pick("disk", [None, "s", "t"])) in servers:
        resources["disk"] = resource("OS::Cinder::Volume", size=1)
        resources[pick("mount", ["mount", "mount2"])] = resource(
            "OS::Cinder::VolumeAttachment", volume_id=ref("disk"), instance_uuid=ref(holder)
        )
    if (holder := pick("address", [None, "s", "t"])) in servers:
        port = {"get_attr": [holder, "addresses", "private", 0, "port"]}
        resources["address"] = resource("OS::Neutron::FloatingIP")
        resources[pick("route", ["route", "route2"])] = resource(
            "OS::Neutron::FloatingIPAssociation", floatingip_id=ref("address"), port_id=port
        )
    if servers and (kind := pick("deployment", [None, "", "Group"])) is not None:
        inputs = [{"name": "text", "replace_on_change": pick("pinned", [True, False])}]
        resources["software"] = component(
            dict.fromkeys(("create", "update", "delete"), pick("script", "pq")), inputs=inputs
        )
        where = {"servers": {name: ref(name) for name in servers}} if kind else {"server": ref(servers[0])}
        given = {"config": ref("software"), "input_values": {"text": some_text("input")}}
        resources["deployed"] = resource(f"OS::Heat::SoftwareDeployment{kind}", **where, **given)
        outputs["deployed"] = {"get_attr": ["deployed", "deploy_stdouts" if kind else "deploy_stdout"]}


def random_linking(pick, source, target, kinds):
    read = pick(f"{source} to {target} reads", [None, None, "SOURCE", "TARGET", "v"])
    is_read = read and (read != "v" or "v" in kinds)
    script = python("pass", inputs={"mark": {"get_attribute": [read, "value"]}} if is_read else {})
    return {"establish": script, "unlink": script}


def random_blueprint(pick):
    nodes, script = {"v": node(kind="OS::Heat::Value", properties={"value": pick("v", "pqr")})}, python("pass")
    for name in "abcd":
        if pick(name, [True, True, True, False]):
            kinds = {other: pick(f"{name} to {other}", [None, None, "connected_to", "depends_on"]) for other in nodes}
            kinds[pick(f"{name} in", "abxy")] = "contained_in"
            kinds = {other: kind for other, kind in kinds.items() if kind and other in nodes}
            links = [link(other, kind, **random_linking(pick, name, other, kinds)) for other, kind in kinds.items()]
            mark = [pick(f"{name} mark", "xy")]
            if (read := pick(f"{name} reads", [None, "v", *(each["target"] for each in links)])) in nodes:
                mark.append(
                    {"get_attribute" if kinds.get(read) == "contained_in" else "get_attributes_list": [read, "value"]}
                )
                links += [link(read, establish=script, unlink=script)] * (read == "v" and "v" not in kinds)
            marked = python("pass", inputs={"mark": {"concat": mark}})
            updating = {"update": marked} if pick(f"{name} updates", [True, False]) else {}
            nodes[name] = node(*links, count=pick(f"{name} count", [1, 1, 2]), create=marked, delete=script, **updating)
    if pick("server", [True, False]):
        looks = {"image": pick("image", IMAGES), "flavor": pick("flavor", FLAVORS)}
        nodes["s"] = node(
            kind="OS::Nova::Server", properties=looks, **({"configure": script} if pick("hybrid", [0, 1]) else {})
        )
    return blueprint(nodes)


class World:
    """What the scripts have made, and the failures that they and EC2 meet."""

    def __init__(self, simulation, seed):
        self.simulation, self.dice, self.odds = simulation, random.Random(seed), 0
        self.installed, self.links, self.has_failed = {}, {}, False
        simulation.script, simulation.agent = self._script, self._agent
        simulation.ec2.refuses = lambda tags: self._fails()

    def picture(self):
        records, definition = self.simulation.records, self.simulation.definition
        assert records.keys() == definition.instances.keys()
        assert all(each.state is State.STARTED and not each.replaced for each in records.values())
        scripted = [name for name in records if not definition.node_of(name).builtin]
        assert self.links.keys() == {(name, target) for name in scripted for target in definition.links_of(name)}
        marks = sorted((records[name].node, mark) for name, mark in self.installed.items())
        linked = sorted((*(records[end].node for end in ends), mark) for ends, mark in self.links.items())
        return self.simulation.outputs, self.simulation.ec2.picture(), marks, linked

    def _fails(self, weight=1):
        fails = self.dice.random() < self.odds * weight
        self.has_failed |= fails
        return fails

    def _agent(self, inputs):
        return {"deploy_status_code": 1} if self._fails() else {"deploy_stdout": inputs["text"]}

    def _script(self, job):
        operation, ends = job["operation"].rpartition(".")[2], tuple(each["id"] for each in job["instances"])
        # What was never fully installed is removed whatever its scripts say, so these two never fail.
        # Update scripts are few, and most follows from their failure, so they fail more often.
        if operation not in ("delete", "unlink") and self._fails(3 if operation == "update" else 1):
            return {"ending": "abort"}
        if operation in ("create", "update"):
            self.installed[ends[0]] = job["inputs"]["mark"]
            return {
                "ending": "done",
                "changes": [{"instance": ends[0], "key": "value", "value": job["inputs"]["mark"]}],
            }
        if operation == "delete":
            self.installed.pop(ends[0], None)
        elif operation == "establish":
            self.links[ends] = job["inputs"].get("mark", "")
        elif operation == "unlink":
            self.links.pop(ends, None)
        return {"ending": "done"}


def fresh(template):
    with Simulation() as simulation:
        world = World(simulation, 0)
        simulation.install(template)
        return world.picture()


def shaky_update(world, template, **request):
    simulation, world.odds = world.simulation, world.dice.choice([0, 0.3])
    simulation.start_update(template, **request)
    if world.odds and world.dice.random() < 0.3:
        simulation.proceed(world.dice.randint(0, 50))
        simulation.cancel()
    last, world.odds = simulation.settle(), 0
    return last


def remove(world):
    simulation = world.simulation
    assert simulation.run("uninstall", remove=True).status is Status.SUCCEEDED, simulation.stack.reason
    assert (simulation.leftovers(), world.installed) == ([], {})


def with_names(template, names):
    """The same files, with other names for some resources or nodes."""

    def renamed(value, key=None):
        if isinstance(value, dict):
            has_nodes = key in ("resources", "node_templates")
            return {names.get(name, name) if has_nodes else name: renamed(each, name) for name, each in value.items()}
        if key in ("get_resource", "target") and isinstance(value, str):
            return names.get(value, value)
        if key == "depends_on":
            return [names.get(each, each) for each in ([value] if isinstance(value, str) else value)]
        if isinstance(value, list) and str(key).startswith("get_attr"):
            return [names.get(value[0], value[0]), *value[1:]]
        return [renamed(each) for each in value] if isinstance(value, list) else value

    return renamed(template)
