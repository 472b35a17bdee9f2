"""Runs the user data of moto's EC2 instances."""

import gzip
import os
import shutil
import subprocess
import threading
from pathlib import Path

from stackstep_local import processes
from stackstep_local.home import Home, LocalError

_SCRATCH = "/tmp"
_BOOT = './user-data; echo "user data exited with status $?"; : > booted'


def choose_mode(asked: str | None, home: Home) -> str:
    if asked in ("idle", "process"):
        return asked
    problem = _sandbox_problem(home)
    if problem and asked:
        raise LocalError(f"Servers cannot run in a sandbox here: {problem}")
    return "idle" if problem else "sandbox"


class Servers:
    def __init__(self, home: Home, mode: str) -> None:
        self._home = home
        self._mode = mode

    def follow(self, instance_id: str, state: str, user_data: bytes) -> None:
        """Bring a server's processes in line with its instance's state."""
        folder = self._home.servers / instance_id
        if state in ("pending", "running"):
            self._boot(instance_id, folder, user_data)
        elif folder.exists():
            processes.end_marked(self._home, instance_id)
            if state in ("shutting-down", "terminated"):
                shutil.rmtree(folder, ignore_errors=True)

    def _boot(self, instance_id: str, folder: Path, user_data: bytes) -> None:
        """User data runs once. Only if a stop cut it short does it run again."""
        booted = folder / "booted"
        if booted.exists() or (folder.exists() and processes.find_marked(self._home, instance_id)):
            return
        folder.mkdir(mode=0o700, exist_ok=True)
        script = gzip.decompress(user_data) if user_data.startswith(b"\x1f\x8b") else user_data
        # The server may have left links here, which must not lead our writes out of its folder.
        for name in ("user-data", "console.log", "booted"):
            (folder / name).unlink(missing_ok=True)
        (folder / "user-data").write_bytes(script)
        (folder / "user-data").chmod(0o700)
        with (folder / "console.log").open("ab", buffering=0) as console:
            if self._mode == "idle" or not script.startswith(b"#!"):
                why = "servers are idle" if self._mode == "idle" else "it is not a script that starts with #!"
                console.write(f"User data was not run: {why}.\n".encode())
                booted.touch()
                return
            is_confined = self._mode == "sandbox"
            scratch = _SCRATCH if is_confined else str(folder)
            server = subprocess.Popen(
                [*(_sandbox(self._home, folder) if is_confined else ()), "/bin/sh", "-c", _BOOT],
                cwd=folder,
                env={"PATH": os.environ["PATH"], "HOME": scratch, "TMPDIR": scratch, "LANG": "C.UTF-8"}
                | processes.mark(self._home, instance_id),
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        threading.Thread(target=server.wait, daemon=True).start()


def _sandbox(home: Home, folder: Path) -> list[str]:
    """The network is shared, because a server must reach the API on loopback."""
    hidden = {
        Path.home().resolve(),
        home.path.resolve(),
        *(Path(path).resolve() for path in ("/run", "/var/tmp", "/home")),
    }
    masks = [word for path in sorted(hidden - {Path("/")}) if path.is_dir() for word in ("--tmpfs", str(path))]
    resolver = os.path.realpath("/etc/resolv.conf")
    return [
        *("bwrap", "--unshare-all", "--share-net", "--cap-drop", "ALL"),
        *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", *masks),
        *("--ro-bind-try", resolver, resolver),
        *("--bind", str(folder), _SCRATCH, "--chdir", _SCRATCH),
    ]


def _sandbox_problem(home: Home) -> str | None:
    if not shutil.which("bwrap"):
        return "bubblewrap (bwrap) is not installed."
    probe = subprocess.run([*_sandbox(home, home.servers), "true"], capture_output=True, text=True, check=False)
    return (probe.stderr.strip() or "bwrap failed.") if probe.returncode else None
