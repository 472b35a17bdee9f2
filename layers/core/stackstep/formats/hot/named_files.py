"""The files that a template or an environment names, whether or not its parameters lead to them."""

from collections.abc import Iterator
from typing import Any

from stackstep.formats import document
from stackstep.formats.findings import TemplateError
from stackstep.formats.hot.environment import beside, is_template_name


def files_named_in(file: str, content: bytes | str) -> list[tuple[str, bool]]:
    """Yield each named file, and whether it is a template. A file that cannot be parsed yields nothing."""
    try:
        root = document.load(file, content).value
    except TemplateError:
        return []
    return [(beside(file, name), is_template) for name, is_template in _named(root, is_registry=False)]


def _named(value: Any, *, is_registry: bool) -> Iterator[tuple[str, bool]]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        if not isinstance(item, str):
            yield from _named(item, is_registry=is_registry or key == "resource_registry")
        elif key == "get_file" or (
            ((is_registry and key != "base_url") or key in ("type", "Type")) and is_template_name(item)
        ):
            yield item, key != "get_file"
