"""Fits results into what an agent shows its model, as JSON and as the short text that the hook uses too.

Of a result that is too long, Claude Code would cut off the end, and Codex the middle.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from reflect_lsp.findings import Finding, Report
from reflect_lsp.report import Summary, explanation, first_within, labelled, shown_path
from reflect_lsp.report.text import diff_of
from reflect_lsp.text import inert, shortened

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
_MOST_SHOWN = 15
_MOST_REMARKS = 5
_LONGEST_ENTRY = 3000
_CUT = "The rest is left out for length."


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
        result[key] = first_within(map(_shortened, data[key]), _SHARES[key], lambda item: size([item]))
    if "claims" in data:
        result["claims"] = list(map(_shortened, data["claims"]))
    for key in (key for key in _FINDINGS if key in data):
        room = MOST_CHARACTERS - _FOR_THE_OUTCOME - size(result)
        result[key] = first_within(map(_capped, data[key]), room, lambda item: size([item]))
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


def remarks(report: Report) -> list[str]:
    """Says what was not reviewed, and what else is worth knowing."""
    summary = Summary(report)
    lines = [*map(summary.unreviewed, report.failures), *(f"Note: {note}" for note in report.notes)]
    shown = (inert(line)[:500] for line in lines[:_MOST_REMARKS])
    return [*shown, *_more(lines, _MOST_REMARKS), *summary.details]


def findings(report: Report) -> Iterator[str]:
    """Yields one entry for each of the worst findings."""
    for finding in Summary(report).worst_first[:_MOST_SHOWN]:
        facts = (f"  {label}: {indented(text)}" for label, text in explanation(finding))
        yield "\n".join([_heading(finding), *facts, *(f"    {inert(line)}" for line in diff_of(finding))])
    yield from _more(report.findings, _MOST_SHOWN)


def headings(found: Sequence[Finding]) -> list[str]:
    return [*map(_heading, found[:_MOST_SHOWN]), *_more(found, _MOST_SHOWN)]


def within(entries: Sequence[str], room: int) -> str:
    """Joins as many of the entries as fit."""
    short = (shortened(entry, _LONGEST_ENTRY) for entry in entries)
    kept = first_within(short, room - len(_CUT) - 1, lambda entry: len(entry) + 1)
    return "\n".join([*kept, _CUT] if len(kept) < len(entries) else kept)


def _more(items: Sequence[object], shown: int) -> list[str]:
    return [f"And {len(items) - shown} more."] if len(items) > shown else []


def place(finding: Finding) -> str:
    return finding.position.in_file(inert(shown_path(finding.path)))


def _heading(finding: Finding) -> str:
    return f"{place(finding)}: {finding.severity} {finding.rule}: {inert(labelled(finding))}"


def indented(text: str) -> str:
    """No line of a test's output may pass for one of ours."""
    return "\n    ".join(map(inert, text.splitlines()))
