"""Where moto forgives and AWS does not. Each of these fails on moto as it comes."""

import json
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.exceptions import ClientError

from tests.support.runtime import until

ROLE = "arn:aws:iam::123456789012:role/any"


def code_of(call, **request):
    with pytest.raises(ClientError) as caught:
        call(**request)
    return caught.value.response["Error"]["Code"]


@pytest.fixture
def table(runtime, name):
    client, table = runtime.aws("dynamodb"), runtime.status["outputs"]["TableName"]
    return client, lambda sort: {"TableName": table, "Key": {"pk": {"S": name}, "sk": {"S": sort}}}


ADD = {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": {"N": "1"}}}


def test_updates_are_atomic(table):
    client, at = table
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda _: client.update_item(**at("a"), **ADD), range(300)))
    assert client.get_item(**at("a"))["Item"]["n"] == {"N": "300"}


@pytest.mark.parametrize("values", [[{"N": "1"}, {"N": "41"}, {"N": "-0.5"}], [{"NS": ["1", "2"]}, {"NS": ["2", "3"]}]])
def test_the_quick_way_to_add_gives_what_motos_own_does(table, values):
    client, at = table

    def add(sort, value, **more):
        update = {"UpdateExpression": "ADD n :v SET m = :w", "ExpressionAttributeValues": {":v": value, ":w": value}}
        item = client.update_item(**at(sort), **update, ReturnValues="ALL_NEW", **more)["Attributes"]
        assert client.get_item(**at(sort))["Item"] == item
        return item["m"], item["n"].get("N"), sorted(item["n"].get("NS", ()))

    for value in values:
        assert add("quick", value) == add("usual", value, ReturnConsumedCapacity="NONE")
    reserved = ADD | {"UpdateExpression": "ADD count :one", "ReturnValues": "ALL_NEW"}
    assert code_of(client.update_item, **at("quick"), **reserved) == "ValidationException"


def test_an_item_of_every_type_is_whole_after_an_add_and_a_cancelled_transaction(table):
    client, at = table
    values = {"s": {"S": "é"}, "b": {"B": b"\xff"}, "set": {"SS": ["a"]}, "yes": {"BOOL": True}, "no": {"NULL": True}}
    item = at("a")["Key"] | values | {"nested": {"M": values | {"list": {"L": list(values.values())}}}}
    name = at("a")["TableName"]
    client.put_item(TableName=name, Item=item)
    added = client.update_item(**at("a"), **ADD, ReturnValues="ALL_NEW")["Attributes"]
    writes = [{"Delete": at("a")}, {"ConditionCheck": at("b") | {"ConditionExpression": "attribute_exists(pk)"}}]
    assert code_of(client.transact_write_items, TransactItems=writes) == "TransactionCanceledException"
    assert client.get_item(**at("a"))["Item"] == added == item | {"n": {"N": "1"}}


@pytest.mark.parametrize(("first", "last", "limit"), [("b", "d", 9), ("b", "d", 2), ("b0", "z", 9), ("x", "z", 9)])
def test_the_quick_way_to_a_range_gives_what_motos_own_does(table, first, last, limit):
    client, at = table
    for sort in "abcde":
        client.update_item(**at(sort), **ADD)
    query = {
        "TableName": at("")["TableName"],
        "KeyConditionExpression": "pk = :pk AND sk BETWEEN :first AND :last",
        "ExpressionAttributeValues": {":pk": at("")["Key"]["pk"], ":first": {"S": first}, ":last": {"S": last}},
        "Limit": limit,
    }
    quick, usual = client.query(**query), client.query(**query, FilterExpression="attribute_exists(n)")
    assert (quick["Items"], quick.get("LastEvaluatedKey")) == (usual["Items"], usual.get("LastEvaluatedKey"))


def test_a_condition_that_was_seen_before_is_held_to_its_new_values(table):
    client, at = table
    put = {"TableName": at("a")["TableName"], "Item": at("a")["Key"] | {"v": {"S": "1"}}}
    client.put_item(**put)

    def expecting(value, **names):
        given = {"ExpressionAttributeNames": {"#v": "v"} | names, "ExpressionAttributeValues": {":v": value}}
        return put | given | {"ConditionExpression": "#v = :v"}

    for _ in range(2):
        client.put_item(**expecting({"S": "1"}))
        for other in ({"S": "2"}, {"B": b"1"}):
            assert code_of(client.put_item, **expecting(other)) == "ConditionalCheckFailedException"
        assert code_of(client.put_item, **expecting({"S": "1"}, **{"#unused": "x"})) == "ValidationException"


def test_a_cancelled_transaction_leaves_nothing(table):
    client, at = table
    client.update_item(**at("old"), **ADD)
    actions = [
        {"Update": at("old") | ADD},
        {"Update": at("new") | ADD},
        {"ConditionCheck": at("x") | {"ConditionExpression": "attribute_exists(pk)"}},
    ]
    assert code_of(client.transact_write_items, TransactItems=actions) == "TransactionCanceledException"
    assert client.get_item(**at("old"))["Item"]["n"] == {"N": "1"}
    assert "Item" not in client.get_item(**at("new"))


def test_overlapping_transactions_cancel_each_other(table):
    client, at = table

    def reason(_):
        try:
            client.transact_write_items(TransactItems=[{"Update": at("shared") | ADD}])
        except ClientError as error:
            return error.response["CancellationReasons"][0]["Code"]

    with ThreadPoolExecutor(10) as pool:
        until(lambda: "TransactionConflict" in list(pool.map(reason, range(20))))


def test_an_item_over_400_kb_is_refused(table):
    client, at = table
    item = at("big")["Key"] | {"doc": {"S": "x" * 410_000}}
    assert code_of(client.put_item, TableName=at("big")["TableName"], Item=item) == "ValidationException"


