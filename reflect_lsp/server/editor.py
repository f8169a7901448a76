"""The editor, as the server talks to it: messages, progress, status, and edits."""

import asyncio
import contextlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from reflect_lsp.model import errors
from reflect_lsp.server.documents import Document
from reflect_lsp.server.progress import Progress
from reflect_lsp.settings import VARIABLES, Settings
from reflect_lsp.settings.tables import lookup
from reflect_lsp.store.cache import Cache
from reflect_lsp.text.spans import Edit

if TYPE_CHECKING:
    from reflect_lsp.model.client import ModelClient

STATUS, REVIEW = "reflect/status", "reflect/review"
PREVIEW, WITHDRAW, ASK = "reflect/preview", "reflect/withdraw", "reflect/ask"
_FAILURES = {
    "unavailable": errors.EndpointError,
    "too-long": errors.TooLongError,
    "refused": errors.RefusedError,
}


class CommandError(Exception):
    """A command that makes no sense now. The user is told why."""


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

    def has(self, ability: str) -> bool:
        """One of those that `initializationOptions.client` lists."""
        return bool(lookup(self._abilities, ability))

    @property
    def creates_files(self) -> bool:
        kinds = self.can("workspace.workspace_edit.resource_operations") or ()
        return self._takes_versions and types.ResourceOperationKind.Create in kinds

    @property
    def _takes_versions(self) -> bool:
        return self._is_neovim or bool(self.can("workspace.workspace_edit.document_changes"))

    @property
    def encoding(self) -> str:
        chosen = self.server.server_capabilities.position_encoding or "utf-16"
        return chosen.value if isinstance(chosen, types.PositionEncodingKind) else chosen

    @property
    def trusts_workspace(self) -> bool:
        return lookup(self._abilities, "trusted") is not False

    def say(self, text: str, kind: types.MessageType = types.MessageType.Info) -> None:
        self.server.window_show_message(types.ShowMessageParams(kind, _message(text)))

    def warn(self, text: str) -> None:
        self.say(text, types.MessageType.Warning)

    async def offer(self, text: str, button: str, otherwise: str) -> bool:
        """True once the user presses the button. Neovim would stop the typing to ask, so it is only told."""
        if self.can("window.show_message.message_action_item") and not self._is_neovim:
            buttons = [types.MessageActionItem(button)]
            params = types.ShowMessageRequestParams(types.MessageType.Info, _message(text), buttons)
            with contextlib.suppress(JsonRpcException):
                return await self.server.window_show_message_request_async(params) is not None
        self.say(otherwise)
        return False

    def how_to(self, subcommand: str) -> str:
        """What to type in our Neovim plugin. Empty for any other client."""
        return f":Reflect {subcommand}" if self._is_neovim and self.has("previewFiles") else ""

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
        if self.has("status"):
            self.server.protocol.notify(STATUS, status)

    def list_review(self, review: Mapping[str, object]) -> None:
        if self.has("review"):
            self.server.protocol.notify(REVIEW, review)

    async def accepts(self, preview: Mapping[str, object]) -> bool:
        """Shows a diff and waits for the user's choice."""
        try:
            answer = await self.server.protocol.send_request_async(PREVIEW, preview)
        except JsonRpcException:
            return False
        return getattr(answer, "accepted", None) is True

    def model_client(self, settings: Settings, cache: Cache) -> "ModelClient":
        from reflect_lsp.model.client import ModelClient

        # A key that the editor stores reaches us through the environment.
        advice, key = lookup(self._abilities, "keyAdvice"), VARIABLES["api_key"]
        if advice and settings.named("api_key") == key:
            settings = replace(settings, origins={**settings.origins, "api_key": str(advice)})
        return ModelClient(settings, cache, self._ask_model if self.has("models") else None)

    async def _ask_model(self, model: str | None, messages: list[dict[str, str]]) -> str:
        """Raises ModelError."""
        protocol, request = self.server.protocol, str(uuid.uuid4())
        try:
            answer = await protocol.send_request_async(ASK, {"model": model, "messages": messages}, request)
        except JsonRpcException as error:
            raise errors.RequestError(f"the editor could not ask its model: {error.message}") from None
        except asyncio.CancelledError:
            protocol.notify(types.CANCEL_REQUEST, types.CancelParams(request))
            raise
        if isinstance(text := getattr(answer, "text", None), str):
            return text
        failure = _FAILURES.get(getattr(answer, "failure", ""), errors.RequestError)
        raise failure(getattr(answer, "message", "the editor gave no answer"))

    def withdraw(self, uri: str, reason: str) -> None:
        """Neovim hides a request's id from its handler, so `$/cancelRequest` cannot close a diff."""
        self.server.protocol.notify(WITHDRAW, {"uri": uri, "reason": reason})

    def document_edits(self, document: Document, edits: Sequence[Edit]) -> list[types.TextDocumentEdit]:
        """Of one version, so that a stale one is refused."""
        changes = []
        for part, own in document.edits_by_part(edits):
            # Neovim opens at version 0 and checks no edit that says 0. Its next version is above 1.
            version = max(part.version, 1) if self._is_neovim else part.version
            target = types.OptionalVersionedTextDocumentIdentifier(part.uri, version)
            changes.append(types.TextDocumentEdit(target, own))
        return changes

    def workspace_edit(
        self, changes: Sequence[types.TextDocumentEdit | types.CreateFile]
    ) -> types.WorkspaceEdit:
        """One edit, so that one undo reverts it."""
        if self._takes_versions:
            return types.WorkspaceEdit(document_changes=changes)
        by_uri = {
            change.text_document.uri: [edit for edit in change.edits if isinstance(edit, types.TextEdit)]
            for change in changes
            if isinstance(change, types.TextDocumentEdit)
        }
        return types.WorkspaceEdit(changes=by_uri)

    async def apply(self, edit: types.WorkspaceEdit) -> bool:
        """What the editor answers. Neovim says yes even to an edit that it refuses."""
        # Neovim prints a label, and with the message that follows would stop at "Press ENTER".
        params = types.ApplyWorkspaceEditParams(edit, None if self._is_neovim else "reflect")
        try:
            return (await self.server.workspace_apply_edit_async(params)).applied
        except JsonRpcException:
            return False

    @contextlib.contextmanager
    def progress(self, title: str) -> Iterator[Progress]:
        progress = Progress(self.server, title, bool(self.can("window.work_done_progress")))
        try:
            yield progress
        finally:
            progress.end()


def _message(text: str) -> str:
    # VS Code turns `[text](command:…)` in a message into a link, and some of the text is a model's.
    return f"reflect: {text}".replace("](", "] (")
