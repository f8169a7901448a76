"""The editor, as the server talks to it: messages, progress, status, and edits."""

import asyncio
import contextlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from reflect_lsp.server.documents import Document
from reflect_lsp.settings.tables import lookup
from reflect_lsp.text.spans import Edit

STATUS, PREVIEW, WITHDRAW = "reflect/status", "reflect/preview", "reflect/withdraw"
_SECONDS_FOR_AN_EDIT = 3


class Editor:
    def __init__(self, server: LanguageServer) -> None:
        self.server = server
        self._is_neovim = False
        self._abilities: object = None
        self._said: dict[object, set[str]] = {}

    def introduce(self, params: types.InitializeParams) -> None:
        self._is_neovim = params.client_info is not None and params.client_info.name == "Neovim"
        self._abilities = lookup(params.initialization_options, "client")

    def can(self, capability: str) -> Any:
        found: Any = self.server.client_capabilities
        for name in capability.split("."):
            found = getattr(found, name, None)
        return found

    @property
    def encoding(self) -> str:
        chosen = self.server.server_capabilities.position_encoding or "utf-16"
        return chosen.value if isinstance(chosen, types.PositionEncodingKind) else chosen

    @property
    def trusts_workspace(self) -> bool:
        return lookup(self._abilities, "trusted") is not False

    def say(self, text: str, kind: types.MessageType = types.MessageType.Info) -> None:
        # VS Code turns `[text](command:…)` in a message into a link, and some of the text is a model's.
        self.server.window_show_message(
            types.ShowMessageParams(kind, f"reflect: {text}".replace("](", "] ("))
        )

    def warn(self, text: str) -> None:
        self.say(text, types.MessageType.Warning)

    def log(self, text: str) -> None:
        self.server.window_log_message(types.LogMessageParams(types.MessageType.Info, text))

    def is_news(self, topic: object, text: str) -> bool:
        """True the first time, and again once the topic was settled."""
        said = self._said.setdefault(topic, set())
        is_new = text not in said
        said.add(text)
        return is_new

    def settle(self, topic: object) -> None:
        self._said.pop(topic, None)

    def status(self, status: Mapping[str, object]) -> None:
        if lookup(self._abilities, "status"):
            self.server.protocol.notify(STATUS, status)

    async def accepts(self, preview: Mapping[str, object]) -> bool | None:
        """Shows a diff and waits for the user's choice. None from an editor that cannot."""
        if not lookup(self._abilities, "preview"):
            return None
        try:
            answer = await self.server.protocol.send_request_async(PREVIEW, preview)
        except JsonRpcException:
            return False
        except asyncio.CancelledError:
            # Else the diff stays open, with an Accept that does nothing. Neovim hides a request's id
            # from its handler, so `$/cancelRequest` cannot say this.
            self.server.protocol.notify(WITHDRAW, {"uri": preview["uri"]})
            raise
        return getattr(answer, "accepted", None) is True

    def workspace_edit(self, document: Document, edits: Sequence[Edit]) -> types.WorkspaceEdit:
        """One edit of one version, so that one undo reverts it and a stale one is refused."""
        changes = [types.TextEdit(document.range(edit.span), edit.text) for edit in edits]
        if not (self._is_neovim or self.can("workspace.workspace_edit.document_changes")):
            return types.WorkspaceEdit(changes={document.uri: changes})
        # Neovim opens at version 0 and checks no edit that says 0. Its next version is above 1.
        version = max(document.version, 1) if self._is_neovim else document.version
        target = types.OptionalVersionedTextDocumentIdentifier(document.uri, version)
        return types.WorkspaceEdit(document_changes=[types.TextDocumentEdit(target, changes)])

    async def apply(
        self, document: Document, edits: Sequence[Edit], label: str, settles: Sequence[str]
    ) -> bool:
        """True only once `didChange` shows the edit: Neovim answers "applied" when it refuses."""
        ticket, version = document.expect(edits, settles), document.version
        document.changed.clear()
        with contextlib.suppress(JsonRpcException, TimeoutError):
            # Neovim prints a label, and with the message that follows would stop at "Press ENTER".
            shown = None if self._is_neovim else label
            params = types.ApplyWorkspaceEditParams(self.workspace_edit(document, edits), shown)
            answer = await self.server.workspace_apply_edit_async(params)
            seconds = _SECONDS_FOR_AN_EDIT if answer.applied else 0.3
            while document.is_open and not document.has_arrived(ticket):
                document.changed.clear()
                # One edit can arrive as several changes. After a first change, the rest are near.
                await asyncio.wait_for(
                    document.changed.wait(), seconds if document.version == version else 0.3
                )
        return document.has_arrived(ticket)

    @contextlib.contextmanager
    def progress(self, title: str) -> Iterator["Progress"]:
        """Progress for the current task, which its cancel button really stops."""
        progress = Progress(self, title)
        try:
            yield progress
        finally:
            progress.end()


class Progress:
    """Appears with its first message, so work that turns out to be free shows nothing."""

    def __init__(self, editor: Editor, title: str) -> None:
        self._bar = editor.server.work_done_progress
        self._server = editor.server
        self._title = title
        self._token = str(uuid.uuid4())
        self._task = asyncio.current_task()
        self._state = "new" if editor.can("window.work_done_progress") else "ended"
        self._latest: tuple[str, int | None] = ("", None)

    def show(self, message: str, percentage: int | None = None) -> None:
        self._latest = (message, percentage)
        if self._state == "new":
            self._state = "asked"
            params = types.WorkDoneProgressCreateParams(self._token)
            self._server.window_work_done_progress_create(params).add_done_callback(self._begin)
        elif self._state == "shown":
            self._bar.report(
                self._token,
                types.WorkDoneProgressReport(cancellable=True, message=message, percentage=percentage),
            )

    def end(self) -> None:
        if self._state == "shown":
            self._bar.end(self._token, types.WorkDoneProgressEnd())
        self._state = "ended"

    def _begin(self, created: Future[Any]) -> None:
        if created.cancelled() or created.exception():
            return
        ended, (message, percentage) = self._state == "ended", self._latest
        self._state = "shown"
        begin = types.WorkDoneProgressBegin(
            self._title, cancellable=True, message=message, percentage=percentage
        )
        self._bar.begin(self._token, begin)
        # pygls cancels the token, and nothing else.
        self._bar.tokens[self._token].add_done_callback(lambda _: self._task and self._task.cancel())
        if ended:
            self.end()
