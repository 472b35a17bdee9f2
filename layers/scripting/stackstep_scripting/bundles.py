"""A plugin's bundle on a runner. It is fetched and unpacked once, and again only if a job has changed it."""

from __future__ import annotations

import hashlib
import os
import site
import subprocess
import sys
import tempfile
from collections.abc import Mapping

from stackstep_scripting.disk import extract, remove
from stackstep_scripting.link import fetch

_KEPT = 3
_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_unpacked: dict[str, tuple[str, str]] = {}
"""By digest, the folder and its fingerprint. The last is the one that was used last."""


def provide(bundle: Mapping[str, str], task: str, scratch: str | None, environment: Mapping[str, str]) -> str:
    """The folder of a bundle, as it was built."""
    folder, fingerprint = _unpacked.pop(bundle["id"], ("", ""))
    if not folder or _fingerprint(folder) != fingerprint:
        remove(folder)
        while len(_unpacked) >= _KEPT:
            remove(_unpacked.pop(next(iter(_unpacked)))[0])
        packed = fetch(bundle["url"])
        if hashlib.sha256(packed).hexdigest() != bundle["id"]:
            raise OSError("the plugin's bundle is not the one that was added")
        folder = tempfile.mkdtemp(prefix="stackstep-plugin-", dir=scratch)
        extract(packed, folder)
        _compile(folder, task.rpartition(".")[0], environment)
        fingerprint = _fingerprint(folder)
    _unpacked[bundle["id"]] = folder, fingerprint
    return folder


def activate(folder: str) -> None:
    """Make this process import from a bundle, and not from the libraries that its Python happens to have."""
    ours = os.path.join(_PACKAGE, "for_scripts")
    for name in [name for name in sys.modules if name.partition(".")[0] == "cloudify"]:  # the launcher's, for scripts
        del sys.modules[name]
    others = [path for path in sys.path if path not in ("", ours) and not path.endswith("site-packages")]
    sys.path[:] = [folder, *others, os.path.join(_PACKAGE, "for_plugins")]
    site.addsitedir(folder)


def _compile(folder: str, module: str, environment: Mapping[str, str]) -> None:
    """Import the plugin once, for the bytecode that this leaves. Jobs write none, since later jobs would run it."""
    program = "import sys; from stackstep_scripting.bundles import activate; activate(sys.argv[1])"
    program += "; import cloudify.context; __import__(sys.argv[2])"
    subprocess.run(
        [sys.executable, "-c", program, folder, module],
        env={**environment, "PYTHONPATH": os.path.dirname(_PACKAGE)},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,  # the job will say what is wrong
    )


def _fingerprint(folder: str) -> str:
    """It changes with any write, since no process can set back a file's change time."""
    digest = hashlib.sha256()
    for parent, _, names in os.walk(folder):
        for name in (".", *names):
            status = os.lstat(os.path.join(parent, name))
            digest.update(f"{status.st_ino} {status.st_ctime_ns} {status.st_size}\n".encode())
    return digest.hexdigest()
