"""The process of one job: it makes `ctx`, runs the script, and reports the result with the changed properties."""

from __future__ import annotations

import _thread
import atexit
import builtins
import contextlib
import fcntl
import gc
import io
import json
import logging
import os
import sys
import traceback
import types
import weakref
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

from stackstep_scripting import context, shell
from stackstep_scripting.errors import NonRecoverableError, OperationRetry, RecoverableError, WriteConflict
from stackstep_scripting.launcher import fork_for_jobs

_PROCESS_KEYS = ("env", "cwd", "args", "command_prefix", "eval_python")
_LIGHT_PACKAGES = {*getattr(sys, "stdlib_module_names", ()), "cloudify"}
_NO_SHARED_MEMORY = (
    "The Pool, Queue and locks of multiprocessing need /dev/shm, which Lambda lacks. Use threads, or Process with Pipe."
    " Or give the operation a timeout of more than 900 seconds, and it runs in CodeBuild."
)


class Channel:
    """How a script's process asks its supervisor, which alone holds the signed URL."""

    def __init__(self, descriptor: int, lock_path: str) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor
        self._between_processes = os.open(lock_path, os.O_CREAT | os.O_WRONLY, 0o600)
        self._renew_lock()
        os.register_at_fork(after_in_child=self._renew_lock)

    def ask(self, do: str, **fields: Any) -> Any:
        request = memoryview(json.dumps({"do": do, **fields}).encode() + b"\n")
        with self._between_threads:
            fcntl.lockf(self._between_processes, fcntl.LOCK_EX)  # forks share the socket
            try:
                while request:
                    request = request[os.write(self._descriptor, request) :]
                answer = self.receive()
            finally:
                fcntl.lockf(self._between_processes, fcntl.LOCK_UN)
        if "refused" in answer:
            raise NonRecoverableError(answer["refused"])
        return answer

    def receive(self) -> Any:
        """The supervisor's next message. The first is the job."""
        line = bytearray()
        while not line.endswith(b"\n"):
            if not (piece := os.read(self._descriptor, 1 << 16)):
                raise NonRecoverableError("The operation has ended, so ctx can no longer be used.")
            line += piece
        return json.loads(line.decode())

    def _renew_lock(self) -> None:
        self._between_threads = _thread.allocate_lock()


def main() -> None:
    compile("", "", "exec")  # the first call builds the classes of Python's syntax tree, for all jobs
    import_module("cloudify.exceptions")  # nearly every script imports this package
    imported = frozenset(sys.modules)
    root, descriptor = fork_for_jobs()
    os.chdir(f"{root}/work")
    channel, pid, exit_at_once = Channel(descriptor, f"{root}/lock"), os.getpid(), os._exit
    job = channel.receive()
    for name, value in job["environment"].items():
        os.environ[name] = value
    ctx = context.running.ctx = context.Context(job, root, channel.ask)

    def report(error: BaseException | None) -> None:
        if os.getpid() == pid:  # a fork that the script made must not report a result
            channel.ask("end", **_ending(ctx, error, is_script="task" not in job))

    def report_and_exit(status: int) -> NoReturn:
        report(SystemExit(status))
        exit_at_once(status)

    os._exit = report_and_exit
    atexit.register(_exit_early, pid, imported, exit_at_once)  # so it runs after the script's own
    try:
        if "task" in job:
            from stackstep_scripting import plugin  # every job's fork and exit would pay for its imports

            ctx.returns(plugin.run(job, root, channel.ask))
        else:
            _run(job, root, ctx)
    except BaseException as error:
        if os.getpid() != pid:
            raise
        report(error)
    else:
        report(None)


