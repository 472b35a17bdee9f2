Comment: Runs one instance's steps. The engine starts it; the table, not this execution, holds the progress.
StartAt: "What next?"
States:
  "What next?":
    Type: Choice
    Choices:
      - Variable: $.next
        StringEquals: run
        Next: Run steps
      - Variable: $.next
        StringEquals: callback
        Next: Wait for a callback
      - Variable: $.next
        StringEquals: pause
        Next: Pause
    Default: Ended

  Run steps:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke
    Parameters:
      FunctionName: ${EngineFunction}
      Payload:
        action: advance
        ticket.$: $.ticket
    OutputPath: $.Payload
    Retry:
      # Every call can be repeated. If this runs out, the watchdog starts a new execution.
      - ErrorEquals: [States.ALL]
        IntervalSeconds: 1
        BackoffRate: 2
        MaxDelaySeconds: 20
        MaxAttempts: 8
        JitterStrategy: FULL
    Next: "What next?"

  Wait for a callback:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke.waitForTaskToken
    Parameters:
      FunctionName: ${EngineFunction}
      Payload:
        action: park
        ticket.$: $.ticket
        token.$: $$.Task.Token
    TimeoutSecondsPath: $.seconds
    ResultPath: $.woken
    Catch:
      # Whatever ended the wait, the next step finds out where things stand.
      - ErrorEquals: [States.Timeout]
        ResultPath: $.woken
        Next: Run steps
      - ErrorEquals: [States.ALL]
        ResultPath: $.woken
        Next: Back off
    Next: Run steps

  Back off:
    Type: Wait
    Seconds: 2
    Next: Run steps

  Pause:
    Type: Wait
    SecondsPath: $.seconds
    Next: Run steps

  Ended:
    Type: Succeed
