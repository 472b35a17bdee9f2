heat_template_version: wallaby
description: >
  Workers that take jobs from a queue, and read each job's file from a bucket.
  The queue, the bucket and the workers' role are AWS's own types, made through CloudFormation.

parameters:
  workers: {type: number, default: 2, constraints: [range: {min: 1}]}
  seconds_per_job:
    type: number
    default: 60
    description: How long a worker has for a job, before another gets it.
  image: {type: string, default: "resolve:ssm:/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"}
  flavor: {type: string, default: t3.micro}

resources:
  jobs:
    type: AWS::SQS::Queue
    properties:
      VisibilityTimeout: {get_param: seconds_per_job}

  files:
    type: AWS::S3::Bucket
    properties:
      VersioningConfiguration: {Status: Suspended}

  role:
    type: AWS::IAM::Role
    properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: work
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage]
                Resource: {get_attr: [jobs, Arn]}
              - Effect: Allow
                Action: s3:GetObject
                Resource: {list_join: [/, [{get_attr: [files, Arn]}, "*"]]}

  profile:
    type: AWS::IAM::InstanceProfile
    properties:
      Roles: [{get_resource: role}]

  firewall:
    type: OS::Neutron::SecurityGroup
    properties:
      description: Workers only call out.

  handle:
    type: OS::Heat::WaitConditionHandle

  group:
    type: OS::Heat::ResourceGroup
    properties:
      count: {get_param: workers}
      resource_def:
        type: OS::Nova::Server
        properties:
          name: worker-%index%
          image: {get_param: image}
          flavor: {get_param: flavor}
          instance_profile: {get_resource: profile}
          security_groups: [{get_resource: firewall}]
          user_data_format: RAW
          user_data:
            str_replace:
              template: {get_file: worker.sh}
              params:
                __SIGNAL__: {get_attr: [handle, curl_cli]}
                __QUEUE_ARN__: {get_attr: [jobs, Arn]}
                __QUEUE_URL__: {get_resource: jobs}
                __BUCKET__: {get_resource: files}

  ready:
    type: OS::Heat::WaitCondition
    properties:
      handle: {get_resource: handle}
      count: {get_param: workers}
      timeout: 600

outputs:
  queue:
    description: Send the name of a file here.
    value: {get_resource: jobs}
  bucket:
    description: Put that file here first.
    value: {get_resource: files}
