"""Talks to the editor: sends diagnostics, hovers, messages, edits and progress, and asks its models."""

import asyncio
import contextlib
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from reflect_lsp.findings import Finding
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.errors import EndpointError, RefusedError, RequestError, TooLongError
from reflect_lsp.report.text import markdown, plain_text
from reflect_lsp.server.documents import Document, range_in, uri_at
from reflect_lsp.settings import VARIABLES, Settings
from reflect_lsp.settings.files import lookup
from reflect_lsp.store.database import Cache
from reflect_lsp.text import Edit, FileEdits, Span

if TYPE_CHECKING:
    from reflect_lsp.model.client import ModelClient

FileChange = types.TextDocumentEdit | types.CreateFile
_FAILURES = {"unavailable": EndpointError, "too-long": TooLongError, "refused": RefusedError}
_SEVERITIES = {
    "critical": types.DiagnosticSeverity.Error,
    "major": types.DiagnosticSeverity.Warning,
    "minor": types.DiagnosticSeverity.Information,
}
_LINES_UNDERLINED = 6


class Editor:
    def __init__(self, server: LanguageServer) -> None:
        self.server = server
        self.is_neovim = False
        self.options: object = None
        """The client sent these as `initializationOptions`."""
        self.said: dict[object, set[str]] = defaultdict(set)
        """Holds what the user was told, by topic. A topic is removed once its trouble has passed."""

    def can(self, capability: str) -> Any:
        found: Any = self.server.client_capabilities
        for name in capability.split("."):
            found = getattr(found, name, None)
        return found

    def has(self, extension: str) -> Any:
        return lookup(self.options, "client", extension)

    @property
    def takes_versions(self) -> bool:
        return self.is_neovim or bool(self.can("workspace.workspace_edit.document_changes"))

    @property
    def encoding(self) -> str:
        return types.PositionEncodingKind(self.server.workspace.position_encoding).value

    @property
    def trusts_workspace(self) -> bool:
        return self.has("trusted") is not False

    def say(self, text: str, kind: types.MessageType = types.MessageType.Info) -> None:
        self.server.window_show_message(types.ShowMessageParams(kind, _message(text)))

    def warn(self, text: str) -> None:
        self.say(text, types.MessageType.Warning)

    def log(self, text: str) -> None:
        self.server.window_log_message(types.LogMessageParams(types.MessageType.Info, text))

    def is_news(self, topic: object, text: str) -> bool:
        is_new = text not in self.said[topic]
        self.said[topic].add(text)
        return is_new

    async def offer(self, text: str, button: str, otherwise: str) -> bool:
        """Waits until the user presses the button. Neovim would stop the typing to ask, so it is only told."""
        if self.can("window.show_message.message_action_item") and not self.is_neovim:
            buttons = [types.MessageActionItem(button)]
            params = types.ShowMessageRequestParams(types.MessageType.Info, _message(text), buttons)
            with contextlib.suppress(JsonRpcException):
                return await self.server.window_show_message_request_async(params) is not None
        self.say(otherwise)
        return False

    def notify(self, extension: str, params: Mapping[str, object]) -> None:
        """Sends `reflect/status` or `reflect/review` to a client that asked for it."""
        if self.has(extension):
            self.server.protocol.notify(f"reflect/{extension}", params)

    def model_client(self, settings: Settings, cache: Cache) -> "ModelClient":
        from reflect_lsp.model.client import ModelClient

        # A key that the editor stores reaches us through the environment.
        if (advice := self.has("keyAdvice")) and settings.named("api_key") == VARIABLES["api_key"]:
            settings = replace(settings, origins={**settings.origins, "api_key": str(advice)})
        return ModelClient(settings, cache, self._ask_model if self.has("models") else None)

    async def _ask_model(self, model: str | None, messages: list[dict[str, str]]) -> str:
        protocol, request = self.server.protocol, str(uuid.uuid4())
        params = {"model": model, "messages": messages}
        try:
            answer = await protocol.send_request_async("reflect/ask", params, request)
        except JsonRpcException as error:
            raise RequestError(f"the editor could not ask its model: {error.message}") from None
        except asyncio.CancelledError:
            protocol.notify(types.CANCEL_REQUEST, types.CancelParams(request))
            raise
        if isinstance(text := getattr(answer, "text", None), str):
            return text
        failure = _FAILURES.get(getattr(answer, "failure", ""), RequestError)
        raise failure(getattr(answer, "message", "the editor gave no answer"))

    def file_edit(self, uri: str, file: FileEdits, version: int | None = None) -> FileChange:
        # Neovim opens at version 0 and checks no edit that says 0. Its next version is above 1.
        version = 1 if self.is_neovim and version == 0 else version
        edits = [types.TextEdit(range_in(file.before, e.span, self.encoding), e.text) for e in file.edits]
        return types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(uri, version), edits)

    def document_edits(self, document: Document, edits: Sequence[Edit]) -> list[FileChange]:
        """Each change carries a version, so that a stale one is refused."""
        parts = document.split(edits).items()
        return [self.file_edit(uri, file, document.versions.get(uri)) for uri, file in parts]

    def workspace_edit(self, changes: Sequence[FileChange]) -> types.WorkspaceEdit:
        """Joins changes into one edit, so that one undo reverts them."""
        if self.takes_versions:
            return types.WorkspaceEdit(document_changes=changes)
        by_uri = {
            change.text_document.uri: [edit for edit in change.edits if isinstance(edit, types.TextEdit)]
            for change in changes
            if isinstance(change, types.TextDocumentEdit)
        }
        return types.WorkspaceEdit(changes=by_uri)

    async def apply(self, changes: Sequence[FileChange]) -> bool:
        """Returns the editor's answer. Neovim says yes even to an edit that it refuses."""
        # Neovim prints a label, and with the message that follows would stop at "Press ENTER".
        label = None if self.is_neovim else "reflect"
        params = types.ApplyWorkspaceEditParams(self.workspace_edit(changes), label)
        with contextlib.suppress(JsonRpcException):
            return (await self.server.workspace_apply_edit_async(params)).applied
        return False


