Comment: Deletes the EBS snapshots of a stack's snapshot that has too many volumes for one request.
StartAt: Delete EBS snapshots
States:
  Delete EBS snapshots:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: delete_snapshot, deletion.$: $}
    OutputPath: $.Payload
    Retry: &retry
      - ErrorEquals: [States.ALL]
        IntervalSeconds: 1
        BackoffRate: 2
        MaxDelaySeconds: 60
        MaxAttempts: 10
        JitterStrategy: FULL
    Catch:
      - {ErrorEquals: [States.ALL], ResultPath: $.error, Next: Record the failure}
    Next: Are all deleted?

  Are all deleted?:
    Type: Choice
    Choices:
      - {Variable: $.done, BooleanEquals: true, Next: Deleted}
    Default: Wait for AWS

  Wait for AWS:
    Type: Wait
    Seconds: 3
    Next: Delete EBS snapshots

  Deleted:
    Type: Succeed

  Record the failure:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: give_up_deletion, deletion.$: $}
    Retry: *retry
    Next: Failed

  Failed:
    Type: Fail
