import random

import boto3
import pytest
from moto import mock_aws

from stackstep.aws import clients
from stackstep.model.errors import TooLarge
from stackstep.model.jobs import PropertyChange
from stackstep.model.records import Event, Record
from stackstep.store.hosts import Host
from stackstep.store.table import Key, NewerFormat, Table
from tests.support.fake_aws import error
from tests.support.simulation import Simulation
from tests.support.templates import hot


class Counter(Record):
    count: int = 0


@pytest.fixture
def on_dynamodb():
    """The simulation on moto's DynamoDB, which parses the conditions that the fake only recognizes."""
    with mock_aws(config={"core": {"reset_boto3_session": False}}):
        simulation = Simulation()
        simulation.table = boto3.client("dynamodb")
        keys = (("pk", "HASH"), ("sk", "RANGE"))
        simulation.table.create_table(
            TableName="table",
            BillingMode="PAY_PER_REQUEST",
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name, _ in keys],
            KeySchema=[{"AttributeName": name, "KeyType": kind} for name, kind in keys],
        )
        with simulation:
            yield simulation


def line(message):
    return [Event(time=0, type="log", message=message)]


def test_a_follower_misses_no_line_from_a_slow_writer(on_dynamodb):
    on_dynamodb.create(hot())
    on_dynamodb.start("install")
    log, stack = on_dynamodb.cloud.store.events, on_dynamodb.stack
    slow = log.reserve(stack.id)
    log.append(stack, line("quick"))
    seen = list(log.read(stack))
    log.fill(stack, slow, line("slow"))
    seen += log.read(stack, seen[-1].id)
    assert [event.message for event in seen[1:]] == ["quick", "slow"]
    assert seen == list(log.read(stack))


def test_a_follower_can_resume_inside_a_batch(on_dynamodb):
    on_dynamodb.create(hot())
    on_dynamodb.start("install")
    on_dynamodb.cloud.store.events.append(on_dynamodb.stack, [event for n in range(1500) for event in line(str(n))])
    everything = list(on_dynamodb.cloud.store.events.read(on_dynamodb.stack))
    assert list(on_dynamodb.cloud.store.events.read(on_dynamodb.stack, everything[700].id)) == everything[701:]


@pytest.mark.parametrize("size", [1, 100, 101, 250])
def test_a_gate_opens_at_the_last_arrival_however_often_others_repeat(on_dynamodb, size):
    *early, last = random.Random(size).sample(range(size), size)
    batches = [early[start : start + 30] for start in range(0, len(early), 20)]
    assert not any(on_dynamodb.cloud.store.gates.arrive("stack", "gate", set(batch), size) for batch in batches)
    assert on_dynamodb.cloud.store.gates.arrive("stack", "gate", [last], size)


@pytest.mark.parametrize("seed", range(10))
def test_properties_that_are_read_side_by_side_are_whole(on_dynamodb, seed):
    chance, properties = random.Random(seed), on_dynamodb.cloud.store.properties
    names = ["a", "a-1", "a.1", "a0", "a_1", "a_10", "b", "é", "\U0001f600"]
    keys = ["", "/", "0", "é", *map(str, range(10, 70))]
    for name in names:
        changes = [PropertyChange(name, key, None, key) for key in chance.sample(keys, chance.choice([0, 1, 4, 64]))]
        Table("table").put_many((write.key, write.record) for write in properties.writes_for("s", changes))
    wanted = chance.sample(names, 5)
    found = {name: list(entries) for name, entries in properties.side_by_side("s", wanted).items()}
    assert found == {name: list(properties.of("s", name, None)) for name in found}
    assert min(wanted, key=lambda name: f"{name}/") in found


def test_a_stale_copy_is_not_saved_but_a_change_is_applied_to_the_latest(on_dynamodb):
    table, key = Table("table"), Key("p", "s")
    assert table.save(key, Counter())
    stale, fresh = table.get(key, Counter), table.get(key, Counter)
    fresh.count = 5
    assert table.save(key, fresh)
    assert not table.save(key, stale)

    def add_one(counter):
        counter.count += 1
        return True

    assert table.mutate(key, Counter, add_one, known=stale).count == 6


def test_a_write_that_the_sdk_sends_twice_succeeds(on_dynamodb, monkeypatch):
    client = clients.client("dynamodb")
    put_item = client.put_item
    monkeypatch.setattr(client, "put_item", lambda **request: (put_item(**request), put_item(**request)))
    assert Table("table").save(Key("p", "s"), Counter())


def test_data_from_a_newer_release_is_refused(on_dynamodb):
    item = {"pk": {"S": "p"}, "sk": {"S": "s"}, "format": {"N": "99"}, "doc": {"S": "{}"}}
    on_dynamodb.table.put_item(TableName="table", Item=item)
    with pytest.raises(NewerFormat):
        Table("table").get(Key("p", "s"), Counter)


def test_a_batch_that_meets_a_transaction_is_sent_again(simulation, monkeypatch):
    def meet_one_first(**request):
        monkeypatch.undo()
        raise error("TransactionConflictException")

    monkeypatch.setattr(simulation.table, "batch_write_item", meet_one_first)
    table, keys = Table("table"), [Key("counters", name) for name in "ab"]
    table.put_many((key, Counter(count=1)) for key in keys)
    assert [table.get(key, Counter).count for key in keys] == [1, 1]


def test_records_that_are_too_large_for_one_transaction_are_saved_apart(simulation):
    simulation.install(hot({f"v{n}": {"type": "OS::Heat::None"} for n in range(20)}))
    store, records = simulation.cloud.store.instances, list(simulation.records.values())
    for record in records:
        record.reason = "x" * 300_000
    assert not store.save_together(simulation.stack_id, records)
    assert all(store.save_together(simulation.stack_id, [record]) for record in records)
    records[0].reason *= 2
    with pytest.raises(TooLarge, match="400 KB"):
        store.save_together(simulation.stack_id, records[:1])


def test_a_late_put_from_before_the_launch_does_not_lose_the_hosts_machine():
    with Simulation() as simulation:
        hosts = simulation.cloud.store.hosts
        for machine in ("", "i-1", ""):
            hosts.put(Host("h", "stack", "web", 0, machine))
        assert hosts.find("i-1").machine == "i-1"
        hosts.remove("h")
        assert simulation.leftovers() == []


def test_a_warm_function_keeps_what_it_has_loaded_until_that_is_much(monkeypatch):
    monkeypatch.setattr("stackstep.store.bucket._KEPT_BYTES", 1000)
    with Simulation() as simulation:
        bucket = simulation.cloud.store.bucket
        small, large = (bucket.put_value("s", ["x" * size]) for size in (10, 1000))
        kept = bucket.load(small, list)
        bucket.trim()
        bucket.load(large, list)
        assert bucket.load(small, list) is kept
        bucket.trim()
        assert bucket.load(small, list) == kept
        assert bucket.load(small, list) is not kept
