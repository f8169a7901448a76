"""The model critic: cached units cost nothing, and stale ones go out together."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Sequence
from dataclasses import dataclass, replace

from reflect_lsp.findings import Failure, Finding, Report, Usage
from reflect_lsp.jobs import Job, Target
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.repo.change import Change
from reflect_lsp.review.context import Context
from reflect_lsp.review.critic import by_language
from reflect_lsp.review.graph import CodeGraph
from reflect_lsp.review.model.batching import batches
from reflect_lsp.review.model.briefs import Brief, Briefing
from reflect_lsp.review.model.claims import CRITIC
from reflect_lsp.review.model.critiques import Critiques
from reflect_lsp.review.model.lookups import Lookups
from reflect_lsp.review.model.request import Request, Shared
from reflect_lsp.review.runs import within_deadline
from reflect_lsp.text.snapshot import FileUnit

MAX_UNIT_CHARACTERS = 100_000


@dataclass(frozen=True)
class Plan:
    """What a job would get from the cache, and what it would send."""

    free: Report
    requests: list[Request]
    critiques: Critiques


async def plan(context: Context, job: Job) -> Plan:
    change, graph = await context.change(), CodeGraph(context)
    withheld = await context.withheld(job.snapshots)
    briefs = await _briefs(
        context, job, change, graph, [t for t in job.targets if t.snapshot not in withheld]
    )
    is_a_change = any(brief.state != "unchanged" for brief in briefs)
    tests = await _changed_tests(context, change, graph, briefs) if is_a_change else []
    shared = Shared(context, job, change, tests)
    critiques = Critiques(shared, Lookups(context, job, change, graph), briefs)
    reports, stale = [Report(notes=tuple(withheld.values()))], []
    for brief in briefs:
        if len(brief.own.unit.text) > MAX_UNIT_CHARACTERS:
            message = f"a unit is over the model's limit of {MAX_UNIT_CHARACTERS:,} characters"
            failure = Failure(brief.own.snapshot.path, CRITIC, message, symbols=(brief.own.unit.symbol,))
            reports.append(Report(failures=(failure,)))
        elif (findings := await critiques.recall(brief)) is None:
            stale.append(brief)
        else:
            reports.append(Report(tuple(findings), usage=Usage(units_cached=1)))
    urgent, others = ([brief for brief in stale if brief.is_urgent == wanted] for wanted in (True, False))
    if not any(target.edited for target in job.targets) and not job.edited_only:
        urgent, others = stale, []
    groups = [urgent] if job.edited_only else [urgent, others]
    requests = [
        Request.of(shared, batch)
        for group in groups
        for batch in batches(group, context.settings.batch_tokens)
    ]
    free = Report.merged(reports)
    return Plan(replace(free, unasked=0 if job.budget else len(stale)), requests, critiques)


async def _briefs(
    context: Context, job: Job, change: Change, graph: CodeGraph, targets: Sequence[Target]
) -> list[Brief]:
    briefing = Briefing(context, job, change, graph)
    briefs = await briefing.of_deleted_files()
    # Where a change has code of its own, its tests say what that is meant to do, and are not judged themselves.
    are_context = job.only_new and context.settings.send_other_files
    tests = [target for target in targets if are_context and graph.is_test(target.snapshot)]
    for target in targets:
        if target not in tests:
            await asyncio.sleep(0)
            briefs += await briefing.of_file(target)
    return briefs or [brief for target in tests for brief in await briefing.of_file(target)]


async def _changed_tests(
    context: Context, change: Change, graph: CodeGraph, briefs: Sequence[Brief]
) -> list[tuple[FileUnit, FileUnit | None]]:
    if not context.settings.send_other_files:
        return []
    changed = (
        after
        for _, after in change.pairs()
        if after and after.path and after.path.is_relative_to(context.root)
    )
    files = [snapshot for snapshot in changed if graph.is_test(snapshot)]
    withheld, reviewed = await context.withheld(files), {brief.own for brief in briefs}
    return [
        (FileUnit(snapshot, unit), earlier)
        for snapshot in files
        if snapshot not in withheld
        for unit, earlier in change.of(snapshot).units.items()
        if not unit.trivial and FileUnit(snapshot, unit) not in reviewed
    ]


async def critique(context: Context, job: Job) -> AsyncGenerator[Report, None]:
    planned = await plan(context, job)
    requests = planned.requests if job.budget else []
    done, total = 0, sum(len(request.briefs) for request in requests)
    job.on_progress(done, total)
    said: set[object] = set()
    yield replace(planned.free, findings=_not_yet_said(planned.free.findings, said))
    if any(brief.state == "edited" for request in requests for brief in request.briefs):
        hints = await _hints(context, job)
        requests = [replace(request, shared=replace(request.shared, hints=hints)) for request in requests]
    tasks = {asyncio.create_task(_review(request, planned.critiques)): request for request in requests}
    finished: asyncio.Queue[asyncio.Task[Report]] = asyncio.Queue()
    for task in tasks:
        task.add_done_callback(finished.put_nowait)
    try:
        for _ in tasks:
            task = await finished.get()
            done += len(tasks[task].briefs)
            job.on_progress(done, total)
            yield replace(task.result(), findings=_not_yet_said(task.result().findings, said))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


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
        critiques.keep(brief, answers.placed, answers.looked_up[brief])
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
        {"unanchored": answers.unanchored, "refuted": answers.refuted},
        Usage(units_reviewed=len(reviewed)),
    )
