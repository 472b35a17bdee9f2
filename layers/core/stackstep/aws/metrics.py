"""The metrics that the template's alarms watch. Each is a log line that CloudWatch reads, so it needs no call."""

from typing import Literal


def count(metric: Literal["FailedWorkflows", "LostWork"], deployment: str, stack_id: str, execution: str) -> None:
    from aws_lambda_powertools.metrics import MetricUnit, single_metric  # rare, and slow to import

    with single_metric(metric, MetricUnit.Count, 1, namespace="Stackstep") as line:
        line.add_dimension("deployment", deployment)
        line.add_metadata("stack", stack_id)
        line.add_metadata("execution", execution)
