"""Offers a finished patch as a diff, and applies it, moved past whatever the user has typed meanwhile."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from reflect_lsp.app.project import Project
from reflect_lsp.fix.combine import Rebase, StaleError, Texts
from reflect_lsp.server.documents import Document
from reflect_lsp.server.editor import FileChange
from reflect_lsp.server.session import Session
from reflect_lsp.text import FileEdits, Patch

_SOURCES_TO_PREVIEW = ("model", "search")
_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_FOR_AN_EDIT = 3
_SECONDS_FOR_THE_REST = 0.3
_SECONDS_OF_TRYING = 30


class Offer:
    """Offers and applies a finished patch that a document asked for. Its other files may be open, closed or new."""

    def __init__(self, session: Session, project: Project, document: Document, rebase: Rebase) -> None:
        self._session, self._editor = session, session.editor
        self._project, self._document, self._rebase = project, document, rebase
        self._originals = {file.before.path: file.before for file in rebase.patch.files}
        self._pending = set(self._originals)
        self._tickets: dict[Document, set[int]] = defaultdict(set)

    async def make(self, title: str, details: Sequence[str], summary: str) -> dict[str, Any]:
        """Applies the patch, after a preview unless tools made all of it. `summary` is said afterwards."""
        session, fixes = self._session, self._rebase.fixes
        record = "\n".join([title, *details, "", self._diff(self._rebase.patch.files)])
        session.last_run = f"Not applied yet.\n{record}"
        needs_preview = not fixes or any(fix.source in _SOURCES_TO_PREVIEW for _, fix in fixes)
        try:
            await self._check()
            if needs_preview and self._editor.has("preview"):
                accepted = await self._ask(self._preview(title, list(details)))
                for finding in (finding for finding, fix in fixes if fix.source == "model"):
                    self._project.learning.record(
                        finding, "accepted" if accepted else "discarded", "the user discarded them"
                    )
                if not accepted:
                    session.last_run = f"Not applied: you discarded it.\n{record}"
                    return {"applied": False, "reason": "discarded"}
                await self._check()
            await self._apply()
        except StaleError as error:
            names = ", ".join(self._name_of(path) for path in self._originals if path not in self._pending)
            session.last_run = f"{f'Applied only to {names}' if names else 'Not applied'}: {error}.\n{record}"
            effect = f"only {names} got its part: undo that" if names else "nothing was applied"
            self._editor.warn(f"{error}, so {effect}. The last run keeps the diff")
            return {"applied": False, "reason": str(error)}
        except asyncio.CancelledError:
            session.last_run = f"Not applied: {self._why_cancelled()}.\n{record}"
            raise
        session.last_run = f"Applied.\n{record}"
        # An editor with no preview has yet to show the fixes' notes.
        more = list(dict.fromkeys(f"Note: {note.rstrip('.')}" for _, fix in fixes for note in fix.notes))
        if others := [self._name_of(path) for path in self._originals if path != self._document.path]:
            more.append(f"Not yet saved: {', '.join(others)}")
        self._editor.say(". ".join([summary.rstrip("."), *more]) if more else summary)
        return {"applied": True, "edited": list(map(self._uri_of, self._originals))}

    async def _check(self) -> None:
        texts, budget = self._texts(), self._project.budget()
        await self._rebase.check(texts, await self._session.context(self._project, self._document), budget)

    def _texts(self) -> Texts:
        """Returns what the files that are still to be edited hold now. Raises StaleError."""
        disk, texts = self._project.history.work_tree(), {}
        for path in self._pending:
            if document := self._open(path):
                texts[path] = document.snapshot
            elif path and (saved := disk.find(path)):
                texts[path] = saved
            elif path and not self._originals[path].data and not disk.exists(path):
                texts[path] = self._originals[path]
            else:
                raise StaleError(f"{self._name_of(path)} is gone, or can no longer be read")
        return texts

    def _preview(self, title: str, details: list[str]) -> dict[str, Any]:
        edited = self._rebase.onto(self._texts()).files
        files = [
            {"uri": self._uri_of(file.before.path), "original": file.before.text, "revised": file.after.text}
            for file in edited
        ]
        if len(files) > 1 and not self._editor.has("previewFiles"):
            # Such a client may show only the first file's texts, and these lines.
            details += ["Accepting also makes these edits:", *self._diff(edited[1:]).splitlines()]
        return {**files[0], "files": files, "title": title, "details": details, "diff": self._diff(edited)}

    async def _ask(self, preview: dict[str, Any]) -> bool:
        """Waits for the user's choice, and closes the diff as soon as it can no longer be accepted."""
        protocol = self._editor.server.protocol
        asking = asyncio.ensure_future(protocol.send_request_async("reflect/preview", preview))
        try:
            while not (await asyncio.wait([asking], timeout=_SECONDS_BETWEEN_LOOKS))[0]:
                self._rebase.onto(self._texts())
            return getattr(asking.result(), "accepted", None) is True
        except JsonRpcException:
            return False
        except (StaleError, asyncio.CancelledError) as error:
            reason = str(error) if isinstance(error, StaleError) else self._why_cancelled()
            # Neovim hides a request's id from its handler, so `$/cancelRequest` cannot close a diff.
            protocol.notify("reflect/withdraw", {"uri": preview["uri"], "reason": reason})
            if not isinstance(error, StaleError):
                self._editor.say(f"{reason}, so nothing was applied. The last run keeps the diff")
            raise
        finally:
            asking.cancel()

    async def _apply(self) -> None:
        """An edit that a keystroke overtakes is refused, and is then moved and sent again. Raises StaleError."""
        deadline = time.monotonic() + _SECONDS_OF_TRYING
        while not self._has_arrived():
            if time.monotonic() > deadline:
                raise StaleError("the text kept changing")
            try:
                await self._send(self._rebase.onto(self._texts()))
            except StaleError:
                # What looked like typing may have been the first part of our own edit.
                await asyncio.sleep(_SECONDS_FOR_THE_REST if self._tickets else 0)
                if not self._has_arrived():
                    raise

    def _has_arrived(self) -> bool:
        """An open file counts only once `didChange` shows the edit: Neovim answers "applied" when it refuses."""
        self._pending -= {d.path for d, tickets in self._tickets.items() if tickets & d.arrived}
        return not self._pending

    async def _send(self, patch: Patch) -> None:
        opened = {document: file for file in patch.files if (document := self._open(file.before.path))}
        closed = [file for file in patch.files if file not in opened.values()]
        changes, fixed = [], [finding.id for finding, _ in self._rebase.fixes]
        # Neovim checks the version of the first file only, so the latest to change goes first.
        for document in sorted(opened, key=lambda document: -document.changed_at):
            changes += self._editor.document_edits(document, opened[document].edits)
            self._tickets[document].add(document.expect(opened[document].edits, fixed))
        changes += [change for file in closed for change in self._changes_on_disk(file.as_saved)]
        if is_applied := await self._editor.apply(changes):
            self._pending -= {file.before.path for file in closed}
        # The wait ends at once when typing shows that the edit came too late: the next keystroke is near.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_AN_EDIT if is_applied else _SECONDS_FOR_THE_REST * 2):
                for document, file in opened.items():
                    while document.is_open and _is_under_way(file, document.snapshot.data):
                        document.changed.clear()
                        await document.changed.wait()
        # With no change to explain the refusal, the edit may yet arrive. A second could double it.
        if not self._has_arrived() and all(d.snapshot is file.before for d, file in opened.items()):
            raise StaleError("the editor did not make the edit")

    def _changes_on_disk(self, file: FileEdits) -> Iterator[FileChange]:
        path, uri = file.before.path, self._uri_of(file.before.path)
        if path and not path.exists():
            operations = self._editor.can("workspace.workspace_edit.resource_operations") or ()
            if not (self._editor.takes_versions and types.ResourceOperationKind.Create in operations):
                raise StaleError(f"this editor cannot create {self._name_of(path)}; make it, and try again")
            yield types.CreateFile(uri)
        yield self._editor.file_edit(uri, file)

    def _open(self, path: Path | None) -> Document | None:
        return self._document if path == self._document.path else self._session.documents.at(path)

    def _uri_of(self, path: Path | None) -> str:
        document = self._open(path) or self._document
        return self._session.workspace.uri_of(path) if path and path != document.path else document.uri

    def _name_of(self, path: Path | None) -> str:
        return self._project.relative(path) if path else "untitled"

    def _diff(self, files: Sequence[FileEdits]) -> str:
        parts = ((part, self._name_of(file.before.path)) for file in files for part in file.parts)
        return "".join(part.diff(part.title(name)) for part, name in parts)

    def _why_cancelled(self) -> str:
        if not self._document.is_open:
            return "the file was closed"
        was_superseded = self._session.tasks.was_superseded()
        return "a newer revision of the file took its place" if was_superseded else "it was cancelled"


def _is_under_way(file: FileEdits, data: bytes) -> bool:
    """One edit can arrive as several changes, from either end."""
    edits = sorted(file.edits)
    parts = (part for count in range(len(edits)) for part in (edits[:count], edits[len(edits) - count :]))
    return any(file.before.edited(part).data == data for part in parts)
