AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Stackstep, a serverless orchestrator for Heat templates and Cloudify blueprints.

Parameters:
  OpenStackDoor:
    Type: String
    AllowedValues: ["off", "on"]
    Default: "off"
    Description: Whether OpenStack clients may use the API, with a token that is generated in Secrets Manager.
  Notifications:
    Type: String
    AllowedValues: ["on", "off"]
    Default: "on"
    Description: Whether changes of tags and states are sent to the topic and the event bus.
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic of yours that the alarms notify.
  ImageParameters:
    Type: String
    Default: images/*
    AllowedPattern: "[A-Za-z0-9_.*-][A-Za-z0-9_./*-]*"
    Description: >-
      Your own parameters that a resolve:ssm image name may use, without the leading slash.
      AWS's public ones are always allowed.
  DefaultSubnetId:
    Type: String
    Default: ""
    AllowedPattern: "(subnet-[0-9a-f]+)?"
    Description: The subnet of servers and ports that name no network. Without it, the default VPC is used.
  DefaultSecurityGroupIds:
    Type: String
    Default: ""
    AllowedPattern: "(sg-[0-9a-f]+(,sg-[0-9a-f]+)*)?"
    Description: The security groups, separated by commas, of servers and ports that name none.
  DefaultRootDiskSize:
    Type: Number
    MinValue: 0
    MaxValue: 16384
    Default: 0
    Description: The size in GiB of the root disk of servers that give none. 0 leaves it to the image.
  DefaultInstanceProfile:
    Type: String
    Default: ""
    Description: The instance profile, by name or ARN, of servers that name none. Its role must be in ServerRoleArns.
  ServerRoleArns:
    Type: String
    Default: ""
    Description: ARNs of the only roles, separated by commas, that servers may be given through an instance profile.
  CloudFormationRoleArn:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:iam::[0-9]{12}:role/.+)?"
    Description: >-
      A role that CloudFormation may assume, to make the AWS::Service::Thing resources of templates.
      Whoever may operate this deployment can do all that it allows. Without it, those types are refused.
  UsableDeployments:
    Type: String
    Default: ""
    AllowedPattern: "([A-Za-z][A-Za-z0-9-]*(,[A-Za-z][A-Za-z0-9-]*)*)?"
    Description: >-
      Other deployments, separated by commas, whose networks, groups, addresses, volumes and snapshots this one may use.
  ApiVpcEndpointId:
    Type: String
    Default: ""
    AllowedPattern: "(vpce-[0-9a-f]+)?"
    Description: An execute-api VPC endpoint of yours. With it, the API is private and can be reached only through that.
  RunnerSubnetIds:
    Type: String
    Default: ""
    AllowedPattern: "(subnet-[0-9a-f]+(,subnet-[0-9a-f]+)*)?"
    Description: Subnets, separated by commas, for users' scripts to run in. They must reach the API and S3.
  RunnerSecurityGroupIds:
    Type: String
    Default: ""
    AllowedPattern: "(sg-[0-9a-f]+(,sg-[0-9a-f]+)*)?"
    Description: Security groups, separated by commas, for users' scripts in those subnets.
  RunnerVpcId:
    Type: String
    Default: ""
    AllowedPattern: "(vpc-[0-9a-f]+)?"
    Description: The VPC of those subnets, which CodeBuild must be told. With subnets and no VPC, long operations fail.
  RunnerPolicies:
    Type: String
    Default: ""
    Description: ARNs of managed policies, separated by commas, that say what users' scripts may do in this account.
  RunnerLayers:
    Type: String
    Default: ""
    Description: ARNs of up to four layer versions, separated by commas, with libraries and programs for users' scripts.
  MaxRunners:
    Type: Number
    MinValue: 0
    MaxValue: 500
    Default: 0
    Description: >-
      How many scripts may run in Lambda at once, over all stacks.
      0 means half of the account's unreserved concurrency, but at least 5 and at most 500.
  SignedRequestsPerSecond:
    Type: Number
    MinValue: 10
    MaxValue: 10000
    Default: 200
    Description: >-
      How many requests a second may reach signed URLs, for each HTTP method. Anyone can send them, and each takes a
      Lambda. Signals, agents and runners send again what is turned away.
  WatchdogSeconds:
    Type: Number
    MinValue: 3
    MaxValue: 120
    Default: 30
    Description: How often a running workflow looks for lost work. Each look costs one state transition.
  LogRetentionDays:
    Type: Number
    AllowedValues: [1, 3, 7, 14, 30, 60, 90, 180, 365]
    Default: 30
    Description: How long the logs of the functions and builds are kept.

Rules:
  ScriptsMustReachAPrivateApi:
    RuleCondition: !Not [!Equals [!Ref ApiVpcEndpointId, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref RunnerSubnetIds, ""]]
        AssertDescription: With ApiVpcEndpointId, give RunnerSubnetIds too.
  RunnerSubnetsNeedGroups:
    RuleCondition: !Not [!Equals [!Ref RunnerSubnetIds, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref RunnerSecurityGroupIds, ""]]
        AssertDescription: With RunnerSubnetIds, give RunnerSecurityGroupIds too.
  AProfileNeedsItsRole:
    RuleCondition: !Not [!Equals [!Ref DefaultInstanceProfile, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref ServerRoleArns, ""]]
        AssertDescription: With DefaultInstanceProfile, name its role in ServerRoleArns.

Conditions:
  ApiIsPrivate: !Not [!Equals [!Ref ApiVpcEndpointId, ""]]
  RunnerIsInVpc: !And [!Not [!Equals [!Ref RunnerSubnetIds, ""]], !Not [!Equals [!Ref RunnerSecurityGroupIds, ""]]]
  HasBuilds: !Not [!And [!Not [!Equals [!Ref RunnerSubnetIds, ""]], !Equals [!Ref RunnerVpcId, ""]]]
  HasServerRoles: !Not [!Equals [!Ref ServerRoleArns, ""]]
  HasCloudFormationRole: !Not [!Equals [!Ref CloudFormationRoleArn, ""]]
  OpenStackDoorIsOn: !Equals [!Ref OpenStackDoor, "on"]
  NotificationsAreOn: !Equals [!Ref Notifications, "on"]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  RunnerHasPolicies: !Not [!Equals [!Ref RunnerPolicies, ""]]
  RunnerHasLayers: !Not [!Equals [!Ref RunnerLayers, ""]]

Globals:
  Function:
    Runtime: python3.13
    MemorySize: 1024
    Timeout: 29
    Environment:
      Variables:
        AWS_MAX_ATTEMPTS: "7"
        POWERTOOLS_SERVICE_NAME: stackstep
        STACKSTEP_DEPLOYMENT: !Ref AWS::StackName
        STACKSTEP_TABLE: !Ref Table
        STACKSTEP_BUCKET: !Ref Bucket
        STACKSTEP_CLOUDFORMATION_ROLE: !Ref CloudFormationRoleArn
        STACKSTEP_MAX_RUNNERS: !Ref MaxRunners
        STACKSTEP_WATCHDOG_SECONDS: !Ref WatchdogSeconds
        # The machines refer to the engine, so it knows them by name.
        STACKSTEP_WORKFLOW_MACHINE: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-workflow
        STACKSTEP_INSTANCE_MACHINE: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-instance
        STACKSTEP_SCALING_MACHINE: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-scaling
        STACKSTEP_TAGGING_MACHINE: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-tagging
        STACKSTEP_DELETION_MACHINE: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-deletion
  Api:
    OpenApiVersion: 3.0.1 # stops SAM from adding a second stage named Stage

Resources:
  # Data

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: listing, AttributeType: S}
        - {AttributeName: label, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: search # it holds only tags, so no other change of an item writes to it
          KeySchema:
            - {AttributeName: listing, KeyType: HASH}
            - {AttributeName: label, KeyType: RANGE}
          Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [tags]}
      StreamSpecification:
        StreamViewType: NEW_AND_OLD_IMAGES
      PointInTimeRecoverySpecification:
        PointInTimeRecoveryEnabled: true
      TimeToLiveSpecification:
        AttributeName: expires
        Enabled: true

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      OwnershipControls:
        Rules: [{ObjectOwnership: BucketOwnerEnforced}]
      VersioningConfiguration: {Status: Enabled} # so that it can go back in time with the table
      LifecycleConfiguration:
        Rules:
          - {Id: AbandonedUploads, Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}
          - {Id: History, Status: Enabled, NoncurrentVersionExpiration: {NoncurrentDays: 35}, ExpiredObjectDeleteMarker: true}
          - {Id: UnusedFolders, Status: Enabled, Prefix: incoming/, ExpirationInDays: 1, NoncurrentVersionExpiration: {NoncurrentDays: 1}}
          - {Id: UnappliedPlans, Status: Enabled, Prefix: saved-plans/, ExpirationInDays: 30}
          - {Id: AbandonedStacks, Status: Enabled, Prefix: abandoned/, ExpirationInDays: 30}

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: RequireTls
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool: {aws:SecureTransport: "false"}

  # The API

  Api:
    Type: AWS::Serverless::Api
    Properties:
      StageName: api
      AlwaysDeploy: true # or a changed parameter would not reach the stage
      EndpointConfiguration:
        Type: !If [ApiIsPrivate, PRIVATE, REGIONAL]
        VPCEndpointIds: !If [ApiIsPrivate, [!Ref ApiVpcEndpointId], !Ref AWS::NoValue]
      MethodSettings: # a signature is checked only in the function, so strangers must not be able to use up Lambda
        - ResourcePath: /~1signals~1{proxy+}
          HttpMethod: GET
          ThrottlingRateLimit: !Ref SignedRequestsPerSecond
          ThrottlingBurstLimit: !Ref SignedRequestsPerSecond
        - ResourcePath: /~1signals~1{proxy+}
          HttpMethod: HEAD
          ThrottlingRateLimit: !Ref SignedRequestsPerSecond
          ThrottlingBurstLimit: !Ref SignedRequestsPerSecond
        - ResourcePath: /~1signals~1{proxy+}
          HttpMethod: POST
          ThrottlingRateLimit: !Ref SignedRequestsPerSecond
          ThrottlingBurstLimit: !Ref SignedRequestsPerSecond
        - ResourcePath: /~1signals~1{proxy+}
          HttpMethod: PUT
          ThrottlingRateLimit: !Ref SignedRequestsPerSecond
          ThrottlingBurstLimit: !Ref SignedRequestsPerSecond
        - {ResourcePath: "/~1signals~1{proxy+}", HttpMethod: PATCH, ThrottlingRateLimit: 1, ThrottlingBurstLimit: 10}
        - {ResourcePath: "/~1signals~1{proxy+}", HttpMethod: DELETE, ThrottlingRateLimit: 1, ThrottlingBurstLimit: 10}
      BinaryMediaTypes: ["*~1*"]
      GatewayResponses: # API Gateway reports a throttled function as one of the first two, with the status 500
        INTEGRATION_FAILURE: {StatusCode: 503} # it has other causes too, so it cannot say that nothing was done
        API_CONFIGURATION_ERROR: {StatusCode: 503, ResponseParameters: {Headers: {Retry-After: "'1'"}}}
        AUTHORIZER_FAILURE: {StatusCode: 503, ResponseParameters: {Headers: {Retry-After: "'1'"}}}
        THROTTLED: {StatusCode: 429, ResponseParameters: {Headers: {Retry-After: "'1'"}}}
        # This also answers a path that no route has, such as Cloudify's /api/v3.1. Its client reads the first three
        # keys, and Heat's reads `error`. API Gateway's own message is left out, since it can quote a password.
        MISSING_AUTHENTICATION_TOKEN:
          StatusCode: 403
          ResponseTemplates:
            application/json: >-
              {"message": "This request is not signed, or Stackstep has no such path. It has no Cloudify REST API, so
              cfy and its client do not work. Use the stackstep command (stackstep up BLUEPRINT), or sign requests to
              /api/v1 with AWS credentials.", "error_code": "unsupported", "server_traceback": null,
              "error": {"type": "Forbidden", "traceback": null, "message": "This request is not signed, or Stackstep
              has no such path. OpenStack clients use /api/openstack/v1, with a token. Requests to /api/v1 are signed
              with AWS credentials."}}
      Auth:
        DefaultAuthorizer: AWS_IAM
        InvokeRole: NONE
        ResourcePolicy:
          CustomStatements:
            # To allow more here would let in every principal of the account, whatever its own policy says.
            - Effect: Allow
              Principal: "*"
              Action: execute-api:Invoke
              Resource: # a * would span slashes, so the stage and the methods are spelt out
                - execute-api:/api/GET/signals/*
                - execute-api:/api/HEAD/signals/*
                - execute-api:/api/PUT/signals/*
                - execute-api:/api/POST/signals/*
                - execute-api:/api/PATCH/signals/* # these two only get an answer that names the right method
                - execute-api:/api/DELETE/signals/*
            - !If
              - ApiIsPrivate
              - Effect: Deny
                Principal: "*"
                Action: execute-api:Invoke
                Resource: execute-api:/*
                Condition:
                  StringNotEquals: {aws:SourceVpce: !Ref ApiVpcEndpointId}
              - !Ref AWS::NoValue
        Authorizers:
          OpenStackToken:
            FunctionArn: !GetAtt AuthorizerFunction.Arn
            Identity: {Header: X-Auth-Token, ReauthorizeEvery: 300}

  ApiUrlParameter:
    Type: AWS::SSM::Parameter
    Properties:
      Name: !Sub /stackstep/${AWS::StackName}/api-url
      Description: Where signed URLs point. The functions read it here, because the API refers to them.
      Type: String
      Value: !If # the first form works with or without the endpoint's private DNS
        - ApiIsPrivate
        - !Sub https://${Api}-${ApiVpcEndpointId}.execute-api.${AWS::Region}.${AWS::URLSuffix}/api
        - !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/api

  OpenStackToken:
    Type: AWS::SecretsManager::Secret
    Condition: OpenStackDoorIsOn
    Properties:
      Description: The X-Auth-Token of Stackstep's OpenStack door.
      GenerateSecretString: {PasswordLength: 48, ExcludePunctuation: true}

  # Functions

  CoreLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: The stackstep package and its libraries.
      ContentUri: layers/core
      CompatibleRuntimes: [python3.13]
      RetentionPolicy: Delete

  ScriptingLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: What runs users' scripts.
      ContentUri: layers/scripting
      CompatibleRuntimes: [python3.13]
      RetentionPolicy: Delete

  ApiFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Serves the IAM, reader and OpenStack doors.
      CodeUri: functions/api
      Handler: api_handler.handle
      Layers: [!Ref CoreLayer]
      MemorySize: 1769 # Lambda gives a whole processor from here on, and plans need one
      Role: !GetAtt ApiRole.Arn
      LoggingConfig: {LogGroup: !Ref ApiLogs}
      Environment:
        Variables:
          # The SDK then pauses for 15 seconds at most, which leaves time to answer 429.
          AWS_MAX_ATTEMPTS: "5"
          STACKSTEP_BACKGROUND: !Ref BackgroundFunction
          STACKSTEP_NOTIFIER: !Ref NotifierFunction
          STACKSTEP_ENGINE: !Ref EngineFunction # doctor has it check the account with its own role
          STACKSTEP_SUBNET: !Ref DefaultSubnetId # for the preview of an import
          STACKSTEP_SECURITY_GROUPS: !Ref DefaultSecurityGroupIds
          STACKSTEP_INSTANCE_PROFILE: !Ref DefaultInstanceProfile # a plan says whether a server requires tokens
      Events:
        IamGet: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/v1/{proxy+}", Method: get}}
        IamPost: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/v1/{proxy+}", Method: post}}
        IamPut: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/v1/{proxy+}", Method: put}}
        IamPatch: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/v1/{proxy+}", Method: patch}}
        IamDelete: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/v1/{proxy+}", Method: delete}}
        ReaderGet: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/reader/v1/{proxy+}", Method: get}}
        OpenStackGet: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/openstack/v1/{proxy+}", Method: get, Auth: {Authorizer: OpenStackToken}}}
        OpenStackPost: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/openstack/v1/{proxy+}", Method: post, Auth: {Authorizer: OpenStackToken}}}
        OpenStackPut: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/openstack/v1/{proxy+}", Method: put, Auth: {Authorizer: OpenStackToken}}}
        OpenStackPatch: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/openstack/v1/{proxy+}", Method: patch, Auth: {Authorizer: OpenStackToken}}}
        OpenStackDelete: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/openstack/v1/{proxy+}", Method: delete, Auth: {Authorizer: OpenStackToken}}}

  BackgroundFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Serves the API's requests that take too long to wait for.
      CodeUri: functions/background
      Handler: background_handler.handle
      Layers: [!Ref CoreLayer]
      MemorySize: 3008 # the most that a new account may have
      Timeout: 300
      Role: !GetAtt ApiRole.Arn
      LoggingConfig: {LogGroup: !Ref ApiLogs}
      Environment:
        Variables: # those of the API function, since a reply must not depend on where it is made
          STACKSTEP_NOTIFIER: !Ref NotifierFunction
          STACKSTEP_ENGINE: !Ref EngineFunction
          STACKSTEP_SUBNET: !Ref DefaultSubnetId
          STACKSTEP_SECURITY_GROUPS: !Ref DefaultSecurityGroupIds
          STACKSTEP_INSTANCE_PROFILE: !Ref DefaultInstanceProfile
      EventInvokeConfig: # the caller's next copy is the retry
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 60

  BackgroundPolicy: # it stands apart from the role, since the function refers to that
    Type: AWS::IAM::Policy
    Properties:
      Roles: [!Ref ApiRole]
      PolicyName: background
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !GetAtt BackgroundFunction.Arn

  ApiLogs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: !Ref LogRetentionDays}

  ApiRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: api
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ApiLogs.Arn
              - Effect: Allow
                Action:
                  - dynamodb:GetItem
                  - dynamodb:BatchGetItem
                  - dynamodb:Query
                  - dynamodb:PutItem
                  - dynamodb:UpdateItem
                  - dynamodb:DeleteItem
                  - dynamodb:BatchWriteItem
                Resource: !GetAtt Table.Arn
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !Sub ${Table.Arn}/index/search
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/stacks/*
                  - !Sub ${Bucket.Arn}/incoming/*
                  - !Sub ${Bucket.Arn}/saved-plans/*
                  - !Sub ${Bucket.Arn}/configs/*
                  - !Sub ${Bucket.Arn}/plugins/*
                  - !Sub ${Bucket.Arn}/blueprints/*
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub ${Bucket.Arn}/abandoned/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: states:StartExecution
                Resource: [!Ref WorkflowMachine, !Ref ScalingMachine, !Ref TaggingMachine, !Ref DeletionMachine]
              - Effect: Allow
                Action: cloudwatch:DescribeAlarms # the dry run of a heal checks alarms
                Resource: !Sub arn:${AWS::Partition}:cloudwatch:${AWS::Region}:${AWS::AccountId}:alarm:stackstep/${AWS::StackName}/*
              - Effect: Allow
                Action: states:DescribeExecution
                Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-workflow:*
              - Effect: Allow
                Action: states:SendTaskSuccess # takes no resource: the token is the grant
                Resource: "*"
              - Effect: Allow
                Action: [ssm:GetParameter, ssm:GetParametersByPath, ssm:PutParameter, ssm:DeleteParameter]
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/stackstep/${AWS::StackName}/catalog/*
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/stackstep/${AWS::StackName}/secrets
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/stackstep/${AWS::StackName}/secrets/*
              - Effect: Allow
                Action: ssm:GetParameter
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/stackstep/${AWS::StackName}/api-url
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: [!GetAtt NotifierFunction.Arn, !GetAtt EngineFunction.Arn]
              - Effect: Allow
                Action: [servicequotas:GetServiceQuota, servicequotas:GetAWSDefaultServiceQuota]
                Resource: "*"
              - Effect: Allow
                Action: lambda:GetAccountSettings # it takes no resource
                Resource: "*"
              - Effect: Allow
                Action: ssm:GetParameters # a plan looks up the image that a volume is made from
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/${ImageParameters}
              - !If
                - HasCloudFormationRole
                - Effect: Allow
                  Action: # they take no resource
                    - cloudformation:DescribeType
                    - cloudformation:ListStacks
                    - cloudformation:BatchDescribeTypeConfigurations # a check for drift needs it
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - HasCloudFormationRole
                - Effect: Allow
                  Action: iam:SimulatePrincipalPolicy # a plan checks that the role can make a service
                  Resource: !Ref CloudFormationRoleArn
                - !Ref AWS::NoValue
              - !If
                - HasCloudFormationRole
                - Effect: Allow
                  Action: [cloudformation:DescribeStacks, cloudformation:DetectStackResourceDrift] # a heal's dry run
                  Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}--*-????????????/*
                - !Ref AWS::NoValue
              - Sid: LeaveTheNamesOfLongerDeployments # as for the engine
                Effect: Deny
                Action: cloudformation:*
                Resource:
                  - !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}--*--*
                  - !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}---*
              - Sid: DeleteOnlyOurStacksSnapshots # not those that the deletion policy Snapshot has kept
                Effect: Allow
                Action: ec2:DeleteSnapshot
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:snapshot/*
                Condition:
                  StringEquals:
                    aws:ResourceTag/stackstep:deployment: !Ref AWS::StackName
                  "Null": {aws:ResourceTag/stackstep:snapshot: "false"}
              # BEGIN api EC2 statements. `make generate` writes them from the types in resources/ec2.
              - Sid: FindOurObjectsAndCheckPlans
                Effect: Allow
                Action:
                  - ec2:DescribeAddresses
                  - ec2:DescribeAvailabilityZones
                  - ec2:DescribeDhcpOptions
                  - ec2:DescribeImages
                  - ec2:DescribeInstanceTypeOfferings
                  - ec2:DescribeInstanceTypes
                  - ec2:DescribeInstances
                  - ec2:DescribeInternetGateways
                  - ec2:DescribeKeyPairs
                  - ec2:DescribeNatGateways
                  - ec2:DescribeNetworkInterfaces
                  - ec2:DescribePlacementGroups
                  - ec2:DescribeRouteTables
                  - ec2:DescribeSecurityGroups
                  - ec2:DescribeSnapshots
                  - ec2:DescribeSubnets
                  - ec2:DescribeVolumes
                  - ec2:DescribeVpcBlockPublicAccessOptions
                  - ec2:DescribeVpcPeeringConnections
                  - ec2:DescribeVpcs
                  - elasticloadbalancing:DescribeListeners
                  - elasticloadbalancing:DescribeLoadBalancers
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                Resource: "*"
              # END

  SignalsFunction:
    Type: AWS::Serverless::Function
    Properties:
      RecursiveLoop: Allow # a run's functions start one another, and Lambda would drop the 17th
      Description: Serves signed URLs, to senders of signals, runners and agents.
      CodeUri: functions/signals
      Handler: signals_handler.handle
      Layers: [!Ref CoreLayer, !Ref ScriptingLayer] # it hands the second to agents
      Role: !GetAtt SignalsRole.Arn
      LoggingConfig: {LogGroup: !Ref SignalsLogs}
      Environment:
        Variables:
          AWS_MAX_ATTEMPTS: "5" # as for the API function
          STACKSTEP_BUILD_PROJECT: !If [HasBuilds, !Ref BuildProject, ""]
          STACKSTEP_BUILD_ROLE: !If [HasBuilds, !GetAtt BuildRole.Arn, ""]
          STACKSTEP_ENGINE: !Ref EngineFunction
          STACKSTEP_RUNNER: !Ref RunnerFunction
      Events:
        SignedGet: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/signals/{proxy+}", Method: get, Auth: {Authorizer: NONE}}}
        SignedHead: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/signals/{proxy+}", Method: head, Auth: {Authorizer: NONE}}}
        SignedPost: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/signals/{proxy+}", Method: post, Auth: {Authorizer: NONE}}}
        SignedPut: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/signals/{proxy+}", Method: put, Auth: {Authorizer: NONE}}}
        SignedPatch: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/signals/{proxy+}", Method: patch, Auth: {Authorizer: NONE}}}
        SignedDelete: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/signals/{proxy+}", Method: delete, Auth: {Authorizer: NONE}}}

  SignalsLogs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: !Ref LogRetentionDays}

  SignalsRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: signals
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt SignalsLogs.Arn
              - Effect: Allow
                Action:
                  - dynamodb:GetItem
                  - dynamodb:BatchGetItem
                  - dynamodb:Query
                  - dynamodb:PutItem
                  - dynamodb:UpdateItem
                  - dynamodb:DeleteItem
                  - dynamodb:BatchWriteItem
                Resource: !GetAtt Table.Arn
              - Effect: Allow
                Action: s3:GetObject
                Resource: [!Sub "${Bucket.Arn}/stacks/*", !Sub "${Bucket.Arn}/plugins/*"]
              - Effect: Allow
                Action: s3:PutObject
                Resource:
                  - !Sub ${Bucket.Arn}/stacks/*/signals/*
                  - !Sub ${Bucket.Arn}/stacks/*/values/*
                  - !Sub ${Bucket.Arn}/stacks/*/workspace/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject] # for replies that are too large for Lambda
                Resource: !Sub ${Bucket.Arn}/incoming/replies/*
              - Effect: Allow
                Action: s3:ListBucket # without it, S3 answers 403 for a missing object
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: ssm:GetParameter
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/stackstep/${AWS::StackName}/api-url
              - Effect: Allow
                Action: [ssm:GetParameter, ssm:GetParametersByPath, ssm:PutParameter, ssm:DeleteParameter] # for running jobs
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/stackstep/${AWS::StackName}/secrets
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/stackstep/${AWS::StackName}/secrets/*
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: [!GetAtt RunnerFunction.Arn, !GetAtt EngineFunction.Arn]
              - !If
                - HasBuilds
                - Effect: Allow
                  Action: codebuild:StartBuild
                  Resource: !GetAtt BuildProject.Arn
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: [states:SendTaskSuccess, lambda:GetAccountSettings] # neither takes a resource
                Resource: "*"
              - Effect: Allow
                Action: states:StartExecution
                Resource: [!Ref ScalingMachine, !Ref WorkflowMachine, !Ref InstanceMachine]
              # BEGIN signals EC2 statements. `make generate` writes them from the types in resources/ec2.
              - Sid: ReadAttributes
                Effect: Allow
                Action:
                  - ec2:DescribeNetworkInterfaces
                  - ec2:DescribeSubnets
                  - ec2:DescribeVolumes
                Resource: "*"
              # END

  AuthorizerFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Checks the token of the OpenStack door.
      CodeUri: functions/authorizer
      Handler: authorizer_handler.handle
      Layers: [!Ref CoreLayer]
      MemorySize: 512
      Role: !GetAtt AuthorizerRole.Arn
      LoggingConfig: {LogGroup: !Ref AuthorizerLogs}
      Environment:
        Variables:
          STACKSTEP_TOKEN_SECRET: !If [OpenStackDoorIsOn, !Ref OpenStackToken, ""]

  AuthorizerLogs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: !Ref LogRetentionDays}

  AuthorizerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: authorizer
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt AuthorizerLogs.Arn
              - !If
                - OpenStackDoorIsOn
                - Effect: Allow
                  Action: secretsmanager:GetSecretValue
                  Resource: !Ref OpenStackToken
                - !Ref AWS::NoValue

  EngineFunction:
    Type: AWS::Serverless::Function
    Properties:
      RecursiveLoop: Allow # a run's functions start one another, and Lambda would drop the 17th
      Description: Does the work of the state machines.
      CodeUri: functions/engine
      Handler: engine_handler.handle
      Layers: [!Ref CoreLayer]
      Timeout: 300
      Role: !GetAtt EngineRole.Arn
      LoggingConfig: {LogGroup: !Ref EngineLogs}
      Environment:
        Variables:
          STACKSTEP_BUILD_PROJECT: !If [HasBuilds, !Ref BuildProject, ""]
          STACKSTEP_RUNNER: !Ref RunnerFunction
          STACKSTEP_SUBNET: !Ref DefaultSubnetId
          STACKSTEP_SECURITY_GROUPS: !Ref DefaultSecurityGroupIds
          STACKSTEP_ENGINE_ROLE: !GetAtt EngineRole.Arn
          STACKSTEP_ROOT_DISK_SIZE: !Ref DefaultRootDiskSize
          STACKSTEP_INSTANCE_PROFILE: !Ref DefaultInstanceProfile
      Events:
        ExecutionCutShort:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.states]
              detail-type: [Step Functions Execution Status Change]
              detail:
                status: [ABORTED, FAILED, TIMED_OUT]
                stateMachineArn: [!Ref WorkflowMachine, !Ref InstanceMachine]
        AlarmChanged:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.cloudwatch]
              detail-type: [CloudWatch Alarm State Change]
              detail:
                alarmName: [{prefix: !Sub "stackstep/${AWS::StackName}/"}]

  EngineLogs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: !Ref LogRetentionDays}

  EngineRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns:
        - !Ref EngineChangePolicy
        - !Ref EngineUsePolicy
        - !If [HasCloudFormationRole, !Ref EngineCloudFormationPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: engine
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt EngineLogs.Arn
              - Effect: Allow
                Action:
                  - dynamodb:GetItem
                  - dynamodb:BatchGetItem
                  - dynamodb:Query
                  - dynamodb:PutItem
                  - dynamodb:UpdateItem
                  - dynamodb:DeleteItem
                  - dynamodb:BatchWriteItem
                Resource: !GetAtt Table.Arn
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource: [!Sub "${Bucket.Arn}/stacks/*", !Sub "${Bucket.Arn}/configs/*", !Sub "${Bucket.Arn}/blueprints/*"]
              - Effect: Allow
                Action: s3:GetObject
                Resource: [!Sub "${Bucket.Arn}/uploads/*", !Sub "${Bucket.Arn}/plugins/*"]
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource: !Sub ${Bucket.Arn}/abandoned/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: states:StartExecution
                Resource:
                  - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-workflow
                  - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-instance
                  - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-scaling
                  - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-tagging
              - Effect: Allow
                Action: [cloudwatch:PutMetricAlarm, cloudwatch:DescribeAlarms, cloudwatch:DeleteAlarms]
                Resource: !Sub arn:${AWS::Partition}:cloudwatch:${AWS::Region}:${AWS::AccountId}:alarm:stackstep/${AWS::StackName}/*
              - Effect: Allow
                Action: states:DescribeExecution
                Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-workflow:*
              - Effect: Allow
                Action: [states:DescribeExecution, states:StopExecution]
                Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-instance:*
              - Effect: Allow
                Action: [states:SendTaskSuccess, lambda:GetAccountSettings] # neither takes a resource
                Resource: "*"
              - Effect: Allow
                Action: ssm:GetParameter
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/stackstep/${AWS::StackName}/api-url
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/stackstep/${AWS::StackName}/secrets/*
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !GetAtt RunnerFunction.Arn
              - !If
                - HasBuilds
                - Effect: Allow
                  Action: [codebuild:StartBuild, codebuild:StopBuild, codebuild:BatchGetBuilds]
                  Resource: !GetAtt BuildProject.Arn
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: [ssm:PutParameter, ssm:DeleteParameter] # for PasswordSecret, and a component's secrets
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/stackstep/${AWS::StackName}/secrets/*
              - Effect: Allow
                Action: [ssm:GetParameter, ssm:GetParametersByPath]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/stackstep/${AWS::StackName}/catalog/*
        - PolicyName: account # for doctor, and for the quotas of a scale or a component
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [servicequotas:GetServiceQuota, servicequotas:GetAWSDefaultServiceQuota]
                Resource: "*"
              - Effect: Allow
                Action: [ec2:GetEbsDefaultKmsKeyId, ec2:GetEbsEncryptionByDefault] # they take no resource
                Resource: "*"
              - Effect: Allow
                Action: [kms:DescribeKey, kms:GetKeyPolicy] # only the key's own policy or a grant lets the engine use it
                Resource: "*"
        - PolicyName: servers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ssm:GetParameters # EC2 reads a resolve:ssm image name as the caller
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/${ImageParameters}
              - !If
                - HasServerRoles
                - Effect: Allow
                  Action: iam:PassRole
                  Resource: !Split [",", !Ref ServerRoleArns]
                  Condition:
                    StringEquals: {iam:PassedToService: ec2.amazonaws.com}
                - !Ref AWS::NoValue
              - Sid: UseNothingOfAnotherDeployment
                Effect: Deny
                Action: [ec2:*, elasticloadbalancing:*]
                Resource: "*"
                Condition:
                  "Null": {aws:ResourceTag/stackstep:deployment: "false"}
                  StringNotEquals:
                    aws:ResourceTag/stackstep:deployment: !Split [",", !Sub "${AWS::StackName},${UsableDeployments}"]
              - Sid: UntagWhatHasOurTag # abandon takes that tag off too, which only ends the engine's rights
                Effect: Allow
                Action: ec2:DeleteTags
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:*/* # a snapshot's ARN has no account
                Condition:
                  StringEquals:
                    aws:ResourceTag/stackstep:deployment: !Ref AWS::StackName
              - Sid: RetagWhatHasOurTagButNotThatTag
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:*/*
                Condition:
                  StringEquals:
                    aws:ResourceTag/stackstep:deployment: !Ref AWS::StackName
                  ForAllValues:StringNotLike: {aws:TagKeys: "stackstep:*"}
              - Sid: MarkHowOpenOurInterfacesAre
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
                Condition:
                  StringEquals:
                    aws:ResourceTag/stackstep:deployment: !Ref AWS::StackName
                  ForAllValues:StringEquals: {aws:TagKeys: "stackstep:ingress"}
              - Sid: NameTheNodeAfterAMove
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:*/*
                Condition:
                  StringEquals:
                    aws:ResourceTag/stackstep:deployment: !Ref AWS::StackName
                  ForAllValues:StringEquals: {aws:TagKeys: "stackstep:node"}
              - Sid: DeleteOnlyOurStacksSnapshots # not those that the deletion policy Snapshot has kept
                Effect: Allow
                Action: ec2:DeleteSnapshot
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:snapshot/*
                Condition:
                  StringEquals:
                    aws:ResourceTag/stackstep:deployment: !Ref AWS::StackName
                  "Null": {aws:ResourceTag/stackstep:snapshot: "false"}
              - Sid: LetLoadBalancingMakeItsOwnRole # it does so for an account's first load balancer
                Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/elasticloadbalancing.amazonaws.com/*
              - Sid: LetNatGatewaysMakeTheirOwnRole # EC2 does so for an account's first regional one
                Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/ec2-nat-gateway.amazonaws.com/*

  # These two are managed policies, since a role's inline ones may have only 10,240 characters in all.
  EngineChangePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What Stackstep's engine may make and change in EC2 and Elastic Load Balancing
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # BEGIN changing EC2 statements. `make generate` writes them from the types in resources/ec2.
          - Sid: MakeOnlyWithOurTag
            Effect: Allow
            Action:
              - ec2:AllocateAddress
              - ec2:CreateDhcpOptions
              - ec2:CreateInternetGateway
              - ec2:CreateKeyPair
              - ec2:CreateNatGateway
              - ec2:CreateNetworkInterface
              - ec2:CreatePlacementGroup
              - ec2:CreateRouteTable
              - ec2:CreateSecurityGroup
              - ec2:CreateSnapshot
              - ec2:CreateSubnet
              - ec2:CreateVolume
              - ec2:CreateVpc
              - ec2:CreateVpcPeeringConnection
              - ec2:ImportKeyPair
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:*/*
            Condition:
              StringEquals:
                aws:RequestTag/stackstep:deployment: !Ref AWS::StackName
          - Sid: RunInstancesOnlyWithOurTag
            Effect: Allow
            Action: ec2:RunInstances
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals:
                aws:RequestTag/stackstep:deployment: !Ref AWS::StackName
                ec2:MetadataHttpTokens: required
          - Sid: RunInstancesOnlyWithOurTagAndNoRole
            Effect: Allow
            Action: ec2:RunInstances
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals:
                aws:RequestTag/stackstep:deployment: !Ref AWS::StackName
              "Null":
                ec2:InstanceProfile: "true"
          - Sid: TagWhatIsBeingMade
            Effect: Allow
            Action: ec2:CreateTags
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:*/*
            Condition:
              StringEquals:
                ec2:CreateAction: [AllocateAddress, CreateDhcpOptions, CreateInternetGateway, CreateKeyPair, CreateNatGateway, CreateNetworkInterface, CreatePlacementGroup, CreateRouteTable, CreateSecurityGroup, CreateSnapshot, CreateSubnet, CreateVolume, CreateVpc, CreateVpcPeeringConnection, ImportKeyPair, RunInstances]
          - Sid: ChangeOnlyWhatHasOurTag
            Effect: Allow
            Action:
              - ec2:AcceptVpcPeeringConnection
              - ec2:AssignPrivateIpAddresses
              - ec2:AssociateAddress
              - ec2:AssociateDhcpOptions
              - ec2:AssociateRouteTable
              - ec2:AssociateVpcCidrBlock
              - ec2:AttachInternetGateway
              - ec2:AttachNetworkInterface
              - ec2:AttachVolume
              - ec2:AuthorizeSecurityGroupEgress
              - ec2:AuthorizeSecurityGroupIngress
              - ec2:CreateRoute
              - ec2:CreateSnapshot
              - ec2:CreateSubnetCidrReservation
              - ec2:DeleteDhcpOptions
              - ec2:DeleteInternetGateway
              - ec2:DeleteKeyPair
              - ec2:DeleteNatGateway
              - ec2:DeleteNetworkInterface
              - ec2:DeletePlacementGroup
              - ec2:DeleteRoute
              - ec2:DeleteRouteTable
              - ec2:DeleteSecurityGroup
              - ec2:DeleteSubnet
              - ec2:DeleteVolume
              - ec2:DeleteVpc
              - ec2:DeleteVpcPeeringConnection
              - ec2:DetachInternetGateway
              - ec2:DetachNetworkInterface
              - ec2:DetachVolume
              - ec2:DisassociateAddress
              - ec2:DisassociateVpcCidrBlock
              - ec2:GetConsoleOutput
              - ec2:ModifyInstanceAttribute
              - ec2:ModifyNetworkInterfaceAttribute
              - ec2:ModifySubnetAttribute
              - ec2:ModifyVolume
              - ec2:ReleaseAddress
              - ec2:ReplaceRoute
              - ec2:ReplaceRouteTableAssociation
              - ec2:RevokeSecurityGroupEgress
              - ec2:RevokeSecurityGroupIngress
              - ec2:StartInstances
              - ec2:StopInstances
              - ec2:TerminateInstances
              - ec2:UnassignPrivateIpAddresses
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:*/*
            Condition:
              StringEquals:
                aws:ResourceTag/stackstep:deployment: !Ref AWS::StackName
          - Sid: MakeBalancersOnlyWithOurTag
            Effect: Allow
            Action:
              - elasticloadbalancing:CreateLoadBalancer
              - elasticloadbalancing:CreateTargetGroup
            Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:*
            Condition:
              StringEquals:
                aws:RequestTag/stackstep:deployment: !Ref AWS::StackName
          - Sid: TagBalancersBeingMade
            Effect: Allow
            Action: elasticloadbalancing:AddTags
            Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:*
            Condition:
              StringEquals:
                elasticloadbalancing:CreateAction: [CreateListener, CreateLoadBalancer, CreateTargetGroup]
          - Sid: ChangeOnlyBalancersWithOurTag
            Effect: Allow
            Action:
              - elasticloadbalancing:AddTags
              - elasticloadbalancing:CreateListener
              - elasticloadbalancing:DeleteListener
              - elasticloadbalancing:DeleteLoadBalancer
              - elasticloadbalancing:DeleteTargetGroup
              - elasticloadbalancing:DeregisterTargets
              - elasticloadbalancing:ModifyListener
              - elasticloadbalancing:ModifyTargetGroup
              - elasticloadbalancing:ModifyTargetGroupAttributes
              - elasticloadbalancing:RegisterTargets
              - elasticloadbalancing:RemoveTags
              - elasticloadbalancing:SetSubnets
            Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:*
            Condition:
              StringEquals:
                aws:ResourceTag/stackstep:deployment: !Ref AWS::StackName
          # END

  EngineUsePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What Stackstep's engine may look at, and may use though it is not its own
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # BEGIN using EC2 statements. `make generate` writes them from the types in resources/ec2.
          - Sid: LookAtAnything
            Effect: Allow
            Action:
              - acm:DescribeCertificate
              - ec2:DeleteSubnetCidrReservation
              - ec2:DescribeAccountAttributes
              - ec2:DescribeAddresses
              - ec2:DescribeAvailabilityZones
              - ec2:DescribeDhcpOptions
              - ec2:DescribeImages
              - ec2:DescribeInstanceTypeOfferings
              - ec2:DescribeInstanceTypes
              - ec2:DescribeInstances
              - ec2:DescribeInternetGateways
              - ec2:DescribeKeyPairs
              - ec2:DescribeNatGateways
              - ec2:DescribeNetworkInterfaces
              - ec2:DescribePlacementGroups
              - ec2:DescribeRouteTables
              - ec2:DescribeSecurityGroups
              - ec2:DescribeSnapshots
              - ec2:DescribeSubnets
              - ec2:DescribeVolumes
              - ec2:DescribeVolumesModifications
              - ec2:DescribeVpcBlockPublicAccessOptions
              - ec2:DescribeVpcPeeringConnections
              - ec2:DescribeVpcs
              - ec2:GetSecurityGroupsForVpc
              - ec2:GetSubnetCidrReservations
              - elasticloadbalancing:DescribeListeners
              - elasticloadbalancing:DescribeLoadBalancers
              - elasticloadbalancing:DescribeTags
              - elasticloadbalancing:DescribeTargetGroupAttributes
              - elasticloadbalancing:DescribeTargetGroups
              - elasticloadbalancing:DescribeTargetHealth
            Resource: "*"
          - Sid: AcceptVpcPeeringConnectionWithAny
            Effect: Allow
            Action: ec2:AcceptVpcPeeringConnection
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/*
          - Sid: AssociateAddressWithAny
            Effect: Allow
            Action: ec2:AssociateAddress
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:elastic-ip/*
          - Sid: AssociateDhcpOptionsWithAny
            Effect: Allow
            Action: ec2:AssociateDhcpOptions
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:dhcp-options/*
          - Sid: AttachNetworkInterfaceWithAny
            Effect: Allow
            Action: ec2:AttachNetworkInterface
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
          - Sid: AttachVolumeWithAny
            Effect: Allow
            Action: ec2:AttachVolume
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
          - Sid: CreateNatGatewayWithAny
            Effect: Allow
            Action: ec2:CreateNatGateway
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/*
          - Sid: CreateNetworkInterfaceWithAny
            Effect: Allow
            Action: ec2:CreateNetworkInterface
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*
          - Sid: CreateRouteTableWithAny
            Effect: Allow
            Action: ec2:CreateRouteTable
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/*
          - Sid: CreateSecurityGroupWithAny
            Effect: Allow
            Action: ec2:CreateSecurityGroup
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/*
          - Sid: CreateSubnetWithAny
            Effect: Allow
            Action: ec2:CreateSubnet
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/*
          - Sid: CreateVolumeWithAny
            Effect: Allow
            Action: ec2:CreateVolume
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:snapshot/*
          - Sid: CreateVpcPeeringConnectionWithAny
            Effect: Allow
            Action: ec2:CreateVpcPeeringConnection
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/*
          - Sid: DetachNetworkInterfaceWithAny
            Effect: Allow
            Action: ec2:DetachNetworkInterface
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
          - Sid: DetachVolumeWithAny
            Effect: Allow
            Action: ec2:DetachVolume
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
          - Sid: DisassociateAddressWithAny
            Effect: Allow
            Action: ec2:DisassociateAddress
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:elastic-ip/*
          - Sid: ModifyInstanceAttributeWithAny
            Effect: Allow
            Action: ec2:ModifyInstanceAttribute
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
          - Sid: ModifyNetworkInterfaceAttributeWithAny
            Effect: Allow
            Action: ec2:ModifyNetworkInterfaceAttribute
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
          - Sid: RunInstancesWithAny
            Effect: Allow
            Action: ec2:RunInstances
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:image/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:key-pair/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:placement-group/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:snapshot/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
          # END

  EngineCloudFormationPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasCloudFormationRole
    Properties:
      Description: What Stackstep's engine may do with the CloudFormation stacks that hold AWS's own types
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: # they take no resource
              - cloudformation:DescribeType
              - cloudformation:BatchDescribeTypeConfigurations # a check for drift needs it
            Resource: "*"
          - Effect: Allow
            Action:
              - cloudformation:DescribeStacks
              - cloudformation:DescribeStackEvents
              - cloudformation:DescribeEvents
              - cloudformation:DescribeChangeSet
              - cloudformation:GetTemplate
              - cloudformation:DetectStackResourceDrift
              - cloudformation:SetStackPolicy
            Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}--*-????????????/*
          - Sid: MakeOnlyWithOurTagAndThatRole
            Effect: Allow
            Action: cloudformation:CreateStack
            Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}--*-????????????/*
            Condition:
              StringEquals:
                aws:RequestTag/stackstep:deployment: !Ref AWS::StackName
                cloudformation:RoleArn: !Ref CloudFormationRoleArn
          - Sid: ChangeOnlyWhatHasOurTag
            Effect: Allow
            Action:
              - cloudformation:UpdateStack
              - cloudformation:DeleteStack
              - cloudformation:CreateChangeSet
              - cloudformation:ExecuteChangeSet
            Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}--*-????????????/*
            Condition:
              StringEquals:
                aws:ResourceTag/stackstep:deployment: !Ref AWS::StackName
          - Sid: DeleteWhatWeHaveUntagged # forget and abandon take the tags off first, and retain the resource
            Effect: Allow
            Action: cloudformation:DeleteStack
            Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}--*-????????????/*
            Condition:
              "Null":
                aws:ResourceTag/stackstep:deployment: "true"
          - Sid: TagOnlyAsPartOfThoseCalls
            Effect: Allow
            Action: [cloudformation:TagResource, cloudformation:UntagResource]
            Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}--*-????????????/*
            Condition:
              StringEquals:
                cloudformation:CreateAction: [CreateStack, UpdateStack, CreateChangeSet, ExecuteChangeSet]
          - Effect: Allow
            Action: iam:PassRole
            Resource: !Ref CloudFormationRoleArn
            Condition:
              StringEquals: {iam:PassedToService: cloudformation.amazonaws.com}
          - Effect: Allow
            Action: iam:SimulatePrincipalPolicy
            Resource: !Ref CloudFormationRoleArn
          - Effect: Allow
            Action: route53:GetHostedZone # a record's relative name needs the zone's
            Resource: !Sub arn:${AWS::Partition}:route53:::hostedzone/*
          - Sid: EmptyOurContainers # a bucket's tags count only if it has PurgeOnDelete, which turns on ABAC
            Effect: Allow
            Action: [s3:ListBucket, s3:DeleteObject]
            Resource: !Sub arn:${AWS::Partition}:s3:::*
            Condition:
              StringEquals:
                s3:BucketTag/stackstep:deployment: !Ref AWS::StackName
                aws:RequestedRegion: !Ref AWS::Region # another region may have a deployment of the same name
          - Sid: ReadThePartsOfCertificates
            Effect: Allow
            Action: secretsmanager:GetSecretValue
            Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${AWS::StackName}--*-????????????-??????
          - Effect: Allow
            Action: [acm:ListCertificates, acm:ListTagsForCertificate]
            Resource: "*"
          # ACM has no condition key for tagging on creation. It authorizes a new certificate as the literal
          # certificate/*. A ? matches that one character, and so the id of no certificate that exists.
          - Sid: ImportOnlyNewCertificatesWithOurTag
            Effect: Allow
            Action: [acm:ImportCertificate, acm:AddTagsToCertificate]
            Resource: !Sub arn:${AWS::Partition}:acm:${AWS::Region}:${AWS::AccountId}:certificate/?
            Condition:
              StringEquals:
                aws:RequestTag/stackstep:deployment: !Ref AWS::StackName
          - Sid: ChangeOnlyCertificatesWithOurTag
            Effect: Allow
            Action: [acm:DeleteCertificate, acm:AddTagsToCertificate, acm:RemoveTagsFromCertificate]
            Resource: !Sub arn:${AWS::Partition}:acm:${AWS::Region}:${AWS::AccountId}:certificate/*
            Condition:
              StringEquals:
                aws:ResourceTag/stackstep:deployment: !Ref AWS::StackName
          - Sid: GiveServersTheRolesThatTemplatesMake # the engine gives them such names
            Effect: Allow
            Action: iam:PassRole
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${AWS::StackName}--*
            Condition:
              StringEquals: {iam:PassedToService: ec2.amazonaws.com}
          # The names of the deployments app--x and app- begin like those of app. Its own have no more runs of hyphens.
          - Sid: LeaveTheNamesOfLongerDeployments
            Effect: Deny
            Action: [cloudformation:*, secretsmanager:GetSecretValue, iam:PassRole]
            Resource:
              - !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}--*--*
              - !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}---*
              - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${AWS::StackName}--*--*
              - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${AWS::StackName}---*
              - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${AWS::StackName}--*--*
              - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${AWS::StackName}---*

  RunnerFunction:
    Type: AWS::Serverless::Function
    Properties:
      RecursiveLoop: Allow # a run's functions start one another, and Lambda would drop the 17th
      Description: Runs users' scripts. It reaches Stackstep only through the signed URL in its event.
      CodeUri: functions/runner
      Handler: runner_handler.handle
      Layers: !If
        - RunnerHasLayers
        - !Split [",", !Sub "${RunnerLayers},${ScriptingLayer}"]
        - [!Ref ScriptingLayer]
      Timeout: 900
      EphemeralStorage: {Size: 2048} # for unpacked plugins
      VpcConfig: !If
        - RunnerIsInVpc
        - {SubnetIds: !Split [",", !Ref RunnerSubnetIds], SecurityGroupIds: !Split [",", !Ref RunnerSecurityGroupIds]}
        - !Ref AWS::NoValue
      Role: !GetAtt RunnerRole.Arn
      LoggingConfig: {LogGroup: !Ref RunnerLogs}
      Environment:
        Variables:
          STACKSTEP_SCRATCH: /tmp
      EventInvokeConfig: # its lease decides when a job runs again
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 180

  RunnerLogs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: !Ref LogRetentionDays}

  RunnerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: !If [RunnerHasPolicies, !Split [",", !Ref RunnerPolicies], !Ref AWS::NoValue]
      Policies:
        - PolicyName: runner
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt RunnerLogs.Arn
              - !If
                - RunnerIsInVpc
                - Sid: ForLambdaItselfButNotForScripts # only calls from a function's code have a source function
                  Effect: Allow
                  Action:
                    - ec2:CreateNetworkInterface
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSubnets
                    - ec2:DeleteNetworkInterface
                    - ec2:AssignPrivateIpAddresses
                    - ec2:UnassignPrivateIpAddresses
                  Resource: "*"
                  Condition:
                    "Null": {lambda:SourceFunctionArn: "true"}
                - !Ref AWS::NoValue

  BuildProject:
    Type: AWS::CodeBuild::Project
    Condition: HasBuilds
    Metadata:
      cfn-lint: {config: {ignore_checks: [W1030]}} # HasBuilds rules out subnets with an empty RunnerVpcId
    Properties:
      Description: Runs the operations that cannot fit in Lambda. Stackstep starts its builds.
      ServiceRole: !GetAtt BuildRole.Arn
      TimeoutInMinutes: 2160 # the most that CodeBuild allows; each job has a timeout of its own
      QueuedTimeoutInMinutes: 480
      Artifacts: {Type: NO_ARTIFACTS}
      Environment: # plugins are built for the functions' Python, on Amazon Linux 2023 for x86_64
        Type: LINUX_CONTAINER
        ComputeType: BUILD_GENERAL1_SMALL
        Image: aws/codebuild/amazonlinux-x86_64-standard:5.0
        EnvironmentVariables:
          - {Name: STACKSTEP_SCRATCH, Value: /tmp}
      Source:
        Type: NO_SOURCE
        BuildSpec: |
          version: 0.2
          phases:
            install:
              runtime-versions:
                python: 3.13
            build:
              commands:
                - curl --fail --silent --show-error --retry 6 --max-time 30 --output code.zip "$STACKSTEP_CODE_URL"
                - python3 -m zipfile --extract code.zip code
                - cd code
                - python3 -u -m stackstep_scripting.build
      VpcConfig: !If
        - RunnerIsInVpc
        - VpcId: !Ref RunnerVpcId
          Subnets: !Split [",", !Ref RunnerSubnetIds]
          SecurityGroupIds: !Split [",", !Ref RunnerSecurityGroupIds]
        - !Ref AWS::NoValue
      LogsConfig:
        CloudWatchLogs: {Status: ENABLED, GroupName: !Ref BuildLogs}

  BuildLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasBuilds
    Properties: {RetentionInDays: !Ref LogRetentionDays}

  BuildRole:
    Type: AWS::IAM::Role
    Condition: HasBuilds
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: codebuild.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}
      ManagedPolicyArns: !If [RunnerHasPolicies, !Split [",", !Ref RunnerPolicies], !Ref AWS::NoValue]
      Policies:
        - PolicyName: build
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt BuildLogs.Arn
              - !If
                - RunnerIsInVpc
                - Sid: JoinTheVpc
                  Effect: Allow
                  Action:
                    - ec2:CreateNetworkInterface
                    - ec2:DescribeDhcpOptions
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSecurityGroups
                    - ec2:DescribeSubnets
                    - ec2:DescribeVpcs
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - RunnerIsInVpc
                - Sid: DeleteNoStacksPort # scripts have the same role as CodeBuild itself
                  Effect: Allow
                  Action: ec2:DeleteNetworkInterface
                  Resource: "*"
                  Condition:
                    "Null": {aws:ResourceTag/stackstep:deployment: "true"}
                - !Ref AWS::NoValue
              - !If
                - RunnerIsInVpc
                - Sid: JoinNoNetworkOfAnotherDeployment
                  Effect: Deny
                  Action: [ec2:CreateNetworkInterface, ec2:CreateNetworkInterfacePermission]
                  Resource: "*"
                  Condition:
                    "Null": {aws:ResourceTag/stackstep:deployment: "false"}
                    StringNotEquals:
                      aws:ResourceTag/stackstep:deployment: !Split [",", !Sub "${AWS::StackName},${UsableDeployments}"]
                - !Ref AWS::NoValue
              - !If
                - RunnerIsInVpc
                - Effect: Allow
                  Action: ec2:CreateNetworkInterfacePermission
                  Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
                  Condition:
                    StringEquals: {ec2:AuthorizedService: codebuild.amazonaws.com}
                - !Ref AWS::NoValue

  # Notifications

  NotificationTopic:
    Type: AWS::SNS::Topic
    Properties:
      TopicName: !Sub ${AWS::StackName}-versioned_notifications.fifo
      FifoTopic: true

  EventBus:
    Type: AWS::Events::EventBus
    Properties:
      Name: !Sub ${AWS::StackName}-notifications

  # Lambda wants the whole of a failure destination, so it is not the bucket that holds the stacks.
  UndeliveredBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

  NotifierFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Turns the table's stream into notifications.
      CodeUri: functions/notifier
      Handler: notifier_handler.handle
      Layers: [!Ref CoreLayer]
      MemorySize: 512
      Timeout: 120
      Role: !GetAtt NotifierRole.Arn
      LoggingConfig: {LogGroup: !Ref NotifierLogs}
      Environment:
        Variables:
          STACKSTEP_NOTIFICATIONS: !Ref Notifications
          STACKSTEP_TOPIC: !Ref NotificationTopic
          STACKSTEP_BUS: !Ref EventBus
          STACKSTEP_UNDELIVERED: !Ref UndeliveredBucket

  NotifierStream:
    Type: AWS::Lambda::EventSourceMapping
    Condition: NotificationsAreOn
    Properties:
      FunctionName: !Ref NotifierFunction
      EventSourceArn: !GetAtt Table.StreamArn
      StartingPosition: TRIM_HORIZON
      BatchSize: 100
      FunctionResponseTypes: [ReportBatchItemFailures]
      BisectBatchOnFunctionError: true
      MaximumRetryAttempts: 8
      DestinationConfig:
        OnFailure: {Destination: !GetAtt UndeliveredBucket.Arn}
      MetricsConfig: {Metrics: [EventCount]}
      FilterCriteria:
        Filters:
          - Pattern: '{"dynamodb": {"NewImage": {"news": {"S": [{"exists": true}]}}}}'
          - Pattern: '{"eventName": ["REMOVE"], "dynamodb": {"Keys": {"pk": {"S": [{"prefix": "instances#"}]}}}}'

  NotifierLogs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: !Ref LogRetentionDays}

  NotifierRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: notifier
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt NotifierLogs.Arn
              - Effect: Allow
                Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator]
                Resource: !GetAtt Table.StreamArn
              - Effect: Allow
                Action: dynamodb:ListStreams # takes no resource
                Resource: "*"
              - Effect: Allow
                Action: sns:Publish
                Resource: !Ref NotificationTopic
              - Effect: Allow
                Action: events:PutEvents
                Resource: !GetAtt EventBus.Arn
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource: !Sub ${UndeliveredBucket.Arn}/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt UndeliveredBucket.Arn

  UndeliveredNotificationsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: NotificationsAreOn
    Properties:
      AlarmDescription: "Notifications could not be sent, and are kept. Run: stackstep notifications replay"
      Namespace: AWS/Lambda
      MetricName: OnFailureDestinationDeliveredEventCount
      Dimensions: [{Name: EventSourceMappingUUID, Value: !Ref NotifierStream}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  DroppedNotificationsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: NotificationsAreOn
    Properties:
      AlarmDescription: "Notifications could be neither sent nor kept. Rebuild any index from GET /servers."
      Namespace: AWS/Lambda
      MetricName: DroppedEventCount
      Dimensions: [{Name: EventSourceMappingUUID, Value: !Ref NotifierStream}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  # State machines

  WorkflowMachine:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-workflow
      DefinitionUri: statemachines/workflow.asl.json
      DefinitionSubstitutions:
        EngineFunction: !GetAtt EngineFunction.Arn
      Policies:
        - LambdaInvokePolicy: {FunctionName: !Ref EngineFunction}

  InstanceMachine:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-instance
      DefinitionUri: statemachines/instance.asl.json
      DefinitionSubstitutions:
        EngineFunction: !GetAtt EngineFunction.Arn
      Policies:
        - LambdaInvokePolicy: {FunctionName: !Ref EngineFunction}

  ScalingMachine:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-scaling
      DefinitionUri: statemachines/scaling.asl.json
      DefinitionSubstitutions:
        EngineFunction: !GetAtt EngineFunction.Arn
      Policies:
        - LambdaInvokePolicy: {FunctionName: !Ref EngineFunction}

  TaggingMachine:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-tagging
      DefinitionUri: statemachines/tagging.asl.json
      DefinitionSubstitutions:
        EngineFunction: !GetAtt EngineFunction.Arn
      Policies:
        - LambdaInvokePolicy: {FunctionName: !Ref EngineFunction}

  DeletionMachine:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-deletion
      DefinitionUri: statemachines/deletion.asl.json
      DefinitionSubstitutions:
        EngineFunction: !GetAtt EngineFunction.Arn
      Policies:
        - LambdaInvokePolicy: {FunctionName: !Ref EngineFunction}

  FailedWorkflowsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: "A workflow failed. Run: stackstep stacks"
      Namespace: Stackstep
      MetricName: FailedWorkflows
      Dimensions: [{Name: service, Value: stackstep}, {Name: deployment, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  LostWorkAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: "An execution or a runner was lost, and its work was started again. The functions' logs name the stack."
      Namespace: Stackstep
      MetricName: LostWork
      Dimensions: [{Name: service, Value: stackstep}, {Name: deployment, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  # Policies for callers

  ReaderPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Reads stacks, but for signed URLs and the scripts that hold them.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: execute-api:Invoke
            Resource: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/api/GET/reader/v1/*
          - Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Ref AWS::StackId

  OperatorPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Does all that the stackstep command and the Step Functions console can.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: execute-api:Invoke
            Resource: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/api/*
          - Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Ref AWS::StackId
          - Effect: Allow
            Action: [states:StartExecution, states:DescribeStateMachine, states:ListExecutions]
            Resource: !Ref WorkflowMachine
          - Effect: Allow
            Action: [states:DescribeExecution, states:GetExecutionHistory, states:StopExecution]
            Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-workflow:*
          - Effect: Allow
            Action: s3:PutObject
            Resource: !Sub ${Bucket.Arn}/uploads/*
          - Effect: Allow
            Action: cloudwatch:SetAlarmState
            Resource: !Sub arn:${AWS::Partition}:cloudwatch:${AWS::Region}:${AWS::AccountId}:alarm:stackstep/${AWS::StackName}/*
          - Sid: Watch
            Effect: Allow
            Action: [sqs:CreateQueue, sqs:SetQueueAttributes, sqs:ReceiveMessage, sqs:DeleteMessage, sqs:DeleteQueue]
            Resource: !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${AWS::StackName}_w_*
          - Effect: Allow
            Action: [sns:Subscribe, sns:Unsubscribe]
            Resource: !Ref NotificationTopic

Outputs:
  ReaderPolicyArn:
    Description: Attach this to those who may look.
    Value: !Ref ReaderPolicy
  OperatorPolicyArn:
    Description: Attach this to those who may launch servers and run scripts.
    Value: !Ref OperatorPolicy
  ApiUrl:
    Description: The API, for stackstep --url.
    Value: !If # not read from ApiUrlParameter, since Parameter Store may not show a new one yet
      - ApiIsPrivate
      - !Sub https://${Api}-${ApiVpcEndpointId}.execute-api.${AWS::Region}.${AWS::URLSuffix}/api
      - !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/api
  OpenStackUrl:
    Condition: OpenStackDoorIsOn
    Description: The endpoint for OpenStack clients.
    Value: !If
      - ApiIsPrivate
      - !Sub https://${Api}-${ApiVpcEndpointId}.execute-api.${AWS::Region}.${AWS::URLSuffix}/api/openstack/v1
      - !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/api/openstack/v1
  OpenStackTokenSecretArn:
    Condition: OpenStackDoorIsOn
    Description: The secret that holds the token for OpenStack clients.
    Value: !Ref OpenStackToken
  WorkflowStateMachineArn:
    Description: The state machine that runs workflows.
    Value: !Ref WorkflowMachine
  NotificationTopicArn:
    Description: The FIFO topic of notifications.
    Value: !Ref NotificationTopic
  EventBusName:
    Description: The event bus that gets the same notifications.
    Value: !Ref EventBus
  BucketName:
    Description: Templates for the state machine go under uploads/ in this bucket.
    Value: !Ref Bucket
  TableName:
    Description: The table. Like the bucket, it is kept when this application is deleted.
    Value: !Ref Table
