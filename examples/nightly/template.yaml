AWSTemplateFormatVersion: "2010-09-09"
Description: Suspends one of Stackstep's stacks each weekday evening and resumes it each weekday morning.
# aws cloudformation deploy --template-file examples/nightly/template.yaml --stack-name nightly \
#   --capabilities CAPABILITY_IAM --parameter-overrides Stack=shop WorkflowStateMachineArn=ARN

Parameters:
  Stack: {Type: String, AllowedPattern: "[a-zA-Z][a-zA-Z0-9_.-]*"}
  WorkflowStateMachineArn: {Type: String, Description: The output of that name of your Stackstep deployment.}
  TimeZone: {Type: String, Default: UTC}

Resources:
  Evening:
    Type: AWS::Scheduler::Schedule
    Properties:
      ScheduleExpression: cron(0 20 ? * MON-FRI *)
      ScheduleExpressionTimezone: !Ref TimeZone
      FlexibleTimeWindow: {Mode: "OFF"}
      Target:
        Arn: !Ref WorkflowStateMachineArn
        RoleArn: !GetAtt Role.Arn
        Input: !Sub '{"stack": "${Stack}", "workflow": "suspend", "started_by": "the nightly schedule"}'

  Morning:
    Type: AWS::Scheduler::Schedule
    Properties:
      ScheduleExpression: cron(0 7 ? * MON-FRI *)
      ScheduleExpressionTimezone: !Ref TimeZone
      FlexibleTimeWindow: {Mode: "OFF"}
      Target:
        Arn: !Ref WorkflowStateMachineArn
        RoleArn: !GetAtt Role.Arn
        Input: !Sub '{"stack": "${Stack}", "workflow": "resume", "started_by": "the nightly schedule"}'

  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: scheduler.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}
      Policies:
        - PolicyName: start
          PolicyDocument:
            Version: "2012-10-17"
            Statement: [{Effect: Allow, Action: "states:StartExecution", Resource: !Ref WorkflowStateMachineArn}]
