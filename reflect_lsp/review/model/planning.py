"""What a job gets from the cache, and what it has to send."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, replace

from reflect_lsp.findings import Failure, Report
from reflect_lsp.jobs import Job, Target
from reflect_lsp.repo.change import Change
from reflect_lsp.review.context import Context
from reflect_lsp.review.graph import CodeGraph
from reflect_lsp.review.model.batching import batches
from reflect_lsp.review.model.briefs import Brief, Briefing
from reflect_lsp.review.model.claims import CRITIC
from reflect_lsp.review.model.critiques import Critiques
from reflect_lsp.review.model.lookups import Lookups
from reflect_lsp.review.model.request import Request, Shared
from reflect_lsp.text.snapshot import FileUnit

MAX_UNIT_CHARACTERS = 100_000


@dataclass(frozen=True)
class Plan:
    free: Report
    requests: list[Request]
    critiques: Critiques


async def plan(context: Context, job: Job) -> tuple[Report, list[Request]]:
    """What the whole job would get from the cache, and what it would send."""
    parts = [part async for part in plans(context, job, sends=True)]
    requests = [request for part in parts for request in part.requests]
    return Report.merged(part.free for part in parts), requests


async def plans(context: Context, job: Job, sends: bool) -> AsyncGenerator[Plan, None]:
    """One for all that changed, which is read as a whole. Then one for the other units of each file.

    Finding the neighbours takes long in a large project, and the first requests need not wait for all of it.
    """
    change, graph = await context.change(), CodeGraph(context)
    withheld = await context.withheld(job.snapshots)
    briefing = Briefing(context, job, change, graph, sends)
    targets = [target for target in job.targets if target.snapshot not in withheld]
    # A diff falls back on its tests, and a goal on trivial units, only when there is nothing else to judge.
    first, later = (targets, []) if job.only_new or job.must_meet_goal else _by_urgency(targets, briefing)
    briefs = await _briefs(context, job, briefing, graph, first)
    is_a_change = any(brief.state != "unchanged" for brief in briefs)
    tests = await _changed_tests(context, change, graph, briefs) if is_a_change else []
    critiques = Critiques(Shared(context, job, change, tests), Lookups(context, job, change, graph), briefs)
    yield await _plan_of(briefs, critiques, tuple(withheld.values()))
    for target in later:
        await asyncio.sleep(0)
        yield await _plan_of(await briefing.of_units(target), critiques)


def _by_urgency(targets: Sequence[Target], briefing: Briefing) -> tuple[list[Target], list[Target]]:
    """The parts that were changed or just worked on, and the rest."""
    first, later = [], []
    for target in targets:
        changes = briefing.changes_in(target.snapshot)
        touched = target.edited.union(changes.units)
        if touched or changes.deleted:
            units = frozenset(target.units)
            first.append(replace(target, only=units & touched))
            later.append(replace(target, only=units - touched))
        else:
            later.append(target)
    return first, later


async def _plan_of(briefs: Sequence[Brief], critiques: Critiques, notes: tuple[str, ...] = ()) -> Plan:
    context, job = critiques.shared.context, critiques.shared.job
    reports, stale = [Report(notes=notes)], []
    for brief in briefs:
        if len(brief.own.unit.text) > MAX_UNIT_CHARACTERS:
            message = f"a unit is over the model's limit of {MAX_UNIT_CHARACTERS:,} characters"
            failure = Failure(brief.own.snapshot.path, CRITIC, message, symbols=(brief.own.unit.symbol,))
            reports.append(Report(failures=(failure,)))
        elif (cached := await critiques.recall(brief)) is None:
            stale.append(brief)
        else:
            reports.append(cached)
    urgent, others = ([brief for brief in stale if brief.is_urgent == wanted] for wanted in (True, False))
    if urgent and not job.edited_only and not any(target.edited for target in job.targets):
        urgent, others = stale, []
    groups = [urgent] if job.edited_only else [urgent, others]
    requests = [
        Request.of(critiques.shared, batch)
        for group in groups
        for batch in batches(group, context.settings.batch_tokens)
    ]
    free = Report.merged(reports)
    return Plan(replace(free, unasked=0 if job.budget else len(stale)), requests, critiques)


async def _briefs(
    context: Context, job: Job, briefing: Briefing, graph: CodeGraph, targets: Sequence[Target]
) -> list[Brief]:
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
