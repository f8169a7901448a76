"""Our copy of each open document, and the findings that move with its text.

pygls keeps documents too, but splits lines at form feeds and U+2028, which corrupts them.
"""

import asyncio
import os
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from lsprotocol import types
from pygls.uris import to_fs_path

from reflect_lsp.app.languages import DEFAULT, language_of_buffer
from reflect_lsp.findings import Finding
from reflect_lsp.review.moving import moved_finding
from reflect_lsp.server.verdicts import Verdict
from reflect_lsp.settings.places import absolute
from reflect_lsp.text.diffing import minimal_edits, narrowed
from reflect_lsp.text.limits import to_utf8
from reflect_lsp.text.snapshot import Snapshot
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


def range_in(snapshot: Snapshot, span: Span, encoding: str) -> types.Range:
    start, end = (snapshot.lines.position(offset, encoding) for offset in (span.start, span.end))
    return types.Range(types.Position(*start), types.Position(*end))


def text_edits(snapshot: Snapshot, edits: Iterable[Edit], encoding: str) -> list[types.TextEdit]:
    return [types.TextEdit(range_in(snapshot, edit.span, encoding), edit.text) for edit in edits]


class Document:
    def __init__(self, item: types.TextDocumentItem, encoding: str) -> None:
        self.uri = item.uri
        self.version = item.version
        self.encoding = encoding
        self.path = path_of(item.uri)
        language = language_of_buffer(item.language_id, self.path)
        grammar = (language or DEFAULT).grammar
        self.snapshot = self.opened = self.saved = Snapshot.from_text(item.text, grammar, self.path)
        self.is_reviewable = language is not None and item.uri.lower().startswith(("file:", "untitled:"))
        """A notebook's cell or an old revision is not: alone, it would be judged wrongly."""
        self.is_open = True
        self.is_under_review = False
        self.verdict: Verdict | None = None
        self.surroundings = 0
        """How often other files have changed since it was opened."""
        self.findings: list[Finding] = []
        self.touched: dict[str, Finding] = {}
        """Findings that went because their text was edited, until a review tells whether they were fixed."""
        self.changed_at = 0.0
        self.changed = asyncio.Event()
        self._expected: dict[int, tuple[str, ...]] = {}
        self._arrived: set[int] = set()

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

    def span(self, range_: types.Range) -> Span:
        ends = (
            self.snapshot.lines.offset(p.line, p.character, self.encoding) for p in (range_.start, range_.end)
        )
        return Span(*sorted(ends))

    def range(self, span: Span) -> types.Range:
        return range_in(self.snapshot, span, self.encoding)

    def expect(self, edits: Iterable[Edit], settles: Collection[str] = ()) -> int:
        """Notes edits that the editor may make, and the ids of the findings they settle. Returns a ticket."""
        ticket = hash(self.snapshot.edited(edits).data)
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
            span = self.snapshot.span
            if isinstance(change, types.TextDocumentContentChangePartial):
                span = self.span(change.range)
            edit = Edit(span, to_utf8(change.text).decode())
            before, self.snapshot = self.snapshot, self.snapshot.edited([edit])
            settled: tuple[str, ...] = ()
            if self._expected and (ticket := hash(self.snapshot.data)) in self._expected:
                self._arrived.add(ticket)
                settled = self._expected[ticket]
            if self.findings:
                # A formatter, or a client without ranges, replaces much that it does not change.
                exact = len(before.lines.covered(span)) == 1
                self._move([edit] if exact else narrowed(before.data, edit), settled)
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

    def _move(self, edits: Sequence[Edit], settled: Sequence[str]) -> None:
        kept = []
        for finding in self.findings:
            if finding.id not in settled and (moved := self._moved(finding, edits)):
                kept.append(moved)
            else:
                self.touched[finding.id] = finding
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

    def at(self, path: Path | None) -> Document | None:
        return next((document for document in self._open.values() if path and document.path == path), None)

    def open(self, item: types.TextDocumentItem, encoding: str) -> Document:
        if item.uri in self._by_uri:
            self.close(self._by_uri[item.uri])
        document = Document(item, encoding)
        # Two spellings of a linked folder can be open at once, and each is edited on its own.
        key = item.uri if document.path is None or document.path in self._open else document.path
        self._open[key] = self._by_uri[item.uri] = document
        return document

    def close(self, document: Document) -> None:
        document.is_open = False
        document.changed.set()
        self._open = {key: other for key, other in self._open.items() if other is not document}
        del self._by_uri[document.uri]
