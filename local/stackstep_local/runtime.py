"""Puts the runtime together."""

import functools
import os
import threading
from collections.abc import Mapping
from typing import Any

from stackstep_local import aws_endpoint, full_disk, gateway, servers
from stackstep_local.codebuild import CodeBuild
from stackstep_local.disk import Disk
from stackstep_local.faults import Faults
from stackstep_local.functions import Functions
from stackstep_local.home import ACCOUNT, OPERATOR, Home, Settings
from stackstep_local.iam.ec2_needs import Objects
from stackstep_local.iam.roles import Roles
from stackstep_local.instance_profiles import InstanceProfiles
from stackstep_local.meter import Meter
from stackstep_local.moto_patches import (
    acm,
    apps,
    cloudformation,
    cloudformation_models,
    cloudformation_role,
    cloudwatch,
    dynamodb,
    dynamodb_models,
    ec2,
    journal,
    messaging,
    s3,
    stepfunctions,
)
from stackstep_local.own_resources import OwnResources
from stackstep_local.provisioning import Provisioner
from stackstep_local.quotas import ServiceQuotas
from stackstep_local.rules import Rules
from stackstep_local.sigv4 import Verifier
from stackstep_local.stream import Stream
from stackstep_local.template import Template, bundle_folder
from stackstep_local.web import Server

_LOCAL_PARAMETERS = {"OpenStackDoor": "on", "CloudFormationRoleArn": f"arn:aws:iam::{ACCOUNT}:role/cloudformation"}
_FOR_PLUGINS = ("acm", "ecr", "iam", "kinesis", "kms", "logs", "rds", "route53", "secretsmanager", "sts")
"""Services of moto's that are served as they are. None starts a container or reaches a network."""


def launch(home: Home, settings: Settings, disk: Disk) -> dict[str, Any]:
    """Bring everything up as it was left, and return the runtime's status."""
    host = f"127.0.0.1:{settings.api_port}"
    mode, scripts = servers.choose_modes(settings.servers, home)
    template = Template(bundle_folder(), _LOCAL_PARAMETERS | settings.parameters, f"http://{host}")
    api_server = Server(settings.api_port, gateway.MAX_BODY)
    aws_server = Server(settings.aws_port, aws_endpoint.MAX_BODY)
    home.save(settings)  # only now, so that a mistyped setting is not remembered

    meter = Meter()
    roles = Roles(template, meter, is_strict=settings.strict)
    functions = Functions(template, home, settings, meter, confines_scripts=scripts == "sandbox")
    seldom_needed = (template.name("AuthorizerFunction"), template.name("BackgroundFunction"))
    for name, function in functions.by_name.items():
        if name not in seldom_needed:
            function.warm()
    builds = CodeBuild(template, home, settings, meter, confines_scripts=scripts == "sandbox")
    apps.install()
    acm.install()
    dynamodb_models.install()
    s3.install(disk)
    rules = Rules(template, functions)
    stepfunctions.install(functions, roles, meter, disk, rules.on_execution_end)

    stream = Stream(disk, next(iter(template.resources("AWS::Lambda::EventSourceMapping").values()), None))
    topics, buses = template.resources("AWS::SNS::Topic"), template.resources("AWS::Events::EventBus")
    messages = messaging.Messaging(disk, list(topics.values()), [bus["Name"] for bus in buses.values()])
    faults = Faults(functions.account)
    tables = dynamodb.DynamoDb(disk, stream, meter, strict=settings.strict, keeps_history=settings.keeps_history)
    parameters = journal.ParameterStore(disk)
    alarms = cloudwatch.CloudWatch(disk, rules.on_alarm_change)
    replayed = {name: journal.Replayed(disk, name) for name in _FOR_PLUGINS}
    profiles = InstanceProfiles(settings, replayed["iam"].restore, template)
    quotas = ServiceQuotas(home.path / "quotas.json", functools.partial(setattr, functions.account, "limit"))
    machines = ec2.Ec2(disk, servers.Servers(home, mode), settings.derive("ec2"), profiles, quotas)
    buckets = s3.Buckets(disk, [template.name(each) for each in template.resources("AWS::S3::Bucket")])
    services: dict[str, aws_endpoint.Service] = {
        **replayed,
        "codebuild": quotas.over_builds(builds),
        "dynamodb": tables,
        "ec2": machines,
        "elasticloadbalancing": machines,
        "iam": cloudformation_role.with_simulation(replayed["iam"]),
        "lambda": aws_endpoint.lambda_service(functions),
        "meter": meter,
        "monitoring": alarms,
        "s3": buckets,
        "servicequotas": quotas,
        "ssm": parameters,
        "states": stepfunctions.serve,
        **{name: functools.partial(messages.serve, name) for name in ("sns", "sqs", "events")},
        **({"faults": faults, "needs": roles.serve_record} if settings.strict else {}),
    }
    services["cloudformation"] = stacks = cloudformation.CloudFormation(disk, services)

    def tags_of(name: str) -> Mapping[str, str]:
        if name.startswith(("arn:aws:acm:", "arn:aws:s3:")):
            return cloudformation_models.tags_of(name)
        return stacks.tags_of(name) if name.startswith("arn:aws:cloudformation:") else machines.tags_of(name)

    objects = Objects(tags_of, machines.joined_by)
    verifier = Verifier(settings, [OPERATOR, *roles.names])
    services["sts"] = builds.with_sessions(services["sts"])
    own = OwnResources(template)
    script_roles = [functions[template.name("RunnerFunction")].configuration.role, *builds.roles]
    endpoint = aws_endpoint.AwsEndpoint(
        verifier, services, roles, meter, faults, objects, settings.runners_path, profiles, own, script_roles
    )
    aws_server.serve(full_disk.explained_to_sdks(disk, endpoint))

    provisioner = Provisioner(template, settings)
    for table in provisioner.tables():
        tables.restore(table)
    tables.restore_made()
    provisioner.buckets(keeps_history=settings.keeps_history)
    buckets.restore()
    parameters.restore()
    provisioner.parameters(is_new_home=not journal.kept(disk, "ssm"))
    secrets = provisioner.secrets()
    provisioner.state_machines()
    alarms.restore()
    stepfunctions.restore(disk)
    stream.start(functions, s3.put)
    api = gateway.Gateway(template, functions, verifier, roles, meter, host)
    api_server.serve(full_disk.explained_to_users(disk, api))

    def restore_slow_services() -> None:
        machines.restore()
        for service in replayed.values():
            if service.is_in_use:  # a journal of an earlier format gains its outcomes now
                service.restore()

    threading.Thread(target=restore_slow_services, daemon=True).start()

    outputs = template.outputs()
    return {
        "pid": os.getpid(),
        "home": str(home.path),
        "servers": mode,
        "scripts": scripts,
        "url": outputs["ApiUrl"],
        "openstack_url": outputs.get("OpenStackUrl"),
        "token": secrets.get("OpenStackToken"),
        "aws_environment": settings.aws_environment(OPERATOR),
        "parameters": template.parameters,
        "outputs": outputs,
    }
