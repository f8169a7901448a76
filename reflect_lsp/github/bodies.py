"""Writes the Markdown of a finding's comment and of the summary. Every text from the report is escaped here."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from reflect_lsp.findings import GROUNDS, SEVERITIES, Report, Reviewed
from reflect_lsp.github.fixes import Fixes
from reflect_lsp.github.reading import (
    JsonReport,
    ReportedFailure,
    ReportedFinding,
    ReportedFix,
    is_inside,
    shortened,
)
from reflect_lsp.report import TOOL, Summary, counted
from reflect_lsp.report.ci import folded_test
from reflect_lsp.report.escaping import code, fenced, prose
from reflect_lsp.text import Position

# GitHub refuses a body of over 65,536 characters. Each part has its own room, so none crowds out another.
_ROOM_FOR_EVIDENCE = 8000
_ROOM_FOR_TEST = 14_000
_ROOM_FOR_LIST = 10_000
_ROOM_FOR_SUMMARY = 64_000
# A blank line between the fences would leave one in the file.
_DELETION = "```suggestion\n```"
_NOT_SHOWN = "It cannot be shown here; the JSON report has its edits."
_SINCE = {
    "change": "This change brought it in: its example passes at the base.",
    "before": "It was there before this change: its example fails at the base too.",
}


@dataclass(frozen=True)
class Bodies:
    fixes: Fixes
    repository_url: str
    commit: str

    def comment(self, finding: ReportedFinding, lines: range | None) -> str:
        """Writes the body of a thread. A suggestion replaces its thread's lines, so it must have the same."""
        suggestion = self.fixes.suggestion(finding)
        if not suggestion or suggestion.lines != lines:
            return self._finding(finding, _title(finding), None)
        block = fenced(suggestion.replacement, "suggestion") if suggestion.replacement else _DELETION
        return self._finding(finding, _title(finding), block)

    def gone(self, comment: str) -> str:
        """Keeps what a comment said, for the replies' sake, without a suggestion that could still be clicked."""
        return f"**No longer reported** as of {self.commit}.\n\n{comment.strip().splitlines()[0]}"

    def summary(self, report: JsonReport, name: str | None, threaded: Collection[str]) -> str:
        """A finding whose fingerprint is `threaded` gets a line. The others are given in full."""
        blocks = [f"## {TOOL}: {prose(name)}" if name else f"## {TOOL}"]
        blocks += [*filter(None, [prose(report.summary or "")]), f"**{headline(report)}**"]
        blocks.append(" ".join([f"Reviewed {self.commit}.", *_details(report)]))
        blocks += _listed("Not reviewed", [_failure(failure) for failure in report.failures])
        blocks += _listed("Skipped", [f"{code(file.path)}: {prose(file.reason)}" for file in report.skipped])
        commented = [finding for finding in report.findings if finding.fingerprint in threaded]
        blocks += _listed("Commented on the lines", [f"{_title(f)} in {self._place(f)}" for f in commented])
        notes = _listed("Notes", [prose(note) for note in report.notes])
        others = [finding for finding in report.findings if finding.fingerprint not in threaded]
        if others:
            room = _ROOM_FOR_SUMMARY - sum(len(block) + 2 for block in (*blocks, *notes))
            entries = (self._finding(f, f"{_title(f)} in {self._place(f)}", None) for f in others)
            blocks += ["### Other findings", *_within(entries, len(others), room)]
        return "\n\n".join([*blocks, *notes])

    def _finding(self, finding: ReportedFinding, title: str, suggestion: str | None) -> str:
        evidence = list(_evidence(finding))
        blocks = [f"{title}: {prose(finding.message)}", *filter(None, [prose(finding.explanation or "")])]
        blocks += _within(evidence, len(evidence), _ROOM_FOR_EVIDENCE)
        if fix := finding.patch or finding.fix:
            diff = None if suggestion else self.fixes.diff(fix.files or {finding.path: fix.edits})
            blocks += [_fix_title(fix), suggestion or (fenced(diff, "diff") if diff else _NOT_SHOWN)]
        if finding.proof:
            blocks += _within([folded_test(finding.proof.path, finding.proof.source)], 1, _ROOM_FOR_TEST)
        footer = f"<sub>{finding.grounding}: {GROUNDS[finding.grounding]}; id {code(finding.id[:64])}</sub>"
        return "\n\n".join([*blocks, footer])

    def _place(self, finding: ReportedFinding) -> str:
        line = finding.line
        if finding.cell:
            return f"{code(finding.path)}, cell {finding.cell}, line {line}"
        place = code(f"{finding.path}:{line}")
        if not is_inside(finding.path):
            return place
        return f"[{place}]({self.repository_url}/blob/{self.commit}/{quote(finding.path)}#L{line})"


