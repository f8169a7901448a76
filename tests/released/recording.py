"""Compares today's output with what version 0.1.0 gave, which is kept in `recorded/`.

Never record these again: a later release may add keys, and may change nothing that is there. A value such as
`"<int>"` stands for any value of that type. It marks what is free to change: token counts, and advice in prose.
"""

import json
from pathlib import Path


def recorded(name):
    return json.loads((Path(__file__).parent / "recorded" / f"{name}.json").read_text())


def narrowed(actual, released):
    """`actual` without the keys that `released` lacks, so that `==` shows only what was lost or changed."""
    if released == f"<{type(actual).__name__}>":
        return released
    if isinstance(actual, dict) and isinstance(released, dict):
        return {key: narrowed(value, released[key]) for key, value in actual.items() if key in released}
    if isinstance(actual, list) and isinstance(released, list) and len(actual) == len(released):
        return [narrowed(*pair) for pair in zip(actual, released, strict=True)]
    return actual


def assert_as_released(name, actual):
    released = recorded(name)
    today = narrowed(actual, released)
    assert today == released, f"{name}.json has\n{json.dumps(released)}\nand today gives\n{json.dumps(today)}"
