"""One run over many files: which are read, in what order the projects go, and what they may spend."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from reflect_lsp.app.interrupting import unless
from reflect_lsp.app.project import Project
from reflect_lsp.app.reading import selected
from reflect_lsp.app.request import Request, UsageError
from reflect_lsp.app.tree import Tree
from reflect_lsp.findings import Failure, Finding, Report
from reflect_lsp.model.budget import Budget
from reflect_lsp.processes import ToolError
from reflect_lsp.review.critic import Job, Target
from reflect_lsp.review.driver import Review
from reflect_lsp.settings.places import absolute
from reflect_lsp.text.decoding import UnreadableError

if TYPE_CHECKING:
    from reflect_lsp.app.change.scope import Scope
    from reflect_lsp.app.estimating import Estimate


class Batch:
    """`report` can be read at any time, so an interrupted run still has its partial results."""

    def __init__(
        self, request: Request, on_progress: Callable[[int, int], None] = lambda done, total: None
    ) -> None:
        self.request = request
        self._on_progress = on_progress
        self._tree = Tree(request)
        self._scope: Scope | None = None
        self._reports: list[Report] = []
        self._estimates: list[Estimate] = []
        self._unfinished: Callable[[], Report] = Report
        self._budget: Budget | None = None

    @property
    def report(self) -> Report:
        report = Report.merged([*self._tree.reports, *self._reports, self._unfinished()])
        if not self.request.dry_run:
            return report
        from reflect_lsp.app.estimating import DryRun

        return DryRun.of(report, self._estimates)

    def project_of(self, folder: Path) -> Project:
        return self._tree.project_of(folder)

    async def run(self) -> Report:
        """Raises UsageError."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._tree.close)
            try:
                for project, targets in (await self._targets(stack)).items():
                    # Each project keeps a ty of its own, so they take turns.
                    async with project:
                        self._reports.append(await self._review(project, targets))
                        self._unfinished = Report
            except ToolError as error:
                self._reports.append(Report(failures=(Failure(None, "review", str(error)),)))
        return self.report

    async def run_unless(self, interrupt: asyncio.Event) -> Report:
        """Setting the event ends the run with what it has, as an incomplete one."""
        if await unless(interrupt, self.run()) is None:
            self._reports.append(Report(failures=(Failure(None, "review", "cancelled"),)))
        return self.report

    async def _targets(self, stack: AsyncExitStack) -> dict[Project, list[Target]]:
        request = self.request
        paths = list(dict.fromkeys(map(absolute, request.paths)))
        if (request.lines or request.text is not None) and (len(paths) != 1 or paths[0].is_dir()):
            raise UsageError("lines can be selected, and text given, for exactly one file")
        if request.is_change:
            from reflect_lsp.app.change import ChangedTree, Scope

            self._tree = await stack.enter_async_context(ChangedTree.opened(request, paths))
            self._scope = Scope(self._tree)
        tree, targets = self._tree, []
        for path in filter(tree.in_shard, await tree.files(paths)):
            try:
                snapshot = tree.read(path)
                targets.append(Target(snapshot, selected(snapshot, request.lines)))
            except UnreadableError as error:
                tree.fail(path, str(error))
        # A project may have no file to review, and its settings be wrong all the same.
        self._reports += [project.problems for project in tree.projects.values()]
        found: dict[Project, list[Target]] = defaultdict(list)
        for target in await self._scope.affected(targets) if self._scope else targets:
            assert target.snapshot.path is not None
            found[tree.project_of(target.snapshot.path.parent)].append(target)
        return found

    async def _review(self, project: Project, targets: list[Target]) -> Report:
        request = self.request
        self._budget = Budget(project.settings, project.ledger, after=self._budget)
        job = Job(
            tuple(targets),
            self._budget,
            request.goal,
            show_all=request.show_all,
            on_progress=self._on_progress,
        )
        if request.dry_run:
            from reflect_lsp.app.estimating import estimate

            report, found = await estimate(project, self._scope.narrowed(job) if self._scope else job)
            self._estimates.append(found)
            return report
        report = await self._look(project, job)
        if not (request.suggest or request.fix):
            return report
        from reflect_lsp.app.applying import apply_fixes
        from reflect_lsp.fix.fixer import Fixer

        fixer = Fixer(project)
        report = await fixer.suggest(report, self._budget)
        if not request.fix:
            return report
        return await apply_fixes(project, fixer, job, report, partial(self._look, project), self._written)

    async def _look(self, project: Project, job: Job) -> Report:
        scope = self._scope
        review = Review(project, scope.narrowed(job) if scope else job)
        self._unfinished = lambda: scope.restored(review.report) if scope else review.report
        report = await review.run()
        return scope.restored(report) if scope else report

    def _written(self, fixed: Sequence[Finding]) -> None:
        self._reports.append(Report(fixed=tuple(fixed)))
