"""The handlers. Each converts, asks, and converts back."""

from enum import EnumType
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.protocol import default_converter

from reflect_lsp.server.actions import KINDS, Actions
from reflect_lsp.server.branch_review import BranchReviews
from reflect_lsp.server.commands import Commands
from reflect_lsp.server.dismissing import Dismissals
from reflect_lsp.server.documents import Document, Documents, path_of, why_never_opened
from reflect_lsp.server.editor import Editor
from reflect_lsp.server.hover import hover
from reflect_lsp.server.notebooks import SYNC, NotebookDocument
from reflect_lsp.server.offering import Offers
from reflect_lsp.server.publishing import Publisher
from reflect_lsp.server.quick_fixes import QuickFixes
from reflect_lsp.server.reviews import Reviews
from reflect_lsp.server.slow_edits import SlowEdits
from reflect_lsp.server.tasks import Tasks
from reflect_lsp.server.watching import Watcher
from reflect_lsp.server.workspace import Workspace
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
        self._editor = editor = Editor(server)
        self._documents = documents = Documents()
        self._workspace = workspace = Workspace(editor)
        self._publisher = publisher = Publisher(editor, documents, workspace)
        self._tasks = tasks = Tasks(editor)
        self._reviews = reviews = Reviews(editor, workspace, publisher, tasks)
        self._watcher = Watcher(editor, documents, workspace, publisher, reviews, tasks)
        reviews.on_save_was_run = self._watcher.save_was_run
        quick_fixes = QuickFixes(workspace, tasks)
        reviews.on_published = quick_fixes.prepare
        self._actions = Actions(editor, workspace, publisher, quick_fixes)
        slow_edits = SlowEdits(
            editor, workspace, documents, quick_fixes, Offers(editor, documents, workspace, tasks)
        )
        dismissals = Dismissals(editor, workspace, publisher, reviews, tasks)
        branch_reviews = BranchReviews(editor, documents, workspace, publisher)
        self.commands = Commands(
            editor, documents, workspace, publisher, tasks, reviews, slow_edits, dismissals, branch_reviews
        )
        self._saving_by_itself: set[str] = set()

    def initialize(self, params: types.InitializeParams) -> None:
        self._editor.introduce(params)
        self._workspace.introduce(params)

    def initialized(self, _: types.InitializedParams) -> None:
        self._tasks.start(None, "reading of settings", self._workspace.pull())
        self._tasks.start(None, "watch", self._watch())

    def did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        uri = params.text_document.uri
        if reason := why_never_opened(path_of(uri)):
            self._publisher.refuse(uri, f"never reviewed, because {reason}")
        # A notebook's JSON can be open as text beside it, under the same name.
        elif not isinstance(self._documents.get(uri), NotebookDocument):
            self._open(Document.of(params.text_document, self._editor.encoding))

    def did_open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        self._open(NotebookDocument(params, self._editor.encoding))

    def did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        document = self._documents.get(params.text_document.uri)
        if document and not isinstance(document, NotebookDocument):
            had_findings = document.findings or self._publisher.elsewhere.lying_in(document.path)
            document.change(params.text_document.version, params.content_changes)
            if had_findings or document.findings:
                self._publisher.publish(document)
            else:
                self._publisher.status(document)
            self._watcher.text_changed(document)

    def did_change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        document, cells = self._documents.get(params.notebook_document.uri), params.change.cells
        if isinstance(document, NotebookDocument):
            before = document.snapshot
            document.change_cells(params.notebook_document.version, cells)
            if document.snapshot is not before:
                self._publisher.publish(document)
                self._watcher.text_changed(document)
                # The order of the cells decides what is defined, and a pasted one has yet to be seen.
                if document.verdict is None or (cells and cells.structure):
                    self._reviews.refresh(document)

    def will_save(self, params: types.WillSaveTextDocumentParams) -> None:
        if params.reason != types.TextDocumentSaveReason.Manual:
            self._saving_by_itself.add(params.text_document.uri)

    def did_save(self, params: types.DidSaveTextDocumentParams) -> None:
        self._save(params.text_document.uri)

    def did_save_notebook(self, params: types.DidSaveNotebookDocumentParams) -> None:
        self._save(params.notebook_document.uri)

    def did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        document = self._documents.get(params.text_document.uri)
        if document and not isinstance(document, NotebookDocument):
            self._close(document)

    def did_close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        if isinstance(document := self._documents.get(params.notebook_document.uri), NotebookDocument):
            self._close(document)

    def did_change_configuration(self, params: types.DidChangeConfigurationParams) -> None:
        self._workspace.push(params.settings)
        self._tasks.start(None, "reading of settings", self._reconfigure(everywhere=False))

    def did_change_folders(self, params: types.DidChangeWorkspaceFoldersParams) -> None:
        added, removed = (
            [folder.uri for folder in some] for some in (params.event.added, params.event.removed)
        )
        self._workspace.change_folders(added, removed)
        self._tasks.start(None, "reading of settings", self._reconfigure(everywhere=True))

    def did_change_watched_files(self, params: types.DidChangeWatchedFilesParams) -> None:
        self._watcher.files_changed(path for change in params.changes if (path := path_of(change.uri)))

    def hover(self, params: types.HoverParams) -> types.Hover | None:
        document = self._documents.holding(params.text_document.uri)
        if document is None:
            return None
        under_message = self._editor.has("messageInHover")
        return hover(document, self._publisher.visible(document), params, under_message)

    async def code_action(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        document = self._documents.holding(params.text_document.uri)
        return await self._actions.offered(document, params) if document and document.is_reviewable else []

    async def shutdown(self, _: None) -> None:
        await self._tasks.close()

    def _open(self, document: Document) -> None:
        self._reviews.start(self._documents.open(document), "free")
        self._watcher.opened(document)

    def _save(self, uri: str) -> None:
        is_automatic = uri in self._saving_by_itself
        self._saving_by_itself.discard(uri)
        if document := self._documents.get(uri):
            self._watcher.files_changed([document.path] if document.path else [])
            self._reviews.start(document, "auto-save" if is_automatic else "save")
            self._watcher.saw_activity()

    def _close(self, document: Document) -> None:
        self._tasks.cancel(document)
        self._documents.close(document)
        self._publisher.publish(document)
        if document.verdict and not document.verdict.is_of(document.saved):
            # What it broke in other files went with its unsaved text.
            self._publisher.elsewhere.replace(document.origin, ())

    async def _reconfigure(self, everywhere: bool) -> None:
        await self._workspace.pull()
        await self._watcher.apply_settings(everywhere)

    async def _watch(self) -> None:
        """Cancelled however the server ends, so this is where its children are stopped."""
        try:
            await self._watcher.run()
        finally:
            await self._workspace.close()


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
