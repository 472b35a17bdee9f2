from tests.support.runtime import http
from tests.support.templates import HANDLE, hot, server, waiter


def test_a_hot_stack_is_cancelled_rolled_back_stopped_and_retried(runtime, name):
    template = hot({"handle": HANDLE, "server": server(), "waiter": waiter(depends_on=["server"])})
    runtime.create(name, template)
    runtime.reach(name, waiter="CREATE_IN_PROGRESS")
    runtime.cli("cancel", "-s", name)
    http("PUT", runtime.nodes(name, "runtime_properties")["handle"]["endpoint"])
    runtime.cli("retry", "-s", name)
    assert "nothing to retry" in runtime.cli("retry", "-s", name, expect=3).stderr
    for workflow, state in (("stop", "stopped"), ("alt_start", "running"), ("restart", "running")):
        runtime.cli("run", workflow, "-s", name)
        assert [machine["State"]["Name"] for machine in runtime.machines(name)] == [state]
