"""Keeps a searchable SQLite index of instances from an SQS subscription alone. It needs only boto3.

python tag_index.py subscribe TOPIC_ARN    # once; prints the queue's URL
python tag_index.py follow QUEUE_URL
python tag_index.py search --tags web,blue --not-tags-any retired
"""

import argparse
import json
import sqlite3

import boto3

SCHEMA = """
CREATE TABLE IF NOT EXISTS instances (uuid PRIMARY KEY, stack, name, state, sequence, is_deleted);
CREATE TABLE IF NOT EXISTS tags (uuid, tag, PRIMARY KEY (uuid, tag));
"""
# How many of the listed tags an instance must have.
FILTERS = {"tags": "= {all}", "tags_any": "> 0", "not_tags": "< {all}", "not_tags_any": "= 0"}


class Index:
    def __init__(self, path: str) -> None:
        self.database = sqlite3.connect(path)
        self.database.executescript(SCHEMA)

    def apply(self, notification: dict) -> None:
        """Each has the whole tag list, so the highest sequence wins, and repeats and disorder do no harm."""
        data = notification["payload"]["nova_object.data"]
        uuid, is_deleted = data["uuid"], notification["event_type"] == "instance.delete.end"
        with self.database:
            known = self.database.execute("SELECT sequence FROM instances WHERE uuid = ?", [uuid]).fetchone()
            if known and known[0] >= data["sequence"]:
                return
            # A deleted instance keeps its row, so that a late message cannot bring it back.
            row = (uuid, data["stack_name"], data["display_name"], data["state"], data["sequence"], is_deleted)
            self.database.execute("REPLACE INTO instances VALUES (?, ?, ?, ?, ?, ?)", row)
            self.database.execute("DELETE FROM tags WHERE uuid = ?", [uuid])
            self.database.executemany("INSERT INTO tags VALUES (?, ?)", [(uuid, tag) for tag in data["tags"]])

    def search(self, **filters: str | None) -> list[tuple]:
        conditions, values = ["NOT is_deleted"], []
        for name, listed in filters.items():
            if tags := {tag for tag in (listed or "").split(",") if tag}:
                marks = ",".join("?" * len(tags))
                held = f"SELECT count(*) FROM tags WHERE tags.uuid = instances.uuid AND tag IN ({marks})"
                conditions.append(f"({held}) {FILTERS[name].format(all=len(tags))}")
                values += tags
        query = f"SELECT uuid, stack, name, state FROM instances WHERE {' AND '.join(conditions)} ORDER BY uuid"
        return self.database.execute(query, values).fetchall()


def subscribe(sns, sqs, topic_arn: str) -> str:
    url = sqs.create_queue(QueueName="tag-index.fifo", Attributes={"FifoQueue": "true"})["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    allowed = {
        "Effect": "Allow",
        "Principal": {"Service": "sns.amazonaws.com"},
        "Action": "sqs:SendMessage",
        "Resource": arn,
        "Condition": {"ArnEquals": {"aws:SourceArn": topic_arn}},
    }
    sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": json.dumps({"Statement": [allowed]})})
    only_instances = json.dumps({"event_type": [{"prefix": "instance."}]})
    settings = {"RawMessageDelivery": "true", "FilterPolicy": only_instances}
    sns.subscribe(TopicArn=topic_arn, Protocol="sqs", Endpoint=arn, Attributes=settings)
    return url


def take_batch(sqs, url: str, apply, patience: int = 20) -> int:
    """A message is deleted only once it is applied."""
    messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=patience).get("Messages", [])
    for message in messages:
        apply(json.loads(message["Body"]))
    if receipts := [{"Id": str(n), "ReceiptHandle": message["ReceiptHandle"]} for n, message in enumerate(messages)]:
        sqs.delete_message_batch(QueueUrl=url, Entries=receipts)
    return len(messages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--database", default="tags.sqlite")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("subscribe").add_argument("topic_arn")
    commands.add_parser("follow").add_argument("queue_url")
    search = commands.add_parser("search")
    for name in FILTERS:
        search.add_argument(f"--{name.replace('_', '-')}", metavar="A,B")
    options = parser.parse_args()
    if options.command == "subscribe":
        print(subscribe(boto3.client("sns"), boto3.client("sqs"), options.topic_arn))
    elif options.command == "search":
        for row in Index(options.database).search(**{name: getattr(options, name) for name in FILTERS}):
            print(*row)
    else:
        sqs, index = boto3.client("sqs"), Index(options.database)
        while True:
            take_batch(sqs, options.queue_url, index.apply)


if __name__ == "__main__":
    main()
