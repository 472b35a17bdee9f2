"""Runs one job in a process of its own, relays its output and questions, and holds it to its time."""

from __future__ import annotations

import concurrent.futures
import contextlib
import json
import math
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stackstep_scripting import bundles, reboots
from stackstep_scripting.interruption import Interruption
from stackstep_scripting.job_files import job_files
from stackstep_scripting.launcher import Launcher
from stackstep_scripting.link import Claim, Dismissed, Refused
from stackstep_scripting.pipes import Pipes
from stackstep_scripting.transcript import Transcript
from stackstep_scripting.workspace import Workspace, meanwhile

_FLUSH_SECONDS = 0.5
_EXIT_SECONDS = 2
_MAX_REQUEST_BYTES = 16 * 1024 * 1024
_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_QUESTIONS = ("save", "describe", "read", "list", "relationships", "manager")
CUT_OFF = (
    "The script was cut off by Lambda's limit of 15 minutes, and is not retried."
    " Give the operation a timeout of more than 900 seconds, and it runs in CodeBuild."
)


@dataclass(frozen=True)
class Site:
    """Where jobs run."""

    environment: Mapping[str, str] = field(default_factory=dict)
    deadline: float = math.inf
    """By `time.monotonic`."""
    scratch: str | None = None
    keeps_daemons: bool = False
    host: reboots.Host | None = None
    grace: float = 0
    """How long a job that must stop is given to end by itself."""
    cut_off: str = CUT_OFF
    """What is said of a job that is still running at the deadline."""


def run_job(claim: Claim, job: dict[str, Any], site: Site) -> dict[str, Any]:
    """The fields that report how the job ended. Raises Dismissed, once the script is stopped."""
    supervisor = _Supervisor(claim, job, site)
    if site.host and not site.host.may_begin(job["lasting_id"]):
        return supervisor.report(_ending("abort", reboots.REASON))
    try:
        if "task" in job:
            supervisor.prepare_plugin()
        with job_files(job["folder"], site.scratch) as root:
            ending = supervisor.run(root)
    except OSError as error:
        ending = _ending("failed", f"The script could not be started: {error}")
    finally:
        trouble = supervisor.leave_workspace()
    if trouble:
        ending = trouble if ending["result"]["ending"] == "done" else _with_also(ending, trouble)
    return supervisor.report(ending)


def _ending(kind: str, message: str) -> dict[str, Any]:
    return {"result": {"ending": kind, "message": message, "is_ours": True}}


