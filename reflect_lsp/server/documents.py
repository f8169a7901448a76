"""Our copy of each open document, and the findings that move with its text.

pygls keeps documents too, but splits lines at form feeds and U+2028, which corrupts them.
"""

import asyncio
import os
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from lsprotocol import types
from pygls.uris import to_fs_path

from reflect_lsp.app.languages import DEFAULT, language_of_buffer
from reflect_lsp.findings import Finding
from reflect_lsp.repo.file_kinds import CREDENTIALS, holds_credentials
from reflect_lsp.review.moving import moved_finding
from reflect_lsp.server.verdicts import Verdict
from reflect_lsp.settings.places import absolute
from reflect_lsp.text.diffing import minimal_edits, narrowed
from reflect_lsp.text.limits import to_utf8
from reflect_lsp.text.snapshot import CellGrammar, Snapshot
from reflect_lsp.text.spans import Edit, Span

_MOST_EXPECTED = 64


def written_path(uri: str) -> Path | None:
    """With no link followed. None for other schemes, and for the bare `file://` of an unnamed Neovim buffer."""
    try:
        parts = urlsplit(uri)
        name = to_fs_path(uri) if parts.scheme == "file" and parts.path.strip("/") else None
        return Path(os.path.normpath(name)) if name and "\0" not in name else None
    except ValueError:
        return None


def path_of(uri: str) -> Path | None:
    written = written_path(uri)
    return absolute(written) if written else None


def why_never_opened(path: Path | None) -> str | None:
    """Such a buffer's text is not even kept."""
    if path and holds_credentials(path):
        return CREDENTIALS
    return "it is one of git's own files" if path and ".git" in path.parts else None


def range_in(snapshot: Snapshot, span: Span, encoding: str) -> types.Range:
    """For an open notebook, within the cell. For a closed one, in its file."""
    start, end = (types.Position(at.line - 1, at.column - 1) for at in snapshot.file_ends(span, encoding))
    return types.Range(start, end)


def uri_at(snapshot: Snapshot, offset: int, uri: str) -> str:
    """`uri` is the file's. Each cell of an open notebook has its own."""
    cell, names = snapshot.cell_at(offset), snapshot.layout.names if snapshot.layout else ()
    return names[snapshot.cells.index(cell)] if cell and names else uri


def span_in(snapshot: Snapshot, range_: types.Range, encoding: str) -> Span:
    return Span(
        *sorted(snapshot.lines.offset(p.line, p.character, encoding) for p in (range_.start, range_.end))
    )


def edit_of(snapshot: Snapshot, change: types.TextDocumentContentChangeEvent, encoding: str) -> Edit:
    span = snapshot.span
    if isinstance(change, types.TextDocumentContentChangePartial):
        span = span_in(snapshot, change.range, encoding)
    return Edit(span, to_utf8(change.text).decode())


def text_edits(snapshot: Snapshot, edits: Iterable[Edit], encoding: str) -> list[types.TextEdit]:
    return [types.TextEdit(range_in(snapshot, edit.span, encoding), edit.text) for edit in edits]


@dataclass(frozen=True)
class Part:
    """What the editor edits by itself: a file, or a cell."""

    uri: str
    version: int


