"""Taking, restoring and deleting a stack's snapshots."""

import itertools
import json

import pytest

from stackstep.aws import clients
from stackstep.engine import doctor
from stackstep.model.errors import Conflict, StalePlan
from stackstep.model.run import Status
from stackstep.model.snapshots import FROM_SNAPSHOT, MAX_SNAPSHOTS
from stackstep.resources.ec2 import interfaces
from stackstep.resources.ec2.networking import outbound
from tests.support.blueprints import blueprint, link, node, shell
from tests.support.fake_aws import error
from tests.support.networks import IMAGE, routed, server_on
from tests.support.on_moto import OnMoto
from tests.support.templates import hot, ref, resource, server, value


def volume(size=1, **properties):
    return resource("OS::Cinder::Volume", size=size, **properties)


def mount(name, device):
    return resource("OS::Cinder::VolumeAttachment", volume_id=ref(name), instance_uuid=ref("db"), mountpoint=device)


def shop(size=1, **more):
    mounts = {"data_mount": mount("data", "/dev/vdb"), "log_mount": mount("log", "/dev/vdc")}
    return hot({"db": server(), "data": volume(size), "log": volume(2), **mounts, **more})


def take(cloud, **body):
    status, started = cloud.api("POST", "/stacks/shop/snapshots", body)
    assert (status, started["status"]) == (200, "IN_PROGRESS"), started
    cloud.follow()
    return started["id"]


def shown(cloud, snapshot):
    return cloud.api("GET", f"/stacks/shop/snapshots/{snapshot}")[1]["snapshot"]


def copies(cloud, snapshot):
    resources = shown(cloud, snapshot)["data"]["resources"]
    return {name: each["resource_data"]["snapshot_id"] for name, each in resources.items()}


def in_ebs(cloud):
    found = cloud.ec2.describe_snapshots(Filters=[{"Name": "tag:stackstep:deployment", "Values": ["test"]}])
    return {each["SnapshotId"] for each in found["Snapshots"]}


def live(cloud, name):
    return cloud.ec2.describe_volumes(VolumeIds=[cloud.ids[name]])["Volumes"][0]


def machine(cloud):
    found = cloud.ec2.describe_instances(InstanceIds=[cloud.ids["db"]])["Reservations"][0]["Instances"][0]
    return found["State"]["Name"], {
        each["DeviceName"]: each["Ebs"]["VolumeId"] for each in found["BlockDeviceMappings"]
    }


def assert_mounted(cloud):
    state, disks = machine(cloud)
    assert (state, disks["/dev/sdb"], disks["/dev/sdc"]) == ("running", cloud.ids["data"], cloud.ids["log"])


def assert_restored(cloud, snapshot):
    assert {name: live(cloud, name)["SnapshotId"] for name in copies(cloud, snapshot)} == copies(cloud, snapshot)


def restore(cloud, snapshot, **request):
    return cloud.run("restore", {"snapshot_id": snapshot}, **request)


def rewrite(cloud, monkeypatch, operation, change):
    """Have `change(call)` answer one of EC2's operations."""
    usual = cloud._call_ec2

    def call(name, function, /, **request):
        return (
            change(lambda: usual(name, function, **request)) if name == operation else usual(name, function, **request)
        )

    monkeypatch.setattr(cloud, "_call_ec2", call)
    clients.client.cache_clear()


