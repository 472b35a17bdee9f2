import pytest

from stackstep.model.errors import InvalidInput
from tests.support.templates import compiled, hot, value

TEMPLATE = """\
AWSTemplateFormatVersion: 2010-09-09
Description: Sizes
Parameters:
  Tier: {Type: String, Default: test, AllowedValues: [test, live]}
  Count: {Type: Number, Default: 2, MaxValue: 3, ConstraintDescription: Three will do}
  Key: {Type: String, Default: hunter22, NoEcho: 'true', MinLength: 8}
Mappings:
  Sizes: {test: {Disk: 1}, live: {Disk: 50}}
Conditions:
  IsLive: {'Fn::Equals': [{Ref: Tier}, live]}
  IsTest: {'Fn::And': [{'Fn::Not': [IsLive]}, {'Fn::Or': [true, false]}]}
Resources:
  Size:
    Type: OS::Heat::Value
    Properties:
      value: {'Fn::FindInMap': [Sizes, {Ref: Tier}, Disk]}
  Backup: {Type: 'OS::Heat::None', Condition: IsLive, DependsOn: Size, DeletionPolicy: Retain}
Outputs:
  Size: {Value: {'Fn::GetAtt': [Size, value]}, Description: In GiB}
  Name: {Value: {'Fn::Join': ['-', [{Ref: 'AWS::StackName'}, {'Fn::If': [IsTest, t, l]}]]}}
  Backup: {Value: {Ref: Backup}, Condition: IsLive}
"""


def test_it_compiles_to_the_same_model_as_hot():
    test, live = compiled(TEMPLATE), compiled(TEMPLATE, inputs={"Tier": "live"})
    assert test.nodes == compiled(hot({"Size": value(1)})).nodes
    assert (test.outputs["Name"].value, live.outputs["Name"].value, test.outputs["Backup"].value) == (
        "shop-t",
        "shop-l",
        None,
    )
    assert (live.prerequisites["Backup"], live.nodes["Backup"].deletion_policy) == (["Size"], "Retain")
    assert (test.description, test.parameters["Key"], test.outputs["Size"].description) == ("Sizes", "******", "In GiB")
    assert compiled(TEMPLATE, target=None).warnings == ()


def test_the_formats_nest_either_way(simulation):
    def cfn(resources, result, **parameters):
        outputs = {"out": {"Value": result}}
        return {
            "HeatTemplateFormatVersion": "2012-12-12",
            "Parameters": parameters,
            "Resources": resources,
            "Outputs": outputs,
        }

    inner = cfn({}, {"Fn::Split": [",", {"Ref": "text"}]}, text={"Type": "String"})
    middle = hot({"n": {"type": "inner.template", "properties": {"text": "a,b"}}}, {"out": {"get_attr": ["n", "out"]}})
    outer = cfn({"n": {"Type": "middle.yaml"}}, [{"Fn::GetAtt": ["n", "out"]}, {"Ref": "n"}])
    simulation.install(outer | {"files": {"middle.yaml": middle, "inner.template": inner}})
    pieces, reference = simulation.outputs["out"]
    assert pieces == ["a", "b"]
    assert reference.startswith("arn:openstack:heat::stackstep:stacks/shop-n-")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("      value:", "      valu:", "t.yaml:16: Resources.Size.Properties.valu: Unknown property 'valu'"),
        (
            "DependsOn",
            "depends_on",
            "t.yaml:17: Resources.Backup.depends_on: Unknown key 'depends_on'. Did you mean 'DependsOn'",
        ),
        ("Default: 2", "Default: 4", "t.yaml:5: Parameters.Count.Default: The value 4 is not allowed: Three will do"),
        ("MaxValue: 3", "MaxValue: x", "t.yaml:5: Parameters.Count.*must be numbers"),
        ("Type: Number", "Type: number", "t.yaml:5: Parameters.Count.Type: Unknown parameter type 'number'"),
        ("Disk]", "Disc]", 't.yaml:16: .*Mappings has nothing at ."Sizes", "test", "Disc".'),
        ("[{Ref: Tier}, live]", "[{Ref: Size}, live]", "t.yaml:10: .*but no resource"),
        ("2010-09-09", "2012-12-12", "t.yaml:1: AWSTemplateFormatVersion: Unknown template version"),
        (
            "AWSTemplateFormatVersion: 2010-09-09",
            "HeatTemplateFormatVersion: 2012-12-12",
            "Unknown section 'Conditions'",
        ),
    ],
)
def test_a_mistake_is_shown_as_it_was_written(old, new, cause):
    with pytest.raises(InvalidInput, match=cause):
        compiled(TEMPLATE.replace(old, new))


def test_a_function_that_heat_lacks_gets_a_warning():
    [warning] = compiled(TEMPLATE.replace("Fn::Join", "Fn::Sub")).warnings
    assert "'Fn::Sub' is not a function that Heat has" in warning