class Document:
    def __init__(
        self, uri: str, version: int, encoding: str, snapshot: Snapshot, is_reviewable: bool
    ) -> None:
        self.uri = uri
        self.version = version
        self.encoding = encoding
        self.path = snapshot.path
        self.snapshot = self.opened = self.saved = snapshot
        self._is_reviewable = is_reviewable and uri.lower().startswith(("file:", "untitled:"))
        self.is_open = True
        self.is_under_review = False
        self.verdict: Verdict | None = None
        self.surroundings = 0
        """How often other files have changed since it was opened."""
        self.findings: list[Finding] = []
        self.touched: dict[str, Finding] = {}
        """Findings that went because their text was edited, until a review tells whether they were fixed."""
        self.fixed: set[str] = set()
        """The ids that our edits have settled since its review began. That review still finds them."""
        self.changed_at = 0.0
        self.changed = asyncio.Event()
        self._expected: dict[int, tuple[str, ...]] = {}
        self._arrived: set[int] = set()

    @staticmethod
    def of(item: types.TextDocumentItem, encoding: str) -> "Document":
        path = path_of(item.uri)
        grammar = language_of_buffer(item.language_id, path).grammar
        # A notebook that is open as text shows its JSON.
        is_json = isinstance(grammar, CellGrammar)
        snapshot = Snapshot.from_text(item.text, DEFAULT.grammar if is_json else grammar, path)
        return Document(item.uri, item.version, encoding, snapshot, not is_json)

    @property
    def is_reviewable(self) -> bool:
        """A lone cell or an old revision is not: it would be judged wrongly."""
        return self._is_reviewable

    @property
    def parts(self) -> list[Part]:
        return [Part(self.uri, self.version)]

    @property
    def origin(self) -> Path | str:
        """What its findings in other files are kept under."""
        return self.path or self.uri

    @property
    def is_settled(self) -> bool:
        """False while it holds typing that was neither saved nor reviewed."""
        return self.snapshot.data == self.saved.data or bool(
            self.verdict and self.verdict.is_of(self.snapshot)
        )

    @property
    def knows_its_surroundings(self) -> bool:
        """No other file has changed since its review began."""
        return self.verdict is not None and self.verdict.surroundings == self.surroundings

    def holds(self, uri: str) -> bool:
        """True for one of its cells."""
        return False

    def span(self, range_: types.Range, uri: str) -> Span | None:
        """None in a part that holds no code of its language."""
        return span_in(self.snapshot, range_, self.encoding)

    def edits_by_part(self, edits: Sequence[Edit]) -> list[tuple[Part, list[types.TextEdit]]]:
        return [(part, text_edits(self.snapshot, edits, self.encoding)) for part in self.parts]

    def range(self, span: Span) -> types.Range:
        return range_in(self.snapshot, span, self.encoding)

    def expect(self, edits: Iterable[Edit], settles: Collection[str] = ()) -> int:
        """Notes edits that the editor may make, and the ids of the findings they settle. Returns a ticket."""
        ticket = self._ticket_for(self.snapshot.edited(edits))
        self._expected[ticket] = tuple(settles)
        self._arrived.discard(ticket)
        if len(self._expected) > _MOST_EXPECTED:
            self._arrived.discard(oldest := next(iter(self._expected)))
            del self._expected[oldest]
        return ticket

    def has_arrived(self, ticket: int) -> bool:
        return ticket in self._arrived

    def change(self, version: int, changes: Sequence[types.TextDocumentContentChangeEvent]) -> None:
        for change in changes:
            edit = edit_of(self.snapshot, change, self.encoding)
            before, self.snapshot = self.snapshot, self.snapshot.edited([edit])
            settled = self._settled()
            if self.findings:
                # A formatter, or a client without ranges, replaces much that it does not change.
                exact = len(before.lines.covered(edit.span)) == 1
                edits = [edit] if exact else narrowed(before.data, edit)
                self._keep(filter(None, (self._moved(finding, edits) for finding in self.findings)), settled)
        self._has_changed(version)

    def _ticket_for(self, snapshot: Snapshot) -> int:
        return hash(snapshot.data)

    def _settled(self) -> tuple[str, ...]:
        """The ids of the findings that the edit settles, when the text is now what one was expected to make."""
        if not self._expected or (ticket := self._ticket_for(self.snapshot)) not in self._expected:
            return ()
        self._arrived.add(ticket)
        self.fixed.update(self._expected[ticket])
        return self._expected[ticket]

    def _has_changed(self, version: int) -> None:
        if self.verdict and self.verdict.is_of(self.snapshot):
            # An undo brings back what the typing took away.
            back = self.current(self.verdict.findings, self.snapshot)
            self.findings = list({finding.id: finding for finding in (*self.findings, *back)}.values())
        self.version, self.changed_at = version, time.monotonic()
        self.changed.set()

    def drop(self, finding_id: str) -> None:
        self.findings = [finding for finding in self.findings if finding.id != finding_id]
        if self.verdict:
            kept = tuple(finding for finding in self.verdict.findings if finding.id != finding_id)
            self.verdict = replace(self.verdict, findings=kept)

    def current(self, findings: Iterable[Finding], reviewed: Snapshot) -> list[Finding]:
        """Findings of an earlier text, where they lie now."""
        if reviewed.data == self.snapshot.data:
            return [replace(finding, snapshot=self.snapshot) for finding in findings]
        edits = minimal_edits(reviewed.data, self.snapshot.data)
        return [moved for finding in findings if (moved := self._moved(finding, edits))]

    def still_standing(self, findings: Iterable[Finding], reviewed: Snapshot) -> list[Finding]:
        """A review's findings where they lie now, without those that were fixed while it ran."""
        fixed = () if reviewed.data == self.snapshot.data else self.fixed
        return self.current((finding for finding in findings if finding.id not in fixed), reviewed)

    def _keep(self, moved: Iterable[Finding], settled: Sequence[str]) -> None:
        kept = [finding for finding in moved if finding.id not in settled]
        ids = {finding.id for finding in kept}
        self.touched |= {finding.id: finding for finding in self.findings if finding.id not in ids}
        self.findings = kept

    def _moved(self, finding: Finding, edits: Sequence[Edit]) -> Finding | None:
        for edit in edits:
            # Typing at the edge of a name makes it another name.
            glued = edit.text[-1:] if edit.span.end == finding.span.start else edit.text[:1]
            if edit.span.touches(finding.span) and (glued.isalnum() or glued == "_"):
                return None
        return moved_finding(finding, edits, self.snapshot)


class Documents:
    """Keyed by path, since `c%3A` and `C:` are one file."""

    def __init__(self) -> None:
        self._open: dict[object, Document] = {}
        self._by_uri: dict[str, Document] = {}

    def all(self) -> list[Document]:
        return list(self._open.values())

    def get(self, uri: str) -> Document | None:
        return self._by_uri.get(uri) or self._open.get(path_of(uri) or uri)

    def holding(self, uri: str) -> Document | None:
        """The same, or the notebook that has such a cell."""
        return next((document for document in self._open.values() if document.holds(uri)), None) or self.get(
            uri
        )

    def at(self, path: Path | None) -> Document | None:
        return next((document for document in self._open.values() if path and document.path == path), None)

    def open(self, document: Document) -> Document:
        if document.uri in self._by_uri:
            self.close(self._by_uri[document.uri])
        # Two spellings of a linked folder can be open at once, and each is edited on its own.
        key = document.uri if document.path is None or document.path in self._open else document.path
        self._open[key] = self._by_uri[document.uri] = document
        return document

    def close(self, document: Document) -> None:
        document.is_open = False
        document.changed.set()
        self._open = {key: other for key, other in self._open.items() if other is not document}
        del self._by_uri[document.uri]
