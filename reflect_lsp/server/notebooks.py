"""An open notebook: one document, whose text is that of its cells of code in order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lsprotocol import types

from reflect_lsp.app.languages import LANGUAGES
from reflect_lsp.server.documents import Document, Part, edit_of, path_of, span_in, text_edits
from reflect_lsp.text.cells import Cell, Cells, joined
from reflect_lsp.text.limits import to_utf8
from reflect_lsp.text.patch import FileEdits
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

# With no filter on cells the editor sends them all, and prose counts in a cell's number.
SYNC = types.NotebookDocumentSyncOptions(
    [types.NotebookDocumentFilterWithNotebook("jupyter-notebook")], save=True
)


@dataclass
class _CellText:
    language: str
    version: int
    text: Snapshot


class NotebookDocument(Document):
    def __init__(self, params: types.DidOpenNotebookDocumentParams, encoding: str) -> None:
        notebook = params.notebook_document
        self._grammar, self._path = LANGUAGES["notebook"].grammar, path_of(notebook.uri)
        self._order = list(notebook.cells)
        self._texts: dict[str, _CellText] = {}
        self._add(params.cell_text_documents)
        super().__init__(notebook.uri, notebook.version, encoding, self._joined(), is_reviewable=True)
        self._had_code = bool(self.snapshot.cells)

    @property
    def is_reviewable(self) -> bool:
        """With no cell of Python, it is of another language or has yet to get one."""
        return super().is_reviewable and self._had_code

    @property
    def parts(self) -> list[Part]:
        return [Part(uri, self._texts[uri].version) for uri in _cells_by_uri(self.snapshot)]

    def holds(self, uri: str) -> bool:
        return uri in self._texts

    def span(self, range_: types.Range, uri: str) -> Span | None:
        if (cell := _cells_by_uri(self.snapshot).get(uri)) is None:
            return None
        inner = span_in(self._texts[uri].text, range_, self.encoding)
        return Span(cell.span.start + inner.start, cell.span.start + inner.end)

    def edits_by_part(self, edits: Sequence[Edit]) -> list[tuple[Part, list[types.TextEdit]]]:
        parts = dict(zip((cell.number for cell in self.snapshot.cells), self.parts, strict=True))
        return [
            (parts[cell.cell], text_edits(cell.file.before, cell.file.edits, self.encoding))
            for cell in FileEdits(self.snapshot, tuple(edits)).parts
            if cell.cell
        ]

    def change_cells(self, version: int, changes: types.NotebookDocumentCellChanges | None) -> None:
        """Running a cell is a change too, and leaves the text as it is."""
        changes = changes or types.NotebookDocumentCellChanges()
        if structure := changes.structure:
            array = structure.array
            self._order[array.start : array.start + array.delete_count] = array.cells or ()
            # A cell that changes its language is closed and opened under one name.
            for closed in structure.did_close or ():
                self._texts.pop(closed.uri, None)
            self._add(structure.did_open or ())
        updated = {cell.document: cell for cell in changes.data or ()}
        self._order = [updated.get(cell.document, cell) for cell in self._order]
        for content in changes.text_content or ():
            if cell := self._texts.get(content.document.uri):
                cell.version = content.document.version
                for change in content.changes:
                    cell.text = cell.text.edited([edit_of(cell.text, change, self.encoding)])
        before, after = self.snapshot, self._joined()
        if (after.data, after.layout) != (before.data, before.layout):
            self._had_code |= bool(after.cells)
            self._take(after)
        self._has_changed(version)

    def _ticket_for(self, snapshot: Snapshot) -> int:
        return hash(tuple(snapshot.slice(cell.span) for cell in snapshot.cells))

    def _add(self, items: Iterable[types.TextDocumentItem]) -> None:
        for item in items:
            text = Snapshot(to_utf8(item.text), self._grammar)
            self._texts[item.uri] = _CellText(item.language_id, item.version, text)

    def _joined(self) -> Snapshot:
        code = {
            number: cell.document
            for number, cell in enumerate(self._order, 1)
            if cell.kind == types.NotebookCellKind.Code
            and (text := self._texts.get(cell.document))
            and text.language == "python"
        }
        data = joined([self._texts[uri].text.text for uri in code.values()])
        return Snapshot(
            data, self._grammar, self._path, layout=Cells(tuple(code), names=tuple(code.values()))
        )


def _cells_by_uri(snapshot: Snapshot) -> dict[str, Cell]:
    """Empty for a text that was read from the disk."""
    return dict(zip(snapshot.layout.names, snapshot.cells, strict=False)) if snapshot.layout else {}
