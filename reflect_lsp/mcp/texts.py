"""Writes results as short text, for a client that shows no structured content and for the hook."""

import difflib
from collections.abc import Iterator, Sequence

from reflect_lsp.findings import Finding, Report
from reflect_lsp.report import Summary, clipped, explanation, labelled, shown_path
from reflect_lsp.text import Masker, inert

_MOST_SHOWN = 15
_MOST_REMARKS = 5
_LONGEST_ENTRY = 3000
_CUT = "The rest is left out for length."


def remarks(report: Report) -> list[str]:
    """Says what was not reviewed, and what else is worth knowing."""
    summary = Summary(report)
    lines = [*map(summary.unreviewed, report.failures), *(f"Note: {note}" for note in report.notes)]
    shown = (inert(line)[:500] for line in lines[:_MOST_REMARKS])
    return [*shown, *_more(lines, _MOST_REMARKS), *summary.details]


def findings(found: Sequence[Finding]) -> Iterator[str]:
    """Yields one entry for each of the worst findings."""
    for finding in worst_first(found)[:_MOST_SHOWN]:
        facts = (f"  {label}: {indented(text)}" for label, text in explanation(finding))
        yield "\n".join([_heading(finding), *facts, *(f"    {inert(line)}" for line in diff_of(finding))])
    yield from _more(found, _MOST_SHOWN)


def headings(found: Sequence[Finding]) -> list[str]:
    return [*map(_heading, found[:_MOST_SHOWN]), *_more(found, _MOST_SHOWN)]


def within(entries: Sequence[str], room: int) -> str:
    """Joins as many of the entries as fit."""
    text = ""
    for entry in (clipped(whole, _LONGEST_ENTRY) for whole in entries):
        if len(text) + len(entry) + len(_CUT) + 1 >= room:
            return text + _CUT
        text += f"{entry}\n"
    return text.removesuffix("\n")


def worst_first(found: Sequence[Finding]) -> list[Finding]:
    return Summary(Report(tuple(found))).worst_first


def diff_of(finding: Finding) -> Iterator[str]:
    """Yields the diff of a finding's fix, if it has one."""
    for file in finding.fix.patch.files if finding.fix else ():
        hide = Masker(file.before.text).hide
        for part in file.parts:
            name, sides = part.title(shown_path(file.before.path)), (part.before, part.after)
            old, new = (
                hide(side.text).replace("\r\n", "\n").removesuffix("\n").split("\n") for side in sides
            )
            yield from difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", n=1, lineterm="")


def _more(items: Sequence[object], shown: int) -> list[str]:
    return [f"And {len(items) - shown} more."] if len(items) > shown else []


def place(finding: Finding) -> str:
    return finding.position.in_file(inert(shown_path(finding.path)))


def _heading(finding: Finding) -> str:
    return f"{place(finding)}: {finding.severity} {finding.rule}: {inert(labelled(finding))}"


def indented(text: str) -> str:
    """No line of a test's output may pass for one of ours."""
    return "\n    ".join(map(inert, text.splitlines()))
