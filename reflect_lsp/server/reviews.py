"""Decides when a document is reviewed and what that may spend, runs the review, and stores its result."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.dismissals import is_ignored
from reflect_lsp.critique.driver import Review, analyse
from reflect_lsp.critique.matching import MODEL, RUN, brought_in, critic_of, is_unjudged, placed, silenced
from reflect_lsp.findings import SYNTAX_ERROR, UNANCHORED, Failure, Finding, Report
from reflect_lsp.fix.verifier import direct_users
from reflect_lsp.jobs import Job, Listeners, Target
from reflect_lsp.report import counted
from reflect_lsp.server.actions import Actions
from reflect_lsp.server.branches import Branches
from reflect_lsp.server.documents import Document, Refresh
from reflect_lsp.server.editor import Progress, is_left_to
from reflect_lsp.server.session import SERVER, SETTLE_SECONDS, Result, Session, sentence_of
from reflect_lsp.server.workspace import OpenProject
from reflect_lsp.settings import has_tools
from reflect_lsp.text import Snapshot, Span, Unit, listed

Cause = Refresh | Literal["save", "auto-save", "demand"]
_MOST_NAMED = 3
MOST_USERS = 300


class Reviews:
    def __init__(self, session: Session, branches: Branches) -> None:
        self._session, self._branches = session, branches
        self._queue: dict[Document, Refresh] = {}

    def start(self, document: Document, cause: Cause) -> asyncio.Task[Report | None] | None:
        """Starts a review, which supersedes the document's running one."""
        if not document.is_reviewable:
            return None
        session, history, snapshot = self._session, document.history, document.snapshot
        if cause in ("save", "auto-save"):
            document.saved = snapshot
            # Saving the same text again would only throw away requests that are under way.
            if document.review and history.paid_text == snapshot.data:
                session.publish_status(document, again=True)
                return None
            now = time.monotonic()
            history.since_last_save, history.saved_at = now - history.saved_at, now
        history.paid_text, history.next = None if cause in ("free", "rerun") else snapshot.data, None
        history.was_demanded |= cause == "demand"
        own = (f for f in session.results.of(document.uri).findings if f.path == document.path)
        history.touched |= {finding.id: finding for finding in own if not document.placed([finding])}
        review = _DocumentReview(session, document, Target(snapshot, asked_about=history.asked_about), cause)
        task = document.review = session.tasks.start(document.uri, "review", self._review(review))
        task.add_done_callback(lambda _: self._ended(document, snapshot, task))
        # A client may wait for diagnostics after a save, so each review publishes at least once.
        document.sent_diagnostics.clear()
        session.publish_status(document, again=True)
        return task

    def refresh(self, document: Document, cause: Refresh = "free") -> asyncio.Task[Report | None] | None:
        """Starts a review, or queues it behind a running one, which may have requests under way."""
        if document.review:
            document.history.next = "rerun" if document.history.next == "rerun" else cause
            return None
        if not document.is_open:
            document.reload()
        return self.start(document, cause) if document in self._session.documents.watched() else None

    def refresh_later(self, documents: Iterable[Document], cause: Refresh = "free") -> None:
        """Reviews documents one after another, once other files have stopped changing."""
        self._queue |= {document: cause for document in documents if self._queue.get(document) != "rerun"}
        self._session.tasks.start(SERVER, "review of other files", self._review_queue())

    async def review_selection(self, document: Document, selection: Span) -> Report:
        """Runs beside the document's own review, and says nothing of the rest of the file."""
        session, history = self._session, document.history
        target = Target(document.snapshot, selection)
        history.was_demanded = True
        history.asked_about |= {unit.symbol for unit in target.units}
        review = _DocumentReview(session, document, target, "demand")
        async with session.workspace.project_of(document) as project:
            report = await review.run(project, Job((target,), project.budget()))
            session.tell_problems(project, report, is_demanded=True)
        self.refresh(document)
        return report

    def close(self, document: Document) -> None:
        """A review of the saved text goes on. What it finds in other files stays, and is kept current."""
        session, goes_on = self._session, document.history.paid_text == document.saved.data
        session.tasks.cancel(document.uri, spare=document.review if goes_on else None)
        session.documents.close(document)
        session.publish(document)
        session.publish_files([document.path])
        if document.path and document.is_edited:
            document.reload()
            self.refresh(document)
        elif not document.review:
            self._forget(document)

    async def _review_queue(self) -> None:
        await asyncio.sleep(SETTLE_SECONDS)
        while self._queue:
            document, cause = self._queue.popitem()
            # Typing that was neither saved nor reviewed is left alone.
            is_reviewed = document.review or self._session.results.of(document.uri).is_of(document.snapshot)
            if (is_reviewed or not document.is_edited) and (task := self.refresh(document, cause)):
                await asyncio.wait([task])

    def _ended(self, document: Document, text: Snapshot, task: asyncio.Task[Report | None]) -> None:
        session = self._session
        if document.review is not task or document not in session.documents.watched():
            return
        document.review, last = None, Result(session.results.of(document.uri).findings, text)
        if task.cancelled():
            session.results.put(document.uri, replace(last, gaps=("the review was cancelled",)))
        elif task.exception():
            fault = "a fault in reflect-lsp; see the log"
            session.results.put(document.uri, replace(last, failures={"reflect-lsp": fault}))
        if following := document.history.next:
            self.refresh(document, following)
        elif not document.is_open:
            self._forget(document)
        session.publish_status(document)

    def _forget(self, closed: Document) -> None:
        if not self._session.results.elsewhere(closed):
            self._session.documents.closed.pop(closed.uri, None)
            self._session.results.put(closed.uri, Result())

    async def _review(self, review: "_DocumentReview") -> Report | None:
        session, document, cause = self._session, review.document, review.cause
        history, snapshot = document.history, review.target.snapshot
        async with session.workspace.project_of(document) as project:
            settings = project.settings
            document.reviewed_in(project)
            session.publish_status(document)
            # Tests may yet find a fault in a file that nothing reads.
            unread = "" if settings.run else _why_unread(project, snapshot)
            on_demand = unread or await session.workspace.why_on_demand(document, project)
            if unread or (on_demand and not history.was_demanded):
                why = f"{'not reviewed' if unread else 'reviewed only on demand'}, because {on_demand}"
                session.results.put(document.uri, Result(text=snapshot, skipped=why))
                return None
            may_spend = session.workspace.folders and settings.on_save != "off" and not on_demand
            job = await self._job(review, project, cause if may_spend or cause == "demand" else "free")
            report = await review.run(project, job)
            review.conclude(project, report)
            if document.is_open and session.results.of(document.uri).findings:
                preparing = Actions(session, document).prepare_fixes()
                session.tasks.start(document.uri, "preparation of fixes", preparing)
            if cause not in ("free", "rerun"):
                self._learn_from_edits(document, project, report)
                self._point_elsewhere(document, project)
            if job.is_save and job.budget:
                tokens = max(job.budget.tokens_left, 0) if settings.on_save == "all" else 0
                self._branches.outdate(document.path, tokens)
                # The tests that a save outdated run for the other files too, or their findings would lapse.
                others = (d for d in session.documents.watched() if settings.run and d is not document)
                self.refresh_later(filter(self._needs_rerun, others), "rerun")
            elif cause == "demand":
                self._branches.outdate(document.path)
            history.was_run |= settings.run and not report.is_run_due
            return report

    async def _job(self, review: "_DocumentReview", project: OpenProject, cause: Cause) -> Job:
        document, target = review.document, review.target
        settings, history = project.settings, document.history
        if cause == "free" or not (settings.run or (project.has_model and cause != "rerun")):
            return Job((target,))
        if cause in ("demand", "rerun"):
            return Job((target,), project.budget(0 if cause == "rerun" else None))
        # Editors that save by themselves do not all say so, but they save often.
        if cause == "auto-save" or history.since_last_save < settings.save_pause:
            await review.run(project, Job((target,)), is_final=False)
            pause = settings.save_pause
            while (quiet := time.monotonic() - max(document.changed_at, history.saved_at)) < pause:
                left = pause - quiet
                await asyncio.sleep(left)
        edited_only = settings.on_save == "edited"
        target = replace(target, edited=_edited_units(document.opened, target.snapshot, edited_only))
        return Job((target,), project.budget(settings.save_tokens), edited_only=edited_only, is_save=True)

    def _needs_rerun(self, document: Document) -> bool:
        """Only a file that has been run needs a rerun. Opening one is no reason to run it."""
        result = self._session.results.of(document.uri)
        is_current = result.has_run and result.knows_other_files(document)
        has_proof = any(finding.grounding == "reproduced" for finding in result.findings)
        return not is_current and (has_proof or document.history.was_run)

    def _learn_from_edits(self, document: Document, project: OpenProject, report: Report) -> None:
        """A finding whose text was edited, and that a complete review no longer reports, was worth showing."""
        touched = document.history.touched
        if not touched or report.failures or any(f.rule == SYNTAX_ERROR for f in report.findings):
            return
        reported = {(finding.symbol, finding.rule) for finding in report.findings}
        symbols = {unit.symbol for unit in document.snapshot.units}
        for finding in touched.values():
            if finding.symbol in symbols and (finding.symbol, finding.rule) not in reported:
                now = placed(finding, document.snapshot)
                ignored = now and is_ignored(document.snapshot, now.span, {finding.rule})
                project.learning.record(finding, "dismissed" if ignored else "fixed")
        touched.clear()

    def _point_elsewhere(self, document: Document, project: OpenProject) -> None:
        """Few editors draw the eye to a diagnostic in a file that is not in view."""
        editor, topic = self._session.editor, (document.uri, "elsewhere")
        if not (found := self._session.results.elsewhere(document)):
            editor.said.pop(topic, None)
        elif new := [finding for finding in found if editor.is_news(topic, finding.id)]:
            places = [f.position.in_file(project.relative(f.path)) for f in new if f.path]
            editor.warn(f"{listed(places, _MOST_NAMED)}: {new[0].message}")


