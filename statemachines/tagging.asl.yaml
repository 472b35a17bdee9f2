Comment: >-
  Puts a stack's tags on its objects in AWS.
  A change of the tags starts it, and so does the end of a workflow that may have made objects.
StartAt: Tag the objects
States:
  Tag the objects:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: spread_tags, stack.$: $.stack, since.$: $.since}
    OutputPath: $.Payload
    Retry:
      # If this runs out, the end of the stack's next workflow starts it again.
      - ErrorEquals: [States.ALL]
        IntervalSeconds: 1
        BackoffRate: 2
        MaxDelaySeconds: 300
        MaxAttempts: 20
        JitterStrategy: FULL
    Next: Are all tagged?

  Are all tagged?:
    Type: Choice
    Choices:
      - {Variable: $.done, BooleanEquals: true, Next: Tagged}
    Default: Wait for AWS

  Wait for AWS:
    Type: Wait
    Seconds: 3
    Next: Tag the objects

  Tagged:
    Type: Succeed
