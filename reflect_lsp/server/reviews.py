"""When a document is reviewed, and what that review may spend."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal
from weakref import WeakKeyDictionary

from reflect_lsp.app.project import Project
from reflect_lsp.findings import SYNTAX_ERROR, Failure, Finding, Report
from reflect_lsp.jobs import Job, Target
from reflect_lsp.review.driver import Review
from reflect_lsp.review.ignore_comments import is_ignored
from reflect_lsp.server.documents import Document
from reflect_lsp.server.editor import Editor
from reflect_lsp.server.publishing import Publisher
from reflect_lsp.server.tasks import Tasks
from reflect_lsp.server.workspace import Workspace
from reflect_lsp.text.diffing import minimal_edits
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span, stretch
from reflect_lsp.text.units import Unit

KIND = "review"
Cause = Literal["open", "save", "auto-save", "demand"]


@dataclass
class _History:
    saved_at: float = -1e9
    spending_on: bytes | None = None
    """The text that the running review may spend on."""
    reviewed: Snapshot | None = None
    """The text that the latest review took."""
    was_demanded: bool = False
    asked_about: frozenset[str] = frozenset()
    is_outdated: bool = False
    """Something changed that the running review does not know of."""


class Reviews:
    def __init__(self, editor: Editor, workspace: Workspace, publisher: Publisher, tasks: Tasks) -> None:
        self.on_published: Callable[[Document], None] = lambda _: None
        self._editor = editor
        self._workspace = workspace
        self._publisher = publisher
        self._tasks = tasks
        self._histories: WeakKeyDictionary[Document, _History] = WeakKeyDictionary()

    def start(self, document: Document, cause: Cause) -> "asyncio.Task[Report | None] | None":
        """Supersedes the document's running review."""
        history = self._histories.setdefault(document, _History())
        is_save = cause in ("save", "auto-save")
        # Saving the same text again would only throw away requests that are under way.
        repeats = (
            is_save
            and history.spending_on == document.snapshot.data
            and self._tasks.is_running(document, KIND)
        )
        if repeats or not document.is_reviewable:
            return None
        since_last_save = time.monotonic() - history.saved_at
        history.spending_on = None if cause == "open" else document.snapshot.data
        history.was_demanded |= cause == "demand"
        history.is_outdated = False
        history.reviewed = document.snapshot
        if is_save:
            history.saved_at, document.saved = time.monotonic(), document.snapshot
        target = Target(document.snapshot, asked_about=history.asked_about)
        task = self._tasks.start(document, KIND, self._review(document, target, cause, since_last_save))
        task.add_done_callback(lambda _: history.is_outdated and self.refresh(document))
        return task

    def refresh(self, document: Document) -> "asyncio.Task[Report | None] | None":
        """A free review. It waits for a running one, which may have requests under way."""
        if self._tasks.is_running(document, KIND):
            self._histories[document].is_outdated = True
            return None
        return self.start(document, "open") if document.is_open else None

    def has_seen(self, document: Document) -> bool:
        return self._histories.get(document, _History()).reviewed is document.snapshot

    def start_on(self, document: Document, selection: Span) -> "asyncio.Task[Report]":
        """Runs beside the document's own review, and says nothing of the rest of the file."""
        history, target = (
            self._histories.setdefault(document, _History()),
            Target(document.snapshot, selection),
        )
        history.was_demanded = True
        history.asked_about |= {unit.symbol for unit in target.units}

        async def review() -> Report:
            async with self._workspace.project_of(document) as project:
                report = await self._run(document, project, Job((target,), project.budget()))
                self._publisher.tell(project, report.failures, report, asked=True)
            self.refresh(document)
            return report

        return self._tasks.start(document, "review of the selection", review())

    async def _review(
        self, document: Document, target: Target, cause: Cause, since_last_save: float
    ) -> Report | None:
        async with self._workspace.project_of(document) as project:
            on_demand = await self._workspace.why_on_demand(document, project)
            if on_demand and not self._histories[document].was_demanded:
                document.findings = []
                self._publisher.publish(document, project)
                self._publisher.status(
                    document, project, "skipped", f"reviewed only on demand, because {on_demand}"
                )
                return None
            self._publisher.status(document, project, "reviewing")
            in_workspace = bool(self._workspace.folders) and not on_demand
            spends = cause == "demand" or (
                cause != "open" and in_workspace and project.settings.on_save != "off"
            )
            try:
                if not spends or not (project.has_model or project.settings.run):
                    report = await self._run(document, project, Job((target,)))
                elif cause == "demand":
                    report = await self._run(document, project, Job((target,), project.budget()))
                else:
                    # Editors that save by themselves do not all say so, but they save often.
                    waits = cause == "auto-save" or since_last_save < project.settings.save_pause
                    report = await self._after_save(document, project, target, waits)
            except asyncio.CancelledError:
                if self._tasks.is_latest():
                    self._publisher.status(document, project, "partial", "the review was cancelled")
                raise
            except Exception:
                self._publisher.status(document, project, "failed", "a fault in reflect-lsp; see the log")
                raise
            self._publisher.conclude(document, project, report, asked=cause == "demand")
            if cause != "open":
                _learn(document, project, report)
            return report

    async def _after_save(self, document: Document, project: Project, target: Target, waits: bool) -> Report:
        settings = project.settings
        if waits:
            await self._run(document, project, Job((target,)), is_final=False)
            saved_at = self._histories[document].saved_at
            while (quiet := time.monotonic() - max(document.changed_at, saved_at)) < settings.save_pause:
                left = settings.save_pause - quiet
                await asyncio.sleep(left)
        edited_only = settings.on_save == "edited"
        target = replace(target, edited=_edited(document.opened, target.snapshot, edited_only))
        return await self._run(
            document, project, Job((target,), project.budget(settings.save_tokens), edited_only=edited_only)
        )

    async def _run(self, document: Document, project: Project, job: Job, is_final: bool = True) -> Report:
        target = job.targets[0]
        with self._editor.progress("Reviewing") as progress:

            def on_progress(done: int, total: int) -> None:
                if total:
                    progress.show(f"{done} of {total} units", 100 * done // total)

            if job.budget and project.settings.run:
                progress.show("running tests")
            job = replace(job, on_progress=on_progress)
            report = await Review(
                await project.context(),
                job,
                lambda partial: self._show(document, project, target, partial, False),
            ).run()
        self._show(document, project, target, report, is_final)
        elsewhere = [f for f in report.findings if f.path and f.path != document.path]
        notes = (f"{project.relative(f.path)}:{f.line}: {f.message}" for f in elsewhere if f.path)
        return replace(report, notes=(*report.notes, *notes))

    def _show(
        self, document: Document, project: Project, target: Target, report: Report, is_final: bool
    ) -> None:
        """Until a review is final, the slow critics' last findings stay, so that nothing flickers."""
        own = [finding for finding in report.findings if finding.path == document.path]
        found = document.current(own, target.snapshot)
        ids = {finding.id for finding in found}
        selection = target.selection and stretch(
            target.selection, minimal_edits(target.snapshot.data, document.snapshot.data)
        )
        document.findings = found + [
            old
            for old in document.findings
            if old.id not in ids
            and (
                any(_was_left(old, failure) for failure in report.failures)
                or (not is_final and old.method != "analysis")
                or (selection and not selection.overlaps(old.span) and old.rule != SYNTAX_ERROR)
            )
        ]
        self._publisher.publish(document, project)
        self.on_published(document)


def _was_left(finding: Finding, failure: Failure) -> bool:
    """A critic that could not look again has not withdrawn what it said."""
    engine = "model" if failure.symbols else failure.critic
    return finding.engine == engine and (not failure.symbols or finding.symbol in failure.symbols)


def _edited(opened: Snapshot, snapshot: Snapshot, with_callers: bool) -> frozenset[Unit]:
    """The units that changed since the file was opened, and optionally those that use a changed signature."""
    try:
        known, units = {unit.identity: unit for unit in opened.units}, snapshot.units
    except UnreadableError:
        return frozenset()
    return frozenset(
        unit
        for unit in units
        if unit.identity not in known
        or (with_callers and opened.syntax.uses(known[unit.identity]) != snapshot.syntax.uses(unit))
    )


def _learn(document: Document, project: Project, report: Report) -> None:
    """A finding whose text was edited, and that a complete review no longer makes, was worth showing."""
    if not document.touched or report.failures or any(f.rule == SYNTAX_ERROR for f in report.findings):
        return
    touched, document.touched = document.touched, {}
    standing = {(finding.symbol, finding.rule) for finding in report.findings}
    symbols = {unit.symbol for unit in document.snapshot.units}
    for finding in touched.values():
        if finding.symbol in symbols and (finding.symbol, finding.rule) not in standing:
            now = document.current([finding], finding.snapshot)
            ignored = bool(now) and is_ignored(document.snapshot, now[0].span, {finding.rule})
            project.learning.record(finding, "dismissed" if ignored else "fixed")
