"""The handlers. Each converts, asks, and converts back."""

from enum import EnumType
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.protocol import default_converter

from reflect_lsp.server.actions import KINDS, Actions
from reflect_lsp.server.branches import Branches
from reflect_lsp.server.commands import Commands
from reflect_lsp.server.diagnostics import hover
from reflect_lsp.server.dismissing import Dismissals
from reflect_lsp.server.documents import Document, path_of, why_never_opened
from reflect_lsp.server.notebooks import SYNC, NotebookDocument
from reflect_lsp.server.quick_fixes import QuickFixes
from reflect_lsp.server.reviews import Reviews
from reflect_lsp.server.session import Session
from reflect_lsp.server.slow_edits import SlowEdits
from reflect_lsp.server.watching import Watcher
from reflect_lsp.version import VERSION

# pygls's own handlers for these corrupt text, keep a future for every edit, or cannot be cancelled.
_REPLACED = (
    types.TEXT_DOCUMENT_DID_OPEN,
    types.TEXT_DOCUMENT_DID_CHANGE,
    types.TEXT_DOCUMENT_DID_CLOSE,
    types.NOTEBOOK_DOCUMENT_DID_OPEN,
    types.NOTEBOOK_DOCUMENT_DID_CHANGE,
    types.NOTEBOOK_DOCUMENT_DID_CLOSE,
    types.WORKSPACE_EXECUTE_COMMAND,
)


