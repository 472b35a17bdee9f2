"""Pages that fit in a Lambda's reply."""

import json
from collections.abc import Iterable
from typing import Any

PAGE_BYTES = 2_000_000  # of Lambda's 6 MB, leaving room for the body to be escaped once more
PAGE_ITEMS = 2000


def fill_page(items: Iterable[dict[str, Any]], limit: int | None = None) -> tuple[list[dict[str, Any]], bool]:
    """As many items as fit, and whether there are more."""
    page: list[dict[str, Any]] = []
    size = 0
    for item in items:
        size += len(json.dumps(item))
        if page and (size > PAGE_BYTES or len(page) >= (limit or PAGE_ITEMS)):
            return page, True
        page.append(item)
    return page, False
