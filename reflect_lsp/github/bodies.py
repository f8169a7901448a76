"""Writes the Markdown of a finding's comment, its fix and the summary. Every text from the report is escaped here."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from reflect_lsp.app.languages import DEFAULT
from reflect_lsp.findings import GROUNDS, SEVERITIES, Fix, Report, Reviewed
from reflect_lsp.github import reading
from reflect_lsp.github.reading import JsonReport, ReportedEdit, ReportedFailure, ReportedFinding, ReportedFix
from reflect_lsp.report import TOOL, Summary, counted
from reflect_lsp.report.ci import folded_test, headed_list, within
from reflect_lsp.report.escaping import code, fenced, prose, well_formed
from reflect_lsp.text import Edit, LineIndex, Masker, Position, Span, UnreadableError, apply_edits, cover
from reflect_lsp.text.snapshot import MAX_BYTES
from reflect_lsp.text.spans import line_edits, unified

# Each file is a request, and a workflow's token has 1,000 an hour.
_MOST_FILES = 100
_MOST_SUGGESTED_LINES = 60
_MOST_CHARACTERS = 10_000
# GitHub refuses a body of over 65,536 characters. Each part has its own room, so none crowds out another.
_ROOM_FOR_EVIDENCE = 8000
_ROOM_FOR_TEST = 14_000
_ROOM_FOR_SUMMARY = 64_000
_listed = partial(headed_list, room=10_000)
_NOT_SHOWN = "It cannot be shown here; the JSON report has its edits."
_SINCE = {
    "change": "This change brought it in: its example passes at the base.",
    "before": "It was there before this change: its example fails at the base too.",
}


class Suggestion(NamedTuple):
    """A suggestion holds a whole fix, as a replacement for one run of whole lines."""

    lines: range
    replacement: list[str]


class Fixes:
    """The report holds only a fix's edits, so the text around them comes from `fetch`."""

    def __init__(self, fetch: Callable[[str], bytes]) -> None:
        self._fetch = fetch
        self._files: dict[str, bytes] = {}

    def suggestion(self, finding: ReportedFinding) -> Suggestion | None:
        """Returns a suggestion that covers the finding's line, if a click would write exactly what was checked.

        A line with a secret can be neither repeated in a comment nor masked in the file, so it gets none.
        """
        versions = not finding.patch and finding.fix and self._versions(finding.path, finding.fix.edits)
        if not versions:
            return None
        (before, after), raw = versions, self._files[finding.path]
        # GitHub writes UTF-8, and counts only LF as the end of a line.
        if before == after or before != raw or raw.count(b"\r") != raw.count(b"\r\n"):
            return None
        old, new = before.splitlines(), after.splitlines()
        changed = cover(edit.span for edit in line_edits(before, after))
        row = finding.line - 1
        start = min(row, len(before[: changed.start].splitlines()))
        stop = max(row + 1, len(before[: changed.end].splitlines()))
        replacement = [line.decode() for line in new[start : len(new) - (len(old) - stop)]]
        if stop > len(old) or stop - start > _MOST_SUGGESTED_LINES or not _is_plain(replacement):
            return None
        if Masker(before.decode(), after.decode()).hide(shown := "\n".join(replacement)) != shown:
            return None
        return Suggestion(range(start + 1, stop + 1), replacement)

    def diff(self, files: Mapping[str, Sequence[ReportedEdit]]) -> list[str] | None:
        """Returns the diff of every file of a fix, or None if one of them cannot be shown."""
        lines: list[str] = []
        for path, edits in files.items():
            if not (versions := self._versions(path, edits)):
                return None
            before, after = versions
            shown = Masker(before.decode(), after.decode()).hide(unified(before, after, path))
            lines += [line.decode() for line in shown.encode().splitlines()]
        return lines if 0 < len("\n".join(lines)) <= _MOST_CHARACTERS else None

    def _versions(self, path: str, edits: Sequence[ReportedEdit]) -> tuple[bytes, bytes] | None:
        """Returns a file before and after edits, or None if it is not read or they do not fit it."""
        # In a notebook, edits count within a cell.
        is_plain_file = reading.is_inside(path) and not path.lower().endswith(".ipynb")
        if is_plain_file and path not in self._files and len(self._files) < _MOST_FILES:
            self._files[path] = self._fetch(path)[: MAX_BYTES + 1]
        if path not in self._files or len(self._files[path]) > MAX_BYTES:
            return None
        try:
            before = DEFAULT.grammar.decode(self._files[path])[0].encode()
            lines = LineIndex(before)
            return before, apply_edits(before, [Edit(_span(lines, edit), edit.text) for edit in edits])
        except (UnreadableError, ValueError):
            return None


