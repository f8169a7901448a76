"""The driver: it schedules the critics, has the model's claims checked, and applies the gate."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.critic import Critic
from reflect_lsp.critique.dismissing import remember
from reflect_lsp.critique.gate import Gate
from reflect_lsp.critique.identity import identified
from reflect_lsp.critique.ignore_comments import unsilenced
from reflect_lsp.critique.opinions import MODEL
from reflect_lsp.critique.registry import CRITICS
from reflect_lsp.critique.runs import disproved
from reflect_lsp.findings import Failure, Finding, Report, Usage
from reflect_lsp.jobs import Job, Target
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.snapshot import Snapshot

if TYPE_CHECKING:
    from reflect_lsp.critique.model.desk import Desk

OnUpdate = Callable[[Report], None]


async def analyse(context: Context, snapshots: Sequence[Snapshot], strict: bool = False) -> Report:
    """What the free critics say, before the gate.

    `strict` looks behind suppression comments, on copies of the snapshots with the same offsets.
    """
    job = Job(tuple(Target(unsilenced(s) if strict else s) for s in snapshots), strict=strict)
    critics = [critic for critic in CRITICS if critic.method == "analysis" and critic.requires(context)]
    return Report.merged(await asyncio.gather(*(critic.report(context, job) for critic in critics)))


class HeadStart:
    """The model's critique of a job, begun before the rest of its review. Its reports wait to be heard."""

    def __init__(self, context: Context, job: Job) -> None:
        self.planned = asyncio.Event()
        """Set once its requests are on their way."""
        self.spent_before = job.budget.usage if job.budget else Usage()
        self._reports: asyncio.Queue[Report | None] = asyncio.Queue()
        self._task = asyncio.create_task(self._work(context, replace(job, on_planned=self.planned.set)))

    async def reports(self) -> AsyncGenerator[Report, None]:
        while (report := await self._reports.get()) is not None:
            yield report
        await self._task

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _work(self, context: Context, job: Job) -> None:
        try:
            async with aclosing(MODEL.reports(context, job)) as reports:
                async for report in reports:
                    self._reports.put_nowait(report)
        finally:
            self.planned.set()
            self._reports.put_nowait(None)


