"""The file of a saved plan. It names a request that the deployment keeps, and holds no input and no template."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from stackstep.model import text
from stackstep_cli.errors import CommandError

_FORMAT = 1


class PlanFile(Struct, frozen=True):
    stackstep_plan: int
    """The file's format."""
    stack: str
    id: str
    digest: str
    plan: dict[str, Any]
    """As it was shown, with secrets masked."""
    no_install: bool = False
    no_wait: bool = False
    checksum: str = ""
    """An edit would change what is shown, and not what is done."""


def check_writable(path: Path) -> None:
    """Refuse to overwrite anything but an earlier plan, since the name may be a slip for the template's."""
    from stackstep_cli import files

    if path.is_file() and path.stat().st_size and b"stackstep_plan" not in files.read(path):
        raise CommandError(f"{path} exists and is not a saved plan. Give --out another name.")


def write(path: Path, stack: str, plan: dict[str, Any], *, no_install: bool, no_wait: bool) -> None:
    shown = {key: value for key, value in plan.items() if key not in ("saved_plan", "resource_changes", "stack")}
    saved = PlanFile(_FORMAT, stack, plan["saved_plan"], plan["digest"], shown, no_install, no_wait)
    saved = msgspec.structs.replace(saved, checksum=_checksum(saved))
    try:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(saved)) + b"\n")
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}.") from None


def read(path: Path) -> PlanFile:
    from stackstep_cli import files

    try:
        saved = msgspec.json.decode(text.decode(files.read(path)), type=PlanFile)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise CommandError(f"{path} is not a saved plan ({error}). Make one with: stackstep plan --out FILE") from None
    if saved.stackstep_plan > _FORMAT:
        raise CommandError(f"A newer release of Stackstep wrote {path}. Use that release or a later one.")
    if saved.checksum != _checksum(saved):
        raise CommandError(f"{path} has been edited since it was saved. To change a plan, make a new one.")
    return saved


def _checksum(saved: PlanFile) -> str:
    content = msgspec.json.encode(msgspec.structs.replace(saved, checksum=""), order="deterministic")
    return hashlib.sha256(content).hexdigest()
