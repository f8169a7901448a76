"""Runs the code as a critic, and to try a claim."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from reflect_lsp.critique.context import Context, Critic
from reflect_lsp.findings import SYNTAX_ERROR, Finding, Report
from reflect_lsp.jobs import Job
from reflect_lsp.languages import Proof
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.processes import ToolError
from reflect_lsp.text import Snapshot, UnreadableError

if TYPE_CHECKING:
    from reflect_lsp.execution.proof_files import ProofAttempt


@asynccontextmanager
async def within_deadline(budget: Budget | None) -> AsyncIterator[None]:
    """One command has one deadline, whatever it spends the time on. Raises DeadlineError."""
    timer = asyncio.timeout(budget.seconds_left() + 0.01 if budget else None)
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
    assert context.runner is not None
    try:
        async with aclosing(context.runner.critique(await context.change(), job)) as reports:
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
        for some in claims.values():
            if context.runner:
                async with within_deadline(job.budget):
                    found.update(await context.runner.disproved(await context.change(), some, job))
    return found


async def try_claim(context: Context, claim: Finding, job: Job) -> "ProofAttempt":
    """Runs its test, or else its witness. Raises DeadlineError."""
    from reflect_lsp.execution.proof_files import ProofAttempt, ProofOutcome

    if context.runner is None:
        return ProofAttempt(ProofOutcome.NOT_TRIED, claim)
    async with within_deadline(job.budget):
        attempt = await context.runner.prove(await context.change(), claim, job)
    if attempt.outcome == ProofOutcome.REPRODUCED and not claim.test:
        with suppress(ToolError, UnreadableError):
            proof = await context.language_of(claim.snapshot).proof(claim, context.head, context.root)
            if isinstance(proof, Proof) and not proof.patch.files:
                suite, _, name = proof.test.partition("::")
                return replace(attempt, finding=replace(attempt.finding, failing=((suite, name),)))
    return attempt


RUNS = Critic("run", "run", _critique, requires=lambda context: context.settings.run)
