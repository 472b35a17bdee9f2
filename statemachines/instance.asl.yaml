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
    Next: "Did the caller end the task?"

  "Did the caller end the task?":
    Comment: The request that brings a waiter's last signal does, if nothing else is left to do.
    Type: Choice
    Choices:
      - Variable: $.woken.ended
        IsPresent: true
        Next: Ended
    Default: Run steps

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
