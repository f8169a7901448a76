"""The limits on what is reviewed."""

import re

MAX_BYTES = 2_000_000
_SURROGATE = re.compile("[\ud800-\udfff]")


class UnreadableError(Exception):
    """A file that cannot be reviewed. The message says why, without the path."""


def to_utf8(text: str) -> bytes:
    """JSON can carry half a surrogate pair. U+FFFD takes as many units in every position encoding."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode()


def check_size(data: bytes) -> None:
    if len(data) > MAX_BYTES:
        raise UnreadableError(f"is larger than the limit of {MAX_BYTES // 1_000_000} MB")
