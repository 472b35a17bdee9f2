from tests.support.blueprints import gathering, host, link, node, python, shell
from tests.support.runtime import ROOT

APPEND = """
    import time
    shared = ctx.{end}.instance.runtime_properties
    members = shared.setdefault('members', [])
    time.sleep(0.2)
    members.append(ctx.{other}.instance.index)
"""


def test_the_example_cluster_and_the_stack_that_reads_it(runtime, name):
    addresses = [f"10.0.0.{10 + n}" for n in range(1, 11)]
    assert runtime.json("up", ROOT / "examples/cluster/blueprint.yaml", "-s", name)["outputs"] == {
        "addresses": addresses
    }
    by_host = {
        i["id"]: i["runtime_properties"]["ip"] for i in runtime.instances(name).values() if i["node"] == "database"
    }
    assert runtime.nodes(name, "runtime_properties")["coordinator"]["address_by_host"] == by_host
    client = runtime.json(
        "up", ROOT / "examples/cluster-client/blueprint.yaml", "-s", f"{name}-app", "-i", f"cluster={name}"
    )
    assert client["outputs"] == {"database": "mongodb://" + ",".join(addresses), "addresses": addresses}
    assert runtime.json("capabilities", "-s", name)["addresses"] == addresses

    assert f"in use by {name}-app" in runtime.cli("down", "-s", name, expect=3).stderr
    runtime.cli("down", "-s", f"{name}-app")
    runtime.cli("down", "-s", name)


def test_writers_of_one_key_lose_nothing_and_use_up_no_retry(runtime, name):
    gather = link("database", postconfigure=python(APPEND.format(end="source", other="target")))
    register = link("registry", establish=python(APPEND.format(end="target", other="source")))
    runtime.install_nodes(name, {"registry": host(), "database": host(register, count=6), "coordinator": host(gather)})
    properties = runtime.nodes(name, "runtime_properties")
    assert sorted(properties["coordinator"]["members"]) == sorted(properties["registry"]["members"]) == [*range(1, 7)]
    assert "Another script changed the runtime property 'members'" in runtime.messages(name, "warning")[0]


def test_many_instances_write_their_own_keys_to_a_coordinator_with_no_rerun(runtime, name):
    register = shell('sleep 0.2; ctx target instance runtime-properties "member_$(ctx source instance index)" @true')
    runtime.install_nodes(
        name, {"coordinator": host(), "worker": node(link("coordinator", establish=register), count=8)}
    )
    assert runtime.nodes(name, "runtime_properties")["coordinator"] == {f"member_{n}": True for n in range(1, 9)}
    assert len(runtime.messages(name, "task_started")) == 8


def test_update_with_on_conflict_merges_without_a_rerun(runtime, name):
    count = python("ctx.target.instance.update(lambda mine, latest: {**latest, 'count': latest.get('count', 0) + 1})")
    runtime.install_nodes(name, {"counter": node(), "worker": node(link("counter", establish=count), count=8)})
    assert runtime.nodes(name, "runtime_properties")["counter"] == {"count": 8}
    assert len(runtime.messages(name, "task_started")) == 8


def test_many_keys_and_large_values_are_saved_and_read_back(runtime, name):
    write = python("ctx.instance.runtime_properties.update({f'k{n}': n for n in range(250)}, large='é' * 400_000)")
    read = python("""
        import json
        kept = ctx.instance.runtime_properties
        print(kept['k249'], 'k250' in kept, len(kept['large']), len(json.loads(json.dumps(kept))), len({**kept}))
    """)
    runtime.install_nodes(name, {"n": node(create=write, start=read)})
    assert runtime.messages(name, "log") == ["249 False 400000 251 251"]


def test_the_cost_of_gathering_grows_in_line_with_the_targets(own_runtime):
    own_runtime.start("idle")
    costs = []
    for size in (30, 120):
        before = own_runtime.usage()
        assert own_runtime.finish(own_runtime.create(f"s{size}", gathering(size)))["status"] == "succeeded"
        costs.append([own_runtime.total(own_runtime.usage() - before, kind) for kind in ("calls", "bytes")])
        assert own_runtime.outputs(f"s{size}") == {"addresses": [*range(1, size + 1)]}
        assert len(own_runtime.messages(f"s{size}", "task_started")) == size + 1
    assert all(large <= 4 * 1.2 * small for small, large in zip(*costs, strict=True)), costs
