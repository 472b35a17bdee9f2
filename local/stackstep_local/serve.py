"""The runtime's process. It reads its settings from standard input and answers with one line: ready, or why not."""

import fcntl
import functools
import gc
import json
import logging
import os
import resource
import signal
import sqlite3
import sys
import threading
from pathlib import Path

from stackstep_local import control, processes
from stackstep_local.disk import Disk
from stackstep_local.home import NO_ROOM, OPERATOR, Home, LocalError, Settings, cannot_write, write_private


def main(home: Home, settings: Settings) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s %(message)s")
    logging.getLogger("samtranslator").setLevel(logging.ERROR)
    logging.getLogger("moto").setLevel(logging.CRITICAL)  # it logs every caught timeout as an error
    _isolate(settings)
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    with home.lock.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            disk = Disk(home.database)
            gc.disable()  # nearly all that is loaded stays, so collecting it would only take time
            _share_service_models()
            from stackstep_local.runtime import launch  # moto reads the environment as it is imported

            write_private(home.status, launch(home, settings, disk))
        except LocalError as error:
            print(error, flush=True)
            os._exit(1)  # executions may have been started again already
        except (OSError, sqlite3.OperationalError) as error:
            if isinstance(error, OSError) and error.errno not in NO_ROOM:
                raise
            print(cannot_write(home.path, error), flush=True)
            os._exit(1)
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()
        print(control.READY, flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        stopping.wait()
        disk.freeze()
        processes.end_marked(home)
        os._exit(0)  # moto's executions are threads that would never end


def _share_service_models() -> None:
    """moto makes many boto3 sessions, and each would load EC2's model for itself."""
    import botocore.session

    botocore.session.create_loader = functools.cache(botocore.session.create_loader)


def _isolate(settings: Settings) -> None:
    """Nothing in this process may find the user's real AWS account."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "MOTO_"))]:
        del os.environ[name]
    os.environ.update(
        settings.aws_environment(OPERATOR),
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        BOTO_DISABLE_CRT="true",
    )
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192 if hard == resource.RLIM_INFINITY else min(hard, 8192), hard))


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])), Settings(**json.loads(sys.stdin.readline())))
