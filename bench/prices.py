"""What the runtime's meter counted, at AWS's list prices in us-east-1, without the free tier."""

import fnmatch
from collections.abc import Mapping

PER_MILLION = {
    "State transitions": ("transitions *", 25.0),
    "Lambda invocations": ("invocations *", 0.20),
    "Lambda GB-seconds": ("gb-seconds *", 16.6667),
    "API Gateway requests": ("api-requests", 3.50),
    "DynamoDB write units": ("write-units", 0.625),
    "DynamoDB read units": ("read-units", 0.125),
    "S3 writes and listings": ("calls * s3:[PL]*", 5.00),
    "S3 reads": ("calls * s3:Get*", 0.40),
    "SNS messages": ("messages sns", 0.30),
    "EventBridge events": ("messages events", 1.00),
}


def bill(usage: Mapping[str, float]) -> dict[str, tuple[float, float]]:
    """Each item's amount, and its price in dollars."""
    lines = {}
    for item, (pattern, price) in PER_MILLION.items():
        amount = sum(usage[key] for key in fnmatch.filter(usage, pattern))
        lines[item] = (amount, amount * price / 1e6)
    return lines