class _DocumentReview:
    """Reviews one text, and shows findings as they arrive."""

    def __init__(self, session: Session, document: Document, target: Target, cause: Cause) -> None:
        self.document, self.target, self.cause = document, target, cause
        self._session, self._outside_changes = session, document.outside_changes
        self._fixed = frozenset(document.fixed)
        """Our edits had fixed these ids when the review began. One that it reports again was not fixed."""
        self._broken_users = Report()
        self._withheld = ""

    async def run(self, project: OpenProject, job: Job, is_final: bool = True) -> Report:
        document, snapshot, results = self.document, self.target.snapshot, self._session.results
        began = len(results.settled)
        context = await self._session.context(project, document)
        if context.model:
            self._withheld = (await context.withheld([snapshot])).get(snapshot, "")
        earlier, elsewhere = results.of(document.uri).findings, results.elsewhere(document)
        unwanted: set[str] = set()

        def show(report: Report, is_final: bool = False) -> None:
            def stays(old: Finding) -> bool:
                return old.id not in unwanted and self._stays(old, whole, job, is_final)

            whole = Report.merged([report, self._broken_users])
            document.fixed -= self._fixed.intersection(finding.id for finding in whole.findings)
            results.record(document.uri, whole, stays, is_final and job.budget is not None, began)

        async def beside_the_tools() -> None:
            unwanted.update(await silenced(context.with_buffers([snapshot]), earlier))
            if earlier:
                # The gate will probably have findings to mask again, and the search for secrets is remembered.
                context.head.masker([snapshot])
            if not self.target.selection:
                self._broken_users = await broken_users(context, document.opened, snapshot, elsewhere)
            if self._broken_users.findings:
                show(review.report)

        step = "running tests" if job.budget and context.settings.run else ""
        with Progress(self._session.editor, "Reviewing", job.budget, step) as progress:
            followed = replace(job, listeners=Listeners(progress.count_units, on_step=progress.show))
            review = Review(context, followed, show)
            async with asyncio.TaskGroup() as group:
                beside = group.create_task(beside_the_tools())
                report = await review.run()
                if not beside.done():
                    show(report)
        show(report, is_final)
        return Report.merged([report, self._broken_users])

    def conclude(self, project: OpenProject, report: Report) -> None:
        """Says what failed, and stores which critics have passed this text."""
        session, snapshot, settings = self._session, self.target.snapshot, project.settings
        is_demanded, may_ask = self.cause == "demand", self.cause != "rerun"
        last = session.results.of(self.document.uri)
        # Running out of a save's budget is by design: the next save goes on.
        deferred = [
            failure
            for failure in report.failures
            if (failure.kind == "budget" and not is_demanded) or (critic_of(failure) == MODEL and not may_ask)
        ]
        failures = tuple(failure for failure in report.failures if failure not in deferred)
        # Every template and settings file would get its own note that no test of it ran.
        notes = report.notes if is_demanded or has_tools(snapshot.grammar.name) else ()
        session.tell_problems(project, replace(report, failures=failures, notes=notes), is_demanded)
        owed, left = {}, len({symbol for failure in deferred for symbol in failure.symbols})
        if left and may_ask:
            owed[MODEL] = f"{counted(left, 'unit')} left for the next save ({settings.named('save_tokens')})"
        elif self._withheld or (left := left + len(report.waiting)):
            owed[MODEL] = self._withheld or f"the model has yet to see {counted(left, 'unit')}"
        if report.is_run_due:
            owed[RUN] = "its tests have yet to run on this version of the code"
        reasons = {critic_of(failure): sentence_of(failure, project) for failure in reversed(failures)}
        if last.is_of(snapshot) and last.settings == settings:
            reasons = {critic: why for critic, why in last.failures.items() if critic in owed} | reasons
        gaps = [failure.message for failure in deferred if not failure.symbols]
        gaps += [*owed.values(), *_blind_spots(project, snapshot, report)]
        has_run = settings.run and RUN not in owed
        ran = last.ran if has_run and last.is_of(snapshot) else ""
        if report.ran:
            ran = f"{counted(report.ran.tests, 'test')} ran, {report.ran.cached:,} cached"
        self.document.reviewed_in(project)
        result = Result(last.findings, snapshot, self._outside_changes, reasons, tuple(gaps), has_run, ran)
        result = replace(result, settings=settings, has_leads="leads" in report.hidden)
        session.results.put(self.document.uri, result)

    def _stays(self, old: Finding, report: Report, job: Job, is_final: bool) -> bool:
        """Returns whether an earlier finding stays, although this review has not reported it."""
        is_own, selection = old.path == self.document.path, self.target.selection
        here = placed(old, self.target.snapshot) if is_own else None
        if selection and not (here and selection.overlaps(here.span)):
            return True
        if not is_final and (old.method != "analysis" or not is_own):
            return True
        # Where a save runs only the tests of what was edited, the others are always due.
        if job.edited_only and here and here.snapshot.unit_at(here.span.start) in job.targets[0].edited:
            report = replace(report, is_run_due=False)
        return is_unjudged(old, report)


