"""Writing verified fixes to their files."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_lsp.critique.context import Context
from reflect_lsp.findings import Failure, Finding, Fix, Report
from reflect_lsp.fix.fixer import Fixer, patch_of
from reflect_lsp.fix.other_files import breaks_unseen_callers
from reflect_lsp.fix.static_checks import redefined
from reflect_lsp.fix.together import FixedFile
from reflect_lsp.fix.verifier import UncheckedError
from reflect_lsp.jobs import Job, Target
from reflect_lsp.store.writing import WriteError, write_sources
from reflect_lsp.text.diffing import minimal_edits
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import stretch

OnWritten = Callable[[Patch, Report], None]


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
    on_written: OnWritten,
) -> Applied:
    """Writes the fixes that passed together, then those of the report that more than a model vouches for."""
    assert job.budget is not None
    fixable, spared, failures = [], [], []
    for finding in report.findings:
        if finding.fix and finding.grounding != "unverified":
            if reason := _why_only_suggested(finding, finding.fix):
                place = finding.position.in_file(context.name_of(finding.snapshot) or "")
                spared.append(f"{place}: the fix is only suggested, because {reason}")
            else:
                fixable.append(finding)
    spent_before = job.budget.usage
    written: dict[Hashable, Snapshot] = {}

    async def write(patch: Patch, fixed: Sequence[Finding]) -> bool:
        # A signal reaches its event only while the loop runs.
        await asyncio.sleep(0)
        if interrupt.is_set():
            raise asyncio.CancelledError
        # Two names of one file are reviewed apart, and it is written once.
        if any(written.get(_identity(old), old).data != old.data for old in patch.originals):
            return False
        try:
            write_sources(patch)
        except WriteError as error:
            failures.append(Failure(error.path or fixed[0].path, "writer", str(error)))
            return False
        on_written(patch, Report(fixed=tuple(fixed)))
        for finding in fixed:
            context.learning.record(finding, "fixed")
        written.update({_identity(file.before): file.after for file in patch.files})
        return True

    first = Patch(tuple([one.file for one in together if await write(Patch((one.file,)), one.findings)]))
    context, has_redefined = context.with_buffers(first.results), bool(first.files)
    for group in _groups(fixable):
        redefines = any(redefined(file) for f in group if f.fix for file in f.fix.patch.files)
        may_interact = has_redefined or (redefines and bool(written))
        try:
            made = await Fixer(context).combine(group, job.budget, may_interact, first)
        except UncheckedError as error:
            failures.append(error.failure)
            continue
        ids = {finding.id for finding, _ in made}
        if await write(patch := patch_of(made), [finding for finding in group if finding.id in ids]):
            has_redefined |= redefines
            context = context.with_buffers(patch.results)
    left = Report(failures=tuple(failures), notes=tuple(spared), usage=job.budget.usage - spent_before)
    return Applied(left, tuple(_updated(t, written.get(_identity(t.snapshot))) for t in job.targets))


def _why_only_suggested(finding: Finding, fix: Fix) -> str | None:
    if finding.rests_on_model:
        return "only the model says what the right result is"
    if breaks_unseen_callers(fix.patch):
        return "it renames or drops a parameter, and a caller that no tool can follow may pass that"
    guess = "a search over small edits found it, and an edit can pass the tests without being right"
    return fix.objection or (guess if fix.source == "search" else None)


def _groups(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Fixes that share a file are made together."""
    groups: dict[frozenset[Path | None], list[Finding]] = {}
    for finding in findings:
        assert finding.fix is not None
        paths = frozenset(file.before.path for file in finding.fix.patch.files)
        joined = [others for others in groups if others & paths]
        members = [member for others in joined for member in groups.pop(others)]
        groups[paths.union(*joined)] = [*members, finding]
    return list(groups.values())


def _identity(snapshot: Snapshot) -> Hashable:
    with contextlib.suppress(OSError):
        if snapshot.path and (status := snapshot.path.stat()).st_nlink > 1:
            return status.st_dev, status.st_ino
    return snapshot.path and os.path.realpath(snapshot.path)


def _updated(target: Target, after: Snapshot | None) -> Target:
    if after is None:
        return target
    selection = target.selection and stretch(
        target.selection, minimal_edits(target.snapshot.data, after.data)
    )
    return Target(replace(after, path=target.snapshot.path), selection)