def test_a_restore_brings_back_the_definition_and_the_data(cloud):
    cloud.install(shop())
    snapshot = take(cloud, name="monday")
    assert (cloud.stack.status, shown(cloud, snapshot)["status"]) == ("SNAPSHOT_COMPLETE", "COMPLETE")
    assert "does not cover servers' own disks" in cloud.events("warning")[-1].message
    cloud.succeed(cloud.update(shop(size=5, extra=volume())))
    before = cloud.ids

    plan = cloud.dry_run("restore", {"snapshot_id": snapshot})
    lost = {each["instance"]: (each["change"], each["loses"], each["named"]) for each in plan["losses"]}
    assert lost == {
        name: ("delete" if name == "extra" else "replace", ["data"], False) for name in ("data", "log", "extra")
    }
    assert any("stops and starts db" in warning for warning in plan["warnings"])
    cloud.writes.clear()
    cloud.succeed(restore(cloud, snapshot, digest=plan["digest"]))

    assert (cloud.stack.status, cloud.ids["db"]) == ("RESTORE_COMPLETE", before["db"])
    assert_restored(cloud, snapshot)
    assert_mounted(cloud)
    assert (live(cloud, "data")["Size"], live(cloud, "data")["Encrypted"]) == (1, True)
    order = [name for name, _ in cloud.writes if name.endswith(("tach_volume", "_instances"))]
    assert (order[0], order[-1], order.count("start_instances")) == ("stop_instances", "start_instances", 1)
    assert cloud.in_ec2().isdisjoint(before[name] for name in lost)
    assert (cloud.plan(shop()), cloud.drift()) == ({}, {})
    assert (cloud.remove(), in_ebs(cloud), cloud.bucket.objects) == ([], set(), {})


def test_a_snapshot_can_be_restored_again_and_deleted_without_changing_the_stack(cloud):
    cloud.install(shop())
    snapshot = take(cloud)
    cloud.succeed(restore(cloud, snapshot))
    first = cloud.ids
    assert cloud.api("POST", f"/stacks/shop/snapshots/{snapshot}/restore")[0] == 202
    assert cloud.api("DELETE", f"/stacks/shop/snapshots/{snapshot}")[0] == 409
    cloud.succeed(cloud.settle())
    assert cloud.ids["data"] != first["data"]
    assert cloud.api("DELETE", f"/stacks/shop/snapshots/{snapshot}") == (204, None)
    assert (in_ebs(cloud), cloud.plan(shop())) == (set(), {})
    assert cloud.api("GET", "/stacks/shop/snapshots") == (200, {"snapshots": []})
    for method, rest in (("GET", ""), ("DELETE", ""), ("POST", "/restore")):
        assert cloud.api(method, f"/stacks/shop/snapshots/{snapshot}{rest}")[0] == 404


def test_groups_nested_templates_and_sizes_that_a_scale_gave_come_back(cloud):
    group = resource("OS::Heat::AutoScalingGroup", min_size=1, max_size=5, resource={"type": "member.yaml"})
    template = hot({"group": group}, files={"member.yaml": hot({"disk": volume()})})
    cloud.install(template)
    cloud.succeed(cloud.run("scale", {"scalable_entity_name": "group", "delta": 2}))
    snapshot, members = take(cloud), set(cloud.ids)
    cloud.succeed(cloud.run("scale", {"scalable_entity_name": "group", "delta": -2}))
    cloud.succeed(restore(cloud, snapshot))
    assert (len(copies(cloud, snapshot)), set(cloud.ids), cloud.plan(template)) == (3, members, {})
    assert_restored(cloud, snapshot)


def test_a_server_that_boots_from_a_volume_is_replaced_and_the_plan_says_so(cloud):
    template = hot(
        {
            "root": volume(20, image=IMAGE),
            "db": server(image=None, block_device_mapping_v2=[{"volume_id": ref("root")}]),
        }
    )
    cloud.install(template)
    snapshot = take(cloud)
    plan = cloud.dry_run("restore", {"snapshot_id": snapshot})
    assert {each["instance"]: each["loses"] for each in plan["losses"]} == {"root": ["data"], "db": ["machine"]}
    cloud.succeed(restore(cloud, snapshot, digest=plan["digest"]))
    assert_restored(cloud, snapshot)
    assert (machine(cloud), cloud.plan(template)) == (("running", {"/dev/sda1": cloud.ids["root"]}), {})


@pytest.mark.parametrize("scripts", [{}, {"configure": shell("true")}])
def test_a_blueprints_volumes_are_covered(cloud, scripts):
    files = blueprint({"disk": node(kind="OS::Cinder::Volume", count=2, properties={"size": 3}, **scripts)})
    cloud.install(files)
    snapshot = take(cloud)
    plan = cloud.dry_run("restore", {"snapshot_id": snapshot})
    assert [each["causes"] for each in plan["changes"]] == [[FROM_SNAPSHOT]] * 2
    cloud.succeed(restore(cloud, snapshot, digest=plan["digest"]))
    assert_restored(cloud, snapshot)
    assert (len(cloud.in_ec2()), cloud.plan(files)) == (2, {})


