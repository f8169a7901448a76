"""When a document is reviewed, and what that review may spend."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal
from weakref import WeakKeyDictionary

from reflect_lsp.app.project import Project
from reflect_lsp.findings import Finding, Report
from reflect_lsp.jobs import Job, Target
from reflect_lsp.server.branches import Branches
from reflect_lsp.server.document_review import DocumentReview, why_unread
from reflect_lsp.server.documents import Document
from reflect_lsp.server.edit_history import edited_units, learn_from_edits
from reflect_lsp.server.failures import tell
from reflect_lsp.server.results import Result
from reflect_lsp.server.session import Session
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

Refresh = Literal["free", "rerun"]
"""A `rerun` runs the tests that a save of another file outdated. Neither asks a model."""
Cause = Refresh | Literal["save", "auto-save", "demand"]
_NAMED = 3


@dataclass
class _History:
    saved_at: float = -1e9
    since_last_save: float = 1e9
    text: Snapshot | None = None
    """What the latest review took."""
    may_spend: bool = False
    """The latest review is a save's, or was asked for."""
    was_demanded: bool = False
    was_run: bool = False
    asked_about: frozenset[str] = frozenset()
    next: Refresh | None = None
    """What follows the running review, which does not know of something that changed."""
    touched: dict[str, Finding] = field(default_factory=dict)
    """Findings whose text was edited, until a review tells whether they were fixed."""


