"""The model is a critic too. Cached units cost nothing, and stale ones go out together."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from reflect_lsp.critique.context import Context, Reports
from reflect_lsp.critique.model.cache import CritiqueCache, UnitCritique
from reflect_lsp.critique.model.items import CRITIC, FileItems, ReviewItem
from reflect_lsp.critique.model.request import CritiqueRequest, batches
from reflect_lsp.critique.model.scope import ModelScope
from reflect_lsp.critique.tools import TOOLS
from reflect_lsp.findings import SYNTAX_ERROR, Estimate, Failure, Finding, Report, Reviewed, Usage
from reflect_lsp.jobs import Job, Target
from reflect_lsp.model.budget import estimate_tokens
from reflect_lsp.repo.work_tree import without_foreign

_LONGEST_UNIT = 100_000
_FOR_UNITS = 0.85
"""The rest of a request is kept for neighbours, messages and the list of files."""
_MOST_SUMMARIES = 3


class ModelReview:
    """It starts at once, and its reports wait to be read. Answers come back while later files are still planned."""

    def __init__(self, context: Context, job: Job) -> None:
        self.planned = asyncio.Event()
        """It is set once every first request is on its way."""
        self.spent_before = job.budget.usage if job.budget else Usage()
        self._reports: asyncio.Queue[Report | None] = asyncio.Queue()
        self._task = asyncio.create_task(self._run(context, job))

    async def reports(self) -> Reports:
        try:
            while (report := await self._reports.get()) is not None:
                yield report
            await self._task
        finally:
            await self.close()

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _run(self, context: Context, job: Job) -> None:
        sent: list[asyncio.Task[int]] = []
        done = total = 0
        try:
            planner = _Planner(await ModelScope.of(context, job), self._reports.put_nowait, bool(job.budget))
            async for batch in planner.batches():
                if context.model:
                    sent.append(asyncio.create_task(planner.send(await planner.request(batch))))
                    total += len(batch)
            self.planned.set()
            job.listeners.on_progress(done, total)
            for answered in asyncio.as_completed(sent):
                done += await answered
                job.listeners.on_progress(done, total)
            self._reports.put_nowait(Report(summary=planner.summary))
        finally:
            self.planned.set()
            self._reports.put_nowait(None)
            for task in sent:
                task.cancel()
            await asyncio.gather(*sent, return_exceptions=True)


async def plan(context: Context, job: Job) -> tuple[Report, list[CritiqueRequest]]:
    """Returns what a job would get from the cache, and what it would send."""
    reports: list[Report] = []
    planner = _Planner(await ModelScope.of(context, job), reports.append, sends=True)
    requests = [await planner.request(batch) async for batch in planner.batches()]
    return Report.merged(reports), requests


async def estimate(context: Context, job: Job) -> Report:
    """Counts what a job would send. The report has no findings, because nothing is reviewed."""
    budget, settings = job.budget, context.settings
    assert budget is not None
    free, requests = await plan(context, job)
    sent = sum(estimate_tokens(request.prompt().text()) for request in requests)
    replies = len(requests) * settings.reply_tokens
    notes = []
    if not settings.model:
        notes.append("No model is named, so a review would send nothing; this is what one would get")
    if sent > settings.max_tokens:
        cap = f"{settings.max_tokens:,} tokens ({settings.named('max_tokens')})"
        notes.append(f"That is over the budget of {cap}")
    if settings.max_cost is not None and budget.price(sent, 0) > settings.max_cost:
        notes.append(f"That is over the cost budget of {settings.max_cost:g} ({settings.named('max_cost')})")
    units = sum(len(request.items) for request in requests)
    costs = budget.price(sent, 0), budget.price(sent, replies)
    total = Estimate(len(requests), sent, replies, units, free.usage.units_cached, *costs)
    return Report((), free.failures, (*free.notes, *notes), files=len(job.targets), estimate=total)


class _Planner:
    """Without `sends` it only finds what is cached, and searches for nothing."""

    def __init__(self, scope: ModelScope, on_report: Callable[[Report], None], sends: bool) -> None:
        self._scope, self._job, self._on_report, self._sends = scope, scope.job, on_report, sends
        self._cache = CritiqueCache(scope)
        self._summaries: Counter[str] = Counter()
        self._said: set[object] = set()
        self._same_code: set[Path | None] = set()
        self._changed_files: dict[Path, str] = {}

    @property
    def summary(self) -> str | None:
        """A change that was read in parts has a summary of each. This joins those of the largest parts."""
        weightiest = sorted(self._summaries, key=lambda text: (-self._summaries[text], text))
        return " ".join(weightiest[:_MOST_SUMMARIES]) or None

    async def batches(self) -> AsyncGenerator[list[ReviewItem], None]:
        """Reports what is cached, and yields the rest: first for all that changed, then file by file."""
        scope, job, files, first = self._scope, self._job, list[FileItems](), list[ReviewItem]()
        withheld = await scope.context.withheld(job.snapshots)
        self._on_report(Report(notes=tuple(withheld.values())))
        for target in (target for target in job.targets if target.snapshot not in withheld):
            await asyncio.sleep(0)
            files.append(FileItems(scope, target))
            first += await self._parsable(own := files[-1].first())
            if job.only_new and not own:
                self._same_code.add(target.snapshot.path)
        for path in await scope.sendable(job.deleted):
            first += FileItems.of_deleted(scope, path)
        scope.item_keys.update(item.key for item in first)
        has_edits = any(target.edited for target in job.targets)
        for items in chain([first], (file.later() for file in files)):
            stale = await self._recall(items if items is first else await self._parsable(items))
            waiting = [item for item in stale if has_edits and not item.is_urgent]
            for group in ([item for item in stale if item not in waiting], waiting):
                for batch in batches(group, int(scope.room * _FOR_UNITS)):
                    yield batch
            await asyncio.sleep(0)

    async def request(self, batch: list[ReviewItem]) -> CritiqueRequest:
        if batch[0].state != "unchanged" and self._scope.settings.send_other_files:
            self._changed_files = self._changed_files or await self._describe_changed_files()
        return await CritiqueRequest.of(self._scope, batch, self._changed_files)

    async def send(self, request: CritiqueRequest) -> int:
        """Reports what the model says, and returns the number of units."""
        # It loads pydantic.
        from reflect_lsp.critique.model.claims import ItemResult, ask

        results, reports = {item: ItemResult() for item in request.items}, []
        await ask(request, results)
        for item, result in results.items():
            if error := result.error:
                reports.append(Report(failures=(error.failure(item.path, CRITIC, item.own.unit.symbol),)))
            else:
                await self._cache.keep(item, result.critique, result.inputs)
            report = await self._report(item, result.critique, Usage(units_reviewed=0 if error else 1))
            reports.append(replace(report, notes=result.notes))
        self._on_report(Report.merged(reports))
        return len(results)

    async def _report(self, item: ReviewItem, critique: UnitCritique, usage: Usage) -> Report:
        if critique.summary:
            self._summaries[critique.summary] += item.size
        read = [one for name in critique.read if (one := await self._scope.unit_named(name))]
        findings = []
        for claim in critique.claims:
            if one := await self._scope.unit_named(claim.elsewhere) if claim.elsewhere else item.own:
                finding = replace(claim.finding(one, self._scope.context), read=tuple(read))
                if one is item.own and item.state == "deleted":
                    finding = self._at_deletion(finding, item)
                # A claim about other code is kept with each unit that may be its cause.
                if (key := (finding.path, finding.span, finding.rule, finding.message)) not in self._said:
                    self._said.add(key)
                    findings.append(finding)
        reviewed = (Reviewed(item.path, ("model",)),) if item.path and usage != Usage() else ()
        return Report(tuple(findings), hidden=Counter(critique.dropped), usage=usage, reviewed=reviewed)

    def _at_deletion(self, finding: Finding, item: ReviewItem) -> Finding:
        """In a file that is gone, a finding stays on the old text, where nothing can be run or fixed."""
        if item.home is None:
            return replace(finding, ambiguous=True, witness=None)
        span = self._scope.change.site_of(item.own, item.home)
        return replace(finding, snapshot=item.home, span=span, node="", read=(item.own, *finding.read))

    async def _recall(self, items: Sequence[ReviewItem]) -> list[ReviewItem]:
        """Reports what is known without asking, and returns the units to ask about."""
        reports, stale = [], []
        for item in items:
            may_ask = self._sends and (item.is_urgent or not self._job.edited_only)
            if sum(len(line.text) for line in item.lines) > _LONGEST_UNIT:
                message = f"a unit is over the model's limit of {_LONGEST_UNIT:,} characters"
                failure = Failure(item.path, CRITIC, message, symbols=(item.own.unit.symbol,))
                reports.append(Report(failures=(failure,)))
            elif critique := await self._cache.recall(item, may_ask):
                reports.append(await self._report(item, critique, Usage(units_cached=1)))
            elif may_ask:
                stale.append(item)
            else:
                reports.append(Report(waiting=(item.own,)))
        self._on_report(Report.merged(reports))
        return stale

    async def _describe_changed_files(self) -> dict[Path, str]:
        """Says what became of each changed file that the model may know of."""
        change, sendable, found = self._scope.change, self._scope.sendable, {}
        assert change.base is not None
        for path in await sendable(
            sorted(filter(change.differs, without_foreign(change.moves, change.head.top)))
        ):
            old, state = change.moves[path], "edited" if change.head.exists(path) else "deleted"
            if old != path and await sendable([old]):
                state = f"renamed from {self._scope.name_of(old)}"
            elif old != path or not change.base.exists(old):
                state = "added"
            if reason := (change.base if state == "deleted" else change.head).why_skipped(path):
                state += f"; not shown, as {reason}"
            found[path] = f"{state}, with no change to its code" if path in self._same_code else state
        return found

    async def _parsable(self, items: Sequence[ReviewItem]) -> Sequence[ReviewItem]:
        """Leaves out the units that have a syntax error. Only here does a request wait for the tools.

        tree-sitter also rejects some valid code, so its error counts only once a tool has objected.
        """
        homes = dict.fromkeys(item.home for item in items if item.home)
        suspect = [file for file in homes if self._scope.has_index(file) and file.syntax.has_error()]
        if not suspect:
            return items
        judged = await TOOLS.report(self._scope.context, Job(tuple(map(Target, suspect))))
        errors = [finding for finding in judged.findings if finding.rule == SYNTAX_ERROR]
        broken = {item for item in items for e in errors if e.snapshot is item.home and _breaks(e, item)}
        return [item for item in items if item not in broken]


def _breaks(error: Finding, item: ReviewItem) -> bool:
    file, unit = item.own.snapshot, item.own.unit
    if item.state == "deleted" or file.unit_at(min(error.span.start, len(file.data.rstrip()))) == unit:
        return True
    return any(file.syntax.has_error(file.stripped(piece)) for piece in unit.pieces)
