import json

import pytest

from tests.support.runtime import SHARED, http, until
from tests.support.templates import HANDLE, hot, waiter, waiting_stack


@pytest.mark.skipif(not SHARED.exists(), reason="the product's source documents are not beside this checkout")
def test_the_template_of_the_source_document_validates(runtime, tmp_path):
    text = (SHARED / "sources/signals.txt").read_text().partition("Full example template¶")[2]
    (path := tmp_path / "source.yaml").write_text(text)
    assert runtime.json("validate", path)["nodes"] == 3


def test_refused_signals_count_nothing_and_show_in_the_timeout(runtime, name):
    template = waiting_stack(timeout=1, depends_on=["gate"])
    template["resources"] |= {"gate_handle": HANDLE, "gate": waiter("gate_handle")}
    template["outputs"]["gate"] = {"value": {"get_resource": "gate_handle"}}
    execution = runtime.create(name, template)
    runtime.reach(name, handle="CREATE_COMPLETE", gate_handle="CREATE_COMPLETE")
    urls = runtime.outputs(name)
    assert http("PUT", urls["url"], b" " * 65537).status == 413
    malformed = http("PUT", urls["url"], b"{status: SUCCESS}")
    assert (malformed.status, "not JSON" in malformed.text) == (400, True)
    http("PUT", urls["gate"])
    assert (
        "0 of 1 received (2 refused as malformed, the last because: The body is not JSON"
        in runtime.finish(execution)["reason"]
    )
    assert sum(event["message"].startswith("Signal refused") for event in runtime.events(name)) == 2


def test_other_transports_give_the_url_in_the_signal_attribute(runtime, name):
    handle = {"type": "OS::Heat::WaitConditionHandle", "properties": {"signal_transport": "TEMP_URL_SIGNAL"}}
    execution = runtime.create(
        name, hot({"handle": handle, "waiter": waiter(kind="WaitCondition")}, {"all": {"get_attr": ["handle"]}})
    )
    attributes = until(lambda: (found := runtime.outputs(name)["all"])["signal"] and found)
    assert (attributes["token"], attributes["endpoint"], attributes["curl_cli"]) == (None, None, None)
    http("PUT", json.loads(attributes["signal"])["alarm_url"], {"status": "maybe"})
    assert runtime.finish(execution)["reason"].endswith("Unknown status: maybe")


def test_a_mistyped_key_is_reported_and_a_late_signal_is_not_counted_as_received(runtime, name):
    execution = runtime.create(name, waiting_stack())
    runtime.reach(name, waiter="CREATE_IN_PROGRESS")
    url = runtime.outputs(name)["url"]
    http("PUT", url, {"stauts": "FAILURE"})
    runtime.finish(execution)
    http("PUT", url)
    warnings = [event["message"] for event in runtime.events(name) if event["type"] == "warning"]
    assert warnings == ["The signal's key 'stauts' was ignored. Did you mean 'status'?"]
    assert "1 of 1 received, and 1 too late" in runtime.cli("signals", "-s", name).stdout
