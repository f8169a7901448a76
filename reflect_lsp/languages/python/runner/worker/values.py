"""Values and errors as text: short for people, or exact so that two runs can be compared."""

from __future__ import annotations

import itertools
import math
import re
import traceback
from collections.abc import Iterator
from typing import Any

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_SCALARS = (type(None), bool, int, float, str, bytes)
_MOST_ITEMS = 200


def shown(value: object, width: int = 200) -> str:
    try:
        if isinstance(value, (list, tuple, str, bytes)) and len(value) > width:
            value = value[:width]
        text = ADDRESS.sub("", repr(value))
    except Exception:
        text = f"<{type(value).__name__}>"
    return clipped(text, width)


def clipped(text: str, width: int) -> str:
    text = text[: width + 1].encode(errors="backslashreplace").decode()
    return text if len(text) <= width else text[: width - 3] + "..."


def summary(error: BaseException) -> str:
    """Returns the class and the first line of the message."""
    lines = [line for line in traceback.format_exception_only(type(error), error) if line[:1] != " "]
    return clipped(lines[0].strip().partition("\n")[0] if lines else type(error).__name__, 300)


def compared_by_unittest(error: BaseException | None) -> dict[str, str]:
    """Returns the two values of an `assertEqual` that failed."""
    for frame, _ in traceback.walk_tb(error.__traceback__ if isinstance(error, AssertionError) else None):
        names = frame.f_code.co_varnames[1:3]
        is_equality = frame.f_code.co_name.endswith("Equal") and "Not" not in frame.f_code.co_name
        if "__unittest" in frame.f_globals and is_equality and names[0] != "a":
            actual, expected = (shown(frame.f_locals.get(name)) for name in names)
            return {"operator": "==", "actual": actual, "expected": expected}
    return {}


def literal(value: object) -> str | None:
    """Returns source for a small value of built-in types alone. It runs none of the project's code."""
    parts: list[Any] = [value]
    room = 80
    while parts:
        part = parts.pop()
        kind = type(part)
        if kind in (list, tuple, set, dict):
            room -= len(part)
            if room < 0:
                return None
            parts.extend(itertools.chain(part, part.values()) if kind is dict else part)
        elif (
            kind not in _SCALARS
            or (kind is float and not math.isfinite(part))
            or (kind is int and part.bit_length() > 200)
            or (kind in (str, bytes) and len(part) > 200)
        ):
            return None
    return repr(value)


def settled(value: Any, depth: int = 0) -> Any:
    """Draws a value's iterators out and rounds its floats, so that equal results print alike."""
    kind = type(value)
    if depth > 6:
        return value
    if kind is float:
        return float(f"{value:.10g}") + 0.0
    if kind in (list, tuple) and len(value) <= _MOST_ITEMS:
        return kind(settled(item, depth + 1) for item in value)
    if kind is dict and len(value) <= _MOST_ITEMS:
        return {key: settled(value[key], depth + 1) for key in sorted(value, key=shown)}
    if isinstance(value, Iterator):
        return [settled(item, depth + 1) for item in itertools.islice(value, _MOST_ITEMS >> 2 * depth or 1)]
    return value
