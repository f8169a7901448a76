"""The model critic: cached units cost nothing, and stale ones go out together."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.model.claims import CRITIC
from reflect_lsp.critique.model.desk import Desk
from reflect_lsp.critique.model.planning import Planner
from reflect_lsp.critique.model.request import CritiqueRequest
from reflect_lsp.findings import Finding, Report, Usage
from reflect_lsp.jobs import Job

if TYPE_CHECKING:
    from reflect_lsp.critique.model.lookups import Lookups


async def critique(context: Context, job: Job) -> AsyncGenerator[Report, None]:
    said: set[object] = set()
    desk = Desk(context, job, await context.change())
    planner = Planner(desk, sends=job.budget is not None)
    async with aclosing(_reports(desk, planner)) as reports:
        async for report in reports:
            yield replace(report, findings=_not_yet_said(report.findings, said))
    yield Report(summary=planner.summary)


async def _reports(desk: Desk, planner: Planner) -> AsyncGenerator[Report, None]:
    """Requests go out, and answers come back, while later files are still planned."""
    pending: dict[asyncio.Task[Report], CritiqueRequest] = {}
    finished: asyncio.Queue[asyncio.Task[Report]] = asyncio.Queue()
    lookups, done, job = None, 0, desk.job
    try:
        async for step in planner.steps():
            if isinstance(step, Report):
                yield step
                continue
            lookups = lookups or await _prepared(desk)
            task = asyncio.create_task(_review(step, lookups, planner))
            task.add_done_callback(finished.put_nowait)
            pending[task] = step
            while not finished.empty():
                done += len(pending.pop(task := finished.get_nowait()).briefs)
                yield task.result()
        job.on_planned()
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


async def _prepared(desk: Desk) -> "Lookups":
    from reflect_lsp.critique.model.lookups import Lookups

    assert desk.context.model is not None
    await desk.context.model.prepare()
    return Lookups(desk)


def _not_yet_said(findings: Iterable[Finding], said: set[object]) -> tuple[Finding, ...]:
    """A claim about other code is kept with each unit that may be its cause."""
    new = []
    for finding in findings:
        if (key := (finding.path, finding.span, finding.rule, finding.message)) not in said:
            said.add(key)
            new.append(finding)
    return tuple(new)


async def _review(request: CritiqueRequest, lookups: "Lookups", planner: Planner) -> Report:
    # It loads pydantic.
    from reflect_lsp.critique.model.asking import Answers, ask

    await ask(request, lookups, planner.readings, answers := Answers())
    reports = [Report(notes=tuple(answers.notes))]
    for brief in request.briefs:
        hearing = answers.heard[brief]
        said = planner.critiques.said_in(brief, hearing)
        if error := answers.errors.get(brief):
            reports.append(Report(failures=(error.failure(brief.path, CRITIC, brief.own.unit.symbol),)))
        else:
            planner.critiques.keep(brief, hearing, said)
        reports.append(await planner.report(brief, said, Usage(units_reviewed=0 if error else 1)))
    return Report.merged(reports)
