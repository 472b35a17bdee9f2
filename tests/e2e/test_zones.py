import json


def test_get_azs_gives_the_regions_zones(runtime, name, tmp_path):
    def subnet(number):
        zone = {"Fn::Select": [number, {"Fn::GetAZs": ""}]}
        properties = {"VpcId": {"Ref": "V"}, "CidrBlock": f"10.50.{number}.0/24", "AvailabilityZone": zone}
        return {"Type": "AWS::EC2::Subnet", "Properties": properties}

    network = {"Type": "AWS::EC2::VPC", "Properties": {"CidrBlock": "10.50.0.0/16"}}
    outputs = {"all": {"Fn::GetAZs": {"Ref": "AWS::Region"}}, "b": {"Fn::GetAtt": ["B", "AvailabilityZone"]}}
    template = {"AWSTemplateFormatVersion": "2010-09-09", "Resources": {"V": network, "A": subnet(0), "B": subnet(1)}}
    template["Outputs"] = {key: {"Value": value} for key, value in outputs.items()}
    (file := tmp_path / "t.json").write_text(json.dumps(template))
    runtime.cli("validate", file)
    zones = [f"us-east-1{letter}" for letter in "abcdef"]
    assert runtime.json("up", file, "-s", name)["outputs"] == {"all": zones, "b": "us-east-1b"}
    assert runtime.json("plan", file, "-s", name) == []
    runtime.cli("down", "-s", name)
    file.write_text(json.dumps(template | {"Outputs": {"o": {"Value": {"Fn::GetAZs": "eu-west-1"}}}}))
    assert "only the zones of its own region" in runtime.cli("up", file, "-s", name, expect=2).stderr
