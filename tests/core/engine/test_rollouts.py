"""Rolling updates behind a load balancer."""

import pytest

from stackstep.model.run import Status
from tests.support.networks import IMAGE, attribute, balanced, network, server_on
from tests.support.rollouts import BAD_IMAGE, NEW_IMAGE, STARTING_SECONDS, Watched, farm
from tests.support.templates import hot, ref, resource


@pytest.fixture
def cloud():
    with Watched() as simulation:
        yield simulation


def install(cloud, template):
    cloud.install(template)
    cloud.watch()


def said(cloud):
    return [each.message for each in cloud.events("progress")]


def assert_whole(cloud, template, images):
    assert cloud.images == images
    assert list(cloud.targets.values()) == ["healthy"] * len(images)
    assert cloud.plan(template) == {}
    assert cloud.records.keys() == cloud.definition.instances.keys()


@pytest.mark.parametrize("kind", ["AutoScalingGroup", "ResourceGroup"])
@pytest.mark.parametrize(
    ("shape", "change", "rolling", "fewest", "most"),
    [
        ("plain", {"image": NEW_IMAGE}, {"min_in_service": 3}, 3, 4),
        ("software", {"image": NEW_IMAGE}, {"max_batch_size": 2}, 3, 5),
        ("port", {"image": NEW_IMAGE}, {"max_batch_size": 3, "min_in_service": 2}, 2, 3),
        ("port", {"image": NEW_IMAGE}, {"min_in_service": 3}, 3, 4),
        ("software", {"release": "2"}, {"min_in_service": 3, "max_batch_size": 2}, 3, 5),
        ("plain", {"flavor": "t3.large"}, {}, 2, 3),
    ],
)
def test_a_rollout_keeps_enough_in_service_with_at_most_a_batch_more(cloud, kind, shape, change, rolling, fewest, most):
    install(cloud, farm(shape, kind=kind, **rolling))
    wanted = farm(shape, kind=kind, **rolling, **change)
    cloud.succeed(cloud.update(wanted))
    assert (cloud.fewest_healthy, cloud.most_servers, cloud.terminated_in_service) == (fewest, most, [])
    assert_whole(cloud, wanted, [change.get("image", IMAGE)] * 3)
    assert cloud.remove() == []


def test_the_pause_begins_when_the_old_members_are_gone(cloud):
    install(cloud, farm(pause_time=1000))
    cloud.start_update(farm(pause_time=1000, image=NEW_IMAGE))
    cloud.proceed(5000, until=lambda: "Pausing for 1000 s before the next batch" in said(cloud))
    paused = cloud.now
    assert (cloud.images, len(cloud.targets)) == ([IMAGE, IMAGE, NEW_IMAGE], 3)
    cloud.proceed(5000, until=lambda: len(cloud.machines) == 4)
    assert 1000 <= cloud.now - paused < 1010
    cloud.succeed(cloud.settle())
    assert sum(each.startswith("Pausing") for each in said(cloud)) == 2


@pytest.mark.parametrize(("shape", "least"), [("plain", 3), ("software", 3), ("port", 2), ("port", 3)])
def test_a_member_that_never_gets_healthy_stops_the_rollout_and_is_rolled_back(cloud, shape, least):
    install(cloud, before := farm(shape, min_in_service=least))
    machines = set(cloud.machines)
    run = cloud.update(farm(shape, min_in_service=least, image=BAD_IMAGE), rollback=True)
    assert "did not become healthy in 615 s" in run.cause.reason and "Target.FailedHealthChecks" in run.cause.reason
    assert cloud.stack.status == "ROLLBACK_COMPLETE"
    assert cloud.fewest_healthy >= least and cloud.most_servers <= 4
    assert len(machines - set(cloud.machines)) == (least == 2)
    assert_whole(cloud, before, [IMAGE] * 3)