def test_client_tokens_and_the_user_data_limit(runtime, name):
    run = runtime.aws("ec2").run_instances
    launch = {"ImageId": "ami-0123456789abcdef0", "MinCount": 1, "MaxCount": 1, "ClientToken": name}
    assert run(**launch)["Instances"][0]["InstanceId"] == run(**launch)["Instances"][0]["InstanceId"]
    assert code_of(run, **launch, InstanceType="t3.large") == "IdempotentParameterMismatch"
    assert code_of(run, **launch | {"ClientToken": "other"}, UserData="x" * 16385) == "InvalidParameterValue"


def test_limits_on_executions(runtime):
    start = runtime.aws("stepfunctions").start_execution
    machine = runtime.status["outputs"]["WorkflowStateMachineArn"]
    assert code_of(start, stateMachineArn=machine, input=json.dumps("x" * 262144)) == "ValidationException"
    assert code_of(start, stateMachineArn=machine, name="a/b") == "InvalidName"


def run_machine(runtime, name, states):
    client = runtime.aws("stepfunctions")
    definition = json.dumps({"StartAt": "A", "States": states})
    machine = client.create_state_machine(name=name, definition=definition, roleArn=ROLE)["stateMachineArn"]
    return client, client.start_execution(stateMachineArn=machine)["executionArn"]


def test_a_wait_that_is_retried_gets_a_new_token(runtime, name):
    ticket = {"stack": "none", "instance": "none", "epoch": 1, "attempt": 1}  # so the engine answers at once
    payload = {"action": "park", "ticket": ticket, "token.$": "$$.Task.Token"}
    wait = {
        "Type": "Task",
        "Resource": "arn:aws:states:::lambda:invoke.waitForTaskToken",
        "Parameters": {"FunctionName": "stackstep-enginefunction", "Payload": payload},
        "Retry": [{"ErrorEquals": ["Lambda.TooManyRequestsException"], "MaxAttempts": 8}],
        "End": True,
    }
    runtime.inject(concurrency=0)
    try:
        client, arn = run_machine(runtime, name, {"A": wait})
        until(lambda: "TaskFailed" in str(client.get_execution_history(executionArn=arn)["events"]))
    finally:
        runtime.inject()
    assert runtime.console_result(arn)["status"] == "SUCCEEDED"


def test_a_history_ends_at_25000_events(runtime, name):
    _, arn = run_machine(runtime, name, {"A": {"Type": "Pass", "Next": "A"}})
    assert "maximum number of history events" in runtime.console_result(arn)["cause"]


def test_a_token_works_once_and_a_stopped_wait_ends(runtime, name):
    payload = {"path": "/v1/stacks", "resource": "/v1/{proxy+}", "httpMethod": "GET", "token.$": "$$.Task.Token"}
    wait = {
        "Type": "Task",
        "Resource": "arn:aws:states:::lambda:invoke.waitForTaskToken",
        "Parameters": {
            "FunctionName": "stackstep-signalsfunction",
            "Payload": payload | {"pathParameters": {"proxy": ""}},
        },
    }
    client, arn = run_machine(runtime, name, {"A": wait | {"Next": "B"}, "B": wait | {"End": True}})

    def tokens():
        events = client.get_execution_history(executionArn=arn)["events"]
        scheduled = [event["taskScheduledEventDetails"] for event in events if event["type"] == "TaskScheduled"]
        return [json.loads(details["parameters"])["Payload"]["token"] for details in scheduled]

    [first] = until(tokens)
    client.send_task_success(taskToken=first, output="{}")
    assert code_of(client.send_task_success, taskToken=first, output="{}") == "TaskTimedOut"
    [second] = until(lambda: tokens()[1:])
    client.stop_execution(executionArn=arn)
    assert client.describe_execution(executionArn=arn)["status"] == "ABORTED"
    assert code_of(client.send_task_success, taskToken=second, output="{}") == "TaskTimedOut"


def test_a_function_is_held_to_its_role(shared_runtime):
    keys = shared_runtime.home.settings().aws_environment("arn:aws:iam::123456789012:role/stackstep-signalsrole")
    session = boto3.Session(keys["AWS_ACCESS_KEY_ID"], keys["AWS_SECRET_ACCESS_KEY"])
    assert (
        code_of(session.client("ec2", endpoint_url=keys["AWS_ENDPOINT_URL"]).describe_instances)
        == "UnauthorizedOperation"
    )
    assert "ec2:DescribeInstances" in shared_runtime.new_faults()[-1]


def test_a_queue_still_counts_its_messages_when_asked(runtime, name):
    sqs = runtime.aws("sqs")
    url = sqs.create_queue(QueueName=name)["QueueUrl"]
    sqs.send_message(QueueUrl=url, MessageBody="one")
    assert (
        sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]["ApproximateNumberOfMessages"]
        == "1"
    )


@pytest.mark.parametrize("body", [b"", bytes(range(256))])
def test_the_quick_way_to_an_object_gives_what_motos_own_does(runtime, name, body):
    s3, bucket = runtime.aws("s3"), runtime.status["outputs"]["BucketName"]
    quick, usual = ({"Bucket": bucket, "Key": f"uploads/{name}/{way} é+%41"} for way in ("quick", "usual"))
    etag = s3.put_object(**usual, Body=body, StorageClass="STANDARD")["ETag"]
    assert s3.put_object(**quick, Body=body)["ETag"] == etag
    for place in (quick, usual):
        for reply in (s3.get_object(**place), s3.get_object(**place, IfMatch=etag)):
            assert (reply["Body"].read(), reply["ContentLength"], reply["ETag"]) == (body, len(body), etag)
        s3.delete_object(**place)
        assert code_of(s3.get_object, **place) == "NoSuchKey"
