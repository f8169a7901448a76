"""Writes verified fixes to their files."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import replace

from reflect_lsp.critique.context import Context
from reflect_lsp.findings import Finding, Report
from reflect_lsp.fix.combine import FixStack, fixed_together
from reflect_lsp.fix.objections import why_only_suggested
from reflect_lsp.fix.verifier import UncheckedError
from reflect_lsp.jobs import Job, Target
from reflect_lsp.store.writing import WriteError, write_sources
from reflect_lsp.text import Patch, Snapshot
from reflect_lsp.text.edits import minimal_edits, stretch


class FixWriter:
    """Serves one run of `--fix`. `reports` gathers what was not written, and why."""

    def __init__(
        self,
        context: Context,
        job: Job,
        interrupt: asyncio.Event,
        on_written: Callable[[Patch, Report], None],
    ) -> None:
        assert job.budget is not None
        self.reports: list[Report] = []
        self.written: dict[Hashable, Snapshot] = {}
        self._context, self._budget, self._stack = context, job.budget, FixStack(context, job.budget)
        self._interrupt, self._on_written = interrupt, on_written

    async def write_all(self, report: Report, suggest: Callable[[Report], Awaitable[Report]]) -> Report:
        """Writes each fix whose finding a tool or a run confirms. Returns the report with the fixes that it found."""
        together = await fixed_together(self._context, report.findings)
        fixed = tuple(finding for some in together.values() for finding in some)
        done = {(finding.path, finding.id) for finding in fixed}
        left = tuple(finding for finding in report.findings if (finding.path, finding.id) not in done)
        report = await suggest(replace(report, findings=left))
        spent_before = self._budget.usage
        for file, some in together.items():
            await self._write(Patch((file,)), some)
        for finding in report.findings:
            if not finding.fix or finding.grounding == "unverified":
                continue
            if reason := why_only_suggested(finding, finding.fix):
                place = finding.position.in_file(self._context.name_of(finding.snapshot) or "")
                self.reports.append(Report(notes=(f"{place}: the fix is only suggested, because {reason}",)))
                continue
            try:
                if moved := await self._stack.on_top(finding):
                    await self._write(moved[1].patch, [finding])
            except UncheckedError as error:
                self.reports.append(Report(failures=(error.failure,)))
        return Report.merged([report, Report(fixed, usage=self._budget.usage - spent_before)])

    def updated(self, target: Target) -> Target:
        """Returns a target as it is after the writes."""
        before, selection = target.snapshot, target.selection
        if not (after := self.written.get(_identity(before))):
            return target
        selection = selection and stretch(selection, minimal_edits(before.data, after.data))
        return Target(replace(after, path=before.path), selection)

    async def _write(self, patch: Patch, fixed: Sequence[Finding]) -> None:
        # A signal reaches its event only while the loop runs.
        await asyncio.sleep(0)
        if self._interrupt.is_set():
            raise asyncio.CancelledError
        # Two names of one file are reviewed apart, and it is written once.
        if any(self.written.get(_identity(old), old).data != old.data for old in patch.originals):
            return
        try:
            write_sources(patch)
        except WriteError as error:
            self.reports.append(Report(failures=(error.failure,)))
            return
        self._stack.push(patch)
        self._on_written(patch, Report(fixed=tuple(fixed)))
        for finding in fixed:
            self._context.learning.record(finding, "fixed")
        self.written |= {_identity(file.before): file.after for file in patch.files}


def _identity(snapshot: Snapshot) -> Hashable:
    with contextlib.suppress(OSError):
        if snapshot.path and (status := snapshot.path.stat()).st_nlink > 1:
            return status.st_dev, status.st_ino
    return snapshot.path and os.path.realpath(snapshot.path)
