"""What a job gets from the cache, and what it has to send."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from pathlib import Path

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.model.batching import batches
from reflect_lsp.critique.model.briefs import Brief, Briefing
from reflect_lsp.critique.model.claims import CRITIC
from reflect_lsp.critique.model.critiques import Critiques, Said
from reflect_lsp.critique.model.desk import Desk
from reflect_lsp.critique.model.readings import Readings
from reflect_lsp.critique.model.request import CritiqueRequest
from reflect_lsp.critique.tools import TOOLS
from reflect_lsp.findings import SYNTAX_ERROR, Failure, Report, Reviewed, Usage
from reflect_lsp.jobs import Job, Target
from reflect_lsp.text.snapshot import Snapshot

MAX_UNIT_CHARACTERS = 100_000
_FOR_UNITS = 0.85
"""The share of a request that is not kept for neighbours, messages and the list of files."""
_MOST_SUMMARIES = 3


async def plan(context: Context, job: Job) -> tuple[Report, list[CritiqueRequest]]:
    """What the whole job would get from the cache, and what it would send."""
    steps = [step async for step in Planner(Desk(context, job, await context.change()), sends=True).steps()]
    reports = (step for step in steps if isinstance(step, Report))
    return Report.merged(reports), [step for step in steps if isinstance(step, CritiqueRequest)]


class Planner:
    """For one job. Without `sends` it only finds what is cached, and searches for nothing."""

    def __init__(self, desk: Desk, sends: bool) -> None:
        self._desk, self._job, self._sends = desk, desk.job, sends
        self._briefing = Briefing(desk.context, desk.job, desk.change)
        self._keys: set[str] = set()
        self._summaries: Counter[str] = Counter()
        self._changed_files: dict[Path, str] | None = None
        self._same_code: set[Path | None] = set()
        self.readings = Readings(desk, self._keys)
        self.critiques = Critiques(desk, self.readings)

    @property
    def summary(self) -> str | None:
        """A change that was read in parts has one for each, and those of the largest parts are given."""
        weightiest = sorted(self._summaries, key=lambda text: (-self._summaries[text], text))
        return " ".join(weightiest[:_MOST_SUMMARIES]) or None

    async def steps(self) -> AsyncGenerator[Report | CritiqueRequest, None]:
        """First all that changed, which is read as a whole. Then the other units, file by file."""
        context, job, briefing = self._desk.context, self._job, self._briefing
        withheld = await context.withheld(job.snapshots)
        yield Report(notes=tuple(withheld.values()))
        first, later = self._by_urgency([target for target in job.targets if target.snapshot not in withheld])
        briefs = []
        for target in first:
            await asyncio.sleep(0)
            briefs += (own := briefing.of_file(target))
            if job.only_new and not own:
                self._same_code.add(target.snapshot.path)
        for path in await self._desk.sources.sendable(job.deleted):
            briefs += briefing.of_deleted_file(path)
        self._keys.update(brief.key for brief in briefs)
        async for step in self._steps_for(briefs):
            yield step
        for target in later:
            await asyncio.sleep(0)
            async for step in self._steps_for(briefing.of_units(target)):
                yield step

    async def report(self, brief: Brief, said: Said, usage: Usage) -> Report:
        if said.summary:
            self._summaries[said.summary] += brief.size
        reviewed = (Reviewed(brief.path, ("model",)),) if brief.path and usage != Usage() else ()
        return replace(await self.critiques.report(brief, said), usage=usage, reviewed=reviewed)

    def _by_urgency(self, targets: Sequence[Target]) -> tuple[list[Target], list[Target]]:
        """The parts that were changed or just worked on, and the rest."""
        # A goal falls back on trivial units only when there is nothing else to judge.
        if self._job.only_new or self._job.must_meet_goal:
            return list(targets), []
        first, later = [], []
        for target in targets:
            changes = self._briefing.changes_in(target.snapshot)
            touched = target.edited.union(changes.units)
            if touched or changes.deleted:
                units = frozenset(target.units)
                first.append(replace(target, only=units & touched))
                later.append(replace(target, only=units - touched))
            else:
                later.append(target)
        return first, later

    async def _steps_for(self, briefs: Sequence[Brief]) -> AsyncGenerator[Report | CritiqueRequest, None]:
        job, reports, stale = self._job, list[Report](), list[Brief]()
        for brief in await self._parsing(briefs):
            may_ask = self._sends and (brief.is_urgent or not job.edited_only)
            if sum(len(line.text) for line in brief.lines) > MAX_UNIT_CHARACTERS:
                message = f"a unit is over the model's limit of {MAX_UNIT_CHARACTERS:,} characters"
                failure = Failure(brief.path, CRITIC, message, symbols=(brief.own.unit.symbol,))
                reports.append(Report(failures=(failure,)))
            elif said := await self.critiques.recall(brief, may_ask):
                reports.append(await self.report(brief, said, Usage(units_cached=1)))
            elif may_ask:
                stale.append(brief)
            else:
                reports.append(Report(unasked=1, waiting=(brief.own,)))
        yield Report.merged(reports)
        has_edits = any(target.edited for target in job.targets)
        urgent = [brief for brief in stale if brief.is_urgent or not has_edits]
        if self._changed_files is None and any(brief.state != "unchanged" for brief in stale):
            self._changed_files = {
                path: f"{words}, with no change to its code" if path in self._same_code else words
                for path, words in (await self._desk.changed_files()).items()
            }
        for group in (urgent, [brief for brief in stale if has_edits and not brief.is_urgent]):
            for batch in batches(group, int(self._desk.room * _FOR_UNITS)):
                yield await CritiqueRequest.of(self._desk, batch, self._changed_files or {})

    async def _parsing(self, briefs: Sequence[Brief]) -> list[Brief]:
        """Without what a syntax error has struck. Only there does a request wait for the tools.

        tree-sitter also rejects some valid code, so its doubt counts only once a tool has objected.
        """
        files = dict.fromkeys(brief.home for brief in briefs)
        doubted = [
            file for file in files if file and self._desk.graph.has_index(file) and file.syntax.has_error()
        ]
        if not doubted:
            return list(briefs)
        judged = await TOOLS.report(self._desk.context, Job(tuple(map(Target, doubted))))
        errors: dict[Snapshot | None, list[int]] = {}
        for finding in (finding for finding in judged.findings if finding.rule == SYNTAX_ERROR):
            errors.setdefault(finding.snapshot, []).append(finding.span.start)
        return [brief for brief in briefs if brief.home not in errors or _parses(brief, errors[brief.home])]


def _parses(brief: Brief, errors: Sequence[int]) -> bool:
    snapshot, unit = brief.own.snapshot, brief.own.unit
    if brief.state == "deleted" or any(snapshot.syntax.has_error(snapshot.stripped(p)) for p in unit.pieces):
        return False
    end = len(snapshot.data.rstrip())
    return not any(snapshot.unit_at(min(error, end)) == unit for error in errors)