def _exit_early(pid: int, imported: frozenset[str], exit_at_once: Callable[[int], NoReturn]) -> None:
    """Finalise only what the script made. Taking apart the modules that it inherited costs more than most scripts.

    A script that imported anything beyond the standard library gets Python's usual exit.
    """
    added = sys.modules.keys() - imported if len(sys.modules) != len(imported) else ()
    if os.getpid() != pid or any(name.partition(".")[0] not in _LIGHT_PACKAGES for name in added):
        return
    logging.shutdown()
    marker = weakref.ref(vars(sys.modules["__main__"]).setdefault("__marker__", set()))
    del sys.modules["__main__"]
    gc.collect()
    if marker() is not None:  # something holds on to the script's variables
        return
    for each in (*gc.get_objects(), sys.stdout, sys.stderr):  # what was inherited is frozen, and is not listed
        if issubclass(type(each), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(OSError, ValueError):
                each.flush()
    exit_at_once(0)


def _run(job: dict[str, Any], root: str, ctx: context.Context) -> None:
    inputs, folder = job["inputs"], os.path.join(root, "blueprint")
    process = inputs.get("process") or {}
    if not isinstance(process, dict):
        raise NonRecoverableError(f"The input 'process' must be a map with any of {', '.join(_PROCESS_KEYS)}.")
    path = os.path.join(folder, job["script"]) if job["script"] else os.path.join(root, "inline-script")
    if not job["script"]:
        with open(path, "w", encoding="utf-8") as file:
            file.write(job["source"])
    os.environ["PYTHONPATH"] += os.pathsep + folder
    if process.get("cwd"):
        os.chdir(os.path.expanduser(process["cwd"]))
    if not process.get("eval_python", _is_python(job)):
        shell.run(ctx, path, job["script"] or "The script", inputs, process, root)
        return
    context.running.parameters.update(inputs, script_path=job["script"] or job["source"])
    os.environ.update({name: str(value) for name, value in (process.get("env") or {}).items()})
    # They come last, so that a script named like a standard module hides nothing.
    sys.path += [os.path.dirname(path), folder]
    sys.argv = [path, *map(str, process.get("args") or ())]
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(script).update(__file__=path, __builtins__=builtins)
    with open(path, "rb") as source:
        content = source.read()
    code = compile(shell.as_utf8(content, job["script"]), path, "exec", dont_inherit=True)
    try:
        exec(code, vars(script))
    except ImportError as error:
        if (error.name or "").startswith("cloudify"):  # no retry would bring it
            raise NonRecoverableError(f"Stackstep has only part of the cloudify package: {error.msg}") from None
        raise
    except OSError as error:
        frames = traceback.extract_tb(error.__traceback__)
        if frames[-1].filename.endswith(os.path.join("multiprocessing", "synchronize.py")):
            raise NonRecoverableError(_NO_SHARED_MEMORY) from None
        raise
    except NameError as error:
        if job["source"] and "import " not in job["source"]:
            raise NonRecoverableError(f"It ran as Python ({error}). Begin a shell script with #!/bin/sh.") from None
        raise


def _is_python(job: dict[str, Any]) -> bool:
    source: str = job["source"]
    if job["script"] or source.startswith("#!"):
        return bool(job["script"].lower().endswith(".py") or "python" in source.partition("\n")[0])
    try:
        compile(source, "inline", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return "from cloudify import" in source  # so that its author is shown the syntax error
    return True


def _ending(ctx: context.Context, error: BaseException | None, *, is_script: bool) -> dict[str, Any]:
    is_ours = _is_ours(error)
    if isinstance(error, SystemExit):
        status = f"status {error.code}" if isinstance(error.code, int) else str(error.code)
        error = RecoverableError(f"The script exited with {status}") if error.code else None
    elif error and is_script and not isinstance(error, (RecoverableError, WriteConflict)):
        _print_traceback(error)
    if ctx.verdict and not isinstance(error, (NonRecoverableError, WriteConflict)):
        error, is_ours = ctx.verdict, False
    if error is None and ctx.operation.name.endswith(".host.get_state") and not ctx.returned:
        error = OperationRetry("The host has not started yet.")
        is_ours = True
    result = _result(error) | {"is_ours": is_ours}
    if error is None and ctx.operation.name.endswith(".check_drift") and ctx.returned:
        result.update(is_drift=True, message=json.dumps(ctx.returned, default=str, ensure_ascii=False)[:100_000])
    try:
        return {"result": result, "changes": ctx.directory.changes()}
    except NonRecoverableError as unsaveable:
        return {"result": _result(unsaveable) | {"is_ours": True}, "changes": []}


def _is_ours(error: BaseException | None) -> bool:
    """Whether Stackstep wrote the error's message. A secret that is a common word is masked only in the script's."""
    if error is None or isinstance(error, SystemExit):
        return error is not None and isinstance(error.code, int)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    folder, name = os.path.split(frames[-1].f_code.co_filename) if frames else ("", "")
    return folder == os.path.dirname(__file__) and name != "context.py"  # that raises the script's own messages


def _result(error: BaseException | None) -> dict[str, Any]:
    if error is None:
        return {"ending": "done"}
    message = str(error)[:100_000]
    if isinstance(error, RecoverableError):
        kind = "retry" if isinstance(error, OperationRetry) else "failed"
        return {"ending": kind, "message": message, "retry_after": error.retry_after}
    if isinstance(error, (NonRecoverableError, WriteConflict)):
        return {"ending": "conflict" if isinstance(error, WriteConflict) else "abort", "message": message}
    return {"ending": "failed", "message": f"{type(error).__name__}: {message}" if message else type(error).__name__}


def _print_traceback(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("stackstep_scripting"):
        frames = frames.tb_next
    if frames or isinstance(error, SyntaxError):
        shown = "".join(traceback.format_exception(type(error), error, frames))
        folder = os.path.join(context.running.ctx._root, "blueprint", "")
        os.write(2, shown.replace(folder, "").encode(errors="backslashreplace"))
