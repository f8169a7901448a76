"""The driver: it schedules the critics, has the model's claims checked, and applies the gate."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

from reflect_lsp.findings import Failure, Finding, Report, Usage
from reflect_lsp.jobs import Job, Target
from reflect_lsp.review.context import Context
from reflect_lsp.review.critic import Critic
from reflect_lsp.review.dismissing import remember
from reflect_lsp.review.gate import Gate
from reflect_lsp.review.identity import identified
from reflect_lsp.review.ignore_comments import unsilenced
from reflect_lsp.review.opinions import MODEL
from reflect_lsp.review.registry import CRITICS
from reflect_lsp.review.runs import disproved, settle
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.snapshot import Snapshot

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
        targets = tuple(filter(self._is_readable, job.targets))
        self._job = replace(job, targets=targets)
        self._context = context.with_buffers(self._job.snapshots)
        self._gate: Gate | None = None
        self._spent_before = job.budget.usage if job.budget else Usage()

    @property
    def report(self) -> Report:
        totals = Report(usage=self._spent, files=len(self._job.targets) if self._gate else 0)
        merged = Report.merged([*self._reports, self._early, totals])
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
        analysis = asyncio.ensure_future(analyse(context, self._job.snapshots))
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
        remember(context, (report := self.report).findings)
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
        if self._on_update and (report.findings or len(self._reports) == 1):
            self._on_update(self.report)

    def _show_early(self, findings: Sequence[Finding]) -> None:
        self._early = Report(tuple(findings))
        if self._on_update and findings:
            self._on_update(self.report)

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
                for claims in by_file.values():
                    group.create_task(self._settle(claims))

    async def _settle(self, claims: Sequence[Finding]) -> None:
        """Nothing is spent on checking a claim that nobody will see."""
        context = self._context
        named = identified(claims, context.name_of(claims[0].snapshot))
        # A witness may yet show that the change causes a fault on a line that it left alone.
        tried = [
            claim
            for claim in named
            if self._is_wanted(replace(claim, since="change") if claim.witness or claim.test else claim)
        ]
        witnessed = await self._checked(lambda some: settle(context, some, self._job), tried)
        wanted = [claim for claim in witnessed if self._is_wanted(claim)]
        standing = await self._checked(self._by_second_opinion, wanted)
        unwanted = [
            *(claim for claim in named if claim not in tried),
            *(c for c in witnessed if c not in wanted),
        ]
        outcomes = {claim.id: claim for claim in (*standing, *unwanted)}
        for claim in tried:
            if claim.id not in outcomes:
                context.learning.record(claim, "refuted")
            elif outcomes[claim.id].grounding == "reproduced":
                context.learning.record(claim, "reproduced")
        old = [claim for claim in unwanted if claim.since == "before" and self._job.only_new]
        notes = (
            f"Wrong alike before this change, at {c.position.in_file(context.name_of(c.snapshot) or '')}: {c.message}"
            for c in old
        )
        hidden = Counter("old" for claim in unwanted if claim not in old and not self._job.wanted(claim))
        self._add(Report((*standing, *unwanted), notes=tuple(notes), hidden=hidden))

    async def _checked(
        self, check: Callable[[Sequence[Finding]], Awaitable[Report]], claims: Sequence[Finding]
    ) -> Sequence[Finding]:
        """The claims that still stand."""
        report = await check(claims) if claims else Report()
        self._reports.append(replace(report, findings=()))
        return report.findings

    async def _by_second_opinion(self, claims: Sequence[Finding]) -> Report:
        from reflect_lsp.review.model.desk import Desk
        from reflect_lsp.review.model.second_opinion import SecondOpinion

        judge = SecondOpinion(Desk(self._context, self._job, await self._context.change())).judge
        return Report.merged(await asyncio.gather(*map(judge, claims)))

    def _is_wanted(self, claim: Finding) -> bool:
        assert self._gate is not None
        return bool(self._context.rulebook.configured(claim)) and self._gate.concerns(claim)
