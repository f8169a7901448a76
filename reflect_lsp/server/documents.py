"""Keeps our copy of each open file and notebook, and places the findings of earlier texts in it.

pygls keeps documents too, but splits lines at form feeds and U+2028, which corrupts them.
"""

import asyncio
import os
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from lsprotocol import types
from pygls.uris import to_fs_path

from reflect_lsp.app.languages import DEFAULT, LANGUAGES, Grammars, language_of_buffer
from reflect_lsp.app.project import Project
from reflect_lsp.critique.matching import placed
from reflect_lsp.findings import Finding, Fix, Report, Usage
from reflect_lsp.repo import Revision, WorkTree
from reflect_lsp.settings.places import absolute
from reflect_lsp.text import Edit, FileEdits, Snapshot, Span
from reflect_lsp.text.snapshot import Cell, Cells, joined, to_utf8

Refresh = Literal["free", "rerun"]
"""A `rerun` runs the tests that a save of another file outdated. Neither asks a model."""
_MOST_EXPECTED = 64


def written_path(uri: str) -> Path | None:
    """Follows no link. Other schemes have no path, nor has the bare `file://` of an unnamed Neovim buffer."""
    try:
        name = to_fs_path(uri) or ""
    except ValueError:
        return None
    return Path(os.path.normpath(name)) if name.strip(os.sep) and "\0" not in name else None


def path_of(uri: str) -> Path | None:
    written = written_path(uri)
    return absolute(written) if written else None


def range_in(snapshot: Snapshot, span: Span, encoding: str) -> types.Range:
    """The range counts within the cell for an open notebook, and within the file for a closed one."""
    start, end = (types.Position(at.line - 1, at.column - 1) for at in snapshot.file_ends(span, encoding))
    return types.Range(start, end)


def uri_at(snapshot: Snapshot, offset: int, uri: str) -> str:
    """`uri` is the file's. Each cell of an open notebook has its own."""
    cell, names = snapshot.cell_at(offset), snapshot.layout.names if snapshot.layout else ()
    return names[snapshot.cells.index(cell)] if cell and names else uri


def _cells_by_uri(snapshot: Snapshot) -> dict[str, Cell]:
    return dict(zip(snapshot.layout.names, snapshot.cells, strict=False)) if snapshot.layout else {}


def _text_hash(snapshot: Snapshot) -> int:
    return hash(tuple(snapshot.slice(cell.span) for cell in snapshot.cells) or snapshot.data)


@dataclass
class ReviewHistory:
    saved_at: float = -1e9
    since_last_save: float = 1e9
    paid_text: bytes | None = None
    """The latest review is of this text, if that review is a save's or was asked for."""
    was_demanded: bool = False
    was_run: bool = False
    asked_about: frozenset[str] = frozenset()
    next: Refresh | None = None
    """This review follows the running one, which does not know of something that changed."""
    touched: dict[str, Finding] = field(default_factory=dict)
    """The text of these findings was edited, and no review has yet told whether they were fixed."""


