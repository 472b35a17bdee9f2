"""EventBridge's default bus: the template's rules, fed with the events of Step Functions and CloudWatch."""

from collections.abc import Mapping
from typing import Any

from stackstep_local.functions import Functions
from stackstep_local.template import Template


class Rules:
    def __init__(self, template: Template, functions: Functions) -> None:
        self._rules = list(template.resources("AWS::Events::Rule").values())
        self._functions = functions

    def on_execution_end(self, detail: dict[str, Any]) -> None:
        self._send({"source": "aws.states", "detail-type": "Step Functions Execution Status Change", "detail": detail})

    def on_alarm_change(self, detail: dict[str, Any]) -> None:
        self._send({"source": "aws.cloudwatch", "detail-type": "CloudWatch Alarm State Change", "detail": detail})

    def _send(self, event: dict[str, Any]) -> None:
        for rule in self._rules:
            for target in rule["Targets"] if matches(rule["EventPattern"], event) else ():
                self._functions[target["Arn"]].invoke_later(event)


def matches(pattern: Mapping[str, Any], event: Any) -> bool:
    """Whether an event meets one of the listed demands at every path of a pattern."""
    return isinstance(event, dict) and all(
        matches(wanted, event.get(key)) if isinstance(wanted, dict) else any(_meets(event.get(key), w) for w in wanted)
        for key, wanted in pattern.items()
    )


def _meets(value: Any, demand: Any) -> bool:
    match demand:
        case {"exists": should}:
            return bool((value is not None) == should)
        case {"prefix": prefix}:
            return isinstance(value, str) and value.startswith(prefix)
    return bool(value == demand)