def _why_unread(project: OpenProject, snapshot: Snapshot) -> str:
    """Says why nothing reads a file. It is empty where a tool, a query or a model is there to read the file."""
    name = snapshot.grammar.name
    has_query = any(rule.query and rule.is_for(name) for rule in project.rulebook.rules)
    is_read = has_tools(name) or has_query or project.settings.model
    return "" if is_read else "only a model reviews such a file, and none is in use"


def _blind_spots(project: OpenProject, snapshot: Snapshot, report: Report) -> Iterator[str]:
    toolchain = project.toolchains[snapshot.grammar.name]
    if project.is_limited_by_link:
        yield "it lies behind a link that leaves the workspace, so nothing is sent or run"
    if unplaced := report.hidden.get(UNANCHORED):
        yield f"{counted(unplaced, 'claim')} of the model's fit no line of the code"
    if not (project.has_model or toolchain.judges(snapshot)):
        yield from toolchain.notes or filter(None, [_why_unread(project, snapshot)])
    if any(f.rule == SYNTAX_ERROR and is_left_to(project.settings.evidence_only, f) for f in report.findings):
        yield "it has a syntax error, past which little is checked"


def _edited_units(opened: Snapshot, snapshot: Snapshot, with_callers: bool) -> frozenset[Unit]:
    """Returns the units that changed since the file was opened, and optionally the users of a changed signature."""
    if not (opened.is_readable and snapshot.is_readable):
        return frozenset()
    known = {unit.identity: unit for unit in opened.units}
    return frozenset(
        unit
        for unit in snapshot.units
        if unit.identity not in known
        or (with_callers and opened.syntax.uses(known[unit.identity]) != snapshot.syntax.uses(unit))
    )


