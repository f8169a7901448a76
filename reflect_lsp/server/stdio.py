"""Runs the server: it takes the editor's messages from standard input, and notices what changes on disk.

It ends in order however the editor leaves.
"""

import asyncio
import contextlib
import itertools
import logging
import os
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from enum import EnumType
from pathlib import Path
from typing import Any, BinaryIO

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams
from pygls.io_ import StdinAsyncReader, StdoutWriter, run_async
from pygls.lsp.server import LanguageServer
from pygls.protocol import default_converter

from reflect_lsp.app.incremental import dependents_of, is_read_by_tools
from reflect_lsp.findings import Usage
from reflect_lsp.repo.change import difference
from reflect_lsp.repo.file_kinds import CREDENTIALS, holds_credentials
from reflect_lsp.server.actions import KINDS, Actions
from reflect_lsp.server.branches import Branches
from reflect_lsp.server.commands import COMMANDS, Command, execute
from reflect_lsp.server.documents import Document, NotebookDocument, path_of
from reflect_lsp.server.editor import hover
from reflect_lsp.server.reviews import Reviews
from reflect_lsp.server.session import SERVER, SETTLE_SECONDS, Session, status_of
from reflect_lsp.server.workspace import OpenProject
from reflect_lsp.settings.files import stamp
from reflect_lsp.version import VERSION

# pygls's own handlers for these corrupt text, keep a future for every edit, or cannot be cancelled.
_REPLACED = ("textDocument/", "notebookDocument/", types.WORKSPACE_EXECUTE_COMMAND)
# With no filter on cells the editor sends them all, and prose counts in a cell's number.
_NOTEBOOKS = [types.NotebookDocumentFilterWithNotebook("jupyter-notebook")]
_POLL_SECONDS = 1.0


