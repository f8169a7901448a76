"""A reported fix, laid over the files of the reviewed commit: as a suggestion, or as a diff."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reflect_lsp.app.languages import DEFAULT
from reflect_lsp.github.reading import ReportedEdit, ReportedFinding, ReportedPosition, is_inside
from reflect_lsp.report.escaping import well_formed
from reflect_lsp.text.diffing import line_edits, unified
from reflect_lsp.text.limits import MAX_BYTES, UnreadableError
from reflect_lsp.text.lines import LineIndex
from reflect_lsp.text.masking import Masker
from reflect_lsp.text.spans import Edit, Span, apply_edits, cover

# Each file is a request, and a workflow's token has 1,000 an hour.
_MOST_FILES = 100
_MOST_SUGGESTED_LINES = 60
_MOST_CHARACTERS = 10_000


@dataclass(frozen=True)
class Suggestion:
    """All of a fix, as a replacement for one run of whole lines."""

    lines: range
    replacement: list[str]


@dataclass(frozen=True)
class _Source:
    data: bytes
    lines: LineIndex
    takes_suggestions: bool
    """GitHub writes UTF-8, and counts only LF as the end of a line."""

    def edited(self, edits: Sequence[ReportedEdit]) -> bytes | None:
        """None when the edits are not for this text."""
        try:
            spans = [Span(self._offset(edit.range.start), self._offset(edit.range.end)) for edit in edits]
            if any(span.end < span.start for span in spans):
                return None
            return apply_edits(self.data, map(Edit, spans, (edit.text for edit in edits)))
        except ValueError:
            return None

    def _offset(self, position: ReportedPosition) -> int:
        place = (position.line - 1, position.column - 1)
        offset = self.lines.offset(*place)
        if self.lines.position(offset) != place:
            raise ValueError("the file has no such place")
        return offset


class Fixes:
    """The report holds only a fix's edits, so the text around them comes from `fetch`."""

    def __init__(self, fetch: Callable[[str], bytes]) -> None:
        self._fetch = fetch
        self._sources: dict[str, _Source | None] = {}

    def suggestion(self, finding: ReportedFinding) -> Suggestion | None:
        """It takes in the finding's line too. None unless one click would give exactly what was checked.

        A line with a secret can be neither repeated in a comment nor masked in the file, so it gets none.
        """
        if finding.patch or not finding.fix:
            return None
        source = self._source(finding.path)
        after = source.edited(finding.fix.edits) if source else None
        if not source or not source.takes_suggestions or after is None or after == source.data:
            return None
        old, new = source.data.splitlines(), after.splitlines()
        changed = cover(edit.span for edit in line_edits(source.data, after))
        row = finding.range.start.line - 1
        start = min(row, len(source.data[: changed.start].splitlines()))
        stop = max(row + 1, len(source.data[: changed.end].splitlines()))
        replacement = [line.decode() for line in new[start : len(new) - (len(old) - stop)]]
        if stop > len(old) or stop - start > _MOST_SUGGESTED_LINES or not _is_plain(replacement):
            return None
        if Masker(source.data.decode(), after.decode()).hide(shown := "\n".join(replacement)) != shown:
            return None
        return Suggestion(range(start + 1, stop + 1), replacement)

    def diff(self, finding: ReportedFinding) -> list[str] | None:
        """Of every file of the fix, or None."""
        lines: list[str] = []
        for path, edits in finding.edits.items():
            source = self._source(path)
            after = source.edited(edits) if source else None
            if not source or after is None:
                return None
            hide = Masker(source.data.decode(), after.decode()).hide
            shown = hide(unified(source.data, after, path))
            lines += [line.decode() for line in shown.encode().splitlines()]
        return lines if 0 < len("\n".join(lines)) <= _MOST_CHARACTERS else None

    def _source(self, path: str) -> _Source | None:
        # In a notebook, edits count within a cell.
        if not is_inside(path) or path.lower().endswith(".ipynb"):
            return None
        if path not in self._sources and len(self._sources) < _MOST_FILES:
            self._sources[path] = _decoded(self._fetch(path))
        return self._sources.get(path)


def _decoded(raw: bytes) -> _Source | None:
    if len(raw) > MAX_BYTES:
        return None
    try:
        data = DEFAULT.grammar.decode(raw)[0].encode()
    except (UnreadableError, UnicodeError):
        return None
    return _Source(data, LineIndex(data), data == raw and raw.count(b"\r") == raw.count(b"\r\n"))


def _is_plain(lines: list[str]) -> bool:
    """A suggestion cannot be escaped, so one that hides a character from its reader is not offered."""
    return len("\n".join(lines)) <= _MOST_CHARACTERS and all(well_formed(line) == line for line in lines)
