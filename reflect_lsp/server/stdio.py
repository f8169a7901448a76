"""Runs the server on standard input and output, and ends it in order however the editor leaves."""

import asyncio
import contextlib
import logging
import os
import sys
import threading
from collections.abc import Mapping
from enum import EnumType
from typing import Any, BinaryIO

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams
from pygls.io_ import StdinAsyncReader, StdoutWriter, run_async
from pygls.lsp.server import LanguageServer
from pygls.protocol import default_converter

from reflect_lsp.findings import Usage
from reflect_lsp.repo.file_kinds import CREDENTIALS, holds_credentials
from reflect_lsp.server.actions import KINDS, Actions
from reflect_lsp.server.branches import Branches
from reflect_lsp.server.commands import COMMANDS, Command, execute
from reflect_lsp.server.documents import Document, NotebookDocument, path_of
from reflect_lsp.server.editor import hover
from reflect_lsp.server.reviews import Reviews
from reflect_lsp.server.session import NOBODY, SERVER, Session, status_of
from reflect_lsp.server.watcher import Watcher
from reflect_lsp.version import VERSION

# pygls's own handlers for these corrupt text, keep a future for every edit, or cannot be cancelled.
_REPLACED = ("textDocument/", "notebookDocument/", types.WORKSPACE_EXECUTE_COMMAND)
# With no filter on cells the editor sends them all, and prose counts in a cell's number.
_NOTEBOOKS = [types.NotebookDocumentFilterWithNotebook("jupyter-notebook")]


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
        self._session.tasks.start(NOBODY, "reading of settings", self._watcher.reconfigure())
        self._session.tasks.start(SERVER, "watch", self._watcher.run())

    async def shutdown(self, _: None) -> None:
        await self._session.tasks.close()
        await self._workspace.close()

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
        self._session.tasks.start(NOBODY, "reading of settings", self._watcher.reconfigure())

    def workspace_did_change_workspace_folders(self, params: types.DidChangeWorkspaceFoldersParams) -> None:
        for path in filter(None, (path_of(folder.uri) for folder in params.event.removed)):
            self._branches.end([path])
            self._workspace.folders.pop(path, None)
        self._workspace.add_folders([folder.uri for folder in params.event.added])
        self._session.tasks.start(NOBODY, "reading of settings", self._watcher.reconfigure(everywhere=True))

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
    """lsprotocol gives no reply to a message with a value that is newer than its enums, so values stay as sent."""
    converter = default_converter()  # type: ignore[no-untyped-call]
    for kind in (each for each in vars(types).values() if isinstance(each, EnumType)):
        # Each member is a string or a number, and so equals its value.
        converter.register_structure_hook(kind, lambda value, _: value)
    return converter