async def broken_users(
    context: Context, opened: Snapshot, snapshot: Snapshot, known: Sequence[Finding]
) -> Report:
    """Returns the tools' findings that the file's users lack with its committed text, or else the `opened` one.

    One that is `known` from an earlier look stays while the tools make it, although its cause was committed since.
    """
    known = [finding for finding in known if finding.method == "analysis"]
    context = replace(context, model=None, settings=replace(context.settings, run=False))
    before = replace((await context.change()).before(snapshot.path) or opened, path=snapshot.path)
    is_edit = before.data != snapshot.data and before.is_readable and snapshot.is_readable
    pairs = [(before, snapshot)] if is_edit and not snapshot.syntax.has_error() else []
    paths = await direct_users(context, pairs)
    paths = [path for path in paths if not (context.head.excludes(path) or context.head.leaves(path))]
    wanted = dict.fromkeys([*paths[:MOST_USERS], *(finding.path for finding in known if finding.path)])
    users = [user for path in wanted if (user := context.head.find(path))]
    if not users:
        return Report()
    symbols, ids = frozenset(finding.symbol for finding in known), {finding.id for finding in known}
    job = Job(tuple(Target(user, asked_about=symbols) for user in users))
    now = await Review(context.with_buffers([snapshot]), job).run()
    flagged = list({finding.snapshot: None for finding in now.findings})
    then = await analyse(context.with_buffers([before]), flagged) if flagged else Report()
    ids |= {finding.id for finding in brought_in(now.findings, then.findings, {})}
    failures = [failure for failure in (*now.failures, *then.failures) if failure.kind != "usage"]
    if len(paths) > MOST_USERS:
        message = f"only {MOST_USERS} of the {len(paths):,} files that may use what changed were checked"
        failures.append(Failure(snapshot.path, "callers", message, "budget"))
    return Report(tuple(finding for finding in now.findings if finding.id in ids), tuple(failures))
