"""Our copy of each open document, and where a finding of an earlier text lies in it.

pygls keeps documents too, but splits lines at form feeds and U+2028, which corrupts them.
"""

import asyncio
import os
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from lsprotocol import types
from pygls.uris import to_fs_path

from reflect_lsp.app.languages import DEFAULT, Grammars, language_of_buffer
from reflect_lsp.critique.moving import placed
from reflect_lsp.findings import Finding
from reflect_lsp.repo.file_kinds import CREDENTIALS, holds_credentials
from reflect_lsp.repo.revision import Revision
from reflect_lsp.repo.work_tree import WorkTree
from reflect_lsp.settings.places import absolute
from reflect_lsp.text.limits import UnreadableError, to_utf8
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
        self.review: asyncio.Task[Any] | None = None
        """The one that is under way."""
        self.surroundings = 0
        """How often other files have changed since it was opened."""
        self.is_lent = False
        """The review of another file has read its unsaved text."""
        self.fixed: set[str] = set()
        """The ids that our edits have settled, until a review of a later text makes them again."""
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

    @staticmethod
    def saved_at(path: Path, uri: str, encoding: str) -> "Document":
        """A file that is not open."""
        document = Document(uri, 0, encoding, Snapshot(b"", DEFAULT.grammar, path), is_reviewable=True)
        document.is_open = False
        document.reload()
        return document

    @property
    def is_reviewable(self) -> bool:
        """A lone cell or an old revision is not: it would be judged wrongly."""
        return self._is_reviewable

    @property
    def parts(self) -> list[Part]:
        return [Part(self.uri, self.version)]

    @property
    def parses(self) -> bool:
        try:
            self.snapshot.check_limits()
            return self.is_reviewable and not self.snapshot.syntax.has_error()
        except UnreadableError:
            return False

    def on_disk(self) -> Snapshot | None:
        """Its own snapshot when only line ends differ, since that is parsed already."""
        path, every_language = self.path, Grammars(lambda *_: True)
        found = Revision(WorkTree(path.parent), every_language).find(path) if path else None
        return (
            self.snapshot if found and found.data.splitlines() == self.snapshot.data.splitlines() else found
        )

    def reload(self) -> None:
        """For one that is closed. A file that is gone is empty."""
        self.snapshot = self.saved = self.on_disk() or Snapshot(b"", DEFAULT.grammar, self.path)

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
            self._take(self.snapshot.edited([edit_of(self.snapshot, change, self.encoding)]))
        self._has_changed(version)

    def placed(self, findings: Iterable[Finding], text: Snapshot | None = None) -> list[Finding]:
        """Findings where they lie now, or in another of its texts. Those whose code was edited are left out."""
        text = text or self.snapshot
        return [moved for finding in findings if (moved := placed(finding, text))]

    def standing(self, findings: Iterable[Finding]) -> list[Finding]:
        """The same, without those that our edits have fixed. An undo brings them back."""
        now = self.snapshot.data
        return self.placed(f for f in findings if f.id not in self.fixed or f.snapshot.data == now)

    def _ticket_for(self, snapshot: Snapshot) -> int:
        return hash(snapshot.data)

    def _take(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        if self._expected and (ticket := self._ticket_for(snapshot)) in self._expected:
            self._arrived.add(ticket)
            self.fixed.update(self._expected[ticket])

    def _has_changed(self, version: int) -> None:
        self.version, self.changed_at = version, time.monotonic()
        self.changed.set()


class Documents:
    """Keyed by path, since `c%3A` and `C:` are one file."""

    def __init__(self) -> None:
        self._open: dict[object, Document] = {}
        self._by_uri: dict[str, Document] = {}
        self._closed: dict[str, Document] = {}

    def all(self) -> list[Document]:
        return list(self._open.values())

    def watched(self) -> list[Document]:
        """Also the closed ones that are under review, or whose review found something in another file."""
        return [*self._open.values(), *self._closed.values()]

    def unsaved(self) -> list[Document]:
        edited = (d for d in self._open.values() if d.path and d.snapshot.data != d.saved.data)
        return [document for document in edited if document.on_disk() is not document.snapshot]

    def get(self, uri: str) -> Document | None:
        return self._by_uri.get(uri) or self._open.get(path_of(uri) or uri)

    def holding(self, uri: str) -> Document | None:
        """The same, or the notebook that has such a cell."""
        return next((d for d in self._open.values() if d.holds(uri)), None) or self.get(uri)

    def at(self, path: Path | None) -> Document | None:
        return next((document for document in self._open.values() if path and document.path == path), None)

    def open(self, document: Document) -> Document:
        if document.uri in self._by_uri:
            self.close(self._by_uri[document.uri])
        self._closed.pop(document.uri, None)
        document.saved = (document.is_reviewable and document.on_disk()) or document.snapshot
        # Two spellings of a linked folder can be open at once, and each is edited on its own.
        key = document.uri if document.path is None or document.path in self._open else document.path
        self._open[key] = self._by_uri[document.uri] = document
        return document

    def close(self, document: Document) -> None:
        document.is_open = False
        document.changed.set()
        self._open = {key: other for key, other in self._open.items() if other is not document}
        self._closed[document.uri] = self._by_uri.pop(document.uri)

    def forget(self, closed: Document) -> None:
        self._closed.pop(closed.uri, None)
