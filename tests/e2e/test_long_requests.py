"""What takes too long for one request goes on in the background, and the CLI sees it through."""

from tests.support.templates import hot, resource, server


def test_a_slow_create_is_served_in_the_background(own_runtime, write):
    runtime = own_runtime
    runtime.start("idle")
    runtime.inject(("ec2:DescribeVpcBlockPublicAccessOptions", "delay", 1))  # only the plan asks for it
    runtime.cli("up", write(hot({"web": server()})), "-s", "shop")
    assert [(each["workflow"], each["status"]) for each in runtime.json("executions", "-s", "shop")] == [
        ("install", "succeeded")
    ]
    assert runtime.usage()["invocations stackstep-backgroundfunction"] >= 1


def test_the_cli_waits_for_the_deletion_of_a_large_snapshot(own_runtime, write):
    runtime, disks = own_runtime, {f"data{n}": resource("OS::Cinder::Volume", size=1) for n in range(21)}
    runtime.start("idle")
    runtime.cli("up", write(hot(disks)), "-s", "shop")
    runtime.cli("snapshots", "create", "monday", "-s", "shop")
    runtime.inject(("ec2:DeleteSnapshot", "refuse", 1))
    assert "is kept, and is still billed" in runtime.cli("snapshots", "delete", "monday", "-s", "shop", expect=3).stderr
    runtime.inject()
    runtime.cli("snapshots", "delete", "monday", "-s", "shop")
    ours = [{"Name": "tag:stackstep:stack", "Values": ["shop"]}]
    assert runtime.aws("ec2").describe_snapshots(Filters=ours)["Snapshots"] == []
    assert runtime.json("snapshots", "list", "-s", "shop") == []
