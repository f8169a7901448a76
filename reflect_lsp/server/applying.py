"""Getting a patch into the editor as one edit, while the user goes on typing."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from lsprotocol import types

from reflect_lsp.app.project import Project
from reflect_lsp.fix.rebasing import Rebase, StaleError, Texts
from reflect_lsp.server.documents import Document, text_edits
from reflect_lsp.server.session import Session
from reflect_lsp.text.patch import FileEdits, Patch

_SECONDS_FOR_AN_EDIT = 3
_SECONDS_FOR_THE_REST = 0.3
_SECONDS_OF_TRYING = 30


class Application:
    """Of one patch, which `document` asked for. Its other files may be open, closed or new."""

    def __init__(self, session: Session, project: Project, document: Document, rebase: Rebase) -> None:
        self.rebase = rebase
        self._session, self._project, self._document = session, project, document
        self._pending = {file.before.path for file in rebase.patch.files}
        self._tickets: dict[Document, list[int]] = defaultdict(list)

    def texts(self) -> Texts:
        """What the files that are still to be edited hold now. Raises StaleError."""
        disk, texts = self._project.history.work_tree(), {}
        for before in (file.before for file in self.rebase.patch.files if file.before.path in self._pending):
            if document := self._open(before.path):
                texts[before.path] = document.snapshot
            elif before.path and (saved := disk.find(before.path)):
                texts[before.path] = saved
            elif before.path and not before.data and not disk.exists(before.path):
                texts[before.path] = before
            else:
                raise StaleError(f"{self.name_of(before.path)} is gone, or can no longer be read")
        return texts

    def now(self) -> Patch:
        """Raises StaleError."""
        return self.rebase.onto(self.texts())

    def uri_of(self, path: Path | None) -> str:
        document = self._open(path) or self._document
        return self._session.workspace.uri_of(path) if path and path != document.path else document.uri

    def name_of(self, path: Path | None) -> str:
        return self._project.relative(path) if path else "untitled"

    @property
    def applied_to(self) -> list[Path | None]:
        return [file.before.path for file in self.rebase.patch.files if file.before.path not in self._pending]

    async def apply(self, settles: Sequence[str]) -> None:
        """An edit that a keystroke overtakes is refused, and is then moved and sent again. Raises StaleError."""
        deadline = time.monotonic() + _SECONDS_OF_TRYING
        while not self._has_arrived():
            if time.monotonic() > deadline:
                raise StaleError("the text kept changing")
            try:
                await self._send(self.now(), settles)
            except StaleError:
                # What looked like typing may have been the first part of our own edit.
                await asyncio.sleep(_SECONDS_FOR_THE_REST if self._tickets else 0)
                if not self._has_arrived():
                    raise

    def _open(self, path: Path | None) -> Document | None:
        return self._document if path == self._document.path else self._session.documents.at(path)

    def _has_arrived(self) -> bool:
        """An open file counts only once `didChange` shows the edit: Neovim answers "applied" when it refuses."""
        self._pending -= {d.path for d, tickets in self._tickets.items() if any(map(d.has_arrived, tickets))}
        return not self._pending

    async def _send(self, patch: Patch, settles: Collection[str]) -> None:
        opened = {document: file for file in patch.files if (document := self._open(file.before.path))}
        closed = [file for file in patch.files if file not in opened.values()]
        # Neovim checks the version of the first file only.
        latest_first = sorted(opened, key=lambda document: -document.changed_at)
        changes = [c for d in latest_first for c in self._session.editor.document_edits(d, opened[d].edits)]
        for document, file in opened.items():
            self._tickets[document].append(document.expect(file.edits, settles))
        edit = self._session.editor.workspace_edit(
            [*changes, *(c for file in closed for c in self._on_disk(file.as_saved))]
        )
        is_applied = await self._session.editor.apply(edit)
        if is_applied:
            self._pending -= {file.before.path for file in closed}
        await asyncio.gather(
            *(self._wait_for(document, file, is_applied) for document, file in opened.items())
        )
        # With no change to explain the refusal, the edit may yet arrive. A second could double it.
        if not self._has_arrived() and all(d.snapshot is file.before for d, file in opened.items()):
            raise StaleError("the editor did not make the edit")

    def _on_disk(self, file: FileEdits) -> list[types.TextDocumentEdit | types.CreateFile]:
        path, uri = file.before.path, self.uri_of(file.before.path)
        edit = types.TextDocumentEdit(
            types.OptionalVersionedTextDocumentIdentifier(uri, None),
            text_edits(file.before, file.edits, self._session.editor.encoding),
        )
        if path is None or path.exists():
            return [edit]
        if not self._session.editor.creates_files:
            raise StaleError(f"this editor cannot create {self.name_of(path)}; make it, and try again")
        return [types.CreateFile(uri), edit]

    async def _wait_for(self, document: Document, file: FileEdits, is_applied: bool) -> None:
        """Returns at once when typing shows that the edit came too late: the next keystroke is near."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_AN_EDIT if is_applied else _SECONDS_FOR_THE_REST * 2):
                while document.is_open and _is_under_way(file, document.snapshot.data):
                    document.changed.clear()
                    await document.changed.wait()


def _is_under_way(file: FileEdits, data: bytes) -> bool:
    """One edit can arrive as several changes, from either end."""
    edits = sorted(file.edits)
    parts = (part for count in range(len(edits)) for part in (edits[:count], edits[len(edits) - count :]))
    return any(file.before.edited(part).data == data for part in parts)
