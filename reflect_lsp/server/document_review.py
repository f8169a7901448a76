"""One review of one document: what it shows while it runs, and the verdict that it comes to."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from reflect_lsp.app.project import Project
from reflect_lsp.findings import SYNTAX_ERROR, Failure, Finding, Report
from reflect_lsp.jobs import Job
from reflect_lsp.report.sentences import counted
from reflect_lsp.review.context import Context
from reflect_lsp.review.driver import Review
from reflect_lsp.review.gate import Gate
from reflect_lsp.server.callers import broken_users
from reflect_lsp.server.diagnostics import is_left_to
from reflect_lsp.server.documents import Document
from reflect_lsp.server.edit_history import edited_units
from reflect_lsp.server.editor import Editor
from reflect_lsp.server.failures import MODEL, RUN, critic_of, sentence_of
from reflect_lsp.server.publishing import Publisher
from reflect_lsp.server.run_records import RunRecord, RunRecords
from reflect_lsp.server.verdicts import Verdict
from reflect_lsp.settings.languages import has_tools
from reflect_lsp.text.snapshot import Snapshot


@dataclass
class DocumentReview:
    """A critic that did not look again has not withdrawn what it said, so those findings stay."""

    editor: Editor
    publisher: Publisher
    records: RunRecords
    document: Document
    project: Project
    begun: Verdict
    """The text, and what was shown in it when the review began."""
    shown: tuple[Finding, ...] = ()
    """In any file."""
    _record: RunRecord | None = None
    _users: Report = field(default_factory=Report)
    _withheld: str = ""

    async def run(self, job: Job, is_final: bool = True) -> Report:
        snapshot, context = self.begun.snapshot, await self.project.context()
        if context.settings.run:
            self._record = await self.records.of(context, snapshot)
        if context.model:
            self._withheld = (await context.withheld([snapshot])).get(snapshot, "")
        earlier = await self._still_wanted(context, job)

        def show(report: Report, is_final: bool = False) -> None:
            self._show(Report.merged([report, self._users]), earlier, job, is_final)

        async def look_at_users() -> None:
            self._users = await broken_users(context, self.document.opened, snapshot)
            if self._users.findings:
                show(review.report)

        with self.editor.progress("Reviewing") as progress:
            progress.follow(job.budget, "running tests" if context.settings.run else "")
            followed = replace(job, on_progress=progress.count_units, on_step=progress.count_step)
            review = Review(context, followed, show)
            async with asyncio.TaskGroup() as group:
                group.create_task(look_at_users())
                report = await review.run()
        if job.edited_only:
            # Only a review that spends nothing counts the units that the model has not seen.
            report = replace(report, unasked=(await Review(context, Job(job.targets)).run()).unasked)
        if self._record and self._ran_everything(job, report):
            self._record.keep(finding.id for finding in report.findings if finding.method == "run")
        show(report, is_final)
        return Report.merged([report, self._users])

    def verdict(self, report: Report, failures: list[Failure], gaps: list[str]) -> Verdict:
        """`failures` are those of the report's that count, and `gaps` what the caller knows to be left."""
        snapshot, settings, last = self.begun.snapshot, self.project.settings, self.document.verdict
        reasons = {critic_of(failure): sentence_of(failure, self.project) for failure in reversed(failures)}
        owed = dict(self._owed(report))
        if last and last.is_of(snapshot) and last.settings == settings:
            reasons = {critic: why for critic, why in last.failures.items() if critic in owed} | reasons
        own = tuple(finding for finding in self.shown if finding.path == snapshot.path)
        has_run = settings.run and RUN not in owed
        ran = _ran(report) or (last.ran if last and has_run and last.is_of(snapshot) else "")
        gaps = [*gaps, *owed.values()]
        if unplaced := report.hidden.get("unanchored"):
            gaps.append(f"the model made {counted(unplaced, 'claim')} about code that is not there")
        if not self.project.has_model and not self.project.toolchains[snapshot.grammar.name].judges(snapshot):
            gaps += self.project.toolchains[snapshot.grammar.name].notes or filter(
                None, [why_unread(self.project, snapshot)]
            )
        if any(f.rule == SYNTAX_ERROR and is_left_to(settings.evidence_only, f) for f in own):
            gaps.append("it has a syntax error, past which little is checked")
        verdict = Verdict(snapshot, self.begun.surroundings, own, reasons, tuple(gaps), has_run, ran)
        return replace(verdict, settings=settings, has_leads=bool(report.hidden.get("leads")))

    def _owed(self, report: Report) -> Iterator[tuple[str, str]]:
        """The critics that have yet to pass this text, each with the words for that."""
        if self._withheld:
            yield MODEL, self._withheld
        elif report.unasked:
            yield MODEL, f"the model has yet to see {counted(report.unasked, 'unit')}"
        if self._record:
            # Not all that a run finds is cached.
            known = {f.id for f in self.shown} | {entry.id for entry in self.project.dismissed.entries}
            if self._record.found is None or not self._record.found <= known:
                yield RUN, "its tests have yet to run on this version of the code"

    async def _still_wanted(self, context: Context, job: Job) -> list[Finding]:
        """The earlier findings, without those that were since dismissed or switched off."""
        earlier = [*self.begun.findings, *self.publisher.elsewhere.made_by(self.document.origin)]
        if not earlier:
            return []
        gate = Gate(context, job, await context.change())
        is_on = {"analysis": True, "run": context.settings.run, "opinion": context.model is not None}
        return [f for f in earlier if is_on[f.method] and context.rulebook.configured(f) and gate.concerns(f)]

    def _ran_everything(self, job: Job, report: Report) -> bool:
        is_whole = not job.edited_only or job.targets[0].edited.issuperset(job.targets[0].units)
        has_failed = any(failure.critic in (RUN, "reader") for failure in report.failures)
        return is_whole and _could_run(job, report) and not has_failed

    def _show(self, report: Report, earlier: list[Finding], job: Job, is_final: bool) -> None:
        found = {finding.id: finding for finding in report.findings}
        for old in earlier:
            new = found.get(old.id)
            # A witness is run again only where code may run.
            lost_its_proof = new and old.grounding == "reproduced" != new.grounding and not job.budget
            if lost_its_proof or (new is None and self._stands(old, report, job, is_final)):
                found = {key: other for key, other in found.items() if not _is_part_of(other, old)}
                found[old.id] = old
        self.shown, path = tuple(found.values()), self.document.path
        own = [finding for finding in self.shown if finding.path == path]
        self.document.findings = self.document.still_standing(own, self.begun.snapshot)
        self.publisher.elsewhere.replace(self.document.origin, (f for f in self.shown if f.path != path))
        self.publisher.publish(self.document)

    def _stands(self, old: Finding, report: Report, job: Job, is_final: bool) -> bool:
        """Whether an earlier finding stays, although this review has not made it."""
        is_own = old.path == self.document.path
        if any(failure.critic == "reader" for failure in report.failures):
            return False
        if any(_was_left(old, failure, is_own) for failure in report.failures):
            return True
        if not is_final:
            return old.method != "analysis" or not is_own
        unit = old.snapshot.unit_at(old.span.start)
        if old.method == "opinion":
            last = self.document.verdict
            was_edited = (
                is_own and last is not None and unit in edited_units(last.snapshot, old.snapshot, False)
            )
            return bool(report.unasked) and not was_edited
        if old.method == "run" and self._record:
            if self._record.found is not None:
                return old.id in self._record.found
            return not (_could_run(job, report) and job.edited_only and unit in job.targets[0].edited)
        return False


def why_unread(project: Project, snapshot: Snapshot) -> str:
    """Empty where a tool, a query or a model is there to read the file."""
    name = snapshot.grammar.name
    has_query = any(rule.query and rule.is_for(name) for rule in project.rulebook.rules)
    if has_tools(name) or has_query or project.settings.model:
        return ""
    return "only a model reviews such a file, and none is in use"


def _was_left(finding: Finding, failure: Failure, is_own: bool) -> bool:
    if critic_of(failure) == MODEL:
        return finding.method == "opinion" and (finding.symbol in failure.symbols or not is_own)
    return finding.engine == failure.critic


def _is_part_of(finding: Finding, proven: Finding) -> bool:
    """The gate joins a tool's finding with the run that shows it."""
    is_there = finding.path == proven.path and finding.symbol == proven.symbol
    return (
        is_there
        and proven.method == "run"
        and finding.method == "analysis"
        and set(finding.evidence) < set(proven.evidence)
    )


def _could_run(job: Job, report: Report) -> bool:
    return job.budget is not None and not any(f.rule == SYNTAX_ERROR for f in report.findings)


def _ran(report: Report) -> str:
    return f"{counted(report.ran.tests, 'test')} ran, {report.ran.cached:,} cached" if report.ran else ""
