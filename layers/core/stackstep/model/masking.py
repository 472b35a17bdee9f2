"""Keeps secret values out of text that is shown."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from stackstep.model import functions
from stackstep.model.errors import StackstepError

MASK = "******"
_SHORT = 4
_CUT = 40
_MOST_PIECES = 1000


def texts_in(value: Any) -> Iterator[str]:
    """The strings and numbers in a secret value."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def spellings(secrets: Iterable[str]) -> list[str]:
    """Patterns for each way in which the secrets may show in text, a line at a time. The longest comes first."""
    forms = {
        form.strip()
        for secret in secrets
        for form in (*secret.splitlines(), json.dumps(secret)[1:-1], repr(secret)[1:-1], *_in_urls(secret))
        if re.search(r"\w", form) or form == secret
    }
    # A short one is masked only as a word of its own, or it would garble everything.
    return [
        re.escape(form) if len(form) >= _SHORT else rf"(?<!\w){re.escape(form)}(?!\w)"
        for form in sorted(forms - {""}, key=len, reverse=True)
    ]


def _in_urls(secret: str) -> tuple[str, ...]:
    """As make_url writes a password, a path and a query."""
    data = secret.encode(errors="replace")
    return quote(data, safe=""), quote(data), quote_plus(data, safe="/")


def error_spellings(secrets: Iterable[str]) -> list[str]:
    """Patterns for the secrets and also their pieces, since a function may have split one before it failed."""
    texts = list(secrets)
    words = {word for secret in texts for word in re.findall(rf"[^\W_]{{{_SHORT},}}", secret) if word != secret}
    starts = {secret[:_CUT] for secret in texts if len(secret) > _CUT}
    return [
        *(f"(?i:{pattern})" for pattern in spellings(texts)),
        *(rf"(?i:{re.escape(start)})[^'\"\n]*" for start in sorted(starts)),
        *(rf"(?<![^\W_])(?i:{word})(?![^\W_])" for word in sorted(words)[:_MOST_PIECES]),
    ]


def mask(text: str, patterns: list[str]) -> str:
    return re.sub("|".join(patterns), MASK, text) if patterns else text


def without_signatures(text: str) -> str:
    """Masks all that could be a URL's signature, in hexadecimal or inside base64. A long hash or key goes too."""
    return re.sub(r"[A-Za-z0-9+/]{76,}", MASK, re.sub(r"[0-9a-f]{64,}", MASK, text))


def without_signed_urls(text: str) -> str:
    """Masks only what is plainly a signature of ours."""
    return re.sub(r"((?:/signals/[\w./~-]{40,300}/|X-Auth-Token: ))[0-9a-f]{64}", rf"\1{MASK}", text)


def patterns_for(secrets: Iterable[str], *, in_error: bool = False) -> list[str]:
    texts = list(secrets)
    for secret in [secret for secret in texts if secret.startswith(("{", "["))]:
        with contextlib.suppress(StackstepError):  # get_secret can pick a part out of JSON
            parts = texts_in(functions.from_json(secret, ""))
            texts += (part for part in parts if len(part) >= _SHORT or not part.isdecimal())  # a count is no secret
    return error_spellings(texts) if in_error else spellings(texts)


def mask_value(value: Any, patterns: list[str]) -> Any:
    """Masks secrets, and the signatures of our URLs, in every string and number of a value."""
    if isinstance(value, dict):
        return {mask_value(key, patterns): mask_value(item, patterns) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_value(item, patterns) for item in value]
    if value is None or isinstance(value, bool):
        return value
    text = without_signed_urls(mask(str(value), patterns))
    return value if text == str(value) else text
