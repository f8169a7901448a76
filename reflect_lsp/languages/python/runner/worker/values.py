"""Values as text: short for people, or exact so that two runs can be compared."""

from __future__ import annotations

import itertools
import math
import re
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


def literal(value: object) -> str | None:
    """Source for a small value of built-in types alone. It runs none of the project's code."""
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
    """A value with its iterators drawn out and its floats rounded, so that equal results print alike."""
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
