"""Lambda: each function is a pool of warm worker processes with its own environment, credentials and timeout."""

import contextlib
import json
import logging
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stackstep_local import processes, sandbox
from stackstep_local.home import Home, Settings
from stackstep_local.meter import Meter
from stackstep_local.template import Template

_NO_SHARED_MEMORY = ("--tmpfs", "/dev/shm", "--remount-ro", "/dev/shm")
"""Lambda has none."""
THROTTLED = "Lambda.TooManyRequestsException"
UNLIMITED = 10_000
"""No limit by default. Calls that queue for a local worker count, so AWS's usual 1,000 would be too few."""
MAX_PAYLOAD = 6 * 1024 * 1024
MAX_ASYNC_PAYLOAD = 1024 * 1024
_CORES = max(2, os.cpu_count() or 1)
_WORKERS = max(3, min(8, _CORES))
"""The most workers for synchronous calls. More would only compete for the same cores."""
_ASYNC_WORKERS = 64
_ASYNC_RETRY_SECONDS = (1, 5)
_COLD_START_PATIENCE = 0.1
_BUSY_CORES_PATIENCE = 3
"""With a busy worker on each core, one more adds no speed. It only keeps long calls from holding up a short one."""

logger = logging.getLogger(__name__)


class FunctionError(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(f"{kind}: {message}")
        self.payload = {"errorType": kind, "errorMessage": message}


class Account:
    """The concurrency that all functions share."""

    def __init__(self, meter: Meter) -> None:
        self.limit = UNLIMITED
        self._meter = meter
        self._running = 0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def slot(self) -> Iterator[None]:
        with self._lock:
            if self._running >= self.limit:
                self._meter.count("throttles")
                raise FunctionError(THROTTLED, "Rate Exceeded.")
            self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1

    @contextlib.contextmanager
    def billing(self, function: "Configuration") -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._meter.count(f"invocations {function.name}")
            self._meter.count(f"gb-seconds {function.name}", (time.monotonic() - began) * function.megabytes / 1024)


@dataclass(frozen=True)
class Configuration:
    name: str
    role: str
    handler: str
    timeout: int
    megabytes: int
    environment: Mapping[str, str]
    retries: int
    readable: list[Path] | None
    """The paths that the function may read, beside the system's. None if it has no sandbox."""

    @property
    def runs_scripts(self) -> bool:
        return "STACKSTEP_SCRATCH" in self.environment


class Function:
    def __init__(self, configuration: Configuration, home: Home, account: Account) -> None:
        self._account = account
        self.configuration = configuration
        self._log = home.logs / f"{configuration.name}.log"
        self._home = home
        self._idle: list[subprocess.Popen[bytes]] = []
        self._workers = 0
        self._disks: dict[subprocess.Popen[bytes], str] = {}
        self._spare_disks: list[str] = []
        self._changed = threading.Condition()

    def warm(self) -> None:
        with self._changed:
            self._workers += 1
            self._idle.append(self._spawn())

    def invoke(self, event: Any, limit: int = _WORKERS) -> Any:
        payload = json.dumps(event).encode()
        if len(payload) > MAX_PAYLOAD:
            raise FunctionError("RequestEntityTooLargeException", f"The event is over {MAX_PAYLOAD} bytes")
        with self._account.slot():
            worker = self._acquire(limit)
            try:
                with self._account.billing(self.configuration):
                    reply = self._exchange(worker, payload)
            except FunctionError:
                self._discard(worker)
                raise
        with self._changed:
            self._idle.append(worker)
            self._changed.notify()
        if len(reply) > MAX_PAYLOAD:
            raise FunctionError("Function.ResponseSizeTooLarge", f"The response is over {MAX_PAYLOAD} bytes")
        answer = json.loads(reply)
        if "error" in answer:
            raise FunctionError(answer["error"]["errorType"], answer["error"]["errorMessage"])
        return answer["result"]

    def invoke_later(self, event: Any) -> None:
        """An asynchronous invocation. As on Lambda, it waits while it is throttled, and a failure is tried again."""

        def deliver() -> None:
            pauses = list(_ASYNC_RETRY_SECONDS[: self.configuration.retries])
            while True:
                try:
                    self.invoke(event, _ASYNC_WORKERS)
                    return
                except FunctionError as error:
                    if error.payload["errorType"] == THROTTLED:
                        time.sleep(1)
                        continue
                    logger.warning("%s failed: %s", self.configuration.name, error)
                    if not pauses:
                        return
                    time.sleep(pauses.pop(0))

        threading.Thread(target=deliver, daemon=True).start()

    def _acquire(self, limit: int) -> "subprocess.Popen[bytes]":
        with self._changed:
            if self._workers:  # a busy worker is usually free sooner than a new one is ready
                self._changed.wait_for(lambda: self._idle, _COLD_START_PATIENCE)
            if limit == _WORKERS:
                self._changed.wait_for(lambda: self._idle or self._workers < _CORES, _BUSY_CORES_PATIENCE)
            self._changed.wait_for(lambda: self._idle or self._workers < limit)
            while self._idle:
                worker = self._idle.pop()
                if worker.poll() is None:
                    return worker
                self._workers -= 1
            self._workers += 1
        try:
            return self._spawn()
        except OSError as error:
            self._forget_worker()
            raise FunctionError("Lambda.ServiceException", f"No worker could be started: {error}") from None

    def _spawn(self) -> "subprocess.Popen[bytes]":
        function = self.configuration
        environment = dict(function.environment)
        command = [sys.executable, "-P", "-m", "stackstep_local.bootstrap", function.handler, str(function.timeout)]
        if function.runs_scripts:  # on Lambda, each worker has a /tmp of its own
            with self._changed:
                scratch = self._spare_disks.pop() if self._spare_disks else tempfile.mkdtemp(dir=self._home.scratch)
            environment["STACKSTEP_SCRATCH"] = scratch
            if function.readable is not None:
                environment |= dict.fromkeys(("STACKSTEP_SCRATCH", "HOME", "TMPDIR"), sandbox.SCRATCH)
                command = [*sandbox.command(self._home, Path(scratch), function.readable), *_NO_SHARED_MEMORY, *command]
        with self._log.open("ab") as log:
            worker = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
        if function.runs_scripts:
            self._disks[worker] = scratch
        return worker

    def _exchange(self, worker: "subprocess.Popen[bytes]", payload: bytes) -> bytes:
        assert worker.stdin and worker.stdout
        with contextlib.suppress(BrokenPipeError):
            worker.stdin.write(payload + b"\n")
            worker.stdin.flush()
        replies = select.poll()
        replies.register(worker.stdout, select.POLLIN)
        if not replies.poll(self.configuration.timeout * 1000):
            raise FunctionError("Sandbox.Timedout", f"Task timed out after {self.configuration.timeout} seconds")
        reply: bytes = worker.stdout.readline()
        if not reply.endswith(b"\n"):
            raise FunctionError("Runtime.ExitError", f"The worker exited. See {self._log}")
        return reply

    def _discard(self, worker: "subprocess.Popen[bytes]") -> None:
        processes.end_descendants(worker.pid)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()
        if worker in self._disks:  # Lambda keeps the /tmp of a worker that it restarts
            self._spare_disks.append(self._disks.pop(worker))
        self._forget_worker()

    def _forget_worker(self) -> None:
        with self._changed:
            self._workers -= 1
            self._changed.notify()


class Functions:
    def __init__(
        self, template: Template, home: Home, settings: Settings, meter: Meter, *, confines_scripts: bool
    ) -> None:
        layers = template.resources("AWS::Lambda::LayerVersion")
        shutil.rmtree(home.scratch, ignore_errors=True)
        home.scratch.mkdir(mode=0o700, exist_ok=True)
        configs = template.resources("AWS::Lambda::EventInvokeConfig").values()
        retries = {config["FunctionName"]: config["MaximumRetryAttempts"] for config in configs}
        self.account = Account(meter)
        self.by_name: dict[str, Function] = {}
        for logical_id, function in template.resources("AWS::Lambda::Function").items():
            name = template.name(logical_id)
            folders = [template.folder / function["Code"]["S3Key"]]
            code = list(folders)
            programs = [os.environ.get("PATH", os.defpath)]
            for layer in filter(None, function.get("Layers", ())):
                # A layer that the template does not define is given as a folder.
                folder = template.folder / (layers[layer]["Content"]["S3Key"] if layer in layers else layer)
                code.append(folder)
                folders.append(folder / "python" if (folder / "python").is_dir() else folder)
                programs += [str(folder / "bin")] if (folder / "bin").is_dir() else []
            environment = {
                **{key: os.environ[key] for key in ("HOME", "TMPDIR") if key in os.environ},
                **function.get("Environment", {}).get("Variables", {}),
                **settings.aws_environment(function["Role"]),
                **processes.mark(home, "functions"),
                "AWS_CONFIG_FILE": os.devnull,
                "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
                "AWS_LAMBDA_FUNCTION_NAME": name,
                "BOTO_DISABLE_CRT": "true",  # the CLI needs awscrt for `aws login`, but the layer does not have it
                "PATH": os.pathsep.join(programs),
                "LANG": "C.UTF-8",
                "TZ": "UTC",
                "PYTHONPATH": os.pathsep.join([*map(str, folders), *filter(None, [os.environ.get("PYTHONPATH")])]),
            }
            readable = None
            if "STACKSTEP_SCRATCH" in environment:
                environment["AWS_ENDPOINT_URL"] += settings.runners_path
                if confines_scripts:
                    environment["PYTHONPATH"] = os.pathsep.join(map(str, [*folders, *_own_packages()]))
                    readable = [*code, *_own_packages(), *python_paths()]
            configuration = Configuration(
                name,
                function["Role"],
                function["Handler"],
                function["Timeout"],
                function["MemorySize"],
                environment,
                retries.get(name, 2),
                readable,
            )
            self.by_name[name] = Function(configuration, home, self.account)

    def __getitem__(self, name_or_arn: str) -> Function:
        return self.by_name[name_or_arn.rpartition(":function:")[2].removesuffix("/invocations")]


def python_paths() -> list[Path]:
    """What a sandbox must show, for this Python to run in it."""
    return [*sandbox.parts_of_python(sys.prefix), *_links_to_python()]


def _own_packages() -> list[Path]:
    """The folder that holds this package, unless it is among Python's own."""
    folder = Path(__file__).parents[1]
    return [] if folder.is_relative_to(Path(sys.prefix, "lib")) else [folder]


def _links_to_python() -> list[Path]:
    """A virtual environment's Python is a link, which may lead through others, as through ~/.local/bin."""
    links, path = [], Path(sys.executable)
    while path.is_symlink():
        path = Path(os.path.normpath(path.parent / path.readlink()))
        links.append(path.parent)
    return [part for folder in links if folder.name == "bin" for part in sandbox.parts_of_python(str(folder.parent))]