def _with_also(ending: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    message = f"{other['result']['message']} {ending['result'].get('message', '')}"
    return {**ending, "result": {**ending["result"], "message": message}}


class _Supervisor:
    def __init__(self, claim: Claim, job: dict[str, Any], site: Site) -> None:
        self._claim = claim
        self._job = job
        self._site = site
        self._transcript = Transcript()
        self._transcript.mask(job["masks"])
        self._is_first = True
        self._saves = 0
        self._began, self._last_contact = time.time(), time.monotonic()
        left = job.get("seconds_left")
        self._run_ends = math.inf if left is None else time.monotonic() + left
        """The workflow's timeout. The first request after it stops the workflow."""
        self._requests = b""
        self._must_stop = False
        self._ending: dict[str, Any] | None = None
        self._workspace: Workspace | None = None

    def prepare_plugin(self) -> None:
        job, site = self._job, self._site
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            folder = pool.submit(bundles.provide, job["bundle"], job["task"], site.scratch, site.environment)
            self._job = {**job, "bundle_folder": meanwhile(folder, self._keep_in_touch)}
        self._workspace = Workspace(self._claim, job)
        if self._workspace.is_needed_at_once:
            self._workspace.open(self._keep_in_touch)
        if not job["is_repeatable"]:  # from here on, a lost runner's job is not run again
            self._answer("save", changes=[])

    def run(self, root: str) -> dict[str, Any]:
        places = {} if "HOME" in self._site.environment else {"HOME": os.path.join(root, "work")}
        places |= {} if self._site.keeps_daemons else {"TMPDIR": os.path.join(root, "tmp")}
        with contextlib.ExitStack() as stack:
            launcher = stack.enter_context(_launcher_for(self._site))
            pipes = stack.enter_context(contextlib.closing(Pipes()))
            ours, theirs = map(stack.enter_context, socket.socketpair())
            ours.settimeout(30)
            pipes.watch(ours.fileno(), "")
            with theirs, pipes.open("stdout") as out, pipes.open("stderr") as err:
                launcher.start(root, [out.fileno(), err.fileno(), theirs.fileno()])
            is_whole = False
            try:
                _send(ours, {**self._job, "environment": places})
                ending = self._watch(launcher, pipes, ours)
                is_whole = ending is self._ending
            finally:
                launcher.end_job(with_strays=not (self._site.keeps_daemons and is_whole))
                self._drain_streams(pipes)
        return ending

    def leave_workspace(self) -> dict[str, Any] | None:
        """Save the workspace, even for a job that was dismissed. Returns an ending if that went wrong."""
        if self._workspace is None:
            return None
        try:
            conflicts = self._workspace.finish(self._try_to_keep_in_touch)
        except OSError as error:
            return _ending("abort", f"Its workspace could not be saved, and may lack its last changes: {error}.")
        finally:
            self._workspace.close()
        if not conflicts:
            return None
        path, aside = min(conflicts.items())
        return _ending(
            "failed", f"Another operation changed '{path}' in the workspace first. This one's is kept as '{aside}'."
        )

    def report(self, ending: dict[str, Any]) -> dict[str, Any]:
        result = {**ending["result"], "message": self._transcript.clean(ending["result"].get("message", ""))}
        fields = {"job": self._job["id"], "lines": self._transcript.close(), "first": self._is_first}
        fields |= {"began": self._began, "ended": time.time()}
        return {**fields, "result": result, "changes": ending.get("changes", []), "serial": self._saves}

    def _watch(self, launcher: Launcher, pipes: Pipes, channel: socket.socket) -> dict[str, Any]:
        timeout = self._job["timeout"] or math.inf
        time_out = time.monotonic() + timeout
        while self._ending is None:
            status = launcher.status()
            self._read_streams(pipes, 0.05 if status is None else 0)
            if self._serve(channel):
                continue
            if status is not None:
                return self._ending or self._cut_short(_unreported(status))
            if time.monotonic() > self._site.deadline:
                return self._stop(launcher, pipes, channel, _ending("abort", self._site.cut_off))
            if time.monotonic() > time_out:
                kind = "failed" if self._job["timeout_recoverable"] else "abort"
                message = f"The script was stopped at its timeout of {timeout:g} s."
                return self._stop(launcher, pipes, channel, _ending(kind, message))
            if self._must_stop:
                return self._stop(launcher, pipes, channel, _ending("failed", "It was stopped with its workflow."))
            self._keep_in_touch()
        launcher.status(_EXIT_SECONDS)  # for its files to be flushed
        return self._ending

    def _stop(self, launcher: Launcher, pipes: Pipes, channel: socket.socket, ending: dict[str, Any]) -> dict[str, Any]:
        """Give the job its grace, and keep the runtime properties that it reports in that time."""
        if self._site.grace:
            interruption = Interruption(launcher, self._site.grace)
            while not interruption.is_over() and (self._ending is None or interruption.has_programs):
                status = launcher.status()
                self._read_streams(pipes, 0.05 if status is None or interruption.has_programs else 0)
                if not self._serve(channel) and status is not None and not interruption.has_programs:
                    break
                self._keep_in_touch()
        if self._ending is None:
            return self._cut_short(ending)
        launcher.status(_EXIT_SECONDS)
        return self._cut_short(ending) | {"changes": self._ending["changes"]}

    def _cut_short(self, ending: dict[str, Any]) -> dict[str, Any]:
        """The ending of a process that made no report. A plugin may have made something by then."""
        if self._job.get("is_repeatable", True):
            return ending
        return _ending(
            "abort",
            f"{ending['result']['message']} It is not run again by itself, since {self._job['task']} may have made"
            f" something that it did not save. Look for that, and go on with: stackstep retry -s {self._job['stack']}",
        )

    def _read_streams(self, pipes: Pipes, patience: float) -> bool:
        """Take in what has come, and say whether that was anything."""
        ready = list(pipes.read(patience))
        for stream, data in ready:
            if stream:
                self._transcript.feed(stream, data)
            elif len(self._requests) < _MAX_REQUEST_BYTES:
                self._requests += data
        return bool(ready)

    def _serve(self, channel: socket.socket) -> bool:
        """Answer the script's process, and say whether it has reported its end."""
        line, is_complete, rest = self._requests.partition(b"\n")
        if not is_complete:
            return False
        self._requests = rest
        try:
            answer = self._answer(**json.loads(line))
        except Refused as refusal:
            answer = {"refused": str(refusal)}
        except (ValueError, TypeError, LookupError):
            answer = {"refused": "The request is malformed."}
        with contextlib.suppress(OSError):
            _send(channel, answer)
        return self._ending is not None

    def _answer(self, do: str, **fields: Any) -> Any:
        if do == "log":
            self._transcript.add(str(fields["level"]), str(fields["text"]))
            return {}
        if do == "end":
            self._ending = {"result": dict(fields["result"]), "changes": fields["changes"]}
            return {}
        if do == "workspace" and self._workspace:
            try:
                self._workspace.open(self._keep_in_touch)
            except OSError as error:
                return {"error": f"The workspace could not be fetched: {error}."}
            return {}
        if do == "save" and self._workspace and fields["changes"]:
            self._workspace.flush(self._keep_in_touch)
        if do not in _QUESTIONS:
            raise LookupError(do)
        answer = self._claim.ask(do, **fields, job=self._job["id"], serial=self._saves)
        self._saves += do == "save"
        self._transcript.mask(answer.get("masks", ()))
        return answer

    def _try_to_keep_in_touch(self) -> None:
        try:
            self._keep_in_touch()
        except Dismissed:
            self._last_contact = math.inf

    def _keep_in_touch(self) -> None:
        if self._workspace:
            self._workspace.check()
        silence = time.monotonic() - self._last_contact
        is_urgent = self._is_first or self._transcript.has_news or time.monotonic() > self._run_ends
        if silence > (_FLUSH_SECONDS if is_urgent else self._job["heartbeat"]):
            lines = self._transcript.take()
            answer = self._claim.ask("log", job=self._job["id"], lines=lines, first=self._is_first, began=self._began)
            self._must_stop = bool(answer.get("stop"))
            self._is_first, self._last_contact = False, time.monotonic()

    def _drain_streams(self, pipes: Pipes) -> None:
        for _ in range(32):  # a pipe holds no more, and a daemon may write without end
            if not self._read_streams(pipes, 0):
                break
        for descriptor, stream in pipes.names.items() if self._site.keeps_daemons else ():
            if stream:  # a daemon that still holds the pipe would be killed by its next write
                subprocess.run(
                    ["/bin/sh", "-c", "exec 3<&0; cat <&3 >/dev/null 2>&1 &"], stdin=descriptor, start_new_session=True
                )


def _send(channel: socket.socket, message: Any) -> None:
    channel.sendall(json.dumps(message).encode() + b"\n")


def _launcher_for(site: Site) -> contextlib.AbstractContextManager[Launcher]:
    # The standard library stays out of PYTHONPATH: a script may start another Python.
    extra = [path for path in sys.path if path and not path.startswith((sys.prefix, sys.base_prefix))]
    paths = dict.fromkeys([os.path.join(_PACKAGE, "for_scripts"), os.path.dirname(_PACKAGE), *extra])
    environment = {"PATH": os.defpath, "LANG": "C.UTF-8", **site.environment, "PYTHONPATH": os.pathsep.join(paths)}
    if site.keeps_daemons:  # daemons keep their launcher's mark, and would be taken for a later job's strays
        return contextlib.closing(Launcher(environment))
    return contextlib.nullcontext(Launcher.kept_for(environment))


def _unreported(status: int) -> dict[str, Any]:
    if status == 0:
        return _ending("done", "It ended without saving its runtime properties.")
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return _ending("failed", f"The script's process {how}, and its runtime properties were not saved.")