@pytest.mark.parametrize("scripts", [{}, {"configure": shell("true")}])
def test_a_blueprints_volume_is_attached_again(cloud, scripts):
    ends = {
        "volume_id": {"get_attribute": ["data", "resource_id"]},
        "instance_uuid": {"get_attribute": ["db", "resource_id"]},
    }
    nodes = {
        "db": node(kind="OS::Nova::Server", properties=server()["properties"]),
        "data": node(kind="OS::Cinder::Volume", properties={"size": 3}, **scripts),
        "mount": node("db", "data", kind="OS::Cinder::VolumeAttachment", properties=ends),
    }
    cloud.install(blueprint(nodes))
    snapshot = take(cloud)
    cloud.succeed(restore(cloud, snapshot))
    assert_restored(cloud, snapshot)
    [name] = copies(cloud, snapshot)
    assert live(cloud, name)["State"] == "in-use"


def scripts_run(cloud):
    found, cloud.trace = [entry[2].rpartition(".")[2] for entry in cloud.trace if entry[0] == "began"], []
    return found


@pytest.mark.parametrize("is_uninstalled", [False, True])
def test_the_scripts_that_set_a_volume_up_do_not_run_on_restored_data(cloud, is_uninstalled):
    scripts = dict.fromkeys(("configure", "start", "poststart"), shell("true"))
    disk = node(link("host", establish=shell("true")), kind="OS::Cinder::Volume", properties={"size": 3}, **scripts)
    cloud.install(blueprint({"host": node(), "disk": disk}))
    snapshot = take(cloud)
    if is_uninstalled:
        cloud.succeed(cloud.run("uninstall"))
    assert scripts_run(cloud) == ["configure", "start", "poststart", "establish"]
    warnings = cloud.dry_run("restore", {"snapshot_id": snapshot})["warnings"]
    assert "This skips configure and poststart of disk, to keep the restored data." in warnings
    cloud.succeed(restore(cloud, snapshot))
    assert_restored(cloud, snapshot)
    assert scripts_run(cloud) == ["start", "establish"]

    cloud.succeed(cloud.run("uninstall"))
    cloud.succeed(cloud.run("install"))
    assert scripts_run(cloud) == ["configure", "start", "poststart", "establish"]


def test_a_restore_that_would_run_another_nodes_install_scripts_on_the_volume_is_refused(cloud):
    nodes = {"disk": node(kind="OS::Cinder::Volume", properties={"size": 3})}
    cloud.install(blueprint(nodes | {"files": node("disk", create=shell("true"))}))
    snapshot = take(cloud)
    cloud.succeed(cloud.run("uninstall"))
    status, reply = cloud.api("POST", f"/stacks/shop/snapshots/{snapshot}/restore", {})
    assert (status, cloud.in_ec2()) == (409, set())
    assert "install scripts of files_" in json.dumps(reply)
    cloud.succeed(cloud.run("restore", {"snapshot_id": snapshot, "rerun_scripts": True}))
    assert_restored(cloud, snapshot)


def test_volumes_that_were_added_since_are_detached_while_the_server_is_stopped(cloud):
    cloud.install(hot({"db": server()}))
    snapshot = take(cloud)
    cloud.succeed(cloud.update(shop()))
    assert any(
        "stops and starts db" in each for each in cloud.dry_run("restore", {"snapshot_id": snapshot})["warnings"]
    )
    cloud.writes.clear()
    began = cloud.now
    cloud.succeed(restore(cloud, snapshot))
    order = [name for name, _ in cloud.writes if name != "delete_volume"]
    assert order == ["stop_instances", "detach_volume", "detach_volume", "start_instances"]
    assert (machine(cloud)[0], len(machine(cloud)[1]), cloud.now < began + 60) == ("running", 1, True)