class Document:
    def __init__(self, uri: str, encoding: str, snapshot: Snapshot) -> None:
        self.uri, self.encoding, self.path = uri, encoding, snapshot.path
        self.snapshot = self.opened = self.saved = snapshot
        self.versions: dict[str, int] = {}
        """Maps a URI to its version, for each part that the editor edits by itself: the file, or every cell."""
        self.is_open = self.has_code = True
        self.changed_at, self.changed = 0.0, asyncio.Event()
        self.review: asyncio.Task[Report | None] | None = None
        """It is None unless a review is under way."""
        self.history = ReviewHistory()
        self.project: Project | None = None
        """The latest review used this project, which may have been closed since."""
        self.spent_today = Usage()
        self.fix_checks: dict[str, asyncio.Task[Fix | None]] = {}
        """Maps a finding's id to the check of its tool's fix, for the present text."""
        self.outside_changes = 0
        """Other files have changed this often since the document was opened."""
        self.text_others_saw: Snapshot | None = None
        """Other documents were last checked against this saved text."""
        self.was_read_unsaved = False
        """The review of another file has read its unsaved text."""
        self.fixed: set[str] = set()
        """Our edits have fixed the findings with these ids, unless a review of a later text reports them."""
        self.arrived: set[int] = set()
        """The editor has made the expected edits that have these tickets."""
        self._expected: dict[int, Collection[str]] = {}
        self.marked: set[str] = set()
        """The editor shows diagnostics in the parts that have these URIs."""
        self.sent_diagnostics: dict[str, types.PublishDiagnosticsParams] = {}
        self.sent_status: object = None

    @staticmethod
    def of(item: types.TextDocumentItem, encoding: str) -> "Document":
        path = path_of(item.uri)
        grammar = language_of_buffer(item.language_id, path).grammar
        # A notebook that is open as text shows its JSON.
        is_json = grammar.has_cells
        snapshot = Snapshot.from_text(item.text, DEFAULT.grammar if is_json else grammar, path)
        document = Document(item.uri, encoding, snapshot)
        document.versions[item.uri], document.has_code = item.version, not is_json
        return document

    @property
    def is_reviewable(self) -> bool:
        """A lone cell or an old revision has another scheme, and would be judged wrongly."""
        return self.has_code and self.uri.lower().startswith(("file:", "untitled:"))

    @property
    def is_edited(self) -> bool:
        return self.snapshot.data != self.saved.data

    @property
    def parses(self) -> bool:
        return self.is_reviewable and self.snapshot.is_readable and not self.snapshot.syntax.has_error()

    def reviewed_in(self, project: Project) -> None:
        self.project, self.spent_today = project, project.ledger.today() if project.has_model else Usage()

    def on_disk(self) -> Snapshot | None:
        """Returns the saved text. If only line ends differ, that is its own snapshot, which is parsed already."""
        path, every_language = self.path, Grammars(lambda *_: True)
        found = Revision(WorkTree(path.parent), every_language).find(path) if path else None
        is_same = found and found.data.splitlines() == self.snapshot.data.splitlines()
        return self.snapshot if is_same else found

    def reload(self) -> None:
        """Reads a closed document again. A file that is gone is empty."""
        self.saved = self.on_disk() or Snapshot(b"", DEFAULT.grammar, self.path)
        self._set_text(self.saved)

    def span(self, range_: types.Range, uri: str) -> Span | None:
        """Returns None in a cell that holds no Python."""
        return self._span_in(self.snapshot, range_)

    def split(self, edits: Sequence[Edit]) -> dict[str, FileEdits]:
        """Divides edits among the parts that they change, by URI."""
        uris = {cell.number: uri for uri, cell in _cells_by_uri(self.snapshot).items()}
        parts = FileEdits(self.snapshot, tuple(edits)).parts
        return {uris[part.cell] if part.cell else self.uri: part for part in parts}

    def expect(self, edits: Iterable[Edit], fixes: Collection[str]) -> int:
        """Notes edits that the editor may make, and the ids of the findings that they fix. Returns a ticket."""
        ticket = _text_hash(self.snapshot.edited(edits))
        self._expected[ticket] = fixes
        self.arrived.discard(ticket)
        if len(self._expected) > _MOST_EXPECTED:
            del self._expected[next(iter(self._expected))]
        return ticket

    def change(self, version: int, changes: Sequence[types.TextDocumentContentChangeEvent]) -> None:
        self.versions[self.uri] = version
        for change in changes:
            self._set_text(self._changed_text(self.snapshot, change))

    def placed(self, findings: Iterable[Finding]) -> list[Finding]:
        """Moves findings to the present text, without those that were edited or fixed. An undo brings them back."""
        unfixed = (f for f in findings if f.id not in self.fixed or f.snapshot.data == self.snapshot.data)
        return [moved for finding in unfixed if (moved := placed(finding, self.snapshot))]

    def _span_in(self, text: Snapshot, range_: types.Range) -> Span:
        ends = range_.start, range_.end
        return Span(*sorted(text.lines.offset(at.line, at.character, self.encoding) for at in ends))

    def _changed_text(self, text: Snapshot, change: types.TextDocumentContentChangeEvent) -> Snapshot:
        span = text.span
        if isinstance(change, types.TextDocumentContentChangePartial):
            span = self._span_in(text, change.range)
        return text.edited([Edit(span, to_utf8(change.text).decode())])

    def _set_text(self, snapshot: Snapshot) -> None:
        self.snapshot, self.fix_checks, self.changed_at = snapshot, {}, time.monotonic()
        self.changed.set()
        if self._expected and (ticket := _text_hash(snapshot)) in self._expected:
            self.arrived.add(ticket)
            self.fixed.update(self._expected[ticket])


