"""Notices what changes on disk or in the settings, and which documents need another review for it."""

import asyncio
import os
import time
from collections.abc import Iterable
from pathlib import Path

from lsprotocol import types

from reflect_lsp.app.incremental import dependents_of, is_read_by_tools
from reflect_lsp.repo.change import difference
from reflect_lsp.repo.work_tree import FOREIGN_NAMES, names_under, without_foreign
from reflect_lsp.server.branches import Branches
from reflect_lsp.server.documents import Document
from reflect_lsp.server.reviews import Reviews
from reflect_lsp.server.session import NOBODY, SERVER, SETTLE_SECONDS, Session
from reflect_lsp.server.workspace import OpenProject
from reflect_lsp.settings.files import stamp

_POLL_SECONDS = 1.0


class Watcher:
    def __init__(self, session: Session, reviews: Reviews, branches: Branches) -> None:
        self._session, self._reviews, self._branches = session, reviews, branches
        self._started = time.time_ns()
        self._last_scans: dict[Path, dict[str, tuple[int, int] | None]] = {}
        self.should_scan = False
        """A scan follows a save or an opening, so that an idle editor costs nothing."""

    async def run(self) -> None:
        """Polls until it is cancelled, since Neovim on Linux watches no files."""
        editor, workspace = self._session.editor, self._session.workspace
        if editor_watches := editor.can("workspace.did_change_watched_files.dynamic_registration"):
            options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher("**/*")])
            files = types.Registration("reflect-files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            editor.server.client_register_capability(types.RegistrationParams([files]))
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self._apply_settings()
            self._branches.look_for_changes()
            if self.should_scan and not editor_watches:
                self.should_scan = False
                for project in list(workspace.projects.values()):
                    await self._scan(project)

    async def reconfigure(self, everywhere: bool = False) -> None:
        await self._session.workspace.pull_settings()
        self._branches.outdate()
        await self._apply_settings(everywhere)

    async def _apply_settings(self, everywhere: bool = False) -> None:
        """Reviews each document whose project was replaced or is stale, and closes projects with no document."""
        workspace, documents = self._session.workspace, self._session.documents
        stale = {key for key, project in workspace.projects.items() if workspace.is_stale(project)}
        if stale:
            self._branches.outdate()
        keys = {d: workspace.key_of(d) for d in documents.watched() if d.is_reviewable}
        for document, key in keys.items():
            # The user may have just switched the model off, so its requests stop. A dismissal stops none.
            if key in stale and document.is_open and workspace.was_reconfigured(workspace.projects[key]):
                self._reviews.start(document, "free")
            elif everywhere or key in stale or document.project not in (None, workspace.projects.get(key)):
                self._reviews.refresh(document)
        await workspace.retire(keep=set(keys.values()) - stale)

    def opened(self, document: Document) -> None:
        """An editor may open a file with edits from before, or one whose change the others have yet to see."""
        self.should_scan = True
        if document.path and document.saved is not document.snapshot:
            self.files_changed([document.path])
        elif document.path and (saved := stamp(document.path)) and saved[0] < self._started:
            document.text_others_saw = document.snapshot

    def text_changed(self, document: Document) -> None:
        result = self._session.results.of(document.uri)
        if result.is_of(document.snapshot) and not result.knows_other_files(document):
            self._reviews.refresh(document)
        if document.path and document.is_reviewable:
            self._session.tasks.start(SERVER, f"look at {document.uri}", self._review_if_reloaded(document))

    def files_changed(self, changed: Iterable[Path | None]) -> None:
        """Other open files may use what changed, so they get a free review. Logs and the like bear on none."""
        session, paths = self._session, set(filter(None, changed))
        self._branches.look_for_changes(paths)
        flagged = session.results.paths()
        paths |= {path for path in flagged if not paths.isdisjoint(path.parents)}
        known = flagged | {document.path for document in session.documents.watched()}
        if not (paths := {path for path in paths if path in known or _bears_on_code(path)}):
            return
        for project in session.workspace.projects.values():
            project.files_changed(list(paths))
        session.publish_files(path for path in paths & flagged if not session.documents.at(path))
        for document in session.documents.open.values():
            if document.path in paths:
                self.text_changed(document)
        session.tasks.start(NOBODY, "search for the users of a change", self._outdate_users(paths))

    async def _review_if_reloaded(self, document: Document) -> None:
        """An editor reloads a clean buffer after a checkout, and says nothing but that its text changed."""
        await asyncio.sleep(SETTLE_SECONDS)
        text = document.snapshot
        if document.is_open and document.saved is not text and document.on_disk() is text:
            document.saved, self.should_scan = text, True
            self.files_changed([document.path])
            # An undo looks the same, and its text may have been reviewed.
            if document.review or not self._session.results.of(document.uri).is_of(text):
                self._reviews.refresh(document)

    async def _outdate_users(self, paths: set[Path]) -> None:
        affected = await self._affected_by(paths)
        for document in affected:
            document.outside_changes += 1
            self._session.publish_status(document)
        self._reviews.refresh_later(affected)

    async def _affected_by(self, paths: set[Path]) -> list[Document]:
        """All other documents are affected, unless the change is to one open file whose earlier text is known."""
        documents = self._session.documents
        before = after = None
        for document in [d for d in documents.open.values() if d.path in paths and d.is_reviewable]:
            seen = None if document.was_read_unsaved else document.text_others_saw
            saved = document.text_others_saw = document.on_disk()
            document.was_read_unsaved = False
            if seen and saved and seen.data == saved.data:
                paths = paths - {document.path}
            else:
                before, after, edited = seen, saved, document
        # A closed document has no review of its own to follow its file.
        others = [d for d in documents.watched() if (paths - {d.path} if d.is_open else paths)]
        if not (len(paths) == 1 and before and after and others):
            return others
        async with self._session.workspace.project_of(edited) as project:
            head = project.history.work_tree().with_buffers(d.snapshot for d in others if d.is_reviewable)
            users = await dependents_of(head, dict.fromkeys(paths, (before, after)))
        names = {name.encode() for name, _ in difference(before, after).definitions}
        return [d for d in others if not d.path or users.holds(d.snapshot) or self._is_outdated(d, names)]

    def _is_outdated(self, document: Document, names: set[bytes]) -> bool:
        """Returns whether a change that brings a document no new fault still bears on its result.

        Any change outdates a run, and may mend what was found elsewhere. A changed definition may end a
        finding, bring a lead near, or be shown to the model.
        """
        result = self._session.results.of(document.uri)
        may_mend = any(found.method == "run" or found.path != document.path for found in result.findings)
        if document.review or result.text is None or result.has_run or may_mend:
            return True
        uses_definitions = result.findings or result.has_leads or (result.settings and result.settings.model)
        return bool(uses_definitions) and any(name in document.snapshot.data for name in names)

    async def _scan(self, project: OpenProject) -> None:
        root = project.root
        # A lone file's folder may be the user's home.
        if not any(root.is_relative_to(f) or f.is_relative_to(root) for f in self._session.workspace.folders):
            return
        names = await names_under(root, project.history.top)
        now = await asyncio.to_thread(lambda: {name: stamp(name) for name in without_foreign(names, root)})
        before, self._last_scans[root] = self._last_scans.get(root), now
        if before is None:
            before = {name: seen for name, seen in now.items() if seen and seen[0] < project.opened_at}
        self.files_changed(Path(name) for name in now | before if now.get(name) != before.get(name))


def _bears_on_code(path: Path) -> bool:
    """An editor names only a folder that was moved or deleted, and none of the files in it."""
    # Vim makes and deletes a file named 4913 at each save.
    may_be_folder = not ("." in path.name or path.name.isdigit() or os.path.isfile(path))
    return is_read_by_tools(path) or (may_be_folder and FOREIGN_NAMES.isdisjoint(path.parts))
