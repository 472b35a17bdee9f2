"""The table's client skips the SDK's serialiser and parser. It must send and return what the SDK would."""

import io
import json
import zlib
from types import SimpleNamespace

import boto3
import pytest
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.exceptions import ClientError

from stackstep.aws.clients import pass_json_through

KEY = {"pk": {"S": "stack#é"}, "sk": {"S": 'a"\n\U0001f600'}}
ITEM = KEY | {"format": {"N": "3"}, "tags": {"SS": ["a", "b"]}, "tally": {"NS": ["1"]}}
PUT = {"TableName": "state", "Item": ITEM, "ConditionExpression": "attribute_not_exists(pk)"}
WRITES = {"state": [{"PutRequest": {"Item": ITEM}}, {"DeleteRequest": {"Key": KEY}}]}
CALLS = [
    ("get_item", {"TableName": "state", "Key": KEY, "ConsistentRead": True}, {"Item": ITEM}),
    ("put_item", PUT, {}),
    ("delete_item", {"TableName": "state", "Key": KEY}, {}),
    ("update_item", {"TableName": "state", "Key": KEY, "UpdateExpression": "ADD tally :v"}, {"Attributes": ITEM}),
    ("query", {"TableName": "state", "Limit": 5}, {"Items": [ITEM], "Count": 1, "LastEvaluatedKey": KEY}),
    ("batch_get_item", {"RequestItems": {"state": {"Keys": [KEY]}}}, {"Responses": {"state": [ITEM]}}),
    ("batch_write_item", {"RequestItems": WRITES}, {"UnprocessedItems": WRITES}),
    ("transact_write_items", {"TransactItems": [{"Put": PUT}], "ClientRequestToken": "token"}, {}),
]


@pytest.fixture(scope="module")
def session():
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "aws_account_id": "123456789012"}
    return boto3.Session(region_name="eu-west-1", **keys)


def answering(session, replies, *, is_quick=True):
    """A client, and the requests that it has sent. A reply is a status, a body, and the bytes that arrive."""
    config = Config(retries={"mode": "standard"}, parameter_validation=False, ignore_configured_endpoint_urls=True)
    client, sent = session.client("dynamodb", config=config), []

    def send(request, **others):
        sent.append((request.url, request.headers["X-Amz-Target"], json.loads(request.body)))
        status, document, length = replies[len(sent) - 1]
        body = json.dumps(document).encode()
        headers = {"x-amz-crc32": str(zlib.crc32(body))}
        return AWSResponse(request.url, status, headers, SimpleNamespace(stream=lambda: io.BytesIO(body[:length])))

    client.meta.events.register("before-send", send)
    if is_quick:
        pass_json_through(client)
    return client, sent


@pytest.mark.parametrize(("operation", "asked", "reply"), CALLS, ids=[call[0] for call in CALLS])
def test_a_call_sends_and_returns_what_the_sdk_would(session, operation, asked, reply):
    (ours, our_requests), (plain, requests) = (
        answering(session, [(200, reply, None)], is_quick=each) for each in (True, False)
    )
    before = json.dumps(asked)
    assert getattr(ours, operation)(**asked) == getattr(plain, operation)(**asked)
    assert our_requests == requests
    assert json.dumps(asked) == before


def test_a_transaction_whose_reply_is_cut_short_is_sent_again_with_its_token(session, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    client, sent = answering(session, [(200, {"ConsumedCapacity": []}, 5), (200, {}, None)])
    client.transact_write_items(TransactItems=[{"Put": PUT}])
    first, second = sent
    assert first == second
    assert first[2]["ClientRequestToken"]


def test_a_refusal_keeps_its_reasons(session):
    reasons = [{"Code": "ConditionalCheckFailed"}]
    client, _ = answering(
        session, [(400, {"__type": "TransactionCanceledException", "CancellationReasons": reasons}, None)]
    )
    with pytest.raises(ClientError, match="TransactionCanceledException") as raised:
        client.transact_write_items(TransactItems=[{"Put": PUT}])
    assert raised.value.response["CancellationReasons"] == reasons
