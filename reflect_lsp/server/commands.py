"""The commands that editors call. Each takes one object: `uri`, and `range`, `goal`, `id`, `reason` or `base`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from reflect_lsp.findings import Finding
from reflect_lsp.report.contract import report_json
from reflect_lsp.report.sentences import counted
from reflect_lsp.server.branches import Branches
from reflect_lsp.server.dismissing import Dismissals
from reflect_lsp.server.documents import Document, path_of
from reflect_lsp.server.editor import CommandError
from reflect_lsp.server.proving import prove_finding
from reflect_lsp.server.reviews import Reviews
from reflect_lsp.server.session import Session
from reflect_lsp.server.slow_edits import SlowEdits
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.spans import Span

Arguments = Mapping[str, Any]
_GIVING_UP = (9.0, 15.0)
"""Seconds. Emacs cancels a request that is 10 s old, although its user has not asked for that."""


@dataclass
class Commands:
    session: Session
    reviews: Reviews
    slow_edits: SlowEdits
    dismissals: Dismissals
    branches: Branches
    _running: set["asyncio.Task[object]"] = field(default_factory=set)

    @property
    def table(self) -> dict[str, Callable[[Arguments], Awaitable[object]]]:
        return {
            "reflect.reviewFile": lambda arguments: self._review({**arguments, "range": None}),
            "reflect.reviewSelection": self._review,
            "reflect.reviewChanges": self._review_changes,
            "reflect.endReview": self._end_review,
            "reflect.refine": self._refine,
            "reflect.fix": self._fix,
            "reflect.fixAll": self._fix_all,
            "reflect.prove": self._prove,
            "reflect.keepProof": self._keep_proof,
            "reflect.dismiss": self._dismiss,
            "reflect.dismissals": self._list_dismissals,
            "reflect.restore": self._restore,
            "reflect.cancel": self._cancel,
            "reflect.lastRun": self._last_run,
        }

    async def execute(self, params: types.ExecuteCommandParams) -> object:
        """Cancelling the request cancels the work, which pygls's own dispatch does not."""
        first = params.arguments[0] if params.arguments else {}
        arguments = {"uri": first} if isinstance(first, str) else first or {}
        if params.command not in self.table or not isinstance(arguments, Mapping):
            raise JsonRpcInvalidParams(f"{params.command} is no command, or its argument is not an object")
        started, task = time.monotonic(), asyncio.create_task(self._answer(params.command, arguments))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if _GIVING_UP[0] < time.monotonic() - started < _GIVING_UP[1] and not task.done():
                self.session.editor.say(
                    "the editor stopped waiting, and the work goes on; `reflect.cancel` stops it"
                )
            else:
                task.cancel()
            raise

    async def _answer(self, command: str, arguments: Arguments) -> object:
        try:
            return await self.table[command](arguments)
        except CommandError as error:
            self.session.editor.warn(str(error))
            return {"applied": False, "reason": str(error)}

    def _document(self, arguments: Arguments, may_be_closed: bool = False) -> Document:
        if not isinstance(arguments.get("uri"), str):
            raise JsonRpcInvalidParams('The command takes one object, such as {"uri": "file:///cart.py"}')
        document = self.session.documents.holding(arguments["uri"])
        if document is None and may_be_closed and (path := path_of(arguments["uri"])):
            return self.session.publisher.file_at(path)
        if document is None or not document.is_reviewable:
            raise CommandError("only open files and notebooks are reviewed, and none that holds credentials")
        try:
            document.snapshot.check_limits()
        except UnreadableError as error:
            raise CommandError(f"this file {error}") from None
        return document

    def _finding(self, document: Document, arguments: Arguments) -> Finding:
        found = self.session.results.lying_in(document, everything=True)
        finding = next((finding for finding in found if finding.id == arguments.get("id")), None)
        if finding is None:
            raise CommandError("that finding is gone, because its code was edited; save to review it again")
        return finding

    async def _review(self, arguments: Arguments) -> object:
        document = self._document(arguments)
        selection = _selection(document, arguments)
        if selection and selection.start == selection.end:
            selection = document.snapshot.unit_at(selection.start).span
        reviews = self.reviews
        task = reviews.start_on(document, selection) if selection else reviews.start(document, "demand")
        report = await _outcome(task) if task else None
        result = self.session.results.of(document.uri)
        if result.skipped and not selection:
            raise CommandError(f"this file is {result.skipped}")
        if report is None:
            return {"cancelled": True}
        if not report.failures:
            own = sum(finding.path == document.path for finding in report.findings)
            found, more = counted(own, "finding") if own else "no findings", ""
            if others := len(report.findings) - own:
                more += f", and {others} in other files"
            if leads := report.hidden.get("leads"):
                more += f"; {counted(leads, 'lead')} hidden in unchanged code, which a selection shows"
            said = f"{found} in {'the selection' if selection else 'this file'}"
            if result.gaps and not selection:
                said = f"{result.gaps[0]}; otherwise {found}"
            self.session.editor.say(said + more)
        return report_json(report)

    async def _review_changes(self, arguments: Arguments) -> object:
        work = self.branches.review(self._folders(arguments), str(arguments.get("base") or "").strip())
        done = await _outcome(self.session.tasks.start_command("review of the changes", work))
        # What it has cached counts for their status too.
        for document in self.session.documents.all():
            self.reviews.refresh(document)
        return report_json(done[0]) | {"base": done[1]} if done else {"cancelled": True}

    async def _end_review(self, arguments: Arguments) -> object:
        self.branches.end(self._folders(arguments))
        return {"ended": True}

    def _folders(self, arguments: Arguments) -> list[Path]:
        """The workspace folder that `uri` names. Otherwise all of them, that of the file which it names first."""
        folders = list(self.session.workspace.folders)
        path = path_of(arguments["uri"]) if isinstance(arguments.get("uri"), str) else None
        own = path and self.session.workspace.folder_of(path)
        return [path] if path and path in folders else sorted(folders, key=lambda folder: folder != own)

    async def _refine(self, arguments: Arguments) -> object:
        document = self._document(arguments)
        selection, goal = _selection(document, arguments), str(arguments.get("goal") or "")
        return await self._revise(document, self.slow_edits.refine(document, selection, goal))

    async def _fix(self, arguments: Arguments) -> object:
        document = self._document(arguments)
        return await self._revise(document, self.slow_edits.fix(document, self._finding(document, arguments)))

    async def _fix_all(self, arguments: Arguments) -> object:
        document = self._document(arguments)
        return await self._revise(document, self.slow_edits.fix_all(document))

    async def _keep_proof(self, arguments: Arguments) -> object:
        """It runs beside a fix of the same file, whose diff may be waiting."""
        document = self._document(arguments)
        work = self.slow_edits.keep_proof(document, self._finding(document, arguments))
        task = self.session.tasks.start(document, "keeping of a proof", work)
        return await _outcome(task) or {"applied": False}

    async def _prove(self, arguments: Arguments) -> object:
        document = self._document(arguments, may_be_closed=True)
        finding = self._finding(document, arguments)
        if finding.method == "run":
            # Its proof is one of the project's tests, which a review runs.
            self.reviews.refresh(document, "rerun")
            self.branches.outdate(document.path, tokens=0)
            return {"outcome": "running"}
        work = prove_finding(self.session, document, finding)
        task = self.session.tasks.start_command(f"proof of {finding.id}", work)
        return await _outcome(task) or {"cancelled": True}

    async def _revise(self, document: Document, work: Coroutine[Any, Any, dict[str, Any]]) -> object:
        result = await _outcome(self.session.tasks.start(document, "revision", work))
        # A free review shows what the refine found, or left.
        self.reviews.refresh(document)
        return result or {"applied": False, "stop_reason": "cancelled"}

    async def _dismiss(self, arguments: Arguments) -> object:
        document = self._document(arguments, may_be_closed=True)
        finding = self._finding(document, arguments)
        await self.dismissals.dismiss(document, finding, str(arguments.get("reason") or ""))
        return {"dismissed": finding.id}

    async def _list_dismissals(self, arguments: Arguments) -> object:
        return {"dismissals": await self.dismissals.listed(self._document(arguments, may_be_closed=True))}

    async def _restore(self, arguments: Arguments) -> object:
        await self.dismissals.restore(self._document(arguments, may_be_closed=True), str(arguments.get("id")))
        return {"restored": arguments["id"]}

    async def _cancel(self, arguments: Arguments) -> object:
        document = self._document(arguments) if arguments.get("uri") else None
        return {"cancelled": self.session.tasks.cancel(document)}

    async def _last_run(self, _: Arguments) -> object:
        self.session.editor.log(self.slow_edits.offers.last_run)
        return {"text": self.slow_edits.offers.last_run}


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
    if (span := document.span(types.Range(start, end), arguments["uri"])) is None:
        raise CommandError("the selection is not in a cell of Python")
    return span
