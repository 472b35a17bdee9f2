"""How a script's process asks its supervisor, which alone holds the signed URL."""

from __future__ import annotations

import _thread
import fcntl
import json
import os
from typing import Any

from stackstep_scripting.errors import NonRecoverableError


class Channel:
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
                answer = json.loads(self._read_line())
            finally:
                fcntl.lockf(self._between_processes, fcntl.LOCK_UN)
        if "refused" in answer:
            raise NonRecoverableError(answer["refused"])
        return answer

    def _read_line(self) -> bytearray:
        line = bytearray()
        while not line.endswith(b"\n"):
            if not (piece := os.read(self._descriptor, 1 << 16)):
                raise NonRecoverableError("The operation has ended, so ctx can no longer be used.")
            line += piece
        return line

    def _renew_lock(self) -> None:
        self._between_threads = _thread.allocate_lock()
