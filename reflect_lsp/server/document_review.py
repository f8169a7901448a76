"""One review of one document: what it shows while it runs, and the result that it comes to."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from reflect_lsp.app.callers import broken_users
from reflect_lsp.app.project import Project
from reflect_lsp.critique.driver import Review
from reflect_lsp.critique.standing import MODEL, RUN, critic_of, is_unjudged, silenced
from reflect_lsp.findings import SYNTAX_ERROR, UNANCHORED, Finding, Report
from reflect_lsp.jobs import Job, Target
from reflect_lsp.report.sentences import counted
from reflect_lsp.server.diagnostics import is_left_to
from reflect_lsp.server.documents import Document
from reflect_lsp.server.failures import sentence_of, tell
from reflect_lsp.server.results import Result
from reflect_lsp.server.session import Session
from reflect_lsp.settings.languages import has_tools
from reflect_lsp.text.snapshot import Snapshot


@dataclass
class DocumentReview:
    session: Session
    document: Document
    project: Project
    target: Target
    surroundings: int
    fixed: frozenset[str]
    """The ids that our edits had settled when the review began. One that it makes again was not fixed."""
    _users: Report = field(default_factory=Report)
    _withheld: str = ""

    async def run(self, job: Job, is_final: bool = True) -> Report:
        snapshot, results = self.target.snapshot, self.session.results
        context = await self.session.context(self.project, self.document)
        if context.model:
            self._withheld = (await context.withheld([snapshot])).get(snapshot, "")
        unwanted = await silenced(context.with_buffers([snapshot]), results.of(self.document.uri).findings)

        def show(report: Report, is_final: bool = False) -> None:
            report = Report.merged([report, self._users])
            self.document.fixed -= self.fixed.intersection(finding.id for finding in report.findings)
            results.record(
                self.document.uri,
                report.findings,
                lambda old: old.id not in unwanted and self._stands(old, report, job, is_final),
                ran=is_final and job.budget is not None,
            )

        async def look_at_users() -> None:
            known = results.elsewhere(self.document)
            self._users = await broken_users(context, self.document.opened, snapshot, known)
            if self._users.findings:
                show(review.report)

        with self.session.editor.progress("Reviewing") as progress:
            progress.follow(job.budget, "running tests" if context.settings.run else "")
            followed = replace(job, on_progress=progress.count_units, on_step=progress.count_step)
            review = Review(context, followed, show)
            async with asyncio.TaskGroup() as group:
                if not self.target.selection:
                    group.create_task(look_at_users())
                report = await review.run()
        show(report, is_final)
        return Report.merged([report, self._users])

    def conclude(self, report: Report, is_demanded: bool, may_ask: bool) -> None:
        """Says what failed, and stores what has passed this text."""
        session, project, snapshot = self.session, self.project, self.target.snapshot
        settings, last = project.settings, session.results.of(self.document.uri)
        # Running out of a save's budget is by design: the next save goes on.
        deferred = [
            failure
            for failure in report.failures
            if (failure.kind == "budget" and not is_demanded) or (critic_of(failure) == MODEL and not may_ask)
        ]
        failures = [failure for failure in report.failures if failure not in deferred]
        # Every template and settings file would get its own note that no test of it ran.
        is_quiet = not (is_demanded or has_tools(snapshot.grammar.name))
        tell(
            session.editor, project, failures, replace(report, notes=()) if is_quiet else report, is_demanded
        )
        owed, left = {}, len({symbol for failure in deferred for symbol in failure.symbols})
        if left and may_ask:
            owed[MODEL] = f"{counted(left, 'unit')} left for the next save ({settings.named('save_tokens')})"
        elif self._withheld or (left := left + report.unasked):
            owed[MODEL] = self._withheld or f"the model has yet to see {counted(left, 'unit')}"
        if report.is_run_due:
            owed[RUN] = "its tests have yet to run on this version of the code"
        reasons = {critic_of(failure): sentence_of(failure, project) for failure in reversed(failures)}
        if last.is_of(snapshot) and last.settings == settings:
            reasons = {critic: why for critic, why in last.failures.items() if critic in owed} | reasons
        gaps = (*(f.message for f in deferred if not f.symbols), *owed.values(), *self._blind_spots(report))
        has_run, ran = settings.run and RUN not in owed, ""
        if report.ran:
            ran = f"{counted(report.ran.tests, 'test')} ran, {report.ran.cached:,} cached"
        elif has_run and last.is_of(snapshot):
            ran = last.ran
        session.publisher.note_setup(self.document, project)
        result = Result(last.findings, snapshot, self.surroundings, reasons, gaps, has_run, ran)
        result = replace(result, settings=settings, has_leads="leads" in report.hidden)
        session.results.put(self.document.uri, result)

    def _blind_spots(self, report: Report) -> Iterator[str]:
        project, snapshot = self.project, self.target.snapshot
        toolchain = project.toolchains[snapshot.grammar.name]
        if held_back := self.session.workspace.held_back(self.document):
            yield held_back
        if unplaced := report.hidden.get(UNANCHORED):
            yield f"{counted(unplaced, 'claim')} of the model's fit no line of the code"
        if not (project.has_model or toolchain.judges(snapshot)):
            yield from toolchain.notes or filter(None, [why_unread(project, snapshot)])
        errors = (finding for finding in report.findings if finding.rule == SYNTAX_ERROR)
        if any(is_left_to(project.settings.evidence_only, error) for error in errors):
            yield "it has a syntax error, past which little is checked"

    def _stands(self, old: Finding, report: Report, job: Job, is_final: bool) -> bool:
        """Whether an earlier finding stays, although this review has not made it."""
        is_own, selection = old.path == self.document.path, self.target.selection
        here = next(iter(self.document.placed([old], self.target.snapshot)), None) if is_own else None
        if selection and not (here and selection.overlaps(here.span)):
            return True
        if not is_final and (old.method != "analysis" or not is_own):
            return True
        # Where a save runs only the tests of what was edited, the others are always due.
        if job.edited_only and here and here.snapshot.unit_at(here.span.start) in job.targets[0].edited:
            report = replace(report, is_run_due=False)
        return is_unjudged(old, report)


def why_unread(project: Project, snapshot: Snapshot) -> str:
    """Empty where a tool, a query or a model is there to read the file."""
    name = snapshot.grammar.name
    has_query = any(rule.query and rule.is_for(name) for rule in project.rulebook.rules)
    is_read = has_tools(name) or has_query or project.settings.model
    return "" if is_read else "only a model reviews such a file, and none is in use"
