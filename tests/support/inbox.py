"""A subscriber to one stack's notifications."""

import json
import runpy
from types import SimpleNamespace

from tests.support.runtime import ROOT, until

example = SimpleNamespace(**runpy.run_path(ROOT / "examples/tag-index/tag_index.py"))


class Inbox:
    def __init__(self, runtime, name, source="topic", **filters):
        self.sqs, self.received = runtime.aws("sqs"), []
        outputs, is_fifo = runtime.status["outputs"], source == "topic"
        queue = f"{source}.fifo" if is_fifo else source
        self.url = self.sqs.create_queue(QueueName=name + queue, Attributes={"FifoQueue": "true"} if is_fifo else {})[
            "QueueUrl"
        ]
        arn = f"arn:aws:sqs:us-east-1:123456789012:{name}{queue}"
        if is_fifo:
            settings = {"RawMessageDelivery": "true", "FilterPolicy": json.dumps({"stack": [name], **filters})}
            runtime.aws("sns").subscribe(
                TopicArn=outputs["NotificationTopicArn"], Protocol="sqs", Endpoint=arn, Attributes=settings
            )
        else:
            events, bus = runtime.aws("events"), outputs["EventBusName"]
            events.put_rule(Name=name, EventBusName=bus, EventPattern=json.dumps({"source": ["stackstep"]}))
            events.put_targets(Rule=name, EventBusName=bus, Targets=[{"Id": "queue", "Arn": arn}])

    def until(self, is_last):
        def has_come():
            example.take_batch(self.sqs, self.url, lambda body: self.received.append(body.get("detail", body)), 1)
            return any(map(is_last, self.received))

        until(has_come, "the last notification")
        return self.received


def data(notification):
    return notification["payload"]["nova_object.data"]