def headline(report: JsonReport) -> str:
    counts = Counter(finding.severity for finding in report.findings)
    kinds = ", ".join(f"{counts[severity]} {severity}" for severity in SEVERITIES if counts[severity])
    found = f"{counted(len(report.findings), 'finding')} ({kinds})" if kinds else "No findings"
    line = f"{found} in {counted(report.files, 'file')}"
    if report.skipped and not (report.files or report.findings or report.failures):
        line = "Nothing was reviewed"
    if report.skipped:
        line += f", with {counted(len(report.skipped), 'file')} skipped"
    return f"Incomplete review. {line} so far." if report.failures else f"{line}."


def _details(report: JsonReport) -> Iterator[str]:
    if report.ran:
        yield f"Ran {counted(report.ran.tests, 'test')}; {report.ran.cached:,} more had a cached result."
    reviewed = tuple(Reviewed(Path(file.path), file.by) for file in report.reviewed)
    summary = Summary(Report(hidden=report.hidden, reviewed=reviewed))
    for line in filter(None, [summary.checked, *summary.details]):
        yield prose(line[:1000])


def _title(finding: ReportedFinding) -> str:
    """Marks an unverified finding, so that a guess does not pass for a fact."""
    doubt = ", unverified" if finding.grounding == "unverified" else ""
    return f"**{finding.severity.capitalize()}{doubt}** {code(finding.rule[:100])}"


def _evidence(finding: ReportedFinding) -> Iterator[str]:
    if finding.since:
        yield f"- {_SINCE[finding.since]}"
    for evidence in finding.evidence:
        kind, text = shortened(evidence.kind), shortened(evidence.text)
        if "\n" in text.strip():
            yield f"- {prose(f'{kind}:')}\n\n{fenced(text.splitlines(), 'text')}"
        else:
            # An analyser's evidence is often its rule's name, and the message again.
            yield "- " + prose(f"{kind}: " + text.removesuffix(f": {finding.message}"))
    for related in finding.related:
        place = Position(related.cell, related.line, related.column)
        yield f"- {prose(f'{place.words}: {related.message}')}"
    if finding.suggestion:
        yield f"- {prose(f'suggestion: {finding.suggestion}')}"


def _fix_title(fix: ReportedFix) -> str:
    groups = []
    for status, label in (("passed", "passed"), ("failed", "failed"), ("not-run", "not run:")):
        if names := [name for name, result in fix.checks.items() if result == status]:
            groups.append(f"{label} {', '.join(names)}")
    title = f"{fix.title} ({'; '.join(groups) or 'no checks'})"
    return "**Fix:** " + prose(" Note: ".join([title, *fix.notes])[:3000])


def _failure(failure: ReportedFailure) -> str:
    units = f" ({', '.join(failure.symbols)[:1000]})" if failure.symbols else ""
    reason = prose(f"{failure.critic}: {failure.message}{units}")
    return f"{code(failure.path)}: {reason}" if failure.path else reason


def _listed(heading: str, items: Sequence[str]) -> list[str]:
    shown = _within((f"- {item}" for item in items), len(items), _ROOM_FOR_LIST)
    return [f"### {heading}", "\n".join(shown)] if items else []


def _within(blocks: Iterable[str], total: int, room: int) -> list[str]:
    kept: list[str] = []
    for block in blocks:
        room -= len(block) + 2
        if room < 0:
            return [*kept, f"\n**No room for {total - len(kept):,} more; the JSON report has them all.**"]
        kept.append(block)
    return kept
