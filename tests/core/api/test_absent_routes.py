"""What Heat has and Stackstep lacks is answered with what to use."""

import pytest

from tests.support.templates import hot


@pytest.mark.parametrize(
    ("path", "advice"),
    [("/build_info", "stackstep --version"), ("/services", "stackstep doctor"), ("/stacks/detail", "GET /stacks")],
)
def test_an_absent_route_says_what_to_use(simulation, path, advice):
    status, body = simulation.api("GET", path, door="openstack/v1")
    assert (status, body["errors"][0]["code"]) == (400, "unsupported")
    assert advice in body["error"]["message"]


def test_a_stack_may_be_named_detail(simulation):
    simulation.create(hot(), name="detail")
    assert simulation.api("GET", "/stacks/detail")[1]["stack"]["stack_name"] == "detail"


def test_an_adoption_is_refused_and_makes_nothing(simulation):
    status, body = simulation.api(
        "POST", "/stacks", {"stack_name": "shop", "template": hot(), "adopt_stack_data": "{}"}
    )
    assert (status, "--import" in body["error"]["message"]) == (400, True)
    assert simulation.api("GET", "/stacks")[1]["stacks"] == []
