"""Answers editors' commands. Each takes one object: `uri`, and `range`, `goal`, `id`, `reason` or `base`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from reflect_lsp.critique.dismissals import Shown, dismiss, recall, undo
from reflect_lsp.findings import Finding
from reflect_lsp.jobs import Job
from reflect_lsp.report import counted
from reflect_lsp.report.contract import report_json
from reflect_lsp.server import edits
from reflect_lsp.server.branches import Branches
from reflect_lsp.server.documents import Document, path_of
from reflect_lsp.server.editor import CommandError, Progress
from reflect_lsp.server.reviews import Reviews
from reflect_lsp.server.session import SERVER, USER, Session
from reflect_lsp.store.dismissals import FILE
from reflect_lsp.store.writing import WriteError
from reflect_lsp.text import Span, UnreadableError

T = TypeVar("T")

_GIVING_UP = (9.0, 15.0)
"""A cancellation after this many seconds is no user's wish: Emacs cancels any request that is 10 s old."""
_FOR_CLOSED_FILES = ("reflect.prove", "reflect.dismiss", "reflect.dismissals", "reflect.restore")


@dataclass
class Command:
    """One call of a command. COMMANDS names the method that answers each."""

    session: Session
    reviews: Reviews
    branches: Branches
    name: str
    arguments: Mapping[str, Any]

    async def execute(self) -> object:
        """Cancelling the request cancels the work, which pygls's own dispatch does not."""
        started, task = time.monotonic(), asyncio.create_task(self._answer(self.name))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if _GIVING_UP[0] < time.monotonic() - started < _GIVING_UP[1] and not task.done():
                said = "the editor stopped waiting, and the work goes on; `reflect.cancel` stops it"
                self.session.editor.say(said)
            else:
                task.cancel()
            raise

    async def review_file(self, is_whole: bool = True) -> object:
        session, document = self.session, self._document
        if selection := None if is_whole else self._selection():
            if selection.start == selection.end:
                selection = document.snapshot.unit_at(selection.start).span
            work = self.reviews.review_selection(document, selection)
            report = await self._run(document.uri, "review of the selection", work)
        else:
            report = await _outcome(task) if (task := self.reviews.start(document, "demand")) else None
        result = session.results.of(document.uri)
        if result.skipped and not selection:
            raise CommandError(f"this file is {result.skipped}")
        if report is None:
            return {"cancelled": True}
        if not report.failures:
            own = sum(finding.path == document.path for finding in report.findings)
            found = counted(own, "finding") if own else "no findings"
            said = f"{found} in {'the selection' if selection else 'this file'}"
            if result.gaps and not selection:
                said = f"{result.gaps[0]}; otherwise {found}"
            if others := len(report.findings) - own:
                said += f", and {others} in other files"
            if leads := report.hidden.get("leads"):
                said += f"; {counted(leads, 'lead')} hidden in unchanged code, which a selection shows"
            session.editor.say(said)
        return report_json(report)

    async def review_changes(self) -> object:
        work = self.branches.review(self._folders(), self._text("base").strip())
        done = await self._run(USER, "review of the changes", work)
        # What that review has cached counts for the documents' status too.
        for document in self.session.documents.open.values():
            self.reviews.refresh(document)
        return done or {"cancelled": True}

    async def end_review(self) -> object:
        self.branches.end(self._folders())
        return {"ended": True}

    async def refine(self) -> object:
        goal = self._text("goal")
        return await self._revise(edits.refine(self.session, self._document, self._selection(), goal))

    async def fix(self) -> object:
        return await self._revise(edits.fix(self.session, self._document, self._finding()))

    async def fix_all(self) -> object:
        return await self._revise(edits.fix_all(self.session, self._document))

    async def keep_proof(self) -> object:
        """Runs beside a fix of the same file, whose diff may be waiting."""
        work = edits.keep_proof(self.session, self._document, self._finding())
        return await self._run(self._document.uri, "keeping of a proof", work) or {"applied": False}

    async def prove(self) -> object:
        document, finding = self._document, self._finding()
        if finding.method == "run":
            # Its proof is one of the project's tests, which a review runs.
            self.reviews.refresh(document, "rerun")
            self.branches.outdate(document.path, tokens=0)
            return {"outcome": "running"}
        work = _prove_claim(self.session, document, finding)
        return await self._run(USER, f"proof of {finding.id}", work) or {"cancelled": True}

    async def dismiss(self) -> object:
        session, document, finding = self.session, self._document, self._finding()
        if document.path is None:
            raise CommandError("save the file first: a dismissal is kept under its path")
        async with session.workspace.project_of(document) as project:
            context = await project.context()
            dismiss(context, Shown.of(context, finding), self._text("reason"))
        session.dismissed[finding.id] = session.results.rewrite(finding.id, None)
        self.branches.outdate(document.path)
        session.tasks.start(SERVER, f"offer to restore {finding.id}", self._offer_undo(finding))
        return {"dismissed": finding.id}

    async def list_dismissals(self) -> object:
        """Lists the dismissals of the document's project: the latest first, then those of its file."""
        document = self._document
        order = {finding_id: place for place, finding_id in enumerate(self.session.dismissed, 1)}
        async with self.session.workspace.project_of(document) as project:
            context, name = await project.context(), document.path and project.relative(document.path)
            entries = sorted(context.dismissed.entries, key=lambda e: (-order.get(e.id, 0), e.path != name))
            listed = [
                {key: asdict(entry)[key] for key in ("id", "path", "symbol", "rule", "reason")}
                | {"message": shown.message if (shown := recall(context, entry.id)) else ""}
                for entry in entries
            ]
        return {"dismissals": listed}

    async def restore(self) -> object:
        session, finding_id = self.session, self._text("id")
        async with session.workspace.project_of(self._document) as project:
            entry = next((entry for entry in project.dismissed.entries if entry.id == finding_id), None)
            if entry is None:
                raise CommandError(f"{FILE} holds no dismissal with the id {finding_id}")
            undo(await project.context(), finding_id)
        # Not all that a run finds is cached, so a review alone may not bring it back.
        watched = {other.uri: other for other in session.documents.watched()}
        for subject, finding in session.dismissed.pop(finding_id, {}).items():
            if subject in watched or subject in session.bases:
                session.results.record(subject, [finding], lambda _: True)
        for other in watched.values():
            self.reviews.refresh(other)
        self.branches.outdate()
        session.editor.say(f"the {entry.rule} finding in {entry.path} is no longer dismissed")
        return {"restored": finding_id}

    async def cancel(self) -> object:
        return {"cancelled": self.session.tasks.cancel(self._document.uri if self._text("uri") else None)}

    async def last_run(self) -> object:
        self.session.editor.log(self.session.last_run)
        return {"text": self.session.last_run}

    async def _answer(self, name: str) -> object:
        try:
            return await COMMANDS[name](self)
        except (CommandError, WriteError) as error:
            # The file of dismissals is the only one that the server writes.
            reason = f"{FILE} {error}" if isinstance(error, WriteError) else str(error)
            self.session.editor.warn(reason)
            return {"applied": False, "reason": reason}

    async def _run(self, owner: str, kind: str, work: Coroutine[Any, Any, T]) -> T | None:
        return await _outcome(self.session.tasks.start(owner, kind, work))

    async def _revise(self, work: Coroutine[Any, Any, edits.EditResult]) -> object:
        result = await self._run(self._document.uri, "revision", work)
        # A free review shows what the revision found, or left.
        self.reviews.refresh(self._document)
        return result or {"applied": False, "stop_reason": "cancelled"}

    async def _offer_undo(self, finding: Finding) -> None:
        editor, said = self.session.editor, f"{finding.rule} at {finding.position.words} is dismissed"
        has_plugin = editor.is_neovim and editor.has("previewFiles")
        way = ":Reflect restore" if has_plugin else "The code action “Restore”"
        if await editor.offer(f"{said}, in {FILE}", "Undo", otherwise=f"{said}. {way} brings it back"):
            await self._answer("reflect.restore")

    def _text(self, key: str) -> str:
        return str(self.arguments.get(key) or "")

    @cached_property
    def _document(self) -> Document:
        if not isinstance(uri := self.arguments.get("uri"), str):
            raise JsonRpcInvalidParams('The command takes one object, such as {"uri": "file:///cart.py"}')
        document = self.session.documents.holding(uri)
        if document is None and self.name in _FOR_CLOSED_FILES and (path := path_of(uri)):
            return self.session.file_at(path)
        if document is None or not document.is_reviewable:
            raise CommandError("only open files and notebooks are reviewed, and none that holds credentials")
        try:
            document.snapshot.check_limits()
        except UnreadableError as error:
            raise CommandError(f"this file {error}") from None
        return document

    def _finding(self) -> Finding:
        for finding in self.session.results.lying_in(self._document, everything=True):
            if finding.id == self._text("id"):
                return finding
        raise CommandError("that finding is gone, because its code was edited; save to review it again")

    def _selection(self) -> Span | None:
        if not (given := self.arguments.get("range")):
            return None
        try:
            ends = [(int(given[side]["line"]), int(given[side]["character"])) for side in ("start", "end")]
            range_ = types.Range(types.Position(*ends[0]), types.Position(*ends[1]))
        except (KeyError, TypeError, ValueError):
            raise JsonRpcInvalidParams("`range` must be an LSP range") from None
        if (span := self._document.span(range_, self._text("uri"))) is None:
            raise CommandError("the selection is not in a cell of Python")
        return span

    def _folders(self) -> list[Path]:
        """Returns the workspace folder that `uri` names, or else all of them, with the one that holds it first."""
        folders, path = list(self.session.workspace.folders), path_of(self._text("uri"))
        own = path and self.session.workspace.folder_of(path)
        return [path] if path and path in folders else sorted(folders, key=lambda folder: folder != own)