def test_what_was_moved_since_is_moved_back(cloud):
    cloud.install(hot({"db": server(), "data": volume()}))
    snapshot, before = take(cloud), cloud.ids
    cloud.succeed(cloud.update(hot({"main": server(), "disk": volume()}), moves={"db": "main", "data": "disk"}))
    plan = cloud.dry_run("restore", {"snapshot_id": snapshot})
    assert [each["physical_id"] for each in plan["losses"]] == [before["data"]]
    cloud.succeed(restore(cloud, snapshot, digest=plan["digest"]))
    assert_restored(cloud, snapshot)
    assert (cloud.ids["db"], cloud.plan(hot({"db": server(), "data": volume()}))) == (before["db"], {})


def test_a_restarted_server_can_go_out_again_and_is_read_again(cloud, monkeypatch):
    cloud.install(shop(**routed(), db=server_on()))
    snapshot, settled = take(cloud), []
    monkeypatch.setattr(outbound, "settle", lambda context, known, found: settled.append(found.state))
    monkeypatch.setattr(interfaces, "addresses", lambda context, found: {"accessIPv4": "203.0.113.9"})
    cloud.succeed(restore(cloud, snapshot))
    assert (set(settled), cloud.records["db"].attributes["accessIPv4"]) == ({"running"}, "203.0.113.9")


def test_an_uninstalled_stack_can_be_restored(cloud):
    cloud.install(shop())
    snapshot = take(cloud)
    cloud.succeed(cloud.run("uninstall"))
    assert cloud.api("POST", "/stacks/shop/snapshots")[0] == 409
    cloud.succeed(restore(cloud, snapshot))
    assert_restored(cloud, snapshot)
    assert_mounted(cloud)


def test_protection_a_stale_plan_and_missing_data_each_refuse_a_restore(cloud):
    cloud.install(shop())
    snapshot, before = take(cloud), cloud.ids
    digest = cloud.dry_run("restore", {"snapshot_id": snapshot})["digest"]
    cloud.succeed(cloud.update(shop(note=value(1))))
    with pytest.raises(StalePlan):
        restore(cloud, snapshot, digest=digest)
    for part in ({}, {"node": "log"}):
        cloud.api("PUT", "/stacks/shop/protection", {"protected": True} | part)
        status, refusal = cloud.api("POST", f"/stacks/shop/snapshots/{snapshot}/restore")
        assert (status, "is protected" in refusal["error"]["message"]) == (409, True)
        cloud.api("PUT", "/stacks/shop/protection", {"protected": False} | part)
    cloud.ec2.delete_snapshot(SnapshotId=copies(cloud, snapshot)["log"])
    with pytest.raises(Conflict, match=r"no longer has snap-\w+ of log"):
        restore(cloud, snapshot)
    assert before.items() <= cloud.ids.items()


@pytest.mark.parametrize("failing", ["create_volume", "attach_volume", "start_instances"])
@pytest.mark.parametrize("way_on", ["retry", "update", "rollback"])
def test_a_failed_restore_goes_on_or_gives_the_present_data_back(cloud, failing, way_on):
    cloud.install(shop())
    snapshot = take(cloud)
    cloud.succeed(cloud.update(shop(size=5)))
    before, refusals = cloud.ids, iter([True])
    cloud.refuses = lambda operation: operation == failing and next(refusals, False)
    assert restore(cloud, snapshot, rollback=way_on == "rollback").status is Status.FAILED
    if way_on == "retry":
        cloud.succeed(cloud.run("retry", digest=cloud.dry_run("retry")["digest"]))
        assert_restored(cloud, snapshot)
    else:
        if way_on == "update":
            cloud.succeed(cloud.update(shop(size=5)))
        assert (cloud.ids, cloud.plan(shop(size=5))) == (before, {})
    assert_mounted(cloud)
    assert len(cloud.ec2.describe_volumes()["Volumes"]) == 3
    assert (cloud.remove(), in_ebs(cloud)) == ([], set())


