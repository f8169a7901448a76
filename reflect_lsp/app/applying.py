"""Writing verified fixes to their files."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from reflect_lsp.critique.context import Context
from reflect_lsp.findings import Failure, Finding, Report
from reflect_lsp.fix.combine import FixedFile, FixStack
from reflect_lsp.fix.objections import why_only_suggested
from reflect_lsp.fix.verifier import UncheckedError
from reflect_lsp.jobs import Job, Target
from reflect_lsp.store.writing import WriteError, write_sources
from reflect_lsp.text.diffing import minimal_edits
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import stretch


@dataclass(frozen=True)
class Applied:
    report: Report
    """What was not written, and what checking the fixes together cost."""
    targets: tuple[Target, ...]
    """The job's targets as they are now."""


async def apply_fixes(
    context: Context,
    job: Job,
    together: Sequence[FixedFile],
    report: Report,
    interrupt: asyncio.Event,
    on_written: Callable[[Patch, Report], None],
) -> Applied:
    """Writes the fixes that passed together, then each other fix whose finding a tool or a run confirms."""
    assert job.budget is not None
    stack, spent_before = FixStack(context, job.budget), job.budget.usage
    written: dict[Hashable, Snapshot] = {}
    failures: list[Failure] = []
    notes = []

    async def write(patch: Patch, fixed: Sequence[Finding]) -> None:
        # A signal reaches its event only while the loop runs.
        await asyncio.sleep(0)
        if interrupt.is_set():
            raise asyncio.CancelledError
        # Two names of one file are reviewed apart, and it is written once.
        if any(written.get(_identity(old), old).data != old.data for old in patch.originals):
            return
        try:
            write_sources(patch)
        except WriteError as error:
            failures.append(error.failure)
            return
        stack.push(patch)
        on_written(patch, Report(fixed=tuple(fixed)))
        for finding in fixed:
            context.learning.record(finding, "fixed")
        written.update({_identity(file.before): file.after for file in patch.files})

    for one in together:
        await write(Patch((one.file,)), one.findings)
    for finding in report.findings:
        if not finding.fix or finding.grounding == "unverified":
            continue
        if reason := why_only_suggested(finding, finding.fix):
            place = finding.position.in_file(context.name_of(finding.snapshot) or "")
            notes.append(f"{place}: the fix is only suggested, because {reason}")
            continue
        try:
            if moved := await stack.on_top(finding):
                await write(moved[1].patch, [finding])
        except UncheckedError as error:
            failures.append(error.failure)
    left = Report(failures=tuple(failures), notes=tuple(notes), usage=job.budget.usage - spent_before)
    return Applied(left, tuple(_updated(t, written.get(_identity(t.snapshot))) for t in job.targets))


def _identity(snapshot: Snapshot) -> Hashable:
    with contextlib.suppress(OSError):
        if snapshot.path and (status := snapshot.path.stat()).st_nlink > 1:
            return status.st_dev, status.st_ino
    return snapshot.path and os.path.realpath(snapshot.path)


def _updated(target: Target, after: Snapshot | None) -> Target:
    if after is None:
        return target
    before, selection = target.snapshot, target.selection
    selection = selection and stretch(selection, minimal_edits(before.data, after.data))
    return Target(replace(after, path=before.path), selection)