COMMANDS: dict[str, Callable[[Command], Awaitable[object]]] = {
    "reflect.reviewFile": Command.review_file,
    "reflect.reviewSelection": lambda command: command.review_file(is_whole=False),
    "reflect.reviewChanges": Command.review_changes,
    "reflect.endReview": Command.end_review,
    "reflect.refine": Command.refine,
    "reflect.fix": Command.fix,
    "reflect.fixAll": Command.fix_all,
    "reflect.prove": Command.prove,
    "reflect.keepProof": Command.keep_proof,
    "reflect.dismiss": Command.dismiss,
    "reflect.dismissals": Command.list_dismissals,
    "reflect.restore": Command.restore,
    "reflect.cancel": Command.cancel,
    "reflect.lastRun": Command.last_run,
}


async def _outcome(task: asyncio.Task[T]) -> T | None:
    """Returns None when the work was cancelled or superseded. Cancelling the caller cancels the work."""
    try:
        await asyncio.wait([task])
    finally:
        task.cancel()
    return None if task.cancelled() else task.result()


async def _prove_claim(session: Session, document: Document, finding: Finding) -> object:
    """Hands a model's claim to the prover, and replaces it with what comes of that."""
    from reflect_lsp.critique.model.judge import prove

    async with session.workspace.project_of(document) as project:
        context, budget = await session.context(project, document), project.budget()
        if not (context.runner and context.model and finding.method == "opinion"):
            raise CommandError("a model's claim is proved by a model, where `runFolders` lets code run")
        with Progress(session.editor, "Proving", budget, finding.message) as progress:
            judged = await prove(context, finding, Job((), budget, on_step=progress.show))
            project.memory.add_usage(budget.usage)
    if judged.failures:
        raise CommandError(f"{judged.failures[0].message.rstrip('.')}, so the finding stays as it was")
    now = judged.finding.masked(context.head.masker([finding.snapshot]).for_report)
    session.results.rewrite(finding.id, None if judged.is_refuted else now)
    outcome = "refuted" if judged.is_refuted else now.grounding
    why = "" if outcome == "reproduced" or not now.evidence else f". {now.evidence[-1].text}"
    session.editor.say(f"{finding.rule} at {finding.position.words} is {outcome}{why}")
    return {"outcome": outcome}
