"""Does what `--keep-proof`, `--suggest` and `--fix` ask for, once a project has been reviewed."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import replace

from reflect_lsp.app.project import Project, Projects
from reflect_lsp.critique.context import Context
from reflect_lsp.findings import Finding, Report
from reflect_lsp.fix.combine import FixStack, fixed_together
from reflect_lsp.fix.fixer import Fixer, why_only_suggested
from reflect_lsp.fix.proofs import keep_proofs
from reflect_lsp.fix.verifier import UncheckedError
from reflect_lsp.jobs import Job, Target
from reflect_lsp.report import Summary
from reflect_lsp.store.writing import WriteError, write_sources
from reflect_lsp.text import Patch, Snapshot
from reflect_lsp.text.spans import minimal_edits, stretch


class FollowUp:
    def __init__(self, projects: Projects, project: Project, job: Job, reports: list[Report]) -> None:
        """What is written or refused goes into `reports` at once, so that a cancelled run tells of it too."""
        assert job.budget is not None
        self._projects, self._project, self._reports = projects, project, reports
        self._job, self._budget = job, job.budget
        self._written: dict[Hashable, Snapshot] = {}

    async def run(self, report: Report, review: Callable[[Job], Awaitable[Report]]) -> Report:
        """Returns what is left of the report after the writes, with the fixes that are only suggested."""
        request = self._projects.request
        if request.keep_proof:
            # Before any fix, while the new tests can still be seen to fail.
            kept = await keep_proofs(await self._context(), self._job, report.findings, self._wrote)
            self._reports.append(kept)
        if request.fix:
            report = await self._write_all(report)
            if not self._written:
                return report
            # A fix can change what is true of another file, and what did not change is cached.
            self._job = replace(self._job, targets=tuple(map(self._updated, self._job.targets)))
            report = Report.merged([await review(self._job), Report(usage=report.usage)])
        return await self._suggest(report) if request.fix or request.suggest else report

    async def _context(self) -> Context:
        return (await self._projects.context(self._project)).with_buffers(self._job.snapshots)

    async def _suggest(self, report: Report) -> Report:
        worst = Summary(report).worst_first[: self._projects.request.most_fixes]
        fixer = Fixer(await self._context(), why_only_suggested if self._projects.request.fix else None)
        return await fixer.suggest(report, self._budget, worst)

    async def _write_all(self, report: Report) -> Report:
        """Writes each fix whose finding a tool or a run confirms. Returns the report with the fixes that it found."""
        context = await self._context()
        stack, together = FixStack(context, self._budget), await fixed_together(context, report.findings)
        fixed = tuple(finding for some in together.values() for finding in some)
        done = {(finding.path, finding.id) for finding in fixed}
        left = tuple(finding for finding in report.findings if (finding.path, finding.id) not in done)
        report = await self._suggest(replace(report, findings=left))
        spent_before = self._budget.usage
        for file, some in together.items():
            await self._write(stack, Patch((file,)), some)
        for finding in report.findings:
            if not finding.fix or finding.grounding == "unverified":
                continue
            if reason := why_only_suggested(finding, finding.fix):
                place = finding.position.in_file(context.name_of(finding.snapshot) or "")
                self._reports.append(Report(notes=(f"{place}: the fix is only suggested, because {reason}",)))
                continue
            try:
                if moved := await stack.on_top(finding):
                    await self._write(stack, moved[1].patch, [finding])
            except UncheckedError as error:
                self._reports.append(Report(failures=(error.failure,)))
        return Report.merged([report, Report(fixed, usage=self._budget.usage - spent_before)])

    def _updated(self, target: Target) -> Target:
        """Returns a target as it is after the writes."""
        before, selection = target.snapshot, target.selection
        if not (after := self._written.get(_identity(before))):
            return target
        selection = selection and stretch(selection, minimal_edits(before.data, after.data))
        return Target(replace(after, path=before.path), selection)

    async def _write(self, stack: FixStack, patch: Patch, fixed: Sequence[Finding]) -> None:
        # A signal cancels us only while the loop runs.
        await asyncio.sleep(0)
        # Two names of one file are reviewed apart, and it is written once.
        if any(self._written.get(_identity(old), old).data != old.data for old in patch.originals):
            return
        try:
            write_sources(patch)
        except WriteError as error:
            self._reports.append(Report(failures=(error.failure,)))
            return
        stack.push(patch)
        self._wrote(patch, Report(fixed=tuple(fixed)))
        for finding in fixed:
            self._project.learning.record(finding, "fixed")
        self._written |= {_identity(file.before): file.after for file in patch.files}

    def _wrote(self, patch: Patch, report: Report) -> None:
        self._projects.wrote(patch)
        self._reports.append(report)


def _identity(snapshot: Snapshot) -> Hashable:
    with contextlib.suppress(OSError):
        if snapshot.path and (status := snapshot.path.stat()).st_nlink > 1:
            return status.st_dev, status.st_ino
    return snapshot.path and os.path.realpath(snapshot.path)
