"""CloudWatch's alarms."""

from collections.abc import Mapping
from typing import Any

from stackstep.aws.ec2 import call, call_unless


def put_alarm(name: str, settings: Mapping[str, Any]) -> None:
    """Create an alarm, or change it. One that exists keeps its state."""
    call("put_metric_alarm", service="cloudwatch", AlarmName=name, **settings)


def has_alarm(name: str) -> bool:
    return bool(call("describe_alarms", service="cloudwatch", AlarmNames=[name])["MetricAlarms"])


def delete_alarm(name: str) -> None:
    call_unless("delete_alarms", "ResourceNotFound", service="cloudwatch", AlarmNames=[name])
