"""The model critic: cached units cost nothing, and stale ones go out in batches."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field, replace

from reflect_lsp.findings import Failure, Finding, Report, Usage
from reflect_lsp.jobs import Job
from reflect_lsp.model.errors import ModelError, TooLongError
from reflect_lsp.review.context import Context
from reflect_lsp.review.critic import Critic
from reflect_lsp.review.model.briefs import Brief, Briefing, Excerpt
from reflect_lsp.review.model.claims import CRITIC, REMARKS, Remark, finding_of, place
from reflect_lsp.text.snapshot import Snapshot

MAX_UNIT_CHARACTERS = 100_000
_FEWEST_ROWS_TO_SPLIT = 16


@dataclass(frozen=True)
class Plan:
    """What a job would get from the cache, and what it would send."""

    free: list[Report]
    batches: list[tuple[Briefing, list[Excerpt]]]


@dataclass
class _Answers:
    remarks: dict[Brief, list[Remark]] = field(default_factory=lambda: defaultdict(list))
    errors: dict[Brief, ModelError] = field(default_factory=dict)
    unanchored: int = 0


class ModelCritic:
    def __init__(self, context: "Context") -> None:
        self._context = context

    async def critique(self, job: Job) -> AsyncGenerator[Report, None]:
        plan = await self.plan(job)
        batches = plan.batches if job.budget else []
        done, total = 0, sum(len(batch) for _, batch in batches)
        tasks = {
            asyncio.create_task(self._review(briefing, batch, job)): batch for briefing, batch in batches
        }
        finished: asyncio.Queue[asyncio.Task[Report]] = asyncio.Queue()
        for task in tasks:
            task.add_done_callback(finished.put_nowait)
        try:
            job.on_progress(done, total)
            for report in plan.free:
                yield report
            for _ in tasks:
                task = await finished.get()
                done += len(tasks[task])
                job.on_progress(done, total)
                yield task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def plan(self, job: Job) -> Plan:
        known: dict[Snapshot, list[Finding]] = defaultdict(list)
        for finding in job.known:
            known[finding.snapshot].append(finding)
        withheld = await self._context.withheld([target.snapshot for target in job.targets])
        free = [Report(notes=tuple(withheld.values()))]
        edited: list[tuple[Briefing, list[Excerpt]]] = []
        others: list[tuple[Briefing, list[Excerpt]]] = []
        for target in (target for target in job.targets if target.snapshot not in withheld):
            await asyncio.sleep(0)
            briefing = Briefing(self._context, job, target, known[target.snapshot])
            report, stale = self._recall(briefing)
            free.append(report if job.budget else replace(report, unasked=len(stale)))
            edited += ((briefing, b) for b in briefing.batches([s for s in stale if s.unit in target.edited]))
            if not job.edited_only:
                others += (
                    (briefing, b) for b in briefing.batches([s for s in stale if s.unit not in target.edited])
                )
        return Plan(free, edited + others)

    def _recall(self, briefing: Briefing) -> tuple[Report, list[Brief]]:
        cached: dict[Brief, list[Remark]] = {}
        stale, failures = [], []
        for brief in briefing.briefs:
            if len(brief.unit.text) > MAX_UNIT_CHARACTERS:
                message = f"a unit is over the model's limit of {MAX_UNIT_CHARACTERS:,} characters"
                failures.append(
                    Failure(briefing.snapshot.path, CRITIC, message, symbols=(brief.unit.symbol,))
                )
            elif (remarks := self._context.memo.recall(brief.key, REMARKS)) is None:
                stale.append(brief)
            else:
                cached[brief] = remarks
        return Report(
            self._findings(briefing, cached), tuple(failures), usage=Usage(units_cached=len(cached))
        ), stale

    async def _review(self, briefing: Briefing, batch: list[Excerpt], job: Job) -> Report:
        answers = _Answers()
        await self._ask(briefing, batch, job, answers)
        reviewed = [excerpt.brief for excerpt in batch if excerpt.brief not in answers.errors]
        for brief in reviewed:
            self._context.memo.keep(brief.key, REMARKS, answers.remarks[brief])
        path = briefing.snapshot.path
        return Report(
            self._findings(briefing, answers.remarks),
            tuple(error.failure(path, CRITIC, brief.unit.symbol) for brief, error in answers.errors.items()),
            hidden={"unanchored": answers.unanchored},
            usage=Usage(units_reviewed=len(reviewed)),
        )

    async def _ask(self, briefing: Briefing, batch: Sequence[Excerpt], job: Job, answers: _Answers) -> None:
        from reflect_lsp.review.model.roles import CRITIQUE, MOST_FINDINGS

        assert job.budget is not None and self._context.model is not None
        briefs = [excerpt.brief for excerpt in batch]
        try:
            claims = (await self._context.model.ask(CRITIQUE, briefing.prompt(batch), job.budget)).findings
            placed = [
                found for claim in claims if (found := place(claim, briefing, briefs, job.must_meet_goal))
            ]
            # A full list may have had no room for the last units, which must not be cached as clean.
            if len(claims) == MOST_FINDINGS and len(placed) > MOST_FINDINGS // 2 and len(batch) > 1:
                raise TooLongError
        except ModelError as error:
            halves = _halves(batch) if isinstance(error, TooLongError) else []
            if not halves:
                answers.errors.update(dict.fromkeys(briefs, error))
            await asyncio.gather(*(self._ask(briefing, half, job, answers) for half in halves))
            return
        answers.unanchored += len(claims) - len(placed)
        for brief, remark in placed:
            answers.remarks[brief].append(remark)

    def _findings(self, briefing: Briefing, remarks: dict[Brief, list[Remark]]) -> tuple[Finding, ...]:
        rulebook = self._context.rulebook
        return tuple(
            finding_of(r, brief, briefing, rulebook) for brief, some in remarks.items() for r in some
        )


def _halves(batch: Sequence[Excerpt]) -> list[Sequence[Excerpt]]:
    if len(batch) > 1:
        return [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    brief, rows = batch[0].brief, batch[0].rows
    if len(rows) < _FEWEST_ROWS_TO_SPLIT:
        return []
    middle = len(rows) // 2
    return [[Excerpt(brief, rows[:middle])], [Excerpt(brief, (rows[0], *rows[middle:]))]]


MODEL = Critic(
    "model",
    "opinion",
    lambda context, job: ModelCritic(context).critique(job),
    requires=lambda context: context.model is not None,
)