def test_a_slow_snapshot_outlasts_the_stacks_timeout_and_a_rate_limit(cloud, monkeypatch):
    cloud.install(hot({"data": volume()}))
    cloud.api("PATCH", "/stacks/shop", {"timeout_mins": 5})
    cloud.settle()
    began = cloud.now

    def limited(call):
        if cloud.now < began + 100:
            raise error("SnapshotCreationPerVolumeRateExceeded")
        return call()

    def slow(call):
        state = "pending" if cloud.now < began + 2 * 3600 else "completed"
        return {"Snapshots": [each | {"State": state} for each in call()["Snapshots"]]}

    rewrite(cloud, monkeypatch, "create_snapshot", limited)
    rewrite(cloud, monkeypatch, "describe_snapshots", slow)
    snapshot = cloud.start("snapshot").id
    cloud.proceed(10_000, until=lambda: cloud.now > began + 600)
    status, refusal = cloud.api("DELETE", f"/stacks/shop/snapshots/{snapshot}")
    assert (status, "in-progress" in refusal["error"]["message"]) == (400, True)
    cloud.succeed(cloud.settle())
    assert (cloud.now > began + 2 * 3600, len(in_ebs(cloud))) == (True, 1)


def test_a_failed_snapshot_is_listed_and_cannot_be_restored_and_a_retry_takes_a_new_one(cloud, monkeypatch):
    cloud.install(shop())
    broken = [cloud.ids["log"]]

    def failing(call):
        found = call()["Snapshots"]
        return {"Snapshots": [each | {"State": "error"} if each["VolumeId"] in broken else each for each in found]}

    rewrite(cloud, monkeypatch, "describe_snapshots", failing)
    failed = take(cloud)
    assert (cloud.stack.status, shown(cloud, failed)["status"]) == ("SNAPSHOT_FAILED", "FAILED")
    assert "billed until you delete" in shown(cloud, failed)["status_reason"]
    with pytest.raises(Conflict, match="Only a complete one"):
        restore(cloud, failed)
    broken.clear()
    again = cloud.run("retry").id
    assert cloud.api("DELETE", f"/stacks/shop/snapshots/{failed}")[0] == 204
    assert (set(copies(cloud, again)), in_ebs(cloud)) == ({"data", "log"}, set(copies(cloud, again).values()))


@pytest.mark.parametrize("seed", [1, 3, 4, 12, 13, 14])
def test_faults_make_no_second_copy_and_leave_nothing(seed):
    with OnMoto(seed) as cloud:
        cloud.install(shop())

        def under_faults(workflow, parameters=None, **request):
            run = cloud.start(workflow, parameters, **request)
            cloud.odds, cloud.lag = 0.01, 0.3
            cloud.proceed(20_000)
            cloud.odds, cloud.lag = 0, 0
            cloud.succeed(cloud.follow())
            return run.id

        snapshot = under_faults("snapshot")
        assert (in_ebs(cloud), len(in_ebs(cloud))) == (set(copies(cloud, snapshot).values()), 2)
        under_faults("restore", {"snapshot_id": snapshot})
        assert_restored(cloud, snapshot)
        assert_mounted(cloud)
        under_faults("uninstall", remove=True)
        assert (cloud.in_ec2(), in_ebs(cloud)) == (set(), set())


def test_a_request_that_was_sent_twice_leaves_one_copy(cloud, monkeypatch):
    cloud.install(hot({"data": volume()}))
    rewrite(cloud, monkeypatch, "create_snapshot", lambda call: call() and call())
    assert {copies(cloud, take(cloud))["data"]} == in_ebs(cloud)


def test_a_suspended_stack_stays_suspended(cloud):
    cloud.install(shop())
    cloud.succeed(cloud.run("suspend"))
    snapshot = take(cloud)
    assert (shown(cloud, snapshot)["status"], cloud.stack.status) == ("COMPLETE", "SUSPEND_COMPLETE")
    assert cloud.records["data"].is_suspended
    assert cloud.api("POST", f"/stacks/shop/snapshots/{snapshot}/restore")[0] == 400