def _span(lines: LineIndex, edit: ReportedEdit) -> Span:
    ends = [(edit.line - 1, edit.column - 1), (edit.end_line - 1, edit.end_column - 1)]
    offsets = [lines.offset(*end) for end in ends]
    if list(map(lines.position, offsets)) != ends or ends[1] < ends[0]:
        raise ValueError("the file has no such range")
    return Span(*offsets)


def _is_plain(lines: list[str]) -> bool:
    """A suggestion cannot be escaped, so one that hides a character from its reader is not offered."""
    return len("\n".join(lines)) <= _MOST_CHARACTERS and all(well_formed(line) == line for line in lines)


@dataclass(frozen=True)
class Bodies:
    fixes: Fixes
    repository_url: str
    commit: str

    def comment(self, finding: ReportedFinding, lines: range | None) -> str:
        """Writes the body of a thread. A suggestion replaces its thread's lines, so it must have the same."""
        suggestion = self.fixes.suggestion(finding)
        block = suggestion and suggestion.lines == lines and fenced(suggestion.replacement, "suggestion")
        return self._finding(finding, _title(finding), block or None)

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
            blocks += ["### Other findings", *within(entries, len(others), room, "finding")]
        return "\n\n".join([*blocks, *notes])

    def _finding(self, finding: ReportedFinding, title: str, suggestion: str | None) -> str:
        evidence = list(_evidence(finding))
        blocks = [f"{title}: {prose(finding.message)}", *filter(None, [prose(finding.explanation or "")])]
        blocks += within(evidence, len(evidence), _ROOM_FOR_EVIDENCE)
        if fix := finding.patch or finding.fix:
            diff = None if suggestion else self.fixes.diff(fix.files or {finding.path: fix.edits})
            blocks += [_fix_title(fix), suggestion or (fenced(diff, "diff") if diff else _NOT_SHOWN)]
        if proof := finding.proof:
            blocks += within([folded_test(proof.path, proof.source)], 1, _ROOM_FOR_TEST, "test")
        footer = f"<sub>{finding.grounding}: {GROUNDS[finding.grounding]}; id {code(finding.id[:64])}</sub>"
        return "\n\n".join([*blocks, footer])

    def _place(self, finding: ReportedFinding) -> str:
        if finding.cell:
            return f"{code(finding.path)}, cell {finding.cell}, line {finding.line}"
        place = code(f"{finding.path}:{finding.line}")
        if not reading.is_inside(finding.path):
            return place
        return f"[{place}]({self.repository_url}/blob/{self.commit}/{quote(finding.path)}#L{finding.line})"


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
    yield from (prose(line[:1000]) for line in (summary.checked, *summary.details) if line)


def _title(finding: ReportedFinding) -> str:
    """Marks an unverified finding, so that a guess does not pass for a fact."""
    doubt = ", unverified" if finding.grounding == "unverified" else ""
    return f"**{finding.severity.capitalize()}{doubt}** {code(finding.rule[:100])}"


def _evidence(finding: ReportedFinding) -> Iterator[str]:
    if finding.since:
        yield f"- {_SINCE[finding.since]}"
    for evidence in finding.evidence:
        kind, text = reading.clipped(evidence.kind), reading.clipped(evidence.text)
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
    title = f"{fix.title} ({Fix(fix.title, '', fix.checks).checks_line if fix.checks else 'no checks'})"
    return "**Fix:** " + prose(" Note: ".join([title, *fix.notes])[:3000])


def _failure(failure: ReportedFailure) -> str:
    units = f" ({', '.join(failure.symbols)[:1000]})" if failure.symbols else ""
    reason = prose(f"{failure.critic}: {failure.message}{units}")
    return f"{code(failure.path)}: {reason}" if failure.path else reason