def _message(text: str) -> str:
    # VS Code turns `[text](command:…)` in a message into a link, and some of the text is a model's.
    return f"reflect: {text}".replace("](", "] (")


class Progress(contextlib.AbstractContextManager["Progress"]):
    """Shows a bar for the current task, whose cancel button stops that task.

    It appears with its first message, so work that turns out to be free shows nothing. With no title it never does.
    """

    def __init__(self, editor: Editor, title: str, budget: Budget | None = None, step: str = "") -> None:
        self.on_step: Callable[[str], None] = lambda step: None
        self._bar, self._title = editor.server.work_done_progress, title
        self._token, self._task = str(uuid.uuid4()), asyncio.current_task()
        self._state = "new" if title and editor.can("window.work_done_progress") else "ended"
        self._step, self._tokens = step, 0
        self._percentage: int | None = None
        if budget:
            budget.on_tokens = self.count_tokens
        if step:
            self._send()

    def __exit__(self, *_: object) -> None:
        if self._state == "shown":
            self._bar.end(self._token, types.WorkDoneProgressEnd())
        self._state = "ended"

    def show(self, step: str, done: int = 0, total: int = 0) -> None:
        self._step, self._percentage = step, 100 * done // total if total else None
        self.on_step(step)
        self._send()

    def count_units(self, done: int, total: int) -> None:
        if total:
            self.show(f"{done} of {total} units", done, total)

    def count_tokens(self, tokens: int) -> None:
        self._tokens = tokens
        self._send()

    @property
    def _fields(self) -> dict[str, Any]:
        message = f"{self._step}, {self._tokens:,} tokens" if self._tokens else self._step
        return {"cancellable": True, "message": message, "percentage": self._percentage}

    def _send(self) -> None:
        if self._state == "new":
            self._state = "asked"
            self._bar.create(self._token, self._begin)
        elif self._state == "shown":
            self._bar.report(self._token, types.WorkDoneProgressReport(**self._fields))

    def _begin(self, _: object) -> None:
        has_ended, self._state = self._state == "ended", "shown"
        self._bar.begin(self._token, types.WorkDoneProgressBegin(self._title, **self._fields))
        # pygls cancels the token, and nothing else.
        self._bar.tokens[self._token].add_done_callback(lambda _: self._task and self._task.cancel())
        if has_ended:
            self.__exit__()


def is_left_to(tools: Collection[str], finding: Finding) -> bool:
    """Returns whether the user's own checker, such as Ruff, already shows a finding."""
    return finding.grounding == "tool" and any(evidence.kind in tools for evidence in finding.evidence)


def underlined(finding: Finding) -> Span:
    """A long block is marked by its first line, so that it stays readable."""
    lines, span = finding.snapshot.lines, finding.span
    rows = lines.covered(span)
    return span if len(rows) <= _LINES_UNDERLINED else Span(span.start, lines.span(rows[0]).end)


def diagnostic(finding: Finding, uri: str, encoding: str) -> types.Diagnostic:
    snapshot, related = finding.snapshot, []
    for other in finding.related:
        place = uri_at(snapshot, other.span.start, uri), range_in(snapshot, other.span, encoding)
        related.append(types.DiagnosticRelatedInformation(types.Location(*place), other.message))
    return types.Diagnostic(
        range_in(snapshot, underlined(finding), encoding),
        plain_text(finding),
        _SEVERITIES[finding.severity],
        code=finding.rule,
        source="reflect",
        related_information=related or None,
        data={"id": finding.id, "grounding": finding.grounding, "since": finding.since},
    )


def hover(findings: list[Finding], cursor: Span, encoding: str, under_message: bool) -> types.Hover | None:
    """`under_message` is for an editor that shows a diagnostic's first line right above."""
    here = [finding for finding in findings if underlined(finding).touches(cursor)]
    if not here:
        return None
    text = "\n\n---\n\n".join(markdown(finding, under_message) for finding in here)
    marked = range_in(here[0].snapshot, underlined(here[0]), encoding)
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), marked)
