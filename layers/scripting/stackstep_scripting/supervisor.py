"""Runs one job in a process of its own, relays its output and questions, and holds it to its time."""

from __future__ import annotations

import contextlib
import json
import math
import os
import selectors
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stackstep_scripting import strays
from stackstep_scripting.link import Link, Refused
from stackstep_scripting.transcript import Transcript
from stackstep_scripting.workspace import workspace

_FLUSH_SECONDS = 0.5
_EXIT_SECONDS = 2
_MAX_REQUEST_BYTES = 16 * 1024 * 1024
_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_QUESTIONS = ("save", "describe", "read", "list", "relationships")
CUT_OFF = (
    "The script was cut off by Lambda's limit of 15 minutes, and is not retried."
    " Run long work on a host, through the agent."
)


@dataclass(frozen=True)
class Site:
    """Where jobs run."""

    environment: Mapping[str, str] = field(default_factory=dict)
    deadline: float = math.inf
    """By `time.monotonic`."""
    scratch: str | None = None
    keeps_daemons: bool = False


def run_job(link: Link, job: dict[str, Any], site: Site) -> dict[str, Any]:
    """The fields that report how the job ended. Raises Dismissed, once the script is stopped."""
    supervisor = _Supervisor(link, job, site)
    try:
        with workspace(job["folder"], site.scratch) as root:
            ending = supervisor.run(root)
    except OSError as error:
        ending = _ending("failed", f"The script could not be started: {error}")
    return supervisor.report(ending)


def _ending(kind: str, message: str) -> dict[str, Any]:
    return {"result": {"ending": kind, "message": message}}


class _Supervisor:
    def __init__(self, link: Link, job: dict[str, Any], site: Site) -> None:
        self._link = link
        self._job = job
        self._site = site
        self._transcript = Transcript()
        self._transcript.mask(job["masks"])
        self._is_first = True
        self._saves = 0
        self._last_contact = time.monotonic()
        self._requests = b""
        self._ending: dict[str, Any] | None = None

    def run(self, root: str) -> dict[str, Any]:
        with open(os.path.join(root, "job.json"), "w") as file:
            json.dump(self._job, file)
        mark = uuid.uuid4().hex
        ours, theirs = socket.socketpair()
        with ours, selectors.DefaultSelector() as selector:
            with theirs:
                process = self._spawn(root, theirs.fileno(), mark)
            assert process.stdout and process.stderr
            ours.settimeout(30)
            for source, name in ((process.stdout, "stdout"), (process.stderr, "stderr"), (ours, "")):
                selector.register(source, selectors.EVENT_READ, name)
            is_whole = False
            try:
                ending = self._watch(process, selector, ours)
                is_whole = ending is self._ending
            finally:
                if not (self._site.keeps_daemons and is_whole):
                    strays.end_all(process.pid, mark)
                process.kill()
                process.wait()
                self._close_streams(process, selector)
        return ending

    def report(self, ending: dict[str, Any]) -> dict[str, Any]:
        result = {**ending["result"], "message": self._transcript.clean(ending["result"].get("message", ""))}
        fields = {"job": self._job["id"], "lines": self._transcript.close(), "first": self._is_first}
        return {**fields, "result": result, "changes": ending.get("changes", []), "serial": self._saves}

    def _spawn(self, root: str, channel: int, mark: str) -> subprocess.Popen[bytes]:
        # The standard library stays out of PYTHONPATH: a script may start another Python.
        extra = [path for path in sys.path if path and not path.startswith((sys.prefix, sys.base_prefix))]
        paths = [os.path.join(_PACKAGE, "for_scripts"), os.path.dirname(_PACKAGE), *extra]
        environment = {
            "HOME": os.path.join(root, "work"),
            "PATH": os.defpath,
            "LANG": "C.UTF-8",
            **self._site.environment,
            "PYTHONPATH": os.pathsep.join(dict.fromkeys(paths)),
            strays.MARK: mark,
        }
        if not self._site.keeps_daemons:
            environment["TMPDIR"] = os.path.join(root, "tmp")
        return subprocess.Popen(
            [sys.executable, "-u", "-c", "from stackstep_scripting.child import main; main()", root, str(channel)],
            cwd=os.path.join(root, "work"),
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[channel],
            start_new_session=True,
        )

    def _watch(
        self, process: subprocess.Popen[bytes], selector: selectors.BaseSelector, channel: socket.socket
    ) -> dict[str, Any]:
        timeout = self._job["timeout"] or math.inf
        time_out = time.monotonic() + timeout
        while self._ending is None:
            has_exited = process.poll() is not None
            self._read_streams(selector, 0 if has_exited else 0.05)
            if self._serve(selector, channel):
                continue
            if has_exited:
                return self._ending or _unreported(process.returncode)
            if time.monotonic() > self._site.deadline:
                return _ending("abort", CUT_OFF)
            if time.monotonic() > time_out:
                kind = "failed" if self._job["timeout_recoverable"] else "abort"
                return _ending(kind, f"The script was stopped at its timeout of {timeout:g} s.")
            self._keep_in_touch()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS)  # for its files to be flushed
        return self._ending

    def _read_streams(self, selector: selectors.BaseSelector, patience: float) -> bool:
        """Take in what has come, and say whether that was anything."""
        ready = selector.select(patience)
        for key, _ in sorted(ready, key=lambda found: not found[0].data):  # what was printed before a log line
            try:
                data = os.read(key.fd, 1 << 16)
            except ConnectionError:
                data = b""
            if not data:
                selector.unregister(key.fileobj)
            elif key.data:
                self._transcript.feed(key.data, data)
            elif len(self._requests) < _MAX_REQUEST_BYTES:
                self._requests += data
        return bool(ready)

    def _serve(self, selector: selectors.BaseSelector, channel: socket.socket) -> bool:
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
            channel.sendall(json.dumps(answer).encode() + b"\n")
        return self._ending is not None

    def _answer(self, do: str, **fields: Any) -> Any:
        if do == "log":
            self._transcript.add(str(fields["level"]), str(fields["text"]))
            return {}
        if do == "end":
            self._ending = {"result": dict(fields["result"]), "changes": fields["changes"]}
            return {}
        if do not in _QUESTIONS:
            raise LookupError(do)
        answer = self._link.ask(do, **fields, job=self._job["id"], serial=self._saves)
        self._saves += do == "save"
        self._transcript.mask(answer.get("masks", ()))
        return answer

    def _keep_in_touch(self) -> None:
        silence = time.monotonic() - self._last_contact
        if silence > (_FLUSH_SECONDS if self._is_first or self._transcript.has_news else self._job["heartbeat"]):
            self._link.ask("log", job=self._job["id"], lines=self._transcript.take(), first=self._is_first)
            self._is_first, self._last_contact = False, time.monotonic()

    def _close_streams(self, process: subprocess.Popen[bytes], selector: selectors.BaseSelector) -> None:
        for _ in range(32):  # a pipe holds no more, and a daemon may write without end
            if not self._read_streams(selector, 0):
                break
        for stream in filter(None, (process.stdout, process.stderr)):
            if self._site.keeps_daemons and stream in selector.get_map():
                # A daemon that still holds the pipe would be killed by its next write.
                subprocess.run(
                    ["/bin/sh", "-c", "exec 3<&0; cat <&3 >/dev/null 2>&1 &"], stdin=stream, start_new_session=True
                )
            stream.close()


def _unreported(status: int) -> dict[str, Any]:
    if status == 0:
        return _ending("done", "It ended without saving its runtime properties.")
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return _ending("failed", f"The script's process {how}, and its runtime properties were not saved.")
