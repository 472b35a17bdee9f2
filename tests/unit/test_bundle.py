import pytest

from stackstep_local.template import translate
from tests.support.runtime import ROOT


@pytest.fixture(scope="module")
def template():
    return translate(ROOT)


def of_type(template, kind):
    return {name: resource for name, resource in template["Resources"].items() if resource["Type"] == kind}


def test_no_parameter_is_required(template):
    assert all("Default" in parameter for parameter in template["Parameters"].values())


def test_data_outlives_the_application_under_generated_names(template):
    for name in ("Table", "Bucket"):
        resource = template["Resources"][name]
        assert resource["DeletionPolicy"] == "RetainExceptOnCreate"
        assert f"{name}Name" not in resource["Properties"]


def test_each_function_has_its_own_role_and_a_log_group_that_expires(template):
    functions = [function["Properties"] for function in of_type(template, "AWS::Lambda::Function").values()]
    assert len({function["Role"]["Fn::GetAtt"][0] for function in functions}) == len(functions)
    for function in functions:
        assert "RetentionInDays" in template["Resources"][function["LoggingConfig"]["LogGroup"]["Ref"]]["Properties"]


def test_each_door_has_its_lock_and_the_api_invokes_with_its_own_permission(template):
    api = template["Resources"]["Api"]["Properties"]
    methods = {path: item["x-amazon-apigateway-any-method"] for path, item in api["Body"]["paths"].items()}
    assert {path: [*method["security"][0]] for path, method in methods.items()} == {
        "/v1/{proxy+}": ["AWS_IAM"],
        "/openstack/v1/{proxy+}": ["OpenStackToken"],
        "/signals/{proxy+}": ["NONE"],
    }
    assert not any("credentials" in method["x-amazon-apigateway-integration"] for method in methods.values())
    assert api["Body"]["x-amazon-apigateway-binary-media-types"] == ["*/*"]


@pytest.mark.parametrize("layer", ["core", "scripting"])
def test_each_layer_pins_the_versions_that_are_tested(layer):
    pins = {line for line in (ROOT / f"layers/{layer}/requirements.txt").read_text().splitlines() if "==" in line}
    assert pins
    assert pins <= set((ROOT / "constraints.txt").read_text().splitlines())


def test_the_runners_role_reaches_only_its_own_log(template):
    [policy] = template["Resources"]["RunnerRole"]["Properties"]["Policies"]
    assert [statement["Resource"] for statement in policy["PolicyDocument"]["Statement"]] == [
        {"Fn::GetAtt": ["RunnerLogs", "Arn"]}
    ]