def test_an_old_revision_is_kept_for_its_snapshot_and_shows_no_hidden_input(cloud):
    parameters = {"pin": {"type": "string", "hidden": True, "default": "first-default"}}
    cloud.create(
        hot({"note": value({"get_param": "pin"})}, {"pin": {"get_attr": ["note", "value"]}}, parameters=parameters),
        pin="hunter2-given",
    )
    cloud.succeed(cloud.run("install"))
    snapshot = take(cloud)
    for number in range(8):
        cloud.succeed(cloud.update(hot({"note": value(number)})))
    said = json.dumps([shown(cloud, snapshot), cloud.dry_run("restore", {"snapshot_id": snapshot})])
    assert ("hunter2" in said, "first-default" in said, '"pin": "******"' in said) == (False, False, True)
    assert cloud.api("GET", f"/stacks/shop/snapshots/{snapshot}", door="reader/v1")[0] == 403
    cloud.succeed(restore(cloud, snapshot))
    assert cloud.outputs == {"pin": "hunter2-given"}


def test_the_number_of_snapshots_and_their_names_are_limited(cloud):
    cloud.install(hot({"note": value(1)}))
    for name in ("x" * 256, "two\nlines", 5):
        assert cloud.api("POST", "/stacks/shop/snapshots", {"name": name})[0] == 400
    for _ in range(MAX_SNAPSHOTS):
        take(cloud)
    status, refusal = cloud.api("POST", "/stacks/shop/snapshots", {})
    assert (status, "can have 32 snapshots" in refusal["error"]["message"]) == (409, True)


def test_a_removal_lists_snapshots_as_lost_and_is_stale_after_another(cloud):
    cloud.install(shop())
    first = take(cloud, name="monday")
    plan = cloud.dry_run("uninstall", remove=True)
    assert [(each["instance"], each["physical_id"]) for each in plan["losses"] if each["type"] == "snapshot"] == [
        ("monday", first)
    ]
    assert all(each["type"] != "snapshot" for each in cloud.dry_run("uninstall")["losses"])
    take(cloud)
    with pytest.raises(StalePlan):
        cloud.run("uninstall", remove=True, digest=plan["digest"])


def test_the_plan_of_an_abandonment_lists_snapshots_as_kept(cloud):
    cloud.install(shop())
    snapshot = take(cloud)
    plan = cloud.dry_run("abandon", remove=True)
    assert (plan["losses"], snapshot in [each["physical_id"] for each in plan["kept"]]) == ([], True)


def test_what_ec2_does_not_delete_is_reported(cloud):
    cloud.install(hot({"data": volume()}))
    snapshot = take(cloud)
    [kept] = in_ebs(cloud)
    assert not [each for each in doctor.findings(cloud.cloud) if each.status == "problem"]
    cloud.refuses = lambda operation: operation == "delete_snapshot"
    assert cloud.api("DELETE", f"/stacks/shop/snapshots/{snapshot}")[0] == 409
    assert (shown(cloud, snapshot)["action"], shown(cloud, snapshot)["status"]) == ("DELETE", "FAILED")
    assert cloud.remove() == []
    assert any(f"{kept} is kept, and is still billed" in event.message for event in cloud.events("warning"))
    assert any(f"No stack owns {kept}" in each.message for each in doctor.findings(cloud.cloud))


def test_only_the_snapshots_own_copies_are_deleted(cloud):
    cloud.install(hot({"data": volume() | {"deletion_policy": "Snapshot"}}))
    [ours] = copies(cloud, take(cloud)).values()
    tags = cloud.ec2.describe_snapshots(SnapshotIds=[ours])["Snapshots"][0]["Tags"]
    other = cloud.ec2.create_volume(AvailabilityZone="us-east-1a", Size=1)["VolumeId"]
    tagging = [{"ResourceType": "snapshot", "Tags": tags}]
    users_copy = cloud.ec2.create_snapshot(VolumeId=other, TagSpecifications=tagging)["SnapshotId"]
    cloud.remove()
    assert (ours in in_ebs(cloud), users_copy in in_ebs(cloud), len(in_ebs(cloud))) == (False, True, 2)


