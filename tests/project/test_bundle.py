import json
import re

import pytest
import yaml

from stackstep.model import long_operations
from stackstep.resources.registry import EC2_TYPES
from stackstep_local.iam.roles import Roles
from stackstep_local.meter import Meter
from stackstep_local.template import STACK_NAME, Template, translate
from tests.support.iam.deployments import EVERY_OPTION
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
    roles = [function["Role"]["Fn::GetAtt"][0] for function in functions]
    assert sorted(roles) == sorted([*set(roles), "ApiRole"])  # the background function serves the API's requests
    for function in functions:
        assert "RetentionInDays" in template["Resources"][function["LoggingConfig"]["LogGroup"]["Ref"]]["Properties"]


def test_each_door_has_its_lock_and_the_api_invokes_with_its_own_permission(template):
    api = template["Resources"]["Api"]["Properties"]
    methods = [(path, method) for path, item in api["Body"]["paths"].items() for method in item.values()]
    assert {(path, *method["security"][0]) for path, method in methods} == {
        ("/v1/{proxy+}", "AWS_IAM"),
        ("/reader/v1/{proxy+}", "AWS_IAM"),
        ("/openstack/v1/{proxy+}", "OpenStackToken"),
        ("/signals/{proxy+}", "NONE"),
    }
    assert not any("credentials" in method["x-amazon-apigateway-integration"] for _, method in methods)
    assert api["Body"]["x-amazon-apigateway-binary-media-types"] == ["*/*"]


@pytest.mark.parametrize("layer", ["core", "scripting"])
def test_each_layer_pins_the_versions_that_are_tested(layer):
    pins = {line for line in (ROOT / f"layers/{layer}/requirements.txt").read_text().splitlines() if "==" in line}
    assert pins
    assert pins <= set((ROOT / "constraints.txt").read_text().splitlines())


def test_scripts_reach_only_the_runners_own_log():
    [policy] = Template(ROOT, EVERY_OPTION, "").resources("AWS::IAM::Role")["RunnerRole"]["Policies"]
    runner = Template(ROOT, EVERY_OPTION, "").resources("AWS::Lambda::Function")["RunnerFunction"]
    assert runner["VpcConfig"]["SubnetIds"] == [EVERY_OPTION["RunnerSubnetIds"]]
    log, vpc = policy["PolicyDocument"]["Statement"]
    assert log["Resource"].endswith("runnerlogs:*")
    assert vpc["Condition"] == {"Null": {"lambda:SourceFunctionArn": "true"}}


def test_builds_have_the_runners_python_network_and_policies_and_reach_nothing_of_ours():
    template = Template(ROOT, EVERY_OPTION | {"RunnerPolicies": "arn:one,arn:two"}, "")
    project = template.resources("AWS::CodeBuild::Project")["BuildProject"]
    runner = template.resources("AWS::Lambda::Function")["RunnerFunction"]
    install = yaml.safe_load(project["Source"]["BuildSpec"])["phases"]["install"]
    assert f"python{install['runtime-versions']['python']}" == runner["Runtime"]
    assert all(each in project["Environment"]["Image"] for each in runner.get("Architectures", ["x86_64"]))
    assert project["TimeoutInMinutes"] * 60 == long_operations.MAX_SECONDS + 3600
    assert project["VpcConfig"]["Subnets"] == runner["VpcConfig"]["SubnetIds"]
    assert project["VpcConfig"]["SecurityGroupIds"] == runner["VpcConfig"]["SecurityGroupIds"]
    assert template.resources("AWS::IAM::Role")["BuildRole"]["ManagedPolicyArns"] == ["arn:one", "arn:two"]
    grants = Roles(template, Meter(), is_strict=True).grants
    assert {grant.split()[2].partition(":")[0] for grant in grants if " buildrole " in grant} == {"ec2", "logs"}


def test_builds_never_run_outside_the_runners_subnets():
    assert not Template(ROOT, EVERY_OPTION | {"RunnerVpcId": ""}, "").resources("AWS::CodeBuild::Project")


@pytest.mark.parametrize("is_private", [False, True])
def test_the_apis_policy_lets_strangers_only_signal_and_a_private_one_only_through_its_endpoint(is_private):
    [api] = Template(ROOT, EVERY_OPTION if is_private else {}, "").resources("AWS::ApiGateway::RestApi").values()
    allowed, *denied = api["Body"]["x-amazon-apigateway-policy"]["Statement"]
    assert all(re.fullmatch(r"execute-api:/api/[A-Z]+/signals/\*", each) for each in allowed["Resource"])
    assert [each["Condition"] for each in denied] == [
        {"StringNotEquals": {"aws:SourceVpce": EVERY_OPTION["ApiVpcEndpointId"]}}
    ] * is_private
    assert api["EndpointConfiguration"]["Types"] == ["PRIVATE" if is_private else "REGIONAL"]


def test_the_engine_may_do_in_ec2_exactly_what_the_types_declare():
    grants = Roles(Template(ROOT, EVERY_OPTION, ""), Meter(), is_strict=True).grants
    granted = {grant.split()[2] for grant in grants if re.match("grant enginerole (ec2|elasticloadbalancing):", grant)}
    permissions = [resource_type.permissions for resource_type in EC2_TYPES]
    declared = {action for each in permissions for action in (*each.describe, *each.create, *each.change, *each.use)}
    declared |= {action for each in permissions for action in each.preflight}
    with_own_conditions = {"CreateTags", "DeleteTags", "DeleteSnapshot"}
    for_doctor = {"GetEbsDefaultKmsKeyId", "GetEbsEncryptionByDefault"}
    in_ec2 = {action for action in declared if not action.startswith("acm:")}
    assert {action.removeprefix("ec2:") for action in granted} == in_ec2 | with_own_conditions | for_doctor


def test_policies_fit_iams_limits_under_long_names():
    def size(document):
        text = json.dumps(document, separators=(",", ":"))
        return len(
            text.replace(STACK_NAME, "s" * 40).replace("us-east-1", "ap-southeast-7").replace(":aws:", ":aws-us-gov:")
        )

    template = Template(ROOT, EVERY_OPTION, "")
    for role in template.resources("AWS::IAM::Role").values():
        assert sum(size(policy["PolicyDocument"]) for policy in role.get("Policies", ())) < 10_240
    for policy in template.resources("AWS::IAM::ManagedPolicy").values():
        assert size(policy["PolicyDocument"]) < 6_144
