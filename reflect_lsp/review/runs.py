"""Running the code as a critic."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace

from reflect_lsp.findings import SYNTAX_ERROR, Finding, Report
from reflect_lsp.jobs import Job
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.review.context import Context
from reflect_lsp.review.critic import Critic, by_language
from reflect_lsp.text.snapshot import Snapshot


@asynccontextmanager
async def within_deadline(budget: Budget | None) -> AsyncIterator[None]:
    """One command has one deadline, whatever it spends the time on. Raises DeadlineError."""
    seconds = budget.seconds_left() if budget else None
    timer = asyncio.timeout(None if seconds is None or seconds == float("inf") else seconds + 0.01)
    try:
        async with timer:
            yield
    except TimeoutError:
        if budget and timer.expired():
            budget.seconds_left()
        raise


async def _critique(context: Context, job: Job) -> AsyncGenerator[Report, None]:
    broken = {finding.snapshot for finding in job.known if finding.rule == SYNTAX_ERROR}
    job = replace(job, targets=tuple(target for target in job.targets if target.snapshot not in broken))
    try:
        for name, part in by_language(job).items():
            if runner := context.toolchains[name].runner:
                async with aclosing(runner.critique(await context.change(), part)) as reports:
                    while True:
                        async with within_deadline(job.budget):
                            report = await anext(reports, None)
                        if report is None:
                            break
                        yield report
    except DeadlineError as error:
        yield Report(failures=tuple(error.failure(snapshot.path, "run") for snapshot in job.snapshots))


async def disproved(context: Context, job: Job, claims: Mapping[Snapshot, Sequence[Finding]]) -> set[Finding]:
    """A claim that there is no time to try stands."""
    found: set[Finding] = set()
    with suppress(DeadlineError):
        for snapshot, some in claims.items():
            if runner := context.runner_of(snapshot):
                async with within_deadline(job.budget):
                    found.update(await runner.disproved(await context.change(), some, job))
    return found


RUNS = Critic("run", "run", _critique, requires=lambda context: context.settings.run)
