"""Text as editors and shells save it."""

import codecs


def decode(data: bytes | str) -> str:
    """Read UTF-8 or UTF-16, with or without a byte order mark. Raises UnicodeDecodeError."""
    if isinstance(data, str):
        return data
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    # Without a mark, UTF-16 shows itself by the empty half of its first, ASCII, character.
    if len(data) > 1 and (data[0] == 0) != (data[1] == 0):
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le")
    return data.decode("utf-8-sig")


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of long text, and say so."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [{len(text) - limit:,} characters cut] {text[-(limit - limit // 2) :]}"
