"""The commands that editors call. Each takes one object: `uri`, and `range`, `goal`, `id` or `reason`."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from reflect_lsp.findings import Finding
from reflect_lsp.report.contract import report_json
from reflect_lsp.report.sentences import counted
from reflect_lsp.review.dismissing import Shown, dismiss
from reflect_lsp.server.documents import Document, Documents
from reflect_lsp.server.editor import Editor
from reflect_lsp.server.publishing import Publisher
from reflect_lsp.server.reviews import Reviews
from reflect_lsp.server.slow_edits import SlowEdits
from reflect_lsp.server.tasks import Tasks
from reflect_lsp.server.workspace import Workspace
from reflect_lsp.store import dismissals
from reflect_lsp.store.writing import WriteError
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.spans import Span

Arguments = Mapping[str, Any]


class _RefusedError(Exception):
    """A command that makes no sense now. The user is told why."""


@dataclass
class Commands:
    editor: Editor
    documents: Documents
    workspace: Workspace
    publisher: Publisher
    tasks: Tasks
    reviews: Reviews
    slow_edits: SlowEdits

    @property
    def table(self) -> dict[str, Callable[[Arguments], Awaitable[object]]]:
        return {
            "reflect.reviewFile": lambda arguments: self._review({**arguments, "range": None}),
            "reflect.reviewSelection": self._review,
            "reflect.refine": self._refine,
            "reflect.fix": self._fix,
            "reflect.fixAll": self._fix_all,
            "reflect.dismiss": self._dismiss,
            "reflect.cancel": self._cancel,
            "reflect.lastRun": self._last_run,
        }

    async def execute(self, params: types.ExecuteCommandParams) -> object:
        """Cancelling the request cancels the work, which pygls's own dispatch does not."""
        first = params.arguments[0] if params.arguments else {}
        arguments = {"uri": first} if isinstance(first, str) else first or {}
        if params.command not in self.table or not isinstance(arguments, Mapping):
            raise JsonRpcInvalidParams(f"{params.command} is no command, or its argument is not an object")
        try:
            return await self.table[params.command](arguments)
        except _RefusedError as error:
            self.editor.warn(str(error))
            return {"applied": False, "reason": str(error)}

    def _document(self, arguments: Arguments) -> Document:
        if not isinstance(arguments.get("uri"), str):
            raise JsonRpcInvalidParams(
                'The command takes one argument, such as {"uri": "file:///shop/cart.py"}'
            )
        document = self.documents.get(arguments["uri"])
        if document is None or not document.is_reviewable:
            raise _RefusedError("only open Python files and untitled buffers are reviewed")
        try:
            document.snapshot.check_limits()
        except UnreadableError as error:
            raise _RefusedError(f"this file {error}") from None
        return document

    def _finding(self, document: Document, arguments: Arguments) -> Finding:
        finding = next((finding for finding in document.findings if finding.id == arguments.get("id")), None)
        if finding is None:
            raise _RefusedError("that finding is gone, because its code was edited; save to review it again")
        return finding

    async def _review(self, arguments: Arguments) -> object:
        document = self._document(arguments)
        selection = _selection(document, arguments)
        if selection and selection.start == selection.end:
            selection = document.snapshot.unit_at(selection.start).span
        task = (
            self.reviews.start_on(document, selection)
            if selection
            else self.reviews.start(document, "demand")
        )
        report = await _outcome(task) if task else None
        if report is None:
            return {"cancelled": True}
        if not report.failures:
            leads = report.hidden.get("leads")
            hidden = (
                f"; {counted(leads, 'lead')} hidden in unchanged code, which a selection shows"
                if leads
                else ""
            )
            found = counted(len(report.findings), "finding") if report.findings else "no findings"
            self.editor.say(f"{found} in {'the selection' if selection else 'this file'}{hidden}")
        return report_json(report)

    async def _refine(self, arguments: Arguments) -> object:
        document = self._document(arguments)
        work = self.slow_edits.refine(
            document, _selection(document, arguments), str(arguments.get("goal") or "")
        )
        return await self._revise(document, work)

    async def _fix(self, arguments: Arguments) -> object:
        document = self._document(arguments)
        return await self._revise(document, self.slow_edits.fix(document, self._finding(document, arguments)))

    async def _fix_all(self, arguments: Arguments) -> object:
        document = self._document(arguments)
        return await self._revise(document, self.slow_edits.fix_all(document))

    async def _revise(self, document: Document, work: Coroutine[Any, Any, dict[str, Any]]) -> object:
        result = await _outcome(self.tasks.start(document, "revision", work))
        # A free review shows what the refine found, or left.
        self.reviews.refresh(document)
        return result or {"applied": False, "stop_reason": "cancelled"}

    async def _dismiss(self, arguments: Arguments) -> object:
        document = self._document(arguments)
        finding, reason = self._finding(document, arguments), str(arguments.get("reason") or "")
        if document.path is None:
            raise _RefusedError("save the file first: a dismissal is kept under its path")
        async with self.workspace.project_of(document) as project:
            try:
                context = await project.context()
                dismiss(context, Shown.of(context, finding), reason)
            except WriteError as error:
                raise _RefusedError(f"{dismissals.FILE} {error}") from None
        document.findings = [other for other in document.findings if other.id != finding.id]
        self.publisher.publish(document)
        self.editor.say(
            f"dismissed in {dismissals.FILE}; `reflect-lsp dismiss --undo {finding.id}` brings it back"
        )
        return {"dismissed": finding.id}

    async def _cancel(self, arguments: Arguments) -> object:
        return {"cancelled": self.tasks.cancel(self._document(arguments) if arguments.get("uri") else None)}

    async def _last_run(self, _: Arguments) -> object:
        self.editor.log(self.slow_edits.last_run)
        return {"text": self.slow_edits.last_run}


async def _outcome(task: "asyncio.Task[Any]") -> Any:
    """None when the work was cancelled or superseded. Cancelling the caller cancels the work."""
    try:
        await asyncio.wait([task])
    finally:
        task.cancel()
    return None if task.cancelled() else task.result()


def _selection(document: Document, arguments: Arguments) -> Span | None:
    if not (given := arguments.get("range")):
        return None
    try:
        start, end = (
            types.Position(int(given[side]["line"]), int(given[side]["character"]))
            for side in ("start", "end")
        )
    except (KeyError, TypeError, ValueError):
        raise JsonRpcInvalidParams("`range` must be an LSP range") from None
    return document.span(types.Range(start, end))
