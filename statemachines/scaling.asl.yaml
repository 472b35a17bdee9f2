Comment: >-
  Looks once at a stack's scaling policies and alarms, and starts a scale workflow if one is due.
  A call, an alarm or the end of a workflow starts it, and so does an earlier look that met a cooldown.
StartAt: Wait until it is due
States:
  Wait until it is due:
    Type: Wait
    SecondsPath: $.seconds
    Next: Scale if asked

  Scale if asked:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: scale, stack.$: $.stack, due.$: $.due}
    OutputPath: $.Payload
    Retry:
      # If this runs out, the calls stay stored until the stack's next workflow ends.
      - ErrorEquals: [States.ALL]
        IntervalSeconds: 1
        BackoffRate: 2
        MaxDelaySeconds: 300
        MaxAttempts: 50
        JitterStrategy: FULL
    Next: Looked

  Looked:
    Type: Succeed
