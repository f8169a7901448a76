"""Answers editors' commands. Each takes one object: `uri`, and `range`, `goal`, `id`, `reason` or `base`."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from reflect_lsp.app.project import Project
from reflect_lsp.critique.dismissals import Shown, dismiss, recall, undo
from reflect_lsp.findings import Declined, Finding, Report, UsageError
from reflect_lsp.fix.combine import Rebase, patch_of
from reflect_lsp.fix.fixer import Fixer, bounds_of
from reflect_lsp.fix.proofs import proof_of
from reflect_lsp.fix.refine import Refine
from reflect_lsp.jobs import Job, Listeners, Task
from reflect_lsp.report import account, counted, outcome
from reflect_lsp.report.contract import refinement_json, report_json
from reflect_lsp.server.actions import FIX_ALL_TITLE, Offer, safe_fixes
from reflect_lsp.server.branches import Branches
from reflect_lsp.server.documents import Document, path_of
from reflect_lsp.server.editor import Progress
from reflect_lsp.server.reviews import Reviews
from reflect_lsp.server.session import SERVER, USER, Session
from reflect_lsp.store.dismissals import FILE
from reflect_lsp.store.writing import WriteError
from reflect_lsp.text import Span, UnreadableError, cover

_GIVING_UP = (9.0, 15.0)
"""A cancellation after this many seconds is no user's wish: Emacs cancels any request that is 10 s old."""
_FOR_CLOSED_FILES = ("reflect.prove", "reflect.dismiss", "reflect.dismissals", "reflect.restore")


