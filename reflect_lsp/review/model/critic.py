"""The model critic: cached units cost nothing, and stale ones go out together."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import replace

from reflect_lsp.findings import Finding, Report, Usage
from reflect_lsp.jobs import Job
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.review.context import Context
from reflect_lsp.review.critic import by_language
from reflect_lsp.review.model.claims import CRITIC
from reflect_lsp.review.model.critiques import Critiques
from reflect_lsp.review.model.planning import plans
from reflect_lsp.review.model.request import Request
from reflect_lsp.review.runs import within_deadline


async def critique(context: Context, job: Job) -> AsyncGenerator[Report, None]:
    said: set[object] = set()
    async with aclosing(_reports(context, job)) as reports:
        async for report in reports:
            yield replace(report, findings=_not_yet_said(report.findings, said))


async def _reports(context: Context, job: Job) -> AsyncGenerator[Report, None]:
    """Requests go out, and answers come back, while later files are still planned."""
    pending: dict[asyncio.Task[Report], Request] = {}
    finished: asyncio.Queue[asyncio.Task[Report]] = asyncio.Queue()
    done = 0
    try:
        async for planned in plans(context, job, sends=job.budget is not None):
            yield planned.free
            requests = await _hinted(context, job, planned.requests) if job.budget else []
            if requests and context.model:
                await context.model.prepare()
            for request in requests:
                task = asyncio.create_task(_review(request, planned.critiques))
                task.add_done_callback(finished.put_nowait)
                pending[task] = request
            while not finished.empty():
                done += len(pending.pop(task := finished.get_nowait()).briefs)
                yield task.result()
        total = done + sum(len(request.briefs) for request in pending.values())
        job.on_progress(done, total)
        while pending:
            done += len(pending.pop(task := await finished.get()).briefs)
            job.on_progress(done, total)
            yield task.result()
    finally:
        for task in pending:
            task.cancel()
        await asyncio.gather(*pending, return_exceptions=True)


async def _hinted(context: Context, job: Job, requests: list[Request]) -> list[Request]:
    if not any(brief.state == "edited" for request in requests for brief in request.briefs):
        return requests
    hints = await _hints(context, job)
    return [replace(request, shared=replace(request.shared, hints=hints)) for request in requests]


def _not_yet_said(findings: Iterable[Finding], said: set[object]) -> tuple[Finding, ...]:
    """A claim about a neighbour is kept with each unit that has that neighbour."""
    new = []
    for finding in findings:
        if (key := (finding.path, finding.span, finding.rule, finding.message)) not in said:
            said.add(key)
            new.append(finding)
    return tuple(new)


async def _hints(context: Context, job: Job) -> list[Finding]:
    hints: list[Finding] = []
    try:
        async with within_deadline(job.budget):
            for name, part in by_language(job).items():
                if runner := context.toolchains[name].runner:
                    hints += await runner.new_crashes(await context.change(), part)
    except DeadlineError:
        # The requests will say so.
        return []
    return hints


async def _review(request: Request, critiques: Critiques) -> Report:
    # It loads pydantic.
    from reflect_lsp.review.model.conversation import Answers, ask

    await ask(request, critiques.lookups, answers := Answers())
    reviewed = [brief for brief in request.briefs if brief not in answers.errors]
    for brief in reviewed:
        critiques.keep(brief, answers.placed, answers.looked_up[brief], answers.dropped[brief])
    return Report(
        tuple(
            f
            for brief in request.briefs
            for f in critiques.findings(brief, answers.placed, answers.looked_up[brief])
        ),
        tuple(
            error.failure(b.own.snapshot.path, CRITIC, b.own.unit.symbol)
            for b, error in answers.errors.items()
        ),
        tuple(answers.notes),
        sum(answers.dropped.values(), Counter[str]()),
        Usage(units_reviewed=len(reviewed)),
    )
