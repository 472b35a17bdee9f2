"""Finds a syntax error in a plugin's own code when it is added, and not when an operation first imports it."""

import sys
import warnings
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from stackstep.model.plugins import Runtime
from stackstep_cli import output
from stackstep_cli.errors import CommandError


def check(bundle: Path, package: str, runtime: Runtime) -> None:
    for path in _own_modules(bundle, package):
        try:
            with warnings.catch_warnings(action="ignore"):
                compile((bundle / path).read_bytes(), path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            place = f"{path}:{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else path
            message = f"The plugin {package} has a syntax error at {place}: {error.args[0]}."
            if sys.version_info[:2] >= Version(runtime.python).release:
                raise CommandError(message) from None
            output.say(f"Warning: {message} The runners' Python is newer than this one, and may take it.")


def _own_modules(bundle: Path, package: str) -> Iterator[str]:
    """Those of the package that was named or given as files. No operation imports its tests or its templates."""
    for distribution in metadata.distributions(path=[str(bundle)]):
        is_named = canonicalize_name(distribution.name) == canonicalize_name(package)
        if not is_named and distribution.read_text("direct_url.json") is None:
            continue
        for file in distribution.files or ():
            is_importable = all(part.isidentifier() for part in (*file.parent.parts, file.stem))
            is_aside = {"test", "tests", "templates", "examples"} & set(file.parent.parts)
            if file.suffix == ".py" and is_importable and not is_aside:
                yield file.as_posix()
