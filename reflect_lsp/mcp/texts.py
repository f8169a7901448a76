"""Results as short text. The structured content holds all of each."""

import difflib
from collections import Counter
from collections.abc import Iterator, Sequence

from reflect_lsp.app.claim_check import ClaimCheck
from reflect_lsp.app.patch_check import PatchCheck
from reflect_lsp.findings import Finding, Report
from reflect_lsp.report.contract import shown_path
from reflect_lsp.report.sentences import counted
from reflect_lsp.report.summary import Summary, explanation, labelled, without_credentials
from reflect_lsp.text.patch import FileEdits
from reflect_lsp.text.printing import inert

NOT_RUN = "No code was run: only the user can allow that, by starting the server with --run."
_MOST_SHOWN = 15


def of_review(summary: Summary, may_run: bool) -> str:
    lines = [summary.headline, *_findings(summary.report.findings), *remarks(summary.report)]
    return "\n".join(lines if may_run else [*lines, NOT_RUN])


def of_patch(check: PatchCheck, may_run: bool) -> str:
    breaks, mends = check.report.findings, check.mends
    headline = f"The patch would bring in {counted(len(breaks), 'finding')} and mend {len(mends)}"
    lines = [f"Incomplete check. {headline}, so far." if check.report.failures else f"{headline}."]
    if breaks:
        lines += ["Breaks, with lines as the patch leaves them:", *_findings(breaks)]
    if mends:
        lines += ["Mends:", *(_heading(finding) for finding in mends[:_MOST_SHOWN]), *_more(mends)]
    lines += [*remarks(check.report), "Nothing was written."]
    return "\n".join(lines if may_run else [*lines, NOT_RUN])


def of_claims(check: ClaimCheck, may_run: bool) -> str:
    counts = Counter(ruling.verdict for ruling in check.rulings)
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    opening = "Incomplete check. " if check.report.failures else ""
    lines = [f"{opening}{counted(len(check.rulings), 'claim')}: {verdicts}."]
    for number, ruling in enumerate(check.rulings, 1):
        place = f" at {_place(ruling.finding)}" if ruling.finding else ""
        lines.append(f"{number}. {ruling.verdict}{place}: {_indented(ruling.reason)}")
    lines += remarks(check.report)
    return "\n".join(lines if may_run else [*lines, NOT_RUN])


def remarks(report: Report) -> list[str]:
    """What was not reviewed, and what else is worth knowing."""
    summary = Summary(report)
    lines = [*map(summary.unreviewed, report.failures), *(f"Note: {note}" for note in report.notes)]
    return [*map(inert, lines[:_MOST_SHOWN]), *_more(lines), *summary.details]


def _findings(findings: Sequence[Finding]) -> Iterator[str]:
    for finding in Summary(Report(tuple(findings))).worst_first[:_MOST_SHOWN]:
        yield _heading(finding)
        yield from (f"  {label}: {_indented(text)}" for label, text in explanation(finding))
        for file in finding.any_fix.patch.files if finding.any_fix else ():
            yield from (f"    {inert(line)}" for line in _diff(file))
    yield from _more(findings)


def _more(items: Sequence[object]) -> list[str]:
    left = len(items) - _MOST_SHOWN
    return [f"And {left} more, in the structured content."] if left > 0 else []


def _place(finding: Finding) -> str:
    return finding.position.in_file(inert(shown_path(finding.path)))


def _heading(finding: Finding) -> str:
    return f"{_place(finding)}: {finding.severity} {finding.rule}: {inert(labelled(finding))}"


def _indented(text: str) -> str:
    """So that no line of a test's output can pass for one of ours."""
    return "\n    ".join(map(inert, text.splitlines()))


def _diff(file: FileEdits) -> Iterator[str]:
    hide = without_credentials(file.before)
    for part in file.parts:
        name, sides = part.title(shown_path(file.before.path)), (part.file.before, part.file.after)
        old, new = (hide(side.text).replace("\r\n", "\n").split("\n") for side in sides)
        yield from difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", n=1, lineterm="")
