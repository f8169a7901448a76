"""The driver lists and schedules the critics, has the model's claims checked, and applies the gate."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from reflect_lsp.critique.context import Context, Critic, Reports
from reflect_lsp.critique.dismissals import identified, remember, unsilenced
from reflect_lsp.critique.gate import Gate
from reflect_lsp.critique.tools import QUERIES, RUNS, TOOLS, within_deadline
from reflect_lsp.findings import Failure, Finding, Report, Usage
from reflect_lsp.jobs import Job, Target
from reflect_lsp.languages import grouped
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.processes import together
from reflect_lsp.text import Snapshot, UnreadableError

if TYPE_CHECKING:
    from reflect_lsp.critique.model.critic import ModelReview
    from reflect_lsp.critique.model.scope import ModelScope


def start_model(context: Context, job: Job) -> "ModelReview":
    """The model's machinery is imported only where a model is set."""
    from reflect_lsp.critique.model.critic import ModelReview

    return ModelReview(context, job)


MODEL = Critic(
    "model", "opinion", lambda *work: start_model(*work).reports(), lambda context: bool(context.model)
)
CRITICS: list[Critic] = [TOOLS, QUERIES, RUNS, MODEL]


async def analyse(context: Context, snapshots: Sequence[Snapshot], strict: bool = False) -> Report:
    """Returns what the free critics say, before the gate.

    `strict` looks behind suppression comments, on copies of the snapshots with the same offsets.
    """
    job = Job(tuple(Target(unsilenced(s) if strict else s) for s in snapshots), strict=strict)
    critics = [critic for critic in CRITICS if critic.method == "analysis" and critic.requires(context)]
    return Report.merged(await together(*(critic.report(context, job) for critic in critics)))


class Review:
    """Runs one job. `report` can be read at any time, so a cancelled review still has its partial results."""

    def __init__(self, context: Context, job: Job, on_update: Callable[[Report], None] | None = None) -> None:
        self._on_update = on_update
        self._reports: list[Report] = []
        self._early: Sequence[Finding] = ()
        self._unsettled: list[Finding] = []
        """These claims show as unverified while they are being proved."""
        self._job = replace(job, targets=tuple(filter(self._is_readable, job.targets)))
        self._context = context.with_buffers(self._job.snapshots)
        self._gate: Gate | None = None
        self._scope: ModelScope | None = None
        self._spent_before = job.budget.usage if job.budget else Usage()

    @property
    def report(self) -> Report:
        files = len(self._job.targets) if self._gate else 0
        own = Report((*self._early, *self._unsettled), usage=self._spent, files=files)
        merged = Report.merged([*self._reports, own])
        # The gate may be the first to open a store, so their problems are read last.
        return Report.merged([self._gate.apply(merged) if self._gate else merged, self._context.problems()])

    @property
    def _spent(self) -> Usage:
        return self._job.budget.usage - self._spent_before if self._job.budget else Usage()

    async def run(self, model: "ModelReview | None" = None) -> Report:
        """The model is asked while the tools work, unless the caller has begun that for the same units."""
        context, free_critics = self._context, self._job.analyse or partial(analyse, self._context)
        slow = [critic for critic in CRITICS if critic.method != "analysis" and critic.requires(context)]
        analysis = asyncio.ensure_future(free_critics(self._job.snapshots))
        if model := model or (start_model(context, self._job) if MODEL in slow else None):
            self._spent_before = model.spent_before
        try:
            analysed, change = await together(analysis, context.change())
            self._job = replace(self._job, known=analysed.findings)
            self._gate = Gate(context, self._job, change)
            self._reports.append(analysed)
            if not slow:
                return self.report
            self._update()
            await self._run_slow(slow, model, self._gate)
        finally:
            if model:
                await model.close()
        remember(context, (report := self.report).findings, change if self._job.only_new else None)
        return report

    async def _run_slow(self, critics: Sequence[Critic], model: "ModelReview | None", gate: Gate) -> None:
        # Kept in `_job`, this would be a cycle, and every file that was read would wait for the collector.
        context, job = self._context, replace(self._job, on_early=self._show_early)
        try:
            async with asyncio.TaskGroup() as group:
                for critic in critics:
                    reports = model.reports() if model and critic is MODEL else critic.critique(context, job)
                    group.create_task(self._collect(critic, reports, group))
            # A claim that there is no time to try stands.
            with suppress(DeadlineError):
                if runner := context.runner:
                    async with within_deadline(job.budget):
                        for some in gate.crash_claims().values():
                            gate.drop(await runner.disproved(await context.change(), some, self._job))
        finally:
            context.learning.memory.add_usage(sum((report.usage for report in self._reports), self._spent))

    def _is_readable(self, target: Target) -> bool:
        try:
            target.snapshot.check_limits()
        except UnreadableError as error:
            self._reports.append(Report(failures=(Failure(target.snapshot.path, "reader", str(error)),)))
            return False
        return True

    def _update(self) -> None:
        if self._on_update:
            self._on_update(self.report)

    def _show_early(self, findings: Sequence[Finding]) -> None:
        self._early = tuple(findings)
        if findings:
            self._update()

    async def _collect(self, critic: Critic, reports: Reports, group: asyncio.TaskGroup) -> None:
        async with aclosing(reports):
            async for report in reports:
                claims = report.findings if critic.method == "opinion" else ()
                self._reports.append(replace(report, findings=()) if claims else report)
                is_proving = bool(claims and self._context.runner and self._job.budget)
                for file, some in grouped(claims, lambda claim: claim.snapshot).items():
                    for claim in identified(some, self._context.name_of(file)):
                        self._unsettled += [claim] if is_proving else []
                        group.create_task(self._settle(claim))
                if is_proving:
                    self._job.listeners.on_step("proving claims", 0, 0)
                if is_proving or self._reports[-1].findings:
                    self._update()

    async def _settle(self, claim: Finding) -> None:
        """Nothing is spent on checking a claim that nobody will see."""
        from reflect_lsp.critique.model.judge import Judge, Judgement
        from reflect_lsp.critique.model.scope import ModelScope

        assert self._gate is not None
        self._scope = self._scope or await ModelScope.of(self._context, self._job)
        # A run may yet show that the change causes a fault on a line that it left alone.
        at_best = replace(claim, since="change") if claim.witness or claim.test else claim
        may_show = self._gate.may_show(at_best)
        judgement = await Judge(self._scope, claim).settle() if may_show else Judgement(claim)
        self._unsettled = [other for other in self._unsettled if other is not claim]
        if judgement.is_refuted or judgement.finding.grounding == "reproduced":
            self._context.learning.record(claim, "refuted" if judgement.is_refuted else "reproduced")
        outcome = self._outcome(judgement.finding, judgement.is_refuted)
        self._reports.append(replace(outcome, failures=judgement.failures))
        self._update()

    def _outcome(self, claim: Finding, is_refuted: bool) -> Report:
        if is_refuted:
            doubted = replace(claim, severity="minor")
            return Report((doubted,)) if self._job.show_all else Report(hidden={"refuted": 1})
        if self._job.wanted(claim):
            return Report((claim,))
        if claim.since == "before":
            place = claim.position.in_file(self._context.name_of(claim.snapshot) or "")
            return Report(notes=(f"Wrong alike before this change, at {place}: {claim.message}",))
        return Report(hidden={"old": 1})