@pytest.mark.parametrize("shape", ["software", "port"])
def test_a_rollback_goes_in_batches_too(cloud, shape):
    install(cloud, before := farm(shape, 4, min_in_service=4))
    cloud.start_update(farm(shape, 4, min_in_service=4, image=NEW_IMAGE), rollback=True)
    cloud.proceed(9000, until=lambda: "The next batch is web/2" in said(cloud))
    known = set(cloud.machines)
    cloud.proceed(9000, until=lambda: set(cloud.machines) - known)
    cloud.bad |= dict.fromkeys(set(cloud.machines) - known, "unhealthy")
    cloud.settle()
    assert cloud.stack.status == "ROLLBACK_COMPLETE"
    assert (cloud.fewest_healthy, cloud.most_servers, cloud.terminated_in_service) == (4, 5, [])
    assert_whole(cloud, before, [IMAGE] * 4)


@pytest.mark.parametrize(("shape", "least"), [("software", 3), ("port", 2), ("port", 3)])
def test_a_better_image_after_a_bad_one_adds_no_second_batch(cloud, shape, least):
    install(cloud, farm(shape, min_in_service=least))
    assert cloud.update(farm(shape, min_in_service=least, image=BAD_IMAGE), {"health_timeout": 90}).failure
    cloud.succeed(cloud.update(wanted := farm(shape, min_in_service=least, image=NEW_IMAGE)))
    assert cloud.fewest_healthy >= least and cloud.most_servers <= 4
    assert_whole(cloud, wanted, [NEW_IMAGE] * 3)


def test_a_retry_waits_again_for_a_member_that_was_changed_in_place(cloud):
    install(cloud, farm("software"))
    first = cloud.ids["web/0/server"]
    cloud.agent = lambda inputs: cloud.bad.update({first: "unhealthy"}) or {}
    wanted = farm("software", release="2")
    assert cloud.update(wanted, {"health_timeout": 90}).failure
    cloud.agent = lambda inputs: pytest.fail("the next batch began")
    assert cloud.run("retry").failure.instance == "web/0/member"
    cloud.agent, cloud.bad = lambda inputs: {}, {}
    cloud.succeed(cloud.run("retry"))
    assert cloud.fewest_healthy == 2
    assert_whole(cloud, wanted, [IMAGE] * 3)


@pytest.mark.parametrize("was_serving", [True, False])
def test_an_update_without_batches_keeps_a_serving_server_until_its_successor_is_healthy(cloud, was_serving):
    def template(image):
        return hot(balanced() | {"web": server_on(image=image)})

    install(cloud, template(IMAGE))
    cloud.bad |= {} if was_serving else {IMAGE: "unhealthy"}
    assert cloud.update(template(BAD_IMAGE)).status is (Status.FAILED if was_serving else Status.SUCCEEDED)
    assert (IMAGE in cloud.images) is was_serving


def test_a_timeout_gives_the_balancers_reason(cloud):
    install(cloud, farm())
    assert cloud.update(farm(image=BAD_IMAGE), timeout=200).status is Status.FAILED
    assert cloud.stack.reason.startswith("Timed out: web/0/")
    assert "Target.FailedHealthChecks" in cloud.stack.reason


def test_unhealthy_members_go_first_and_do_not_count_as_in_service(cloud):
    install(cloud, farm("port", min_in_service=2))
    cloud.bad[cloud.ids["web/2/server"]] = "unhealthy"
    cloud.succeed(cloud.update(farm("port", min_in_service=2, image=NEW_IMAGE)))
    assert [each[-5:] for each in said(cloud) if "next batch is" in each] == ["web/2", "web/0", "web/1"]
    assert cloud.fewest_healthy == 2


def test_a_scale_waits_for_health_and_takes_back_members_that_never_get_it(cloud):
    install(cloud, farm(size=1))
    run = cloud.run("scale", {"scalable_entity_name": "web", "delta": 2})
    assert STARTING_SECONDS < run.ended_at - run.started_at < 2 * STARTING_SECONDS
    assert list(cloud.targets.values()) == ["healthy"] * 3
    cloud.bad = {IMAGE: "unhealthy"} | dict.fromkeys(cloud.machines, "healthy")
    assert "did not become healthy" in cloud.run("scale", {"scalable_entity_name": "web"}).cause.reason
    assert len(cloud.machines) == len(cloud.targets) == 3


