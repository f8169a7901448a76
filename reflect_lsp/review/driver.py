"""The driver: it schedules the critics, has the model's claims checked, and applies the gate."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, cast

from reflect_lsp.app.project import Project
from reflect_lsp.findings import SYNTAX_ERROR, Failure, Finding, Report, Usage
from reflect_lsp.review.critic import ClaimCheck, Critic, Job, Target
from reflect_lsp.review.dismissing import remember
from reflect_lsp.review.gate import Gate
from reflect_lsp.review.identity import identified
from reflect_lsp.review.ignore_comments import unsilenced
from reflect_lsp.review.queries import QueryCritic
from reflect_lsp.review.tools import ToolCritic
from reflect_lsp.text.decoding import UnreadableError, check_limits
from reflect_lsp.text.snapshot import Snapshot

OnUpdate = Callable[[Report], None]


async def collect(critic: Critic, job: Job) -> Report:
    return Report.merged([report async for report in critic.critique(job)])


async def run_tools(project: Project, snapshots: Sequence[Snapshot], strict: bool = False) -> Report:
    """What ruff, ty and the queries say, before the gate.

    `strict` looks behind suppression comments, on copies of the snapshots with the same offsets.
    """
    job = Job(tuple(Target(unsilenced(snapshot) if strict else snapshot) for snapshot in snapshots))
    return Report.merged(
        await asyncio.gather(collect(ToolCritic(project, strict), job), collect(QueryCritic(project), job))
    )


class Review:
    """One job. `report` can be read at any time, so a cancelled review still has its partial results."""

    def __init__(self, project: Project, job: Job, on_update: OnUpdate | None = None) -> None:
        self._project = project
        self._on_update = on_update
        self._reports: list[Report] = []
        self._job = replace(job, targets=tuple(filter(self._is_readable, job.targets)))
        self._gate: Gate | None = None
        self._spent_before = job.budget.usage if job.budget else Usage()

    @property
    def report(self) -> Report:
        merged = Report.merged(
            [*self._reports, Report(usage=self._spent, files=len(self._job.targets) if self._gate else 0)]
        )
        gated = self._gate.apply(merged) if self._gate else merged
        # The gate may be the first to open a store, so their problems are read last.
        return Report.merged([gated, self._project.problems])

    @property
    def _spent(self) -> Usage:
        return self._job.budget.usage - self._spent_before if self._job.budget else Usage()

    async def run(self) -> Report:
        project, snapshots = self._project, [target.snapshot for target in self._job.targets]
        tools, survey = await asyncio.gather(run_tools(project, snapshots), project.changes.survey(snapshots))
        self._job = replace(self._job, known=tools.findings)
        self._gate = Gate(project, self._job, survey)
        if not (project.execution or project.has_model):
            self._reports.append(tools)
            return self.report
        self._add(tools)
        try:
            async with asyncio.TaskGroup() as group:
                if project.execution:
                    group.create_task(self._run_code(project.execution))
                if project.has_model:
                    group.create_task(self._ask_model(group))
        finally:
            project.memory.add_usage(sum((report.usage for report in self._reports), self._spent))
        remember(project, (report := self.report).findings)
        return report

    def _is_readable(self, target: Target) -> bool:
        try:
            check_limits(target.snapshot.data)
        except UnreadableError as error:
            self._reports.append(Report(failures=(Failure(target.snapshot.path, "reader", str(error)),)))
            return False
        return True

    def _add(self, report: Report) -> None:
        self._reports.append(report)
        if self._on_update and (report.findings or len(self._reports) == 1):
            self._on_update(self.report)

    async def _run_code(self, critic: Critic) -> None:
        broken = {finding.snapshot for finding in self._job.known if finding.rule == SYNTAX_ERROR}
        job = replace(self._job, targets=tuple(t for t in self._job.targets if t.snapshot not in broken))
        seconds = self._project.settings.max_seconds
        try:
            async with asyncio.timeout(seconds), aclosing(cast(Any, critic.critique(job))) as reports:
                async for report in reports:
                    self._add(report)
        except TimeoutError:
            message = f"the time limit of {seconds:g} s ran out (`max-seconds`)"
            self._add(
                Report(
                    failures=tuple(Failure(t.snapshot.path, "run", message, "deadline") for t in job.targets)
                )
            )

    async def _ask_model(self, group: asyncio.TaskGroup) -> None:
        from reflect_lsp.review.model.critic import ModelCritic

        async with aclosing(cast(Any, ModelCritic(self._project).critique(self._job))) as reports:
            async for report in reports:
                self._reports.append(replace(report, findings=()))
                if report.findings:
                    group.create_task(self._settle(report.findings))

    async def _settle(self, claims: Sequence[Finding]) -> None:
        """Nothing is spent on checking a claim that nobody will see."""
        from reflect_lsp.review.model.second_opinion import SecondOpinion

        project = self._project
        named = identified(claims, project.name_of(claims[0].snapshot))
        wanted = [claim for claim in named if self._is_wanted(claim)]
        checks: list[ClaimCheck] = [project.execution] if project.execution else []
        checks += [SecondOpinion(project)] if project.settings.second_opinion else []
        standing: Sequence[Finding] = wanted
        for check in checks:
            if standing:
                report = await check.check(standing, self._job)
                self._reports.append(replace(report, findings=()))
                standing = report.findings
        survivors = {claim.id: claim for claim in standing}
        for claim in wanted:
            if claim.id not in survivors:
                project.learning.record(claim, "refuted")
            elif survivors[claim.id].grounding == "reproduced":
                project.learning.record(claim, "reproduced")
        self._add(Report((*standing, *(claim for claim in named if claim not in wanted))))

    def _is_wanted(self, claim: Finding) -> bool:
        assert self._gate is not None
        return bool(self._project.rulebook.configured(claim)) and self._gate.concerns(claim)
