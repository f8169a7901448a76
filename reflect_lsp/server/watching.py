"""Noticing what changes on disk. Neovim on Linux watches no files, so some of this is polled."""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from weakref import WeakKeyDictionary

from lsprotocol import types

from reflect_lsp.app.dependents import is_read_by_tools
from reflect_lsp.server.branches import Branches
from reflect_lsp.server.documents import Document
from reflect_lsp.server.reviews import Refresh, Reviews
from reflect_lsp.server.session import Session
from reflect_lsp.server.surroundings import Surroundings
from reflect_lsp.server.workspace import OpenProject, ProjectKey
from reflect_lsp.settings.files import stamp

_POLL_SECONDS = 1.0
_SETTLE_SECONDS = 0.3


class Watcher:
    def __init__(self, session: Session, reviews: Reviews, branches: Branches) -> None:
        self._session, self._reviews, self._branches = session, reviews, branches
        self._stamps: WeakKeyDictionary[OpenProject, dict[Path, tuple[int, int] | None]] = WeakKeyDictionary()
        self._should_scan = False
        self._surroundings = Surroundings(session)
        self._changed: list[set[Path]] = []
        """Files on disk whose users have yet to be found."""
        self._affected: dict[Document, Refresh] = {}
        self._last_poll: tuple[list[Document], list[ProjectKey]] = [], []
        self._roots: dict[Document, ProjectKey] = {}
        """Each document's project when last seen. It changes when a `pyproject.toml` comes or goes above it."""

    @property
    def _editor_watches(self) -> bool:
        return bool(self._session.editor.can("workspace.did_change_watched_files.dynamic_registration"))

    async def run(self) -> None:
        if self._editor_watches:
            options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher("**/*")])
            registration = types.Registration(
                "reflect-files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options
            )
            self._session.editor.server.client_register_capability(types.RegistrationParams([registration]))
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self.apply_settings()
            self._branches.poll()
            if self._should_scan and not self._editor_watches:
                self._should_scan = False
                for opened in list(self._session.workspace.projects.values()):
                    await self._scan(opened)

    async def apply_settings(self, everywhere: bool = False) -> None:
        """Reviews again where settings, critics or dismissals changed, and closes projects with no open file."""
        workspace, projects = self._session.workspace, self._session.workspace.projects
        stale = {root for root, opened in projects.items() if workspace.is_stale(opened)}
        reopened, workspace.reopened = workspace.reopened, set()
        last, self._last_poll = self._last_poll, (self._session.documents.all(), list(projects))
        if not (everywhere or stale or reopened) and last == self._last_poll:
            return
        if stale:
            self._branches.outdate()
        roots = {d: workspace.key_of(d) for d in self._session.documents.watched() if d.is_reviewable}
        before, self._roots = self._roots, roots
        for document, root in roots.items():
            # The user may have just switched the model off, so its requests stop. A dismissal stops none.
            if root in stale and document.is_open and workspace.was_reconfigured(projects[root]):
                self._reviews.start(document, "free")
            elif everywhere or root in stale | reopened or root != before.get(document, root):
                self._reviews.refresh(document)
        await workspace.retire(keep=set(roots.values()) - stale)

    def opened(self, document: Document) -> None:
        if document.is_reviewable:
            self._roots[document] = self._session.workspace.key_of(document)
            self._surroundings.opened(document)
            if document.path and document.saved is not document.snapshot:
                self.files_changed([document.path])
        self.saw_activity()

    def saw_activity(self) -> None:
        """A scan follows a save or an opening, so that an idle editor costs nothing."""
        self._should_scan = True

    def text_changed(self, document: Document) -> None:
        result = self._session.results.of(document.uri)
        if result.is_of(document.snapshot) and not result.knows_surroundings_of(document):
            self._reviews.refresh(document)
        if document.path and document.is_reviewable:
            self._session.tasks.start(None, f"look at {document.uri}", self._review_if_reloaded(document))

    async def _review_if_reloaded(self, document: Document) -> None:
        """An editor reloads a clean buffer after a checkout, and says nothing but that its text changed."""
        await asyncio.sleep(_SETTLE_SECONDS)
        if not (document.path and document.is_open) or self._reviews.has_seen(document):
            return
        if document.on_disk() is document.snapshot:
            document.saved = document.snapshot
            self.files_changed([document.path])
            self.saw_activity()
            self._reviews.refresh(document)

    def files_changed(self, changed: Iterable[Path]) -> None:
        """Other open files may use what changed, so they get a free review. Logs and the like bear on none."""
        session, paths = self._session, set(changed)
        self._branches.files_changed(paths)
        flagged, watched = (
            session.results.paths(),
            {document.path for document in session.documents.watched()},
        )
        if not (
            paths := {path for path in paths if path in flagged or path in watched or is_read_by_tools(path)}
        ):
            return
        for opened in session.workspace.projects.values():
            opened.project.files_changed(list(paths))
        session.publisher.publish_files(path for path in paths & flagged if not session.documents.at(path))
        for document in self._session.documents.all():
            if document.path in paths:
                self.text_changed(document)
        if not self._changed:
            self._session.tasks.start(None, "search for the users of a change", self._mark_users())
        self._changed.append(paths)

    def save_was_run(self, saved: Document) -> None:
        """The tests that a save outdated run for the other open files too, or their findings would lapse."""
        for document in self._session.documents.watched():
            if document is not saved and self._reviews.needs_rerun(document):
                self._affected[document] = "rerun"
        self._start_on_affected()

    async def _mark_users(self) -> None:
        try:
            for paths in self._changed:
                for document in await self._surroundings.affected_by(paths):
                    document.surroundings += 1
                    self._affected.setdefault(document, "free")
                    self._session.publisher.status(document)
        finally:
            self._changed.clear()
        self._start_on_affected()

    def _start_on_affected(self) -> None:
        if self._affected:
            self._session.tasks.start(None, "review of other files", self._review_affected())

    async def _review_affected(self) -> None:
        await asyncio.sleep(_SETTLE_SECONDS)
        while self._affected:
            document, cause = self._affected.popitem()
            # Typing that was neither saved nor reviewed is left alone.
            is_reviewed = document.review or self._session.results.of(document.uri).is_of(document.snapshot)
            is_settled = is_reviewed or document.snapshot.data == document.saved.data
            if is_settled and (task := self._reviews.refresh(document, cause)):
                await asyncio.wait([task])

    async def _scan(self, opened: OpenProject) -> None:
        root = opened.project.root
        # A lone file's folder may be the user's home.
        if not any(root.is_relative_to(f) or f.is_relative_to(root) for f in self._session.workspace.folders):
            return
        files = await opened.project.history.work_tree().checked_files(root)
        now = await asyncio.to_thread(lambda: {path: stamp(path) for path in files})
        untouched = {path: seen for path, seen in now.items() if seen and seen[0] < opened.opened_at}
        before, self._stamps[opened] = self._stamps.get(opened, untouched), now
        if changed := {path for path in now.keys() | before.keys() if now.get(path) != before.get(path)}:
            self.files_changed(changed)
