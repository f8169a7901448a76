"""Makes text from code or from a model safe to show."""

import re

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Returns one line, with each control character as a visible stand-in of the same width."""
    return _CONTROL.sub(lambda found: " " if found[0] in "\n\r\f\v" else "\ufffd", text)
