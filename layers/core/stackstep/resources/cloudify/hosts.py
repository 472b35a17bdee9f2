"""Machines that Stackstep did not launch. Their owner starts the agent on them."""

import shlex

from stackstep.model.instance import Callback
from stackstep.model.lifecycle import APPLY, AWAIT_AGENT, CREATE, DELETE, DISMISS_AGENT, RESUME, SUSPEND
from stackstep.model.schema import Property, TypeSchema
from stackstep.resources import agents
from stackstep.resources.base import Context, Done, Outcome, ResourceType


def _create_deployed(context: Context) -> Done:
    context.instance.physical_id = str(context.incarnation)
    return Done({"name": context.properties["name"] or context.physical_name} | agents.open_host(context))


def _await_own_agent(context: Context) -> Outcome:
    if not context.instance.progress.waiting:
        context.instance.physical_id = str(context.incarnation)
        agents.open_host(context)
        context.save()  # so that the command works by the time that it is announced
        if isinstance(outcome := agents.await_agent(context), Callback):
            _announce_wait(context)
        return outcome
    return agents.await_agent(context)


def _announce_wait(context: Context) -> None:
    config = context.evaluate(context.node.properties.get("agent_config"))
    if isinstance(config, dict) and config.get("install_method") == "init_script":
        context.emit("progress", "Waiting for the agent that the machine's user data starts")
        return
    hint = f"stackstep agent-command -s {context.stack.name} {shlex.quote(context.instance.id)}"
    context.emit("agent_wanted", f"Waiting for an agent. For the line that starts it: {hint}")


DEPLOYED_SERVER = ResourceType(
    TypeSchema(
        "OS::Heat::DeployedServer",
        "A machine of your own, which deployments can be sent to.",
        properties={
            "name": Property("string", "Its name.", updatable=True),
            "software_config_transport": agents.TRANSPORT,
            "metadata": Property("map", ignored="the machine is not ours to tag."),
            "deployment_swift_data": Property("any", ignored="there is no Swift here."),
        },
        attributes={"name": "Its name."} | agents.COLLECTOR_ATTRIBUTE,
    ),
    immediate={
        CREATE: _create_deployed,
        APPLY: lambda context: Done(context.attributes | {"name": context.properties["name"] or context.physical_name}),
        SUSPEND: lambda context: agents.mark_suspended(context, True),
        RESUME: lambda context: agents.mark_suspended(context, False),
        DELETE: agents.close_host,
    },
    release=agents.close_host,
)


OWN_HOST = ResourceType(
    TypeSchema(
        "stackstep.nodes.Host",
        "A machine of your own, whose agent the install waits for. A plain Compute that wants an agent is one.",
        properties={},
        attributes={},
        is_host=True,
    ),
    immediate={DISMISS_AGENT: agents.close_host},
    lasting={AWAIT_AGENT: _await_own_agent},
    interrupt=lambda context: "no agent has polled",
)

TYPES = (DEPLOYED_SERVER, OWN_HOST)