def with_many_volumes(cloud, count=21):
    cloud.install(hot({f"data{n}": volume() for n in range(count)}))
    return take(cloud)


def test_a_snapshot_of_many_volumes_is_deleted_after_the_answer(cloud, monkeypatch):
    snapshot, calls = with_many_volumes(cloud), itertools.count()

    def slow_and_throttled(call):
        cloud.now += 50
        if next(calls) % 2:
            raise error("RequestLimitExceeded", 503)
        return call()

    rewrite(cloud, monkeypatch, "delete_snapshot", slow_and_throttled)
    assert cloud.api("DELETE", f"/stacks/shop/snapshots/{snapshot}")[0] == 204
    assert (shown(cloud, snapshot)["action"], shown(cloud, snapshot)["status"]) == ("DELETE", "IN_PROGRESS")
    assert len(in_ebs(cloud)) == 21
    cloud.settle()
    assert (in_ebs(cloud), cloud.api("GET", "/stacks/shop/snapshots")[1]["snapshots"]) == (set(), [])
    assert cloud.events("progress")[-1].message == f"Deleted the snapshot {snapshot}"


def test_what_ec2_refuses_to_delete_holds_up_nothing_else(cloud, monkeypatch):
    snapshot = with_many_volumes(cloud)
    in_use, usual = sorted(in_ebs(cloud))[:5], cloud._call_ec2

    def call(name, function, /, **request):
        if name == "delete_snapshot" and request["SnapshotId"] in in_use:
            cloud.now += 100
            raise error("InvalidSnapshot.InUse")
        return usual(name, function, **request)

    monkeypatch.setattr(cloud, "_call_ec2", call)
    clients.client.cache_clear()
    cloud.api("DELETE", f"/stacks/shop/snapshots/{snapshot}")
    cloud.settle()
    left = shown(cloud, snapshot)
    assert (sorted(in_ebs(cloud)), left["action"], left["status"]) == (in_use, "DELETE", "FAILED")
    assert left["status_reason"].startswith(f"The EBS snapshot {in_use[0]} is kept")


def test_a_deletion_that_keeps_failing_says_so_and_can_be_asked_for_again(cloud, monkeypatch):
    snapshot = with_many_volumes(cloud)

    def faulty(call):
        raise error("InternalError", 500)

    with monkeypatch.context() as patch:
        rewrite(cloud, patch, "delete_snapshot", faulty)
        cloud.api("DELETE", f"/stacks/shop/snapshots/{snapshot}")
        cloud.settle()
    clients.client.cache_clear()
    assert shown(cloud, snapshot)["status"] == "FAILED"
    for _ in range(2):
        assert cloud.api("DELETE", f"/stacks/shop/snapshots/{snapshot}")[0] == 204
    cloud.settle()
    assert (in_ebs(cloud), cloud.api("GET", "/stacks/shop/snapshots")[1]["snapshots"]) == (set(), [])


@pytest.mark.parametrize("seed", range(3))
def test_a_stack_can_be_removed_while_its_snapshot_is_being_deleted(seed):
    with OnMoto(seed) as cloud:
        cloud.api("DELETE", f"/stacks/shop/snapshots/{with_many_volumes(cloud)}")
        assert (cloud.remove(), in_ebs(cloud), cloud.cloud.store.snapshots.all(cloud.stack_id)) == ([], set(), [])


def test_an_abandonment_does_not_say_that_it_keeps_a_snapshot_that_is_being_deleted(cloud):
    snapshot = with_many_volumes(cloud)
    cloud.api("DELETE", f"/stacks/shop/snapshots/{snapshot}")
    assert snapshot not in [each["physical_id"] for each in cloud.dry_run("abandon", remove=True)["kept"]]
    cloud._actors.clear()  # the deletion has yet to begin
    cloud.succeed(cloud.run("abandon", remove=True))
    copies_left = cloud.ec2.describe_snapshots(Filters=[{"Name": "tag-key", "Values": ["Name"]}])["Snapshots"]
    assert (copies_left, [each for each in cloud.events("warning") if "is kept" in each.message]) == ([], [])
