"""Autoscaling templates, and what CloudWatch and callers do to them in a simulation."""

from datetime import UTC, datetime

from tests.support.templates import hot, ref, resource, server


def group(member=None, **properties):
    member = member or server(metadata={"metering.server_group": {"get_param": "OS::stack_id"}})
    return resource("OS::Heat::AutoScalingGroup", **{"resource": member, "min_size": 1, "max_size": 4} | properties)


def policy(amount, kind="change_in_capacity", target=None, **properties):
    properties |= {"auto_scaling_group_id": target or ref("web"), "adjustment_type": kind}
    return resource("OS::Heat::ScalingPolicy", scaling_adjustment=amount, **properties)


def alarm(action, **properties):
    settings = {
        "metric": "cpu_util",
        "threshold": 70,
        "comparison_operator": "gt",
        "granularity": 300,
        "resource_type": "instance",
        "query": {"=": {"server_group": {"get_param": "OS::stack_id"}}},
        "alarm_actions": [{"list_join": ["", ["trust+", {"get_attr": [action, "signal_url"]}]]}],
    }
    return resource("OS::Aodh::GnocchiAggregationByResourcesAlarm", **settings | properties)


def scaling_stack(web=None, cooldown=None, **more):
    resources = {"web": web or group(), "up": policy(1, cooldown=cooldown), "down": policy(-1, cooldown=cooldown)}
    return hot(resources | more, {"size": {"get_attr": ["web", "current_size"]}})


def url_of(simulation, name):
    [record] = [each for each in simulation.records.values() if each.node == name]
    return record.attributes["alarm_url"]


def call(simulation, name, times=1):
    for _ in range(times):
        simulation.request(url_of(simulation, name), {})


def alarm_event(simulation, name, state, at=None):
    [record] = [each for each in simulation.records.values() if each.node == name]
    moment = datetime.fromtimestamp(at or simulation.now, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")[:-3] + "+0000"
    detail = {"alarmName": record.physical_id, "state": {"value": state, "reason": "a test", "timestamp": moment}}
    return {"source": "aws.cloudwatch", "detail": detail}


def members(simulation):
    return list(simulation.definition.scales["web"].copies[0])


def scales(simulation):
    return [run for run in simulation.cloud.store.stacks.runs(simulation.stack) if run.request.workflow == "scale"]