def test_what_reads_the_group_follows_each_batch_and_what_only_waits_for_it_goes_last(cloud):
    def template(image):
        web = resource("OS::Heat::ResourceGroup", count=3, resource_def=server_on(image=image))
        web |= {"update_policy": {"rolling_update": {}}, "depends_on": "lan_link"}
        addresses = (attribute("web", f"resource.{n}.first_address") for n in range(3))
        members = [
            resource("OS::Octavia::PoolMember", pool=ref("pool"), address=each, protocol_port=80) for each in addresses
        ]
        last = resource("OS::Heat::TestResource", value=image) | {"depends_on": "web"}
        return hot(
            balanced(members=()) | {"web": web, "last": last} | {f"m{n}": each for n, each in enumerate(members)}
        )

    install(cloud, template(IMAGE))
    cloud.succeed(cloud.update(template(NEW_IMAGE)))
    assert (cloud.fewest_healthy, cloud.most_servers, cloud.terminated_in_service) == (3, 4, [])
    assert cloud.records["last"].updated_at > cloud.records["web/2"].updated_at
    assert_whole(cloud, template(NEW_IMAGE), [NEW_IMAGE] * 3)


def test_old_volumes_outlast_the_rollout_so_that_a_rollback_has_their_data(cloud):
    def template(image):
        found = farm(image=image)
        disk = resource("OS::Cinder::Volume", size=8, image={"get_param": "image"})
        found["files"]["member.yaml"]["resources"]["disk"] = disk
        return found

    install(cloud, template(IMAGE))
    disks = {name: each for name, each in cloud.ids.items() if name.endswith("disk")}
    cloud.start_update(template(NEW_IMAGE), rollback=True)
    cloud.proceed(9000, until=lambda: "The next batch is web/2" in said(cloud))
    cloud.bad = {NEW_IMAGE: "unhealthy"} | dict.fromkeys(cloud.machines, "healthy")
    cloud.settle()
    assert cloud.stack.status == "ROLLBACK_COMPLETE"
    assert disks.items() <= cloud.ids.items()
    assert cloud.remove() == []


def test_the_plan_tells_how_it_rolls_out_and_why_min_in_service_cannot_hold(cloud):
    def template(image, address="10.1.0.1%index%"):
        found = farm("port", kind="ResourceGroup", image=image, min_in_service=3, pause_time=20)
        member = found["files"]["member.yaml"]
        member["parameters"]["address"] = {"type": "string", "constraints": [{"allowed_pattern": r".*\.1[0-2]"}]}
        found["resources"]["web"]["properties"]["resource_def"]["properties"]["address"] = address
        return found

    install(cloud, template(IMAGE))
    plan = cloud.preview(template(NEW_IMAGE, "10.1.0.10"))
    note = "web changes 1 member at a time, pauses 20 s between batches, keeps 3 in service with 1 spare"
    assert note in next(each for each in plan["changes"] if each["instance"] == "web/0/server")["notes"]
    assert plan["warnings"] == []
    [warning] = cloud.preview(template(NEW_IMAGE))["warnings"]
    assert warning.startswith("web cannot keep 3 in service, and will be one short at times: web/0/server is deleted")
    assert "10.1.0.13" in warning
    cloud.succeed(cloud.update(template(NEW_IMAGE)))
    assert (cloud.fewest_healthy, cloud.most_servers) == (2, 3)


