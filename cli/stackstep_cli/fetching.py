"""Fetches the files that a template names by URL. Only the CLI does this, and only with --allow-urls."""

import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

from stackstep.formats import archive
from stackstep_cli.errors import CommandError

_TIMEOUT_SECONDS = 30
_LOOPBACK = {("http", host) for host in ("127.0.0.1", "::1", "localhost")}


class _CheckedRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, request: Any, reply: Any, code: int, message: str, headers: Any, url: str) -> Any:
        _require_safe(url)
        return super().redirect_request(request, reply, code, message, headers, url)


def fetch(url: str, limit: int = archive.MAX_BYTES) -> bytes:
    try:
        _require_safe(url)
        with urllib.request.build_opener(_CheckedRedirects).open(url, timeout=_TIMEOUT_SECONDS) as reply:
            content: bytes = reply.read(limit + 1)
            if len(content) > limit:
                raise ValueError(f"it is larger than {limit >> 20} MB")
            if reply.length:
                raise ValueError("the connection ended before the file did")
    except (OSError, ValueError, HTTPException) as error:
        raise CommandError(f"Cannot fetch {url}: {error}.", code="file_not_found") from None
    return content


def _require_safe(url: str) -> None:
    """What is fetched may run on the user's servers, so no one on the way may be able to change it."""
    parts = urlsplit(url)
    if parts.scheme != "https" and (parts.scheme, parts.hostname) not in _LOOPBACK:
        raise ValueError("only https URLs are fetched, and http ones on this machine")