@dataclass
class Command:
    """Each public method answers the command of its name, as `fix_all` does `reflect.fixAll`."""

    session: Session
    reviews: Reviews
    branches: Branches
    name: str
    arguments: Mapping[str, Any]
    if_cancelled: dict[str, object] = field(default_factory=lambda: {"cancelled": True})

    async def review_file(self) -> object:
        task = self.reviews.start(self._document, "demand")
        report = await task if task else None
        result = self.session.results.of(self._document.uri)
        if result.skipped:
            raise UsageError(f"this file is {result.skipped}")
        return self._announce(report, "this file", result.gaps) if report else self.if_cancelled

    async def review_selection(self) -> object:
        document, selection = self._document, self._selection()
        if selection is None:
            return await self.review_file()
        if selection.start == selection.end:
            selection = document.snapshot.unit_at(selection.start).span
        self._run_as(document.uri, "review of the selection")
        return self._announce(await self.reviews.review_selection(document, selection), "the selection")

    async def review_changes(self) -> object:
        self._run_as(USER, "review of the changes")
        try:
            return await self.branches.review(self._folders(), self._text("base").strip())
        finally:
            # What that review has cached counts for the documents' status too.
            for document in self.session.documents.open.values():
                self.reviews.refresh(document)

    async def end_review(self) -> object:
        self.branches.end(self._folders())
        return {"ended": True}

    async def refine(self) -> object:
        session, document, goal = self.session, self._document, self._text("goal")
        snapshot, selection = document.snapshot, self._selection()
        async with self._revising() as project:
            with Progress(session.editor, "Refining") as progress:
                context = await session.context(project, document)
                run = Refine(context, snapshot, selection, goal, progress.show, progress.count_tokens)
                try:
                    result = await run.run()
                except UsageError as error:
                    return self._decline(str(error), "Nothing was refined")
                except asyncio.CancelledError:
                    session.last_run = f"{outcome(run.result('cancelled'))} Nothing was applied."
                    raise
            title, selection = outcome(result), result.original.selection
            if fixes := result.best.fixes:
                offer = Offer(session, project, document, Rebase(patch_of(fixes), selection, fixes, goal))
                return refinement_json(result) | await offer.make(title, account(result), title)
        session.last_run = "\n".join([f"{title} Nothing was changed.", *account(result)])
        reasons = [failure.message for failure in result.failures]
        reasons += [reason for each in result.rounds for reason in each.declined]
        is_done = result.stop_reason in ("approved", "nothing_to_do")
        tell = session.editor.say if is_done else session.editor.warn
        tell(f"{reasons[0].rstrip('.')}. {title}" if reasons else title)
        return refinement_json(result) | {"applied": False}

    async def fix(self) -> object:
        session, document, finding = self.session, self._document, self._finding()
        async with self._revising() as project:
            task = Task(finding, bounds_of(finding), budget := project.budget())
            with Progress(session.editor, "Fixing", budget, finding.message):
                attempt = await Fixer(await session.context(project, document)).fix(task)
                project.memory.add_usage(budget.usage)
            if not (fix := attempt.fix):
                effect = f"No verified fix for {finding.rule} at {finding.position.words}"
                return self._decline(attempt.reason, effect)
            edited = (edit.span for edit in fix.patch.files[0].edits)
            guarded = cover([finding.span, *filter(task.bounds.overlaps, edited)])
            fixes, checks = [(finding, fix)], f"Checks: {fix.checks_line}"
            offer = Offer(session, project, document, Rebase(patch_of(fixes), guarded, fixes))
            return await offer.make(fix.title, [checks, *fix.notes], f"{fix.title}. {checks}")

    async def fix_all(self) -> object:
        session, document = self.session, self._document
        async with self._revising() as project:
            if not (fixes := await safe_fixes(await session.context(project, document), document)):
                session.editor.say("no safe fix passes its checks")
                return {"applied": False}
            offer = Offer(session, project, document, Rebase(patch_of(fixes), fixes[0][0].span, fixes))
            details = [f"{fix.title} ({fix.checks_line})" for _, fix in fixes]
            return await offer.make(FIX_ALL_TITLE, details, FIX_ALL_TITLE)

    async def keep_proof(self) -> object:
        """Runs beside a fix of the same file, whose diff may be waiting."""
        session, document, finding = self.session, self._document, self._finding()
        self._run_as(document.uri, "keeping of a proof")
        self.if_cancelled = {"applied": False}
        async with session.workspace.project_of(document) as project:
            with Progress(session.editor, "Writing the test", step=finding.message):
                proof = await proof_of(await session.context(project, document), finding)
            if isinstance(proof, Declined):
                return self._decline(proof.reason, "No test was added")
            offer = Offer(session, project, document, Rebase(proof.patch))
            details = [f"It fails while this is so: {finding.message}"]
            return await offer.make("Add this proof to the tests", details, "The proof is a test now")

    async def prove(self) -> object:
        """Hands a model's claim to the prover, and replaces it with what comes of that."""
        session, document, finding = self.session, self._document, self._finding()
        if finding.method == "run":
            # Its proof is one of the project's tests, which a review runs.
            self.reviews.refresh(document, "rerun")
            self.branches.outdate(document.path, tokens=0)
            return {"outcome": "running"}
        from reflect_lsp.critique.model.judge import prove

        self._run_as(USER, f"proof of {finding.id}")
        async with session.workspace.project_of(document) as project:
            context, budget = await session.context(project, document), project.budget()
            if not (context.runner and context.model and finding.method == "opinion"):
                raise UsageError("a model's claim is proved by a model, where `runFolders` lets code run")
            with Progress(session.editor, "Proving", budget, finding.message) as progress:
                job = Job((), budget, listeners=Listeners(on_step=progress.show))
                judged = await prove(context, finding, job)
                project.memory.add_usage(budget.usage)
        if judged.failures:
            raise UsageError(f"{judged.failures[0].message.rstrip('.')}, so the finding stays as it was")
        now = judged.finding.masked(context.head.masker([finding.snapshot]).for_report)
        session.results.rewrite(finding.id, None if judged.is_refuted else now)
        verdict = "refuted" if judged.is_refuted else now.grounding
        why = "" if verdict == "reproduced" or not now.evidence else f". {now.evidence[-1].text}"
        session.editor.say(f"{finding.rule} at {finding.position.words} is {verdict}{why}")
        return {"outcome": verdict}

    async def dismiss(self) -> object:
        session, document, finding = self.session, self._document, self._finding()
        if document.path is None:
            raise UsageError("save the file first: a dismissal is kept under its path")
        async with session.workspace.project_of(document) as project:
            context = await project.context()
            dismiss(context, Shown.of(context, finding), self._text("reason"))
        session.dismissed[finding.id] = session.results.rewrite(finding.id, None)
        self.branches.outdate(document.path)
        session.tasks.start(SERVER, f"offer to restore {finding.id}", self._offer_undo(finding))
        return {"dismissed": finding.id}

    async def dismissals(self) -> object:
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
        session, results, finding_id = self.session, self.session.results, self._text("id")
        async with session.workspace.project_of(self._document) as project:
            entry = next((entry for entry in project.dismissed.entries if entry.id == finding_id), None)
            if entry is None:
                raise UsageError(f"{FILE} holds no dismissal with the id {finding_id}")
            undo(await project.context(), finding_id)
        results.settled.append(finding_id)
        # Not all that a run finds is cached, so a review alone may not bring it back.
        watched = {other.uri: other for other in session.documents.watched()}
        for subject, finding in session.dismissed.pop(finding_id, {}).items():
            if subject in watched or subject in session.bases:
                results.record(subject, Report((finding,)), lambda _: True, False, len(results.settled))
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

    def _run_as(self, owner: str, kind: str) -> None:
        """From here on, the command is a task that the user can cancel, and that a newer one supersedes."""
        if task := asyncio.current_task():
            self.session.tasks.adopt(owner, kind, task)

    @asynccontextmanager
    async def _revising(self) -> AsyncIterator[Project]:
        self._run_as(self._document.uri, "revision")
        self.if_cancelled = {"applied": False, "stop_reason": "cancelled"}
        try:
            async with self.session.workspace.project_of(self._document) as project:
                yield project
        finally:
            # A free review shows what the revision found, or left.
            self.reviews.refresh(self._document)

    def _decline(self, reason: str, effect: str) -> object:
        self.session.last_run = f"{reason.rstrip('.')}. {effect}"
        self.session.editor.warn(self.session.last_run)
        return {"applied": False, "reason": reason}

    def _announce(self, report: Report, scope: str, gaps: tuple[str, ...] = ()) -> object:
        if not report.failures:
            own = sum(finding.path == self._document.path for finding in report.findings)
            found = counted(own, "finding") if own else "no findings"
            said = f"{gaps[0]}; otherwise {found}" if gaps else f"{found} in {scope}"
            if others := len(report.findings) - own:
                said += f", and {others} in other files"
            if leads := report.hidden.get("leads"):
                said += f"; {counted(leads, 'lead')} hidden in unchanged code, which a selection shows"
            self.session.editor.say(said)
        return report_json(report)

    async def _offer_undo(self, finding: Finding) -> None:
        editor, said = self.session.editor, f"{finding.rule} at {finding.position.words} is dismissed"
        has_plugin = editor.is_neovim and editor.has("previewFiles")
        way = ":Reflect restore" if has_plugin else "The code action “Restore”"
        if await editor.offer(f"{said}, in {FILE}", "Undo", otherwise=f"{said}. {way} brings it back"):
            await _answer(self, "reflect.restore")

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
            raise UsageError("only open files and notebooks are reviewed, and none that holds credentials")
        try:
            document.snapshot.check_limits()
        except UnreadableError as error:
            raise UsageError(f"this file {error}") from None
        return document

    def _finding(self) -> Finding:
        for finding in self.session.results.lying_in(self._document, everything=True):
            if finding.id == self._text("id"):
                return finding
        raise UsageError("that finding is gone, because its code was edited; save to review it again")

    def _selection(self) -> Span | None:
        if not (given := self.arguments.get("range")):
            return None
        try:
            ends = [(int(given[side]["line"]), int(given[side]["character"])) for side in ("start", "end")]
            range_ = types.Range(types.Position(*ends[0]), types.Position(*ends[1]))
        except (KeyError, TypeError, ValueError):
            raise JsonRpcInvalidParams("`range` must be an LSP range") from None
        if (span := self._document.span(range_, self._text("uri"))) is None:
            raise UsageError("the selection is not in a cell of Python")
        return span

    def _folders(self) -> list[Path]:
        """Returns the workspace folder that `uri` names, or else all of them, with the one that holds it first."""
        folders, path = list(self.session.workspace.folders), path_of(self._text("uri"))
        own = path and self.session.workspace.folder_of(path)
        return [path] if path and path in folders else sorted(folders, key=lambda folder: folder != own)


COMMANDS: dict[str, Callable[[Command], Awaitable[object]]] = {
    "reflect." + re.sub(r"_(.)", lambda found: found[1].upper(), name): method
    for name, method in vars(Command).items()
    if not name.startswith("_")
}


async def execute(command: Command) -> object:
    """Cancelling the request cancels the work, which pygls's own dispatch does not."""
    started, task = time.monotonic(), asyncio.create_task(_answer(command, command.name))
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        if _GIVING_UP[0] < time.monotonic() - started < _GIVING_UP[1] and not task.done():
            said = "the editor stopped waiting, and the work goes on; `reflect.cancel` stops it"
            command.session.editor.say(said)
        else:
            task.cancel()
        raise
    return command.if_cancelled if task.cancelled() else task.result()


async def _answer(command: Command, name: str) -> object:
    try:
        return await COMMANDS[name](command)
    except (UsageError, WriteError) as error:
        # The file of dismissals is the only one that the server writes.
        reason = f"{FILE} {error}" if isinstance(error, WriteError) else str(error)
        command.session.editor.warn(reason)
        return {"applied": False, "reason": reason}
