"""Applies a reported fix to the files of the reviewed commit, and shows it as a suggestion or a diff."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from reflect_lsp.app.languages import DEFAULT
from reflect_lsp.github.reading import ReportedEdit, ReportedFinding, is_inside
from reflect_lsp.report.escaping import well_formed
from reflect_lsp.text import Edit, LineIndex, Masker, Span, UnreadableError, apply_edits, cover
from reflect_lsp.text.edits import line_edits, unified
from reflect_lsp.text.snapshot import MAX_BYTES

# Each file is a request, and a workflow's token has 1,000 an hour.
_MOST_FILES = 100
_MOST_SUGGESTED_LINES = 60
_MOST_CHARACTERS = 10_000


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
            hide = Masker(before.decode(), after.decode()).hide
            shown = hide(unified(before, after, path))
            lines += [line.decode() for line in shown.encode().splitlines()]
        return lines if 0 < len("\n".join(lines)) <= _MOST_CHARACTERS else None

    def _versions(self, path: str, edits: Sequence[ReportedEdit]) -> tuple[bytes, bytes] | None:
        """Returns a file before and after edits, or None if it is not read or they do not fit it."""
        # In a notebook, edits count within a cell.
        is_plain_file = is_inside(path) and not path.lower().endswith(".ipynb")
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
