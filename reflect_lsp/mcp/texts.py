"""Results as short text, for a client that shows no structured content and for the hook."""

import difflib
from collections import Counter
from collections.abc import Iterator, Sequence

from reflect_lsp.app.claim_check import ClaimCheck
from reflect_lsp.app.patch_check import PatchCheck
from reflect_lsp.findings import Finding, Report
from reflect_lsp.report.contract import shown_path
from reflect_lsp.report.sentences import counted
from reflect_lsp.report.summary import Summary, explanation, labelled, without_credentials
from reflect_lsp.text.printing import inert

_MOST_SHOWN = 15
_MOST_REMARKS = 5
_LONGEST_ENTRY = 3000
_CUT = "The rest is left out for length."


def of_running(report: Report, may_run: bool) -> str:
    if not may_run:
        return "No code was run: only the user can allow that, by starting the server with --run."
    tests = report.ran.tests + report.ran.cached if report.ran else None
    return "Running code is allowed" + {None: ".", 0: ", but no test ran."}.get(tests, ", and tests ran.")


def of_patch(check: PatchCheck) -> list[str]:
    """The headline comes first, here and for claims."""
    breaks, mends = check.report.findings, check.mends
    headline = f"The patch would bring in {counted(len(breaks), 'finding')} and mend {len(mends)}"
    headline = f"Incomplete check. {headline}, so far." if check.report.failures else f"{headline}."
    lines = [f"{headline} Nothing was written."]
    if breaks:
        lines += ["Breaks, with lines as the patch leaves them:", *findings(breaks)]
    if mends:
        lines += ["Mends:", *map(_heading, mends[:_MOST_SHOWN]), *_more(mends, _MOST_SHOWN)]
    return lines


def of_claims(check: ClaimCheck) -> list[str]:
    counts = Counter(ruling.verdict for ruling in check.rulings)
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    opening = "Incomplete check. " if check.report.failures else ""
    lines = [f"{opening}{counted(len(check.rulings), 'claim')}: {verdicts}."]
    for number, ruling in enumerate(check.rulings, 1):
        place = f" at {_place(ruling.finding)}" if ruling.finding else ""
        lines.append(f"{number}. {ruling.verdict}{place}: {_indented(ruling.reason)}")
    return lines


def remarks(report: Report) -> list[str]:
    """What was not reviewed, and what else is worth knowing."""
    summary = Summary(report)
    lines = [*map(summary.unreviewed, report.failures), *(f"Note: {note}" for note in report.notes)]
    shown = (inert(line)[:500] for line in lines[:_MOST_REMARKS])
    return [*shown, *_more(lines, _MOST_REMARKS), *summary.details]


def findings(found: Sequence[Finding]) -> Iterator[str]:
    """One entry for each of the worst."""
    for finding in worst_first(found)[:_MOST_SHOWN]:
        lines = [
            _heading(finding),
            *(f"  {label}: {_indented(text)}" for label, text in explanation(finding)),
        ]
        yield "\n".join([*lines, *(f"    {inert(line)}" for line in diff_of(finding))])
    yield from _more(found, _MOST_SHOWN)


def within(entries: Sequence[str], room: int) -> str:
    """As many of the entries as fit."""
    text = ""
    for entry in entries:
        entry = entry if len(entry) <= _LONGEST_ENTRY else f"{entry[:_LONGEST_ENTRY]}…"
        if len(text) + len(entry) + len(_CUT) + 1 >= room:
            return text + _CUT
        text += f"{entry}\n"
    return text.removesuffix("\n")


def worst_first(found: Sequence[Finding]) -> list[Finding]:
    return Summary(Report(tuple(found))).worst_first


def diff_of(finding: Finding) -> Iterator[str]:
    """The lines of its fix, if it has one."""
    for file in finding.fix.patch.files if finding.fix else ():
        hide = without_credentials(file.before)
        for part in file.parts:
            name, sides = part.title(shown_path(file.before.path)), (part.file.before, part.file.after)
            old, new = (
                hide(side.text).replace("\r\n", "\n").removesuffix("\n").split("\n") for side in sides
            )
            yield from difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", n=1, lineterm="")


def _more(items: Sequence[object], shown: int) -> list[str]:
    return [f"And {len(items) - shown} more."] if len(items) > shown else []


def _place(finding: Finding) -> str:
    return finding.position.in_file(inert(shown_path(finding.path)))


def _heading(finding: Finding) -> str:
    return f"{_place(finding)}: {finding.severity} {finding.rule}: {inert(labelled(finding))}"


def _indented(text: str) -> str:
    """So that no line of a test's output can pass for one of ours."""
    return "\n    ".join(map(inert, text.splitlines()))
