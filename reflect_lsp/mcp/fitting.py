"""Fits results into what an agent shows its model. Claude Code would cut off the end, and Codex the middle."""

import json
from collections.abc import Iterator
from typing import Any

MOST_CHARACTERS = 40_000
MOST_FIXES = 30
"""Checking a fix takes time, and perhaps a request, so only about as many findings as are shown get one."""
_LONGEST_FINDING = 20_000
_LONGEST_TEXT = 800
_MOST_ITEMS = 10
_SHARES = {"failures": 3000, "notes": 2000, "skipped": 1000, "reviewed": 1000}
"""Each of these lists keeps this many characters when a result is too long."""
_FINDINGS = ("findings", "breaks", "mends")
_FOR_THE_OUTCOME = 600
ROOM_FOR_A_PAGE = MOST_CHARACTERS - sum(_SHARES.values()) - 3 * _FOR_THE_OUTCOME


def size(value: Any) -> int:
    """Counts JSON with spaces and escapes, which is the longest way that a client writes it."""
    return len(json.dumps(value))


def fitted(outcome: str, data: dict[str, Any]) -> dict[str, Any]:
    """Adds `outcome` and `left_out` to `data`. Each list keeps its start, so the worst must come first."""
    whole = {"outcome": outcome, "left_out": {}, **data}
    if size(whole) <= MOST_CHARACTERS:
        return whole
    result: dict[str, Any] = whole | {key: [] for key in _FINDINGS if key in data}
    for key in _SHARES.keys() & data.keys():
        result[key] = _first_within(list(map(_shortened, data[key])), _SHARES[key])
    if "claims" in data:
        result["claims"] = list(map(_shortened, data["claims"]))
    for key in (key for key in _FINDINGS if key in data):
        room = MOST_CHARACTERS - _FOR_THE_OUTCOME - size(result)
        result[key] = _first_within(list(map(_capped, data[key])), room)
    left = {key: len(data[key]) - len(result[key]) for key in (*_FINDINGS, *_SHARES) if key in data}
    result["left_out"] = {key: count for key, count in left.items() if count}
    if result["left_out"]:
        counts = ", ".join(f"{count} of `{key}`" for key, count in result["left_out"].items())
        result["outcome"] += f" Left out for length: {counts}. Mend these and ask again, or name fewer paths."
    return result


def pieces(text: str, room: int) -> Iterator[str]:
    """Divides a text into parts of at most that size, which end with a line where they can."""
    while size(text) > room:
        end = room
        while size(text[:end]) > room:
            end = end * 9 // 10
        end = text.rfind("\n", end // 2, end) + 1 or end
        yield text[:end]
        text = text[end:]
    yield text


def _first_within(items: list[Any], room: int) -> list[Any]:
    for count, item in enumerate(items):
        room -= size(item) + len(", ")
        if room < 0:
            return items[:count]
    return items


def _capped(finding: dict[str, Any]) -> dict[str, Any]:
    """One huge finding must not crowd out the rest. A part of a fix would do harm, so all of it goes."""
    if size(finding) <= _LONGEST_FINDING:
        return finding
    without_code = finding | dict.fromkeys(("fix", "patch", "diff", "proof"))
    return {**_shortened(without_code), "shortened": True}


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value[:_MOST_ITEMS]))
    if isinstance(value, str) and size(value) > _LONGEST_TEXT:
        return next(pieces(value, _LONGEST_TEXT)) + "…"
    return value