class Handlers:
    """Those for notifications are not `async`, because pygls never lets go of an async one's future."""

    def __init__(self, server: LanguageServer) -> None:
        self._session = session = Session(server)
        self._branches = branches = Branches(session)
        self._reviews = reviews = Reviews(session, branches)
        self._watcher, quick_fixes = Watcher(session, reviews, branches), QuickFixes(session)
        reviews.on_save_was_run, reviews.on_published = self._watcher.save_was_run, quick_fixes.prepare
        self._actions = Actions(session, quick_fixes)
        slow_edits, dismissals = SlowEdits(session, quick_fixes), Dismissals(session, reviews, branches)
        self.commands = Commands(session, reviews, slow_edits, dismissals, branches)
        self._saving_by_itself: set[str] = set()

    def initialize(self, params: types.InitializeParams) -> None:
        self._session.editor.introduce(params)
        self._session.workspace.introduce(params)

    def initialized(self, _: types.InitializedParams) -> None:
        self._session.tasks.start(None, "reading of settings", self._session.workspace.pull())
        self._session.tasks.start(None, "watch", self._watch())

    def did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        uri = params.text_document.uri
        if reason := why_never_opened(path_of(uri)):
            self._session.publisher.refuse(uri, f"never reviewed, because {reason}")
        # A notebook's JSON can be open as text beside it, under the same name.
        elif not isinstance(self._session.documents.get(uri), NotebookDocument):
            self._open(Document.of(params.text_document, self._session.editor.encoding))

    def did_open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        self._open(NotebookDocument(params, self._session.editor.encoding))

    def did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        document = self._session.documents.get(params.text_document.uri)
        if document and not isinstance(document, NotebookDocument):
            document.change(params.text_document.version, params.content_changes)
            self._session.publisher.publish(document, always=False)
            self._watcher.text_changed(document)

    def did_change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        document, cells = self._session.documents.get(params.notebook_document.uri), params.change.cells
        if isinstance(document, NotebookDocument):
            before = document.snapshot
            document.change_cells(params.notebook_document.version, cells)
            if document.snapshot is not before:
                self._session.publisher.publish(document)
                self._watcher.text_changed(document)
                # The order of the cells decides what is defined, and a pasted one has yet to be seen.
                if not self._session.results.of(document.uri).text or (cells and cells.structure):
                    self._reviews.refresh(document)

    def will_save(self, params: types.WillSaveTextDocumentParams) -> None:
        if params.reason != types.TextDocumentSaveReason.Manual:
            self._saving_by_itself.add(params.text_document.uri)

    def did_save(self, params: types.DidSaveTextDocumentParams) -> None:
        self._save(params.text_document.uri)

    def did_save_notebook(self, params: types.DidSaveNotebookDocumentParams) -> None:
        self._save(params.notebook_document.uri)

    def did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        document = self._session.documents.get(params.text_document.uri)
        if document and not isinstance(document, NotebookDocument):
            self._close(document)

    def did_close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        document = self._session.documents.get(params.notebook_document.uri)
        if isinstance(document, NotebookDocument):
            self._close(document)

    def did_change_configuration(self, params: types.DidChangeConfigurationParams) -> None:
        self._session.workspace.push(params.settings)
        self._session.tasks.start(None, "reading of settings", self._reconfigure(everywhere=False))

    def did_change_folders(self, params: types.DidChangeWorkspaceFoldersParams) -> None:
        added, removed = ([f.uri for f in some] for some in (params.event.added, params.event.removed))
        self._branches.end([path for uri in removed if (path := path_of(uri))])
        self._session.workspace.change_folders(added, removed)
        self._session.tasks.start(None, "reading of settings", self._reconfigure(everywhere=True))

    def did_change_watched_files(self, params: types.DidChangeWatchedFilesParams) -> None:
        self._watcher.files_changed(path for change in params.changes if (path := path_of(change.uri)))

    def hover(self, params: types.HoverParams) -> types.Hover | None:
        document = self._session.documents.holding(params.text_document.uri)
        if document is None:
            return None
        under_message = self._session.editor.has("messageInHover")
        return hover(document, self._session.publisher.visible(document), params, under_message)

    async def code_action(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        document = self._session.documents.holding(params.text_document.uri)
        return await self._actions.offered(document, params) if document and document.is_reviewable else []

    async def shutdown(self, _: None) -> None:
        await self._session.tasks.close()

    def _open(self, document: Document) -> None:
        self._reviews.start(self._session.documents.open(document), "free")
        self._watcher.opened(document)

    def _save(self, uri: str) -> None:
        is_automatic = uri in self._saving_by_itself
        self._saving_by_itself.discard(uri)
        if document := self._session.documents.get(uri):
            self._watcher.files_changed([document.path] if document.path else [])
            self._reviews.start(document, "auto-save" if is_automatic else "save")
            self._watcher.saw_activity()

    def _close(self, document: Document) -> None:
        self._reviews.close(document)
        if document.is_lent and document.path:
            self._watcher.files_changed([document.path])

    async def _reconfigure(self, everywhere: bool) -> None:
        await self._session.workspace.pull()
        self._branches.outdate()
        await self._watcher.apply_settings(everywhere)

    async def _watch(self) -> None:
        """Cancelled however the server ends, so this is where its children are stopped."""
        try:
            await self._watcher.run()
        finally:
            await self._session.workspace.close()


def _converter() -> Any:
    """lsprotocol gives no reply to a message with a value that is newer than its enums, so such a value is kept."""
    converter = default_converter()  # type: ignore[no-untyped-call]
    for kind in (each for each in vars(types).values() if isinstance(each, EnumType)):
        converter.register_structure_hook(
            kind, lambda value, enum: next((m for m in enum if m == value), value)
        )
    return converter


def create_server() -> tuple[LanguageServer, Handlers]:
    server = LanguageServer("reflect-lsp", VERSION, notebook_document_sync=SYNC, converter_factory=_converter)
    handlers, features = Handlers(server), server.protocol.fm
    for method in _REPLACED:
        del features.builtin_features[method]
    # pygls sets attributes on what its decorators are given, which a bound method does not allow.
    table: dict[str, Any] = {
        types.INITIALIZE: handlers.initialize,
        types.INITIALIZED: handlers.initialized,
        types.SHUTDOWN: handlers.shutdown,
        types.TEXT_DOCUMENT_DID_OPEN: handlers.did_open,
        types.TEXT_DOCUMENT_DID_CHANGE: handlers.did_change,
        types.TEXT_DOCUMENT_WILL_SAVE: handlers.will_save,
        types.TEXT_DOCUMENT_DID_SAVE: handlers.did_save,
        types.TEXT_DOCUMENT_DID_CLOSE: handlers.did_close,
        types.NOTEBOOK_DOCUMENT_DID_OPEN: handlers.did_open_notebook,
        types.NOTEBOOK_DOCUMENT_DID_CHANGE: handlers.did_change_notebook,
        types.NOTEBOOK_DOCUMENT_DID_SAVE: handlers.did_save_notebook,
        types.NOTEBOOK_DOCUMENT_DID_CLOSE: handlers.did_close_notebook,
        types.TEXT_DOCUMENT_HOVER: handlers.hover,
        types.TEXT_DOCUMENT_CODE_ACTION: handlers.code_action,
        types.WORKSPACE_DID_CHANGE_CONFIGURATION: handlers.did_change_configuration,
        types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS: handlers.did_change_folders,
        types.WORKSPACE_DID_CHANGE_WATCHED_FILES: handlers.did_change_watched_files,
        types.WORKSPACE_EXECUTE_COMMAND: handlers.commands.execute,
    }
    features.features.update(table)
    features.feature_options[types.TEXT_DOCUMENT_CODE_ACTION] = types.CodeActionOptions(KINDS)
    features.commands.update(handlers.commands.table)
    return server, handlers
