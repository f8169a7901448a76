"""A `Batch` reviews many files. It decides in what order the projects go, and what they may spend."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from reflect_lsp.app.new_findings import NewFindings
from reflect_lsp.app.project import Project, Projects, untrusted
from reflect_lsp.app.request import Request
from reflect_lsp.app.selection import Selection
from reflect_lsp.critique.driver import Review, start_model
from reflect_lsp.findings import Estimate, Failure, Ran, Report
from reflect_lsp.jobs import Job, Listeners, Target
from reflect_lsp.languages import grouped
from reflect_lsp.model.budget import Budget
from reflect_lsp.processes import ToolError
from reflect_lsp.store.writing import finish_killed_writes

if TYPE_CHECKING:
    from reflect_lsp.critique.model.critic import ModelReview
    from reflect_lsp.model.conversation import Prompt

_NO_PROOF = "No proof is kept, because only a run reproduces a finding; add --run"


class Batch:
    """`report` can be read at any time, so an interrupted run still has its partial results."""

    def __init__(
        self,
        request: Request,
        listeners: Listeners | None = None,
        projects: Projects | None = None,
        after: "Batch | None" = None,
    ) -> None:
        """The spend and the clock of the batch that this one comes `after` go on."""
        self.request, self._listeners = request, listeners or Listeners()
        self.projects = projects or Projects(request)
        self.reviewed: list[Target] = []
        self._selection = Selection(self.projects)
        self._new: NewFindings | None = None
        self._reports = [Report(estimate=Estimate())] if request.dry_run else []
        self._unfinished: Callable[[], Report] = Report
        self._budget: Budget | None = after._budget if after else None
        self._started: dict[Project, ModelReview] = {}

    @property
    def report(self) -> Report:
        report = Report.merged([*self._selection.reports, *self._reports, self._unfinished()])
        # After an interrupt, the last review may be the one from before the writes.
        fixed = {(finding.snapshot, finding.id) for finding in report.fixed}
        left = (finding for finding in report.findings if (finding.snapshot, finding.id) not in fixed)
        report = replace(report, findings=tuple(left))
        return report if self.request.dry_run else self._selection.accounted(report)

    async def run(self) -> Report:
        """Reviews each project in turn, and returns the whole report. Raises UsageError."""
        async with self.projects:
            try:
                for project, targets in (await self._targets()).items():
                    # Each project keeps tools of its own running, so they take turns.
                    async with project:
                        self._reports.append(await self._review(project, targets))
                        self._unfinished = Report
            except ToolError as error:
                return self.stopped(str(error))
            finally:
                for started in self._started.values():
                    await started.close()
        return self.report

    def stopped(self, cause: str) -> Report:
        """Returns what a run has that did not reach its end, as an incomplete review."""
        self._reports.append(Report(failures=(Failure(None, "review", cause),)))
        return self.report

    async def _targets(self) -> dict[Project, list[Target]]:
        request = self.request
        self._reports.append(finish_killed_writes(request.places))
        self.reviewed = targets = await (self._affected() if request.is_change else self._selection.targets())
        # A project may have no file to review, and its settings be wrong all the same.
        self._reports += [project.problems for project in self.projects.opened.values()]
        may_run = [project.settings.run for project in self.projects.opened.values()]
        if any(may_run) and not request.dry_run:
            self._reports.append(Report(ran=Ran()))
        if request.keep_proof and not all(may_run):
            self._reports.append(Report(notes=(_NO_PROOF,)))
        # The project whose model is at work goes first, since the others' budgets follow on from its own.
        return {project: [] for project in self._started} | self._by_project(targets)

    async def _affected(self) -> list[Target]:
        """Returns the files that a change bears on. The model's first requests leave before the tools start."""
        self._reports.append(await self.projects.open_change(self.request.places))
        self._new = new = NewFindings(self.projects, self._selection)
        altered = new.altered(await self._selection.changed())
        if self.request.dry_run:
            return altered
        by_project = self._by_project(altered)
        if project := next((project for project in by_project if project.has_model), None):
            job = self._narrowed(self._job(project, by_project[project]), project)
            self._started[project] = start_model(await self.projects.context(project), job)
            await self._started[project].planned.wait()
        return await new.affected()

    def _by_project(self, targets: Sequence[Target]) -> dict[Project, list[Target]]:
        found = grouped(targets, lambda target: self.projects.owner_of(target.snapshot.path))
        for path in self._new.deleted if self._new else ():
            found.setdefault(self.projects.owner_of(path), [])
        return found

    def _narrowed(self, job: Job, project: Project) -> Job:
        return self._new.narrowed(job, project) if self._new else job

    def _scope_for(self, project: Project) -> Path:
        """A project that lies within the one that was asked for may look things up in all of that."""
        folders = (path for path in self.request.places if path.is_dir())
        around = (self.projects.root_of(folder) for folder in folders if project.root.is_relative_to(folder))
        return next((root for root in around if root.is_relative_to(project.history.top)), project.root)

    def _job(self, project: Project, targets: Sequence[Target]) -> Job:
        if project not in self._started and not self.request.free:
            tokens, on_tokens = self.request.tokens, self._listeners.on_tokens
            self._budget = Budget(project.settings, project.ledger, tokens, self._budget, on_tokens)
        return Job(
            tuple(targets),
            self._budget,
            self.request.goal,
            show_all=self.request.show_all,
            scope=self._scope_for(project),
            listeners=self._listeners,
        )

    async def _review(self, project: Project, targets: list[Target]) -> Report:
        request, job = self.request, self._job(project, targets)
        if request.dry_run:
            from reflect_lsp.critique.model.critic import estimate

            return await estimate(await self.projects.context(project), self._narrowed(job, project))
        report = await self._run_review(project, job)
        if not (request.keep_proof or request.suggest or request.fix):
            return report
        from reflect_lsp.app.applying import FollowUp

        follow_up = FollowUp(self.projects, project, job, self._reports)
        return await follow_up.run(report, partial(self._run_review, project))

    async def _run_review(self, project: Project, job: Job) -> Report:
        restored = self._new.restored if self._new else lambda report: report
        on_update = self._listeners.on_update if project.settings.run else None
        review = Review(await self.projects.context(project), self._narrowed(job, project), on_update)
        self._unfinished = lambda: restored(review.report)
        return restored(await review.run(self._started.pop(project, None)))


class BriefingBatch(Batch):
    """Gathers what a review would send, for a caller that is a model itself. Its report says what is left out."""

    def __init__(self, request: Request) -> None:
        super().__init__(replace(request, dry_run=True))
        self.prompts: list[Prompt] = []

    async def _review(self, project: Project, targets: list[Target]) -> Report:
        from reflect_lsp.critique.model.critic import plan

        if any(failure.kind == "usage" for failure in project.problems.failures):
            # The wrong setting may be an `exclude`.
            return project.problems
        job = Job(tuple(targets), goal=self.request.goal, scope=self._scope_for(project))
        context = await self.projects.context(project)
        # With no model named, no unit is left out because the user's model has judged it.
        context = replace(context, settings=untrusted(project.settings), model=None)
        free, requests = await plan(context, self._narrowed(job, project))
        self.prompts += [request.prompt() for request in requests]
        return Report((), free.failures, free.notes, files=len(targets))
