"""Decodes files, and sets the limits on what is reviewed."""

import codecs
import re
from contextlib import suppress

MAX_BYTES = 2_000_000
HOLDS_NUL = "is binary, or UTF-16: it holds NUL bytes; save it as UTF-8"
_SURROGATE = re.compile("[\ud800-\udfff]")


class UnreadableError(Exception):
    """A file cannot be reviewed. The message says why, without the path."""


class UnsupportedError(UnreadableError):
    """A file is sound, but of a kind that is not reviewed. It is skipped, unless it was named."""


def to_utf8(text: str) -> bytes:
    """JSON can carry half a surrogate pair. U+FFFD takes as many units in every position encoding."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode()


def decode_utf8(raw: bytes) -> tuple[str, str]:
    """Returns the text, and the encoding that writes it back with or without its BOM. Raises UnreadableError."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UnreadableError("is UTF-16; save it as UTF-8")
    # A string may hold a NUL, but not every other byte does.
    if raw.count(b"\0") * 8 > len(raw):
        raise UnreadableError(HOLDS_NUL)
    encoding = "utf-8-sig" if raw.startswith(codecs.BOM_UTF8) else "utf-8"
    try:
        return raw.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UnreadableError(f"is not valid utf-8 at line {line}; save it as UTF-8") from None


def decode_text(raw: bytes) -> tuple[str, str]:
    """Decodes UTF-8, or the UTF-16 that Windows tools save. Raises UnreadableError."""
    if raw.startswith(codecs.BOM_UTF16_LE):
        with suppress(UnicodeDecodeError):
            return raw.decode("utf-16"), "utf-16"
    if b"\0" in raw:
        raise UnreadableError("holds NUL bytes; save it as UTF-8")
    return decode_utf8(raw)


def check_size(data: bytes) -> None:
    if len(data) > MAX_BYTES:
        raise UnreadableError(f"is larger than the limit of {MAX_BYTES // 1_000_000} MB")