class Reviews:
    def __init__(self, session: Session, branches: Branches) -> None:
        self.on_published: Callable[[Document], None] = lambda _: None
        self.on_save_was_run: Callable[[Document], None] = lambda _: None
        self._session, self._branches = session, branches
        self._histories: WeakKeyDictionary[Document, _History] = WeakKeyDictionary()

    def start(self, document: Document, cause: Cause) -> "asyncio.Task[Report | None] | None":
        """Supersedes the document's running review."""
        if not document.is_reviewable:
            return None
        session, history, snapshot = self._session, self._history(document), document.snapshot
        if cause in ("save", "auto-save"):
            document.saved = snapshot
            # Saving the same text again would only throw away requests that are under way.
            if document.review and history.may_spend and history.text and history.text.data == snapshot.data:
                session.publisher.status(document, again=True)
                return None
            now = time.monotonic()
            history.since_last_save, history.saved_at = now - history.saved_at, now
        history.text, history.may_spend, history.next = snapshot, cause not in ("free", "rerun"), None
        history.was_demanded |= cause == "demand"
        own = (f for f in session.results.of(document.uri).findings if f.path == document.path)
        history.touched |= {finding.id: finding for finding in own if not document.standing([finding])}
        target = Target(snapshot, asked_about=history.asked_about)
        work = self._review(document, target, document.surroundings, frozenset(document.fixed), cause)
        task = document.review = session.tasks.start(document, "review", work)
        task.add_done_callback(lambda _: self._ended(document, snapshot, task))
        session.publisher.status(document, again=True)
        return task

    def refresh(self, document: Document, cause: Refresh = "free") -> "asyncio.Task[Report | None] | None":
        """It waits for a running review, which may have requests under way."""
        if document.review:
            history = self._history(document)
            history.next = "rerun" if "rerun" in (cause, history.next) else "free"
            return None
        if not document.is_open:
            document.reload()
        return self.start(document, cause) if document in self._session.documents.watched() else None

    def close(self, document: Document) -> None:
        """A save's review goes on. What it finds in other files stays, and is kept current."""
        is_saved = document.snapshot.data == document.saved.data
        goes_on = is_saved and self._history(document).may_spend
        self._session.tasks.cancel(document, spare=document.review if goes_on else None)
        self._session.documents.close(document)
        self._session.publisher.publish(document)
        self._session.publisher.publish_files([document.path])
        if document.path and not is_saved:
            self.refresh(document)
        elif not document.review:
            self._let_go(document)

    def has_seen(self, document: Document) -> bool:
        return self._history(document).text is document.snapshot

    def needs_rerun(self, document: Document) -> bool:
        """Only for a file that has been run. Opening one is no reason to run it."""
        result = self._session.results.of(document.uri)
        is_current = result.has_run and result.knows_surroundings_of(document)
        has_proof = any(finding.grounding == "reproduced" for finding in result.findings)
        return not is_current and (has_proof or self._history(document).was_run)

    def start_on(self, document: Document, selection: Span) -> "asyncio.Task[Report]":
        """Runs beside the document's own review, and says nothing of the rest of the file."""
        session, history = self._session, self._history(document)
        target = Target(document.snapshot, selection)
        history.was_demanded = True
        history.asked_about |= {unit.symbol for unit in target.units}

        async def review() -> Report:
            async with session.workspace.project_of(document) as project:
                work = DocumentReview(session, document, project, target, document.surroundings, frozenset())
                report = await work.run(Job((target,), project.budget()))
                tell(session.editor, project, report.failures, report, asked=True)
            self.refresh(document)
            return report

        return session.tasks.start(document, "review of the selection", review())

    def _history(self, document: Document) -> _History:
        return self._histories.setdefault(document, _History())

    def _ended(self, document: Document, text: Snapshot, task: "asyncio.Task[Report | None]") -> None:
        session = self._session
        if document.review is not task or document not in session.documents.watched():
            return
        document.review, last = None, Result(session.results.of(document.uri).findings, text)
        if task.cancelled():
            session.results.put(document.uri, replace(last, gaps=("the review was cancelled",)))
        elif task.exception():
            fault = "a fault in reflect-lsp; see the log"
            session.results.put(document.uri, replace(last, failures={"reflect-lsp": fault}))
        if following := self._history(document).next:
            self.refresh(document, following)
        elif not document.is_open:
            self._let_go(document)
        session.publisher.status(document)

    def _let_go(self, closed: Document) -> None:
        if not self._session.results.elsewhere(closed):
            self._session.documents.forget(closed)
            self._session.results.put(closed.uri, Result())

    async def _review(
        self, document: Document, target: Target, surroundings: int, fixed: frozenset[str], cause: Cause
    ) -> Report | None:
        session, history = self._session, self._history(document)
        async with session.workspace.project_of(document) as project:
            session.publisher.note_setup(document, project)
            session.publisher.status(document)
            # Tests may yet find a fault in a file that nothing reads.
            unread = "" if project.settings.run else why_unread(project, target.snapshot)
            on_demand = unread or await session.workspace.why_on_demand(document, project)
            if unread or (on_demand and not history.was_demanded):
                why = f"{'not reviewed' if unread else 'reviewed only on demand'}, because {on_demand}"
                session.results.put(document.uri, Result(text=target.snapshot, skipped=why))
                return None
            review = DocumentReview(session, document, project, target, surroundings, fixed)
            may_spend = session.workspace.folders and project.settings.on_save != "off" and not on_demand
            job = await self._job(review, cause if may_spend or cause == "demand" else "free")
            review.conclude(report := await review.run(job), cause == "demand", cause != "rerun")
            self.on_published(document)
            if cause not in ("free", "rerun"):
                learn_from_edits(document, history.touched, project, report)
                self._point_elsewhere(document, project)
            if job.is_save and job.budget:
                is_whole = project.settings.on_save == "all"
                self._branches.outdate(document.path, max(job.budget.tokens_left, 0) if is_whole else 0)
                if project.settings.run:
                    self.on_save_was_run(document)
            elif cause == "demand":
                self._branches.outdate(document.path)
            history.was_run |= project.settings.run and not report.is_run_due
            return report

    async def _job(self, review: DocumentReview, cause: Cause) -> Job:
        project, document, target = review.project, review.document, review.target
        settings, history = project.settings, self._history(document)
        if cause == "free" or not (settings.run or (project.has_model and cause != "rerun")):
            return Job((target,))
        if cause in ("demand", "rerun"):
            return Job((target,), project.budget(0 if cause == "rerun" else None))
        # Editors that save by themselves do not all say so, but they save often.
        if cause == "auto-save" or history.since_last_save < settings.save_pause:
            await review.run(Job((target,)), is_final=False)
            pause = settings.save_pause
            while (quiet := time.monotonic() - max(document.changed_at, history.saved_at)) < pause:
                left = pause - quiet
                await asyncio.sleep(left)
        edited_only = settings.on_save == "edited"
        target = replace(target, edited=edited_units(document.opened, target.snapshot, edited_only))
        return Job((target,), project.budget(settings.save_tokens), edited_only=edited_only, is_save=True)

    def _point_elsewhere(self, document: Document, project: Project) -> None:
        """Few editors draw the eye to a diagnostic in a file that is not in view."""
        editor, topic = self._session.editor, (document.uri, "elsewhere")
        if not (found := self._session.results.elsewhere(document)):
            editor.settle(topic)
        elif new := [finding for finding in found if editor.is_news(topic, finding.id)]:
            places = ", ".join(f.position.in_file(project.relative(f.path)) for f in new[:_NAMED] if f.path)
            more = f" and {len(new) - _NAMED} more" if len(new) > _NAMED else ""
            editor.warn(f"{places}{more}: {new[0].message}")