def test_a_rollout_stops_sooner_than_leave_too_few(cloud):
    def template(image):
        found = farm("port", kind="ResourceGroup", min_in_service=3)
        found["files"]["member.yaml"]["parameters"] |= {"images": {"type": "json"}, "n": {"type": "number"}}
        found["files"]["member.yaml"]["resources"]["server"]["properties"]["image"] = {
            "get_param": ["images", {"get_param": "n"}]
        }
        found["resources"]["web"]["properties"]["resource_def"]["properties"] |= {
            "images": [image, IMAGE, IMAGE, IMAGE],
            "n": "%index%",
        }
        return found

    install(cloud, template(IMAGE))
    machines = set(cloud.machines)
    cloud.bad[cloud.ids["web/2/server"]] = "unhealthy"
    assert "web has 2 in service and must keep 3" in cloud.preview(template(NEW_IMAGE))["warnings"][0]
    assert "web/0 is left as it is" in cloud.update(template(NEW_IMAGE)).failure.reason
    assert set(cloud.machines) == machines


def crowded(count, image, cidr, batch, policy):
    placed = {"scheduler_hints": {"group": ref("apart")}}
    web = resource("OS::Heat::ResourceGroup", count=count, resource_def=server_on(image=image, **placed))
    web |= {"update_policy": {"rolling_update": {"max_batch_size": batch}}} if batch else {}
    return hot(
        network(cidr=cidr, router=None) | {"apart": resource("OS::Nova::ServerGroup", policies=[policy]), "web": web}
    )


@pytest.mark.parametrize(
    ("cidr", "policy", "count", "fitting", "full"),
    [("10.1.0.0/28", "soft-anti-affinity", 9, 2, "lan_subnet"), ("10.1.0.0/24", "anti-affinity", 6, 1, "apart")],
)
def test_the_plan_counts_a_batch_against_addresses_and_server_groups(cloud, cidr, policy, count, fitting, full):
    install(cloud, crowded(count, IMAGE, cidr, fitting, policy))
    for batch in (None, fitting + 1):
        assert cloud.preview(crowded(count, NEW_IMAGE, cidr, batch, policy))["refusal"].startswith(
            f"{full} has no room"
        )
    assert cloud.preview(crowded(count - 1, NEW_IMAGE, cidr, fitting + 1, policy))["refusal"]
    assert cloud.preview(crowded(count, NEW_IMAGE, cidr, fitting, policy))["refusal"] is None
    cloud.succeed(cloud.update(crowded(count, NEW_IMAGE, cidr, fitting, policy)))
    assert (cloud.most_servers, cloud.images) == (count + fitting, [NEW_IMAGE] * count)


def test_the_plan_warns_of_a_new_pool_and_names_a_spare_that_was_left(cloud):
    install(cloud, farm("port", min_in_service=3))
    wanted = farm("port", min_in_service=3)
    wanted["resources"]["pool"]["properties"]["protocol"] = "TCP"
    assert "web cannot stay in service, whatever its batches" in cloud.preview(wanted)["warnings"][0]
    assert cloud.update(farm("port", min_in_service=3, image=BAD_IMAGE), {"health_timeout": 90}).failure
    notes = {each["instance"]: each["notes"] for each in cloud.preview(farm("port", min_in_service=3))["changes"]}
    assert notes["web/3/server"] == ["part of a spare member that an earlier rollout left"]


@pytest.mark.parametrize(("image", "status"), [(NEW_IMAGE, Status.SUCCEEDED), (BAD_IMAGE, Status.FAILED)])
def test_late_repeats_of_the_machines_calls_cut_no_phase_short(cloud, monkeypatch, image, status):
    install(cloud, farm("plain"))
    call_engine, earlier = cloud.call_engine, []

    def with_repeats(event):
        result = call_engine(event)
        if "ticket" not in event:
            for each in earlier:
                if each["action"] != "supervise" or each["phase"] != event.get("phase"):
                    call_engine(each)
            earlier.append(event)
        return result

    monkeypatch.setattr(cloud, "call_engine", with_repeats)
    assert cloud.update(farm("plain", image=image), rollback=True, timeout=600).status is status
    assert (cloud.fewest_healthy, cloud.most_servers) == (3, 4)
    kept = image if status is Status.SUCCEEDED else IMAGE
    assert_whole(cloud, farm("plain", image=kept), [kept] * 3)
