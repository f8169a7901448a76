"""A notebook in an editor, through the protocol's notebook sync."""

from lsprotocol import types

from tests.notebooks.samples import CELLS, CHECK, MENDED_CHECK, PROSE, SHOW, TOTAL, notebook
from tests.support.model import claim, revision
from tests.support.session import Buffer, editing


class CellBuffer(Buffer):
    def edit(self, edits):
        changes = []
        for start, end, new in sorted(edits, reverse=True):
            changes.append(types.TextDocumentContentChangePartial(self._range(start, end), new))
            self.text = self.text[:start] + new + self.text[end:]
        self.version += 1
        named = types.VersionedTextDocumentIdentifier(self.version, self.uri)
        self.notebook.change(text_content=[types.NotebookDocumentCellContentChanges(named, changes)])


class OpenNotebook(Buffer):
    def __init__(self, session, name, sources):
        path = session.project.write(name, notebook(sources))
        super().__init__(session, path.as_uri(), path, "")
        self.cells = [
            CellBuffer(session, f"vscode-notebook-cell:{path}#{n}", None, s) for n, s in enumerate(sources)
        ]
        for cell in self.cells:
            cell.notebook, session.buffers[cell.uri] = self, cell
        items = [
            types.TextDocumentItem(cell.uri, "markdown" if cell.text == PROSE else "python", 1, cell.text)
            for cell in self.cells
        ]
        document = types.NotebookDocument(self.uri, "jupyter-notebook", 1, list(map(_described, self.cells)))
        session.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(document, items))

    def change(self, **cells):
        self.version += 1
        named = types.VersionedNotebookDocumentIdentifier(self.version, self.uri)
        change = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**cells))
        self.session.client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(named, change))

    def arrange(self, cells):
        array = types.NotebookCellArrayChange(0, len(self.cells), list(map(_described, cells)))
        closed = [cell.id for cell in self.cells if cell not in cells]
        self.cells = cells
        self.change(structure=types.NotebookDocumentCellChangeStructure(array, did_close=closed))

    def start_save(self):
        self.path.write_bytes(notebook([cell.text for cell in self.cells]))
        self.session.statuses[self.uri].clear()
        saved = types.DidSaveNotebookDocumentParams(types.NotebookDocumentIdentifier(self.uri))
        self.session.client.notebook_document_did_save(saved)


def _described(cell):
    kind = types.NotebookCellKind.Markup if cell.text == PROSE else types.NotebookCellKind.Code
    return types.NotebookCell(kind, cell.uri)


async def test_findings_and_their_fixes_sit_in_cells_and_follow_them(project, model):
    model.flags(claim("total", "len(prices) - 1"))
    model.on("revision", revision(("len(prices) - 1", "len(prices)")))
    async with editing(project, "visual-studio-code") as editor:
        book = OpenNotebook(editor, "a.ipynb", CELLS)
        setup, prose, total, check, show = book.cells
        await book.settled()
        await book.save()
        raised = [("missing-raise", 'ValueError("negative")')]
        shown = [[], [], [("logic", "len(prices) - 1")], raised, []]
        assert ([cell.shown for cell in book.cells], book.shown, book.status.findings) == (shown, [], 2)
        assert "PLW0133" in await check.hover("ValueError")
        assert not await prose.actions(PROSE)

        asked = len(model.requests)
        book.change(data=[_described(check)])
        await editor.sync()
        assert book.status.state == "findings"
        check.replace("for age", "# 😀\nfor age")
        book.arrange([prose, setup, check, total, show])
        await editor.sync()
        assert [cell.shown for cell in (setup, prose, total, check, show)] == shown
        await book.comes_to("findings")
        assert len(model.requests) == asked

        await check.take(await check.action("ValueError", "Not a problem"))
        assert check.shown == []
        (dismissal,) = (await check.command("dismissals"))["dismissals"]
        await check.command("restore", id=dismissal["id"])
        await editor.until(lambda: check.shown == raised)
        await check.take(await check.checked_fix("ValueError"))
        assert (check.text, check.shown) == (f"# 😀\n{MENDED_CHECK}", [])

        gate = model.hold("revision")
        refining = total.command("refine", "result = 0\n    for index in range(len(prices) - 1)")
        await editor.until(lambda: model.asked("revision"))
        show.replace("3", "30")
        await editor.sync()
        gate.set()
        assert (await refining)["applied"]
        assert (total.text, show.text) == (TOTAL.replace(" - 1", ""), SHOW.replace("3", "30"))

        book.arrange([prose, setup, check, show])
        await editor.until(lambda: show.shown == [("undefined-name", "total")])
        book.arrange([prose, setup, check])
        await editor.until(lambda: show.shown == [])

        check.replace("raise ", "")
        await book.save()
        assert (check.text, check.shown) == (f"# 😀\n{CHECK}", raised)
        closed = types.DidCloseNotebookDocumentParams(types.NotebookDocumentIdentifier(book.uri), [])
        editor.client.notebook_document_did_close(closed)
        await editor.until(lambda: check.shown == [])

        project.write("closed.ipynb", notebook([PROSE, "from rates import rate\nrate('a')"]))
        rates = await editor.open("rates.py", "def rate(kind):\n    return 2\n")
        rates.replace("kind", "")
        await rates.save()
        row = project.read("closed.ipynb").split("\n").index("    \"rate('a')\"") + 1
        assert editor.shown_in("closed.ipynb") == [("wrong-arguments", row)]
        assert "closed.ipynb:cell 2:2: " in editor.messages[-1]
