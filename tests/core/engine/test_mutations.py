"""The fault suite can fail: with one safeguard taken out, some schedule catches that."""

import pytest

from stackstep.aws import ec2
from stackstep.engine.handlers import instance_machine
from stackstep.model.instance import Callback, Progress
from tests.core.engine import test_faults


def without_the_fence(monkeypatch):
    monkeypatch.setattr(Progress, "fence", property(lambda progress: ()))


def without_the_second_look(monkeypatch):
    def only_listen(phase, record):
        return has_news(phase, record) and not isinstance(record.progress.waiting, Callback)

    has_news = instance_machine._has_news
    monkeypatch.setattr(instance_machine, "_has_news", only_listen)


def without_the_client_token(monkeypatch):
    def call_without(operation, service, request):
        return call(operation, service, {name: value for name, value in request.items() if name != "ClientToken"})

    call = ec2._call
    monkeypatch.setattr(ec2, "_call", call_without)


@pytest.mark.parametrize(
    ("mutate", "schedule"),
    [
        (without_the_fence, test_faults.test_nothing_is_lost),
        (without_the_second_look, test_faults.test_no_order_of_signals_and_reports_needs_a_timer),
        (without_the_client_token, test_faults.test_a_scale_and_a_heal_end_as_they_do_without_faults),
    ],
    ids=lambda function: function.__name__[:30],
)
def test_a_missing_safeguard_is_caught(monkeypatch, mutate, schedule):
    def fails(seed):
        try:
            schedule(seed)
        except AssertionError as error:
            print(f"Schedule {seed} caught it: {error}")
            return True
        return False

    mutate(monkeypatch)
    seed = next(filter(fails, range(200)))
    monkeypatch.undo()
    schedule(seed)