class NotebookDocument(Document):
    """An open notebook is one document, whose text is that of its cells of Python in order."""

    def __init__(self, params: types.DidOpenNotebookDocumentParams, encoding: str) -> None:
        uri = params.notebook_document.uri
        super().__init__(uri, encoding, Snapshot(b"", LANGUAGES["notebook"].grammar, path_of(uri)))
        self._order = list(params.notebook_document.cells)
        self._code: dict[str, Snapshot] = {}
        self._add(params.cell_text_documents)
        self.snapshot = self.opened = self.saved = self._joined()
        self.has_code = bool(self.snapshot.cells)

    def span(self, range_: types.Range, uri: str) -> Span | None:
        if (cell := _cells_by_uri(self.snapshot).get(uri)) is None:
            return None
        inner = self._span_in(self._code[uri], range_)
        return Span(cell.span.start + inner.start, cell.span.start + inner.end)

    def change_cells(self, changes: types.NotebookDocumentCellChanges) -> bool:
        """Returns whether the text changed. Running a cell is a change too, and leaves the text as it is."""
        if structure := changes.structure:
            array = structure.array
            self._order[array.start : array.start + array.delete_count] = array.cells or ()
            # A cell that changes its language is closed and opened under one name.
            for closed in structure.did_close or ():
                self._code.pop(closed.uri, None)
                self.versions.pop(closed.uri, None)
            self._add(structure.did_open or ())
        updated = {cell.document: cell for cell in changes.data or ()}
        self._order = [updated.get(cell.document, cell) for cell in self._order]
        for content in changes.text_content or ():
            if (uri := content.document.uri) in self._code:
                self.versions[uri] = content.document.version
                for change in content.changes:
                    self._code[uri] = self._changed_text(self._code[uri], change)
        before, after = self.snapshot, self._joined()
        if (after.data, after.layout) != (before.data, before.layout):
            self.has_code |= bool(after.cells)
            self._set_text(after)
        return self.snapshot is after

    def _add(self, cells: Iterable[types.TextDocumentItem]) -> None:
        for cell in cells:
            self.versions[cell.uri] = cell.version
            if cell.language_id == "python":
                self._code[cell.uri] = Snapshot(to_utf8(cell.text), self.snapshot.grammar)

    def _joined(self) -> Snapshot:
        uris = {
            number: cell.document
            for number, cell in enumerate(self._order, 1)
            if cell.kind == types.NotebookCellKind.Code and cell.document in self._code
        }
        data = joined([self._code[uri].text for uri in uris.values()])
        layout = Cells(tuple(uris), names=tuple(uris.values()))
        return Snapshot(data, self.snapshot.grammar, self.path, layout=layout)


class Documents:
    def __init__(self) -> None:
        self.open: dict[str, Document] = {}
        self.closed: dict[str, Document] = {}
        """A closed document stays while it is under review, or has a finding in another file."""

    def watched(self) -> list[Document]:
        return [*self.open.values(), *self.closed.values()]

    def unsaved(self) -> list[Document]:
        return [d for d in self.open.values() if d.path and d.is_edited and d.on_disk() is not d.snapshot]

    def get(self, uri: str) -> Document | None:
        """Tries the path too, since `c%3A` and `C:` name one file."""
        return self.open.get(uri) or self.at(path_of(uri))

    def holding(self, uri: str) -> Document | None:
        """Finds a document by its own URI, or by that of one of its cells."""
        notebooks = (d for d in self.open.values() if uri in d.versions and uri != d.uri)
        return next(notebooks, None) or self.get(uri)

    def at(self, path: Path | None) -> Document | None:
        return next((document for document in self.open.values() if path and document.path == path), None)

    def add(self, document: Document) -> Document:
        """A file that is opened again during its review stays the same document, so that the review goes on."""
        if document.uri in self.open:
            self.close(self.open[document.uri])
        old, text = self.closed.pop(document.uri, None), document.snapshot
        is_same = old and (old.snapshot.data, old.snapshot.grammar) == (text.data, text.grammar)
        if old and old.review and is_same and not text.layout:
            old.versions, old.is_open, old.sent_status = document.versions, True, None
            document = old
        document.saved = (document.is_reviewable and document.on_disk()) or document.snapshot
        self.open[document.uri] = document
        return document

    def close(self, document: Document) -> None:
        document.is_open = False
        document.changed.set()
        self.closed[document.uri] = self.open.pop(document.uri)
