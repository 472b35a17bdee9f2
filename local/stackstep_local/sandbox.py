"""The bubblewrap sandbox in which users' code runs: user data, scripts and plugins."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from stackstep_local.home import Home

SCRATCH = "/tmp"
_SYSTEM = ("bin", "etc", "gnu", "lib", "lib32", "lib64", "libx32", "nix", "opt", "sbin", "snap", "sys", "usr")
_PARTS_OF_PYTHON = ("bin", "include", "lib", "lib64", "pyvenv.cfg", "ssl")
"""A Python's prefix may be a folder with other things in it, such as ~/.local, so only these are shown."""
_EMPTY = ("/home", "/run", "/var/tmp")


def command(home: Home, scratch: Path, readable: Iterable[Path] = ()) -> list[str]:
    """The words to put before a command. It may read the system and `readable`, and its /tmp is `scratch`.

    The network is shared, because users' code must reach the API on loopback.
    """
    system = [Path("/", name) for name in _SYSTEM]
    private = {Path.home().resolve(), home.path.resolve()} - {Path("/")}
    resolver = Path(os.path.realpath("/etc/resolv.conf"))
    wanted = {resolver, *parts_of_python(sys.base_prefix), *readable}
    # A link among the folders must lead somewhere, so its target is shown too.
    wanted |= {path.resolve() for path in wanted}
    shown = system + [path for path in wanted if _is_within(path, private) or not _is_within(path, system)]

    mounts = [(Path(SCRATCH), ["--bind", str(scratch), SCRATCH])]
    mounts += [(Path(path), ["--tmpfs", path]) for path in _EMPTY]
    mounts += [(path, ["--ro-bind-try", str(path), str(path)]) for path in shown]
    for folder in private:
        for top in shown:
            if folder.is_dir() and folder.is_relative_to(top.resolve()):
                place = top / folder.relative_to(top.resolve())
                mounts.append((place, ["--tmpfs", str(place)]))
    mounts.sort(key=lambda mount: len(mount[0].parts))  # an outer mount would cover an earlier inner one
    return [
        shutil.which("bwrap") or "bwrap",
        *("--unshare-all", "--share-net", "--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc"),
        *(word for _, words in mounts for word in words),
        *("--remount-ro", "/", "--chdir", SCRATCH),
    ]


def parts_of_python(prefix: str) -> list[Path]:
    return [Path(prefix, part) for part in _PARTS_OF_PYTHON]


def problem(home: Home) -> str | None:
    """Why there is no sandbox on this machine, or None if there is one."""
    if not shutil.which("bwrap"):
        return "bubblewrap (bwrap) is not installed."
    probe = subprocess.run([*command(home, home.scratch), "/bin/sh", "-c", ":"], capture_output=True, text=True)
    return (probe.stderr.strip() or "bwrap failed.") if probe.returncode else None


def _is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
