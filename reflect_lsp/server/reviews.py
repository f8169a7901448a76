"""When a document is reviewed, and what that review may spend."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal
from weakref import WeakKeyDictionary

from reflect_lsp.app.project import Project
from reflect_lsp.findings import Finding, Report
from reflect_lsp.jobs import Job, Target
from reflect_lsp.report.sentences import counted
from reflect_lsp.server.document_review import DocumentReview, why_unread
from reflect_lsp.server.documents import Document
from reflect_lsp.server.edit_history import edited_units, learn_from_edits
from reflect_lsp.server.editor import Editor
from reflect_lsp.server.failures import MODEL, critic_of, tell
from reflect_lsp.server.publishing import Publisher
from reflect_lsp.server.run_records import RunRecords
from reflect_lsp.server.selection_review import review_selection
from reflect_lsp.server.tasks import Tasks
from reflect_lsp.server.verdicts import Verdict
from reflect_lsp.server.workspace import Workspace
from reflect_lsp.text.spans import Span

KIND = "review"
Refresh = Literal["free", "rerun"]
"""A `rerun` runs the tests that a save of another file outdated. Neither asks a model."""
Cause = Refresh | Literal["save", "auto-save", "demand"]
_NAMED = 3


@dataclass
class _History:
    saved_at: float = -1e9
    since_last_save: float = 1e9
    spending_on: bytes | None = None
    """The text that the running review may spend on."""
    begun: Verdict | None = None
    """What the latest review took."""
    was_demanded: bool = False
    was_run: bool = False
    asked_about: frozenset[str] = frozenset()
    next: Refresh | None = None
    """What follows the running review, which does not know of something that changed."""


class Reviews:
    def __init__(self, editor: Editor, workspace: Workspace, publisher: Publisher, tasks: Tasks) -> None:
        self.on_published: Callable[[Document], None] = lambda _: None
        self.on_save_was_run: Callable[[Document], None] = lambda _: None
        self._editor = editor
        self._workspace = workspace
        self._publisher = publisher
        self._tasks = tasks
        self._records = RunRecords()
        self._histories: WeakKeyDictionary[Document, _History] = WeakKeyDictionary()

    def start(self, document: Document, cause: Cause) -> "asyncio.Task[Report | None] | None":
        """Supersedes the document's running review."""
        if not document.is_reviewable:
            return None
        history, snapshot = self._history(document), document.snapshot
        if cause in ("save", "auto-save"):
            document.saved = snapshot
            # Saving the same text again would only throw away requests that are under way.
            if history.spending_on == snapshot.data and document.is_under_review:
                self._publisher.status(document, again=True)
                return None
            now = time.monotonic()
            history.since_last_save, history.saved_at = now - history.saved_at, now
        history.spending_on = None if cause in ("free", "rerun") else snapshot.data
        history.was_demanded |= cause == "demand"
        history.next = None
        document.fixed.clear()
        begun = history.begun = Verdict(snapshot, document.surroundings, tuple(document.findings))
        task = self._tasks.start(document, KIND, self._review(document, begun, cause))
        task.add_done_callback(lambda _: self._ended(document, begun, task))
        document.is_under_review = True
        self._publisher.status(document, again=True)
        return task

    def refresh(self, document: Document, cause: Refresh = "free") -> "asyncio.Task[Report | None] | None":
        """It waits for a running review, which may have requests under way."""
        if document.is_under_review:
            history = self._history(document)
            history.next = "rerun" if "rerun" in (cause, history.next) else "free"
            return None
        return self.start(document, cause) if document.is_open else None

    def has_seen(self, document: Document) -> bool:
        begun = self._history(document).begun
        return begun is not None and begun.snapshot is document.snapshot

    def needs_rerun(self, document: Document) -> bool:
        """Only for a file that has been run. Opening one is no reason to run it."""
        is_current = document.verdict and document.verdict.has_run and document.knows_its_surroundings
        has_proof = any(finding.grounding == "reproduced" for finding in document.findings)
        return not is_current and (has_proof or self._history(document).was_run)

    def start_on(self, document: Document, selection: Span) -> "asyncio.Task[Report]":
        """Runs beside the document's own review, and says nothing of the rest of the file."""
        history, target = self._history(document), Target(document.snapshot, selection)
        history.was_demanded = True
        history.asked_about |= {unit.symbol for unit in target.units}

        async def review() -> Report:
            async with self._workspace.project_of(document) as project:
                report = await review_selection(self._editor, self._publisher, document, project, target)
            self.refresh(document)
            return report

        return self._tasks.start(document, "review of the selection", review())

    def _history(self, document: Document) -> _History:
        return self._histories.setdefault(document, _History())

    def _ended(self, document: Document, begun: Verdict, task: "asyncio.Task[Report | None]") -> None:
        if self._history(document).begun is not begun:
            return
        if task.cancelled():
            document.verdict = replace(begun, gaps=("the review was cancelled",))
        elif task.exception():
            document.verdict = replace(begun, failures={"reflect-lsp": "a fault in reflect-lsp; see the log"})
        document.is_under_review = False
        if following := self._history(document).next:
            self.refresh(document, following)
        self._publisher.status(document)

    async def _review(self, document: Document, begun: Verdict, cause: Cause) -> Report | None:
        history = self._history(document)
        async with self._workspace.project_of(document) as project:
            self._publisher.note_setup(document, project)
            self._publisher.status(document)
            # Tests may yet find a fault in a file that nothing reads.
            unread = "" if project.settings.run else why_unread(project, begun.snapshot)
            on_demand = None if unread else await self._workspace.why_on_demand(document, project)
            if unread or (on_demand and not history.was_demanded):
                why = (
                    f"not reviewed, because {unread}"
                    if unread
                    else f"reviewed only on demand, because {on_demand}"
                )
                document.findings, document.verdict = [], replace(begun, findings=(), skipped=why)
                self._publisher.publish(document)
                return None
            target = Target(begun.snapshot, asked_about=history.asked_about)
            review = DocumentReview(self._editor, self._publisher, self._records, document, project, begun)
            may_spend = bool(self._workspace.folders) and not on_demand and project.settings.on_save != "off"
            job = await self._job(review, target, cause if may_spend or cause == "demand" else "free")
            report = self._conclude(review, await review.run(job), cause)
            if cause not in ("free", "rerun"):
                learn_from_edits(document, project, report)
                if job.budget and project.settings.run:
                    self._after_a_run(document, cause)
            return report

    async def _job(self, review: DocumentReview, target: Target, cause: Cause) -> Job:
        project, document = review.project, review.document
        settings, history = project.settings, self._history(document)
        if cause == "free" or not (settings.run or (project.has_model and cause != "rerun")):
            return Job((target,))
        if cause in ("demand", "rerun"):
            return Job((target,), project.budget(0 if cause == "rerun" else None))
        # Editors that save by themselves do not all say so, but they save often.
        if cause == "auto-save" or history.since_last_save < settings.save_pause:
            await review.run(Job((target,)), is_final=False)
            while (
                quiet := time.monotonic() - max(document.changed_at, history.saved_at)
            ) < settings.save_pause:
                left = settings.save_pause - quiet
                await asyncio.sleep(left)
        edited_only = settings.on_save == "edited"
        target = replace(target, edited=edited_units(document.opened, target.snapshot, edited_only))
        return Job((target,), project.budget(settings.save_tokens), edited_only=edited_only)

    def _conclude(self, review: DocumentReview, report: Report, cause: Cause) -> Report:
        document, project = review.document, review.project
        # Running out of a save's budget is by design: the next save goes on.
        deferred = [
            failure
            for failure in report.failures
            if (failure.kind == "budget" and cause != "demand")
            or (cause == "rerun" and critic_of(failure) == MODEL)
        ]
        failures = [failure for failure in report.failures if failure not in deferred]
        gaps = [failure.message for failure in deferred if not failure.symbols]
        left = len({symbol for failure in deferred for symbol in failure.symbols})
        if cause == "rerun":
            report = replace(report, unasked=left)
        elif left:
            limit = project.settings.named("save_tokens")
            gaps.append(f"{counted(left, 'unit')} left for the next save ({limit})")
        if held_back := self._workspace.held_back(document):
            gaps.append(held_back)
        tell(self._editor, project, failures, report, asked=cause == "demand")
        document.verdict = review.verdict(report, failures, gaps)
        self._history(document).was_run |= document.verdict.has_run
        self._publisher.note_setup(document, project)
        self.on_published(document)
        if cause not in ("free", "rerun"):
            self._point_elsewhere(document, project)
        return report

    def _after_a_run(self, document: Document, cause: Cause) -> None:
        self._history(document).was_run = True
        if document.verdict and document.verdict.has_run and not any(map(_is_run, document.findings)):
            self._publisher.elsewhere.drop(lambda other: other.path == document.path and _is_run(other))
        if cause != "demand":
            self.on_save_was_run(document)

    def _point_elsewhere(self, document: Document, project: Project) -> None:
        """Few editors draw the eye to a diagnostic in a file that is not in view."""
        found, topic = self._publisher.elsewhere.made_by(document.origin), (document.origin, "elsewhere")
        if not found:
            self._editor.settle(topic)
        elif new := [finding for finding in found if self._editor.is_news(topic, finding.id)]:
            places = ", ".join(f.position.in_file(project.relative(f.path)) for f in new[:_NAMED] if f.path)
            more = f" and {len(new) - _NAMED} more" if len(new) > _NAMED else ""
            self._editor.warn(f"{places}{more}: {new[0].message}")


def _is_run(finding: Finding) -> bool:
    return finding.method == "run"