class Review:
    """One job. `report` can be read at any time, so a cancelled review still has its partial results."""

    def __init__(self, context: Context, job: Job, on_update: OnUpdate | None = None) -> None:
        self._on_update = on_update
        self._reports: list[Report] = []
        self._early = Report()
        self._unsettled: list[Finding] = []
        """Claims that show as unverified while they are being proved."""
        self._desk: Desk | None = None
        targets = tuple(filter(self._is_readable, job.targets))
        self._job = replace(job, targets=targets)
        self._context = context.with_buffers(self._job.snapshots)
        self._gate: Gate | None = None
        self._spent_before = job.budget.usage if job.budget else Usage()

    @property
    def report(self) -> Report:
        totals = Report(usage=self._spent, files=len(self._job.targets) if self._gate else 0)
        merged = Report.merged([*self._reports, self._early, Report(tuple(self._unsettled)), totals])
        gated = self._gate.apply(merged) if self._gate else merged
        # The gate may be the first to open a store, so their problems are read last.
        return Report.merged([gated, self._context.problems()])

    @property
    def _spent(self) -> Usage:
        return self._job.budget.usage - self._spent_before if self._job.budget else Usage()

    async def run(self, started: HeadStart | None = None) -> Report:
        """The model is asked while the tools work. `started` has begun that for the same units."""
        context = self._context
        self._spent_before = started.spent_before if started else self._spent_before
        free_critics = self._job.analyse or partial(analyse, context)
        analysis = asyncio.ensure_future(free_critics(self._job.snapshots))
        started = started or (HeadStart(context, self._job) if MODEL.requires(context) else None)
        try:
            analysed, change = await asyncio.gather(analysis, context.change())
            self._job = replace(self._job, known=analysed.findings)
            self._gate = Gate(context, self._job, change)
            slow = [critic for critic in CRITICS if critic.method != "analysis" and critic.requires(context)]
            if not slow:
                self._reports.append(analysed)
                return self.report
            self._add(analysed)
            await self._hear_all(slow, started)
        finally:
            if started:
                await started.close()
        remember(context, (report := self.report).findings, change if self._job.only_new else None)
        return report

    async def _hear_all(self, critics: Sequence[Critic], started: HeadStart | None) -> None:
        assert self._gate is not None
        context = self._context
        # Kept in `_job`, this would be a cycle, and every file that was read would wait for the collector.
        job = replace(self._job, on_early=self._show_early)
        try:
            async with asyncio.TaskGroup() as group:
                for critic in critics:
                    reports = (
                        started.reports() if started and critic is MODEL else critic.reports(context, job)
                    )
                    group.create_task(self._hear(critic, reports, group))
            self._gate.drop(await disproved(context, self._job, self._gate.crash_claims()))
        finally:
            context.learning.add_usage(sum((report.usage for report in self._reports), self._spent))

    def _is_readable(self, target: Target) -> bool:
        try:
            target.snapshot.check_limits()
        except UnreadableError as error:
            self._reports.append(Report(failures=(Failure(target.snapshot.path, "reader", str(error)),)))
            return False
        return True

    def _add(self, report: Report) -> None:
        self._reports.append(report)
        if report.findings or len(self._reports) == 1:
            self._update()

    def _update(self) -> None:
        if self._on_update:
            self._on_update(self.report)

    def _show_early(self, findings: Sequence[Finding]) -> None:
        self._early = Report(tuple(findings))
        if findings:
            self._update()

    async def _hear(
        self, critic: Critic, reports: AsyncGenerator[Report, None], group: asyncio.TaskGroup
    ) -> None:
        async with aclosing(reports):
            async for report in reports:
                if critic.method != "opinion":
                    self._add(report)
                    continue
                self._reports.append(replace(report, findings=()))
                by_file: dict[Snapshot, list[Finding]] = defaultdict(list)
                for claim in report.findings:
                    by_file[claim.snapshot].append(claim)
                claims = [
                    c for file, some in by_file.items() for c in identified(some, self._context.name_of(file))
                ]
                if self._context.runner and self._job.budget and claims:
                    self._unsettled += claims
                    self._job.on_step("proving claims", 0, 0)
                    self._update()
                for claim in claims:
                    group.create_task(self._settle(claim))

    async def _settle(self, claim: Finding) -> None:
        """Nothing is spent on checking a claim that nobody will see."""
        from reflect_lsp.critique.model.desk import Desk
        from reflect_lsp.critique.model.judge import Judge, Judgement

        context, job, judgement = self._context, self._job, Judgement(claim)
        self._desk = self._desk or Desk(context, job, await context.change())
        # A run may yet show that the change causes a fault on a line that it left alone.
        if self._is_wanted(replace(claim, since="change") if claim.witness or claim.test else claim):
            judgement = await Judge(self._desk).settle(claim)
        finding, report = judgement.finding, Report(failures=judgement.failures)
        self._unsettled = [other for other in self._unsettled if other is not claim]
        if judgement.is_refuted or finding.grounding == "reproduced":
            context.learning.record(claim, "refuted" if judgement.is_refuted else "reproduced")
        if judgement.is_refuted:
            doubted = replace(finding, severity="minor")
            report = (
                replace(report, findings=(doubted,))
                if job.show_all
                else replace(report, hidden={"refuted": 1})
            )
        elif job.wanted(finding):
            report = replace(report, findings=(finding,))
        elif finding.since == "before":
            place = finding.position.in_file(context.name_of(finding.snapshot) or "")
            report = replace(
                report, notes=(f"Wrong alike before this change, at {place}: {finding.message}",)
            )
        else:
            report = replace(report, hidden={"old": 1})
        self._reports.append(report)
        self._update()

    def _is_wanted(self, claim: Finding) -> bool:
        assert self._gate is not None
        return bool(self._context.rulebook.configured(claim)) and self._gate.concerns(claim)