class Handlers:
    """Each public method handles the message whose constant in lsprotocol has its name.

    Those for notifications are not `async`, because pygls never lets go of an async one's future.
    """

    def __init__(self, server: LanguageServer) -> None:
        self._session = session = Session(server)
        self._editor, self._documents, self._workspace = session.editor, session.documents, session.workspace
        self._branches = Branches(session)
        self._reviews = Reviews(session, self._branches)
        self._watcher = Watcher(session, self._reviews, self._branches)
        self._saving_by_itself: set[str] = set()

    def initialize(self, params: types.InitializeParams) -> None:
        self._editor.is_neovim = params.client_info is not None and params.client_info.name == "Neovim"
        self._editor.options = params.initialization_options
        self._workspace.initialize(params)

    def initialized(self, _: types.InitializedParams) -> None:
        self._session.tasks.start(SERVER, "reading of settings", self._workspace.pull_settings())
        self._session.tasks.start(SERVER, "watch", self._watcher.run())

    async def shutdown(self, _: None) -> None:
        await self._session.tasks.close()

    def text_document_did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        uri = params.text_document.uri
        # The text of such a buffer is not even kept.
        if (path := path_of(uri)) and (holds_credentials(path) or ".git" in path.parts):
            why = CREDENTIALS if holds_credentials(path) else "it is one of git's own files"
            status = status_of(uri, "skipped", f"never reviewed, because {why}", Usage())
            self._editor.notify("status", status)
        # A notebook's JSON can be open as text beside it, under the same name.
        elif not isinstance(self._documents.get(uri), NotebookDocument):
            self._open(Document.of(params.text_document, self._editor.encoding))

    def text_document_did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        document = self._documents.get(params.text_document.uri)
        if document and not isinstance(document, NotebookDocument):
            document.change(params.text_document.version, params.content_changes)
            self._session.publish(document, is_typing=True)
            self._watcher.text_changed(document)

    def text_document_will_save(self, params: types.WillSaveTextDocumentParams) -> None:
        if params.reason != types.TextDocumentSaveReason.Manual:
            self._saving_by_itself.add(params.text_document.uri)

    def text_document_did_save(self, params: types.DidSaveTextDocumentParams) -> None:
        self._save(params.text_document.uri)

    def text_document_did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        self._close(params.text_document.uri, Document)

    def text_document_hover(self, params: types.HoverParams) -> types.Hover | None:
        uri, cursor = params.text_document.uri, types.Range(params.position, params.position)
        if not (document := self._documents.holding(uri)) or not (span := document.span(cursor, uri)):
            return None
        under_message = bool(self._editor.has("messageInHover"))
        return hover(self._session.visible(document), span, document.encoding, under_message)

    async def text_document_code_action(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        document = self._documents.holding(params.text_document.uri)
        if not (document and document.is_reviewable):
            return []
        return await Actions(self._session, document).offered(params)

    def notebook_document_did_open(self, params: types.DidOpenNotebookDocumentParams) -> None:
        self._open(NotebookDocument(params, self._editor.encoding))

    def notebook_document_did_change(self, params: types.DidChangeNotebookDocumentParams) -> None:
        document, cells = self._documents.get(params.notebook_document.uri), params.change.cells
        if isinstance(document, NotebookDocument) and cells and document.change_cells(cells):
            self._session.publish(document)
            self._watcher.text_changed(document)
            # The order of the cells decides what is defined, and a pasted one has yet to be seen.
            if cells.structure or not self._session.results.of(document.uri).text:
                self._reviews.refresh(document)

    def notebook_document_did_save(self, params: types.DidSaveNotebookDocumentParams) -> None:
        self._save(params.notebook_document.uri)

    def notebook_document_did_close(self, params: types.DidCloseNotebookDocumentParams) -> None:
        self._close(params.notebook_document.uri, NotebookDocument)

    def workspace_did_change_configuration(self, params: types.DidChangeConfigurationParams) -> None:
        self._workspace.push_settings(params.settings)
        self._session.tasks.start(SERVER, "reading of settings", self._reconfigure(everywhere=False))

    def workspace_did_change_workspace_folders(self, params: types.DidChangeWorkspaceFoldersParams) -> None:
        for path in filter(None, (path_of(folder.uri) for folder in params.event.removed)):
            self._branches.end([path])
            self._workspace.folders.pop(path, None)
        self._workspace.add_folders([folder.uri for folder in params.event.added])
        self._session.tasks.start(SERVER, "reading of settings", self._reconfigure(everywhere=True))

    def workspace_did_change_watched_files(self, params: types.DidChangeWatchedFilesParams) -> None:
        self._watcher.files_changed(path_of(change.uri) for change in params.changes)

    async def workspace_execute_command(self, params: types.ExecuteCommandParams) -> object:
        first = params.arguments[0] if params.arguments else {}
        arguments = {"uri": first} if isinstance(first, str) else first or {}
        if params.command not in COMMANDS or not isinstance(arguments, Mapping):
            raise JsonRpcInvalidParams(f"{params.command} is no command, or its argument is not an object")
        return await execute(Command(self._session, self._reviews, self._branches, params.command, arguments))

    def _open(self, document: Document) -> None:
        document = self._documents.add(document)
        if not self._reviews.refresh(document) and document.review:
            self._session.publish(document)
        self._watcher.opened(document)

    def _save(self, uri: str) -> None:
        is_automatic = uri in self._saving_by_itself
        self._saving_by_itself.discard(uri)
        if document := self._documents.get(uri):
            self._watcher.files_changed([document.path])
            self._reviews.start(document, "auto-save" if is_automatic else "save")
            self._watcher.should_scan = True

    def _close(self, uri: str, kind: type[Document]) -> None:
        if (document := self._documents.get(uri)) and type(document) is kind:
            self._reviews.close(document)
            if document.was_read_unsaved:
                self._watcher.files_changed([document.path])

    async def _reconfigure(self, everywhere: bool) -> None:
        await self._workspace.pull_settings()
        self._branches.outdate()
        await self._watcher.apply_settings(everywhere)


def serve() -> None:
    # The protocol gets private copies of both streams, so that no `print` and no child can reach it.
    wire_in, wire_out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    # pygls logs the parameters of a message that it cannot handle, and settings may hold a key.
    logging.getLogger("pygls").setLevel(logging.CRITICAL)
    with contextlib.suppress(BrokenPipeError):
        asyncio.run(_listen(wire_in, wire_out))


async def _listen(wire_in: BinaryIO, wire_out: BinaryIO) -> None:
    """pygls's `start_io` leaves the end to `asyncio.run`, which hangs if a child is just being started."""
    sync = types.NotebookDocumentSyncOptions(_NOTEBOOKS, save=True)
    server = LanguageServer("reflect-lsp", VERSION, notebook_document_sync=sync, converter_factory=_converter)
    handlers, features = Handlers(server), server.protocol.fm
    for method in [method for method in features.builtin_features if method.startswith(_REPLACED)]:
        del features.builtin_features[method]
    # pygls sets attributes on what its decorators are given, which a bound method does not allow.
    for name in (name for name in vars(Handlers) if not name.startswith("_")):
        features.features[getattr(types, name.upper())] = getattr(handlers, name)
    features.feature_options[types.TEXT_DOCUMENT_CODE_ACTION] = types.CodeActionOptions(KINDS)
    features.commands.update(COMMANDS)
    server.protocol.set_writer(StdoutWriter(wire_out))
    reader = StdinAsyncReader(wire_in, server.thread_pool)
    try:
        await run_async(threading.Event(), reader, server.protocol, error_handler=server.report_server_error)
    finally:
        await handlers.shutdown(None)


def _converter() -> Any:
    """lsprotocol gives no reply to a message with a value that is newer than its enums, so such a value is kept."""

    def member_or_value(value: object, kind: Any) -> object:
        return next((member for member in kind if member == value), value)

    converter = default_converter()  # type: ignore[no-untyped-call]
    for kind in (each for each in vars(types).values() if isinstance(each, EnumType)):
        converter.register_structure_hook(kind, member_or_value)
    return converter


class Watcher:
    """Notices what changes on disk. Neovim on Linux watches no files, so some of this is polled."""

    def __init__(self, session: Session, reviews: Reviews, branches: Branches) -> None:
        self._session, self._reviews, self._branches = session, reviews, branches
        self._started = time.time_ns()
        self.should_scan = False
        """A scan follows a save or an opening, so that an idle editor costs nothing."""
        self._changes = itertools.count(1)
        self._open_at_last_poll: list[Document | OpenProject] = []

    async def run(self) -> None:
        """Polls until it is cancelled, however the server ends, so it also stops the server's children."""
        editor, workspace = self._session.editor, self._session.workspace
        if editor_watches := editor.can("workspace.did_change_watched_files.dynamic_registration"):
            options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher("**/*")])
            files = types.Registration("reflect-files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            editor.server.client_register_capability(types.RegistrationParams([files]))
        try:
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                await self.apply_settings()
                self._branches.look_for_changes()
                if self.should_scan and not editor_watches:
                    self.should_scan = False
                    for project in list(workspace.projects.values()):
                        await self._scan(project)
        finally:
            await workspace.close()

    async def apply_settings(self, everywhere: bool = False) -> None:
        """Reviews each document whose project was replaced or is stale, and closes projects with no document."""
        workspace, documents = self._session.workspace, self._session.documents
        stale = {key for key, project in workspace.projects.items() if workspace.is_stale(project)}
        before = self._open_at_last_poll
        self._open_at_last_poll = [*documents.open.values(), *workspace.projects.values()]
        if not (everywhere or stale) and before == self._open_at_last_poll:
            return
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
        known = flagged | {document.path for document in session.documents.watched()}
        if not (paths := {path for path in paths if path in known or is_read_by_tools(path)}):
            return
        for project in session.workspace.projects.values():
            project.files_changed(list(paths))
        session.publish_files(path for path in paths & flagged if not session.documents.at(path))
        for document in session.documents.open.values():
            if document.path in paths:
                self.text_changed(document)
        session.tasks.start(SERVER, f"search for users {next(self._changes)}", self._outdate_users(paths))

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
        changed = [d for d in documents.open.values() if d.path in paths and d.is_reviewable]
        before = after = None
        for document in changed:
            before = None if document.was_read_unsaved else document.text_others_saw
            after = document.text_others_saw = document.on_disk()
            document.was_read_unsaved = False
        # A closed document has no review of its own to follow its file.
        others = [d for d in documents.watched() if paths - {d.path} or not d.is_open]
        if not (len(paths) == 1 and before and after and others):
            return others
        if before.data == after.data:
            return []
        async with self._session.workspace.project_of(changed[0]) as project:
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
        files = await project.history.work_tree().checked_files(root)
        now = await asyncio.to_thread(lambda: {path: stamp(path) for path in files})
        before, project.last_scan = project.last_scan, now
        if before is None:
            before = {path: seen for path, seen in now.items() if seen and seen[0] < project.opened_at}
        self.files_changed(path for path in now.keys() | before.keys() if now.get(path) != before.get(path))
