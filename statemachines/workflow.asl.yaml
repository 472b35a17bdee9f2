Comment: >-
  Runs a workflow on a stack. Start it with {"stack": "shop", "workflow": "install", "parameters": {}};
  add "template": "s3://BUCKET/uploads/FILE" to create the stack first.
# Each phase waits on a task token, which whoever ends its last instance answers. The token's timeout is the
# watchdog: the phase is entered again, which restarts what was lost and notices what ended unrecorded.
StartAt: Take the lock
States:
  Take the lock:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke
    Parameters:
      FunctionName: ${EngineFunction}
      Payload:
        action: begin
        input.$: $
        execution.$: $$.Execution.Name
        started.$: $$.Execution.StartTime
    OutputPath: $.Payload
    Retry:
      - &any_error
        ErrorEquals: [States.ALL]
        IntervalSeconds: 1
        BackoffRate: 2
        MaxDelaySeconds: 20
        MaxAttempts: 10
        JitterStrategy: FULL
    Next: "Where does the run stand?"

  "Where does the run stand?":
    Type: Choice
    Choices:
      - {Variable: $.phase, StringEquals: refused, Next: Refused}
      - {Variable: $.phase, StringEquals: superseded, Next: Continued in another execution}
      - {Variable: $.phase, StringEquals: queue, Next: Wait for the lock}
      - {Variable: $.phase, StringEquals: create, Next: Prepare the stack}
      - {Variable: $.phase, StringEquals: install, Next: Install}
      - {Variable: $.phase, StringEquals: rollback, Next: Roll back}
      - {Variable: $.phase, StringEquals: stop, Next: Stop for the restart}
      - {Variable: $.phase, StringEquals: operate, Next: Run the operation}
      - {Variable: $.phase, StringEquals: uninstall, Next: Uninstall}
      - {Variable: $.phase, StringEquals: mend, Next: Mend in place}
      - {Variable: $.phase, StringEquals: release, Next: Release}
      - {Variable: $.phase, StringEquals: converge, Next: Converge}
      - {Variable: $.phase, StringEquals: clean_up, Next: Clean up}
      - {Variable: $.phase, StringEquals: remove, Next: Remove the stack}
    Default: Record the outcome and release the lock

  Prepare the stack:
    Comment: Stores new instances, in batches that resume.
    Type: Task
    Resource: arn:aws:states:::lambda:invoke
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: resume, caller.$: $.caller}
    OutputPath: $.Payload
    Retry: [*any_error]
    Catch:
      - &give_up {ErrorEquals: [States.ALL], ResultPath: $.error, Next: Record the outcome and release the lock}
    Next: "Where does the run stand?"

  Wait for the lock:
    Comment: A removal waits here for the run that it cancelled.
    Type: Task
    Resource: arn:aws:states:::lambda:invoke.waitForTaskToken
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: supervise, phase: queue, caller.$: $.caller, token.$: $$.Task.Token}
    TimeoutSecondsPath: $.tick
    ResultPath: $.result
    Retry: &any_error_but_timeouts
      - {ErrorEquals: [States.Timeout], MaxAttempts: 0}
      - *any_error
    Catch:
      - {ErrorEquals: [States.Timeout], ResultPath: $.result, Next: Wait for the lock}
    Next: Prepare the stack

  Install:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke.waitForTaskToken
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: supervise, phase: install, caller.$: $.caller, token.$: $$.Task.Token}
    TimeoutSecondsPath: $.tick
    ResultPath: $.result
    Retry: *any_error_but_timeouts
    Catch:
      - {ErrorEquals: [States.Timeout], ResultPath: $.result, Next: Install}
      - *give_up
    Next: "Installed?"

  "Installed?":
    Type: Choice
    Choices:
      - {Variable: $.result.status, StringEquals: running, Next: Install}
      - &superseded {Variable: $.result.status, StringEquals: superseded, Next: Continued in another execution}
      - And:
          - {Variable: $.result.status, StringEquals: failed}
          - {Variable: $.rollback, BooleanEquals: true}
        Next: Roll back
    Default: Record the outcome and release the lock

  Roll back:
    Comment: Undoes the operations that unresolved instances are stuck in, ignoring failures.
    Type: Task
    Resource: arn:aws:states:::lambda:invoke.waitForTaskToken
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: supervise, phase: rollback, caller.$: $.caller, token.$: $$.Task.Token}
    TimeoutSecondsPath: $.tick
    ResultPath: $.result
    Retry: *any_error_but_timeouts
    Catch:
      - {ErrorEquals: [States.Timeout], ResultPath: $.result, Next: Roll back}
      - *give_up
    Next: "Rolled back?"

  "Rolled back?":
    Type: Choice
    Choices:
      - {Variable: $.result.status, StringEquals: running, Next: Roll back}
      - *superseded
      - And:
          - {Variable: $.result.status, StringEquals: succeeded}
          - {Variable: $.full_rollback, BooleanEquals: true}
        Next: Uninstall
    Default: Record the outcome and release the lock

  Uninstall:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke.waitForTaskToken
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: supervise, phase: uninstall, caller.$: $.caller, token.$: $$.Task.Token}
    TimeoutSecondsPath: $.tick
    ResultPath: $.result
    Retry: *any_error_but_timeouts
    Catch:
      - {ErrorEquals: [States.Timeout], ResultPath: $.result, Next: Uninstall}
      - *give_up
    Next: "Uninstalled?"

  "Uninstalled?":
    Type: Choice
    Choices:
      - {Variable: $.result.status, StringEquals: running, Next: Uninstall}
      - *superseded
      - And:
          - {Variable: $.result.status, StringEquals: succeeded}
          - {Variable: $.remove, BooleanEquals: true}
        Next: Remove the stack
    Default: Record the outcome and release the lock

  Remove the stack:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke.waitForTaskToken
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: supervise, phase: remove, caller.$: $.caller, token.$: $$.Task.Token}
    TimeoutSecondsPath: $.tick
    ResultPath: $.result
    Retry: *any_error_but_timeouts
    Catch:
      - {ErrorEquals: [States.Timeout], ResultPath: $.result, Next: Remove the stack}
      - *give_up
    Next: "Removed?"

  "Removed?":
    Type: Choice
    Choices:
      - {Variable: $.result.status, StringEquals: running, Next: Remove the stack}
      - *superseded
    Default: Record the outcome and release the lock

  Stop for the restart:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke.waitForTaskToken
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: supervise, phase: stop, caller.$: $.caller, token.$: $$.Task.Token}
    TimeoutSecondsPath: $.tick
    ResultPath: $.result
    Retry: *any_error_but_timeouts
    Catch:
      - {ErrorEquals: [States.Timeout], ResultPath: $.result, Next: Stop for the restart}
      - *give_up
    Next: "Stopped?"

  "Stopped?":
    Type: Choice
    Choices:
      - {Variable: $.result.status, StringEquals: running, Next: Stop for the restart}
      - *superseded
      - {Variable: $.result.status, StringEquals: succeeded, Next: Run the operation}
    Default: Record the outcome and release the lock

  Run the operation:
    Comment: Serves execute_operation, start, stop, the wrappers, suspend, resume, and the second half of restart.
    Type: Task
    Resource: arn:aws:states:::lambda:invoke.waitForTaskToken
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: supervise, phase: operate, caller.$: $.caller, token.$: $$.Task.Token}
    TimeoutSecondsPath: $.tick
    ResultPath: $.result
    Retry: *any_error_but_timeouts
    Catch:
      - {ErrorEquals: [States.Timeout], ResultPath: $.result, Next: Run the operation}
      - *give_up
    Next: "Has it run?"

  "Has it run?":
    Type: Choice
    Choices:
      - {Variable: $.result.status, StringEquals: running, Next: Run the operation}
      - *superseded
    Default: Record the outcome and release the lock

  Mend in place:
    Comment: The first phase of update, scale and heal. It runs scripts that may spare a reinstall.
    Type: Task
    Resource: arn:aws:states:::lambda:invoke.waitForTaskToken
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: supervise, phase: mend, caller.$: $.caller, token.$: $$.Task.Token}
    TimeoutSecondsPath: $.tick
    ResultPath: $.result
    Retry: *any_error_but_timeouts
    Catch:
      - {ErrorEquals: [States.Timeout], ResultPath: $.result, Next: Mend in place}
      - *give_up
    Next: "Mended?"

  "Mended?":
    Type: Choice
    Choices:
      - {Variable: $.result.status, StringEquals: running, Next: Mend in place}
      - *superseded
      - {Variable: $.result.status, StringEquals: succeeded, Next: Release}
    Default: Return to the previous revision if asked

  Release:
    Comment: Undoes links, and uninstalls what is reinstalled or in the way.
    Type: Task
    Resource: arn:aws:states:::lambda:invoke.waitForTaskToken
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: supervise, phase: release, caller.$: $.caller, token.$: $$.Task.Token}
    TimeoutSecondsPath: $.tick
    ResultPath: $.result
    Retry: *any_error_but_timeouts
    Catch:
      - {ErrorEquals: [States.Timeout], ResultPath: $.result, Next: Release}
      - *give_up
    Next: "Released?"

  "Released?":
    Type: Choice
    Choices:
      - {Variable: $.result.status, StringEquals: running, Next: Release}
      - *superseded
      - {Variable: $.result.status, StringEquals: succeeded, Next: Converge}
    Default: Return to the previous revision if asked

  Converge:
    Comment: Creates, updates or replaces each instance, as its values turn out to need.
    Type: Task
    Resource: arn:aws:states:::lambda:invoke.waitForTaskToken
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: supervise, phase: converge, caller.$: $.caller, token.$: $$.Task.Token}
    TimeoutSecondsPath: $.tick
    ResultPath: $.result
    Retry: *any_error_but_timeouts
    Catch:
      - {ErrorEquals: [States.Timeout], ResultPath: $.result, Next: Converge}
      - *give_up
    Next: "Converged?"

  "Converged?":
    Type: Choice
    Choices:
      - {Variable: $.result.status, StringEquals: running, Next: Converge}
      - *superseded
      - {Variable: $.result.status, StringEquals: succeeded, Next: Go round again for a reinstall}
    Default: Return to the previous revision if asked

  Go round again for a reinstall:
    Comment: What could not follow its targets in place is released and converged in another lap.
    Type: Task
    Resource: arn:aws:states:::lambda:invoke
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: go_round, caller.$: $.caller}
    OutputPath: $.Payload
    Retry: [*any_error]
    Catch: [*give_up]
    Next: "Where does the run stand?"

  Clean up:
    Comment: Deletes what was removed or replaced. The new revision stands by now, so there is no way back.
    Type: Task
    Resource: arn:aws:states:::lambda:invoke.waitForTaskToken
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: supervise, phase: clean_up, caller.$: $.caller, token.$: $$.Task.Token}
    TimeoutSecondsPath: $.tick
    ResultPath: $.result
    Retry: *any_error_but_timeouts
    Catch:
      - {ErrorEquals: [States.Timeout], ResultPath: $.result, Next: Clean up}
      - *give_up
    Next: "Cleaned up?"

  "Cleaned up?":
    Type: Choice
    Choices:
      - {Variable: $.result.status, StringEquals: running, Next: Clean up}
      - *superseded
    Default: Record the outcome and release the lock

  Return to the previous revision if asked:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: turn_back, caller.$: $.caller}
    OutputPath: $.Payload
    Retry: [*any_error]
    Catch: [*give_up]
    Next: "Where does the run stand?"

  Record the outcome and release the lock:
    Comment: One write does both, so whoever sees the outcome can start the next workflow.
    Type: Task
    Resource: arn:aws:states:::lambda:invoke
    Parameters:
      FunctionName: ${EngineFunction}
      Payload: {action: finish, state.$: $}
    OutputPath: $.Payload
    Retry: [*any_error]
    Next: "How did it end?"

  "How did it end?":
    Type: Choice
    Choices:
      - {Variable: $.status, StringEquals: succeeded, Next: Succeeded}
      - {Variable: $.status, StringEquals: superseded, Next: Continued in another execution}
      - {Variable: $.status, StringEquals: cancelled, Next: Cancelled}
    Default: Failed

  Succeeded:
    Type: Succeed

  Continued in another execution:
    Type: Succeed

  Failed:
    Type: Fail
    Error: Stackstep.WorkflowFailed
    CausePath: $.summary

  Cancelled:
    Type: Fail
    Error: Stackstep.Cancelled
    CausePath: $.summary

  Refused:
    Type: Fail
    Error: Stackstep.Refused
    CausePath: $.cause
