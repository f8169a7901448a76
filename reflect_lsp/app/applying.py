"""Writing verified fixes to their files."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_lsp.findings import Failure, Finding, Fix, Report
from reflect_lsp.fix.fixer import Fixer, patch_of
from reflect_lsp.fix.other_files import breaks_unseen_callers
from reflect_lsp.fix.static_checks import redefined
from reflect_lsp.fix.taking_back import objection
from reflect_lsp.fix.together import FixedFile
from reflect_lsp.fix.verifier import UncheckedError
from reflect_lsp.jobs import Job, Target
from reflect_lsp.review.context import Context
from reflect_lsp.store.writing import WriteError, write_sources
from reflect_lsp.text.diffing import minimal_edits
from reflect_lsp.text.patch import FileEdits, Patch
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
    fixable, spared = [], []
    for finding in report.findings:
        if finding.any_fix and finding.grounding != "unverified":
            if reason := await _why_only_suggested(context, finding, finding.any_fix):
                place = finding.position.in_file(context.name_of(finding.snapshot) or "")
                spared.append(f"{place}: the fix is only suggested, because {reason}")
            else:
                fixable.append(finding)
    spent_before = job.budget.usage
    first, failures = await _write_together(context, together, interrupt, on_written)
    context = context.with_buffers(file.after for file in first)
    written: dict[Hashable, Snapshot] = {}
    has_redefined = bool(first)
    for group in _groups(fixable):
        redefines = any(redefined(file) for f in group if f.any_fix for file in f.any_fix.patch.files)
        may_interact = has_redefined or (redefines and bool(written))
        try:
            made = await Fixer(context).combine(group, job.budget, may_interact, Patch(tuple(first)))
            await _stop_if(interrupt)
            patch = patch_of(made)
            # Two names of one file are reviewed apart, and it is written once.
            if any(_identity(file.before) in written for file in patch.files):
                continue
            write_sources(patch)
        except UncheckedError as error:
            failures.append(error.failure)
        except WriteError as error:
            failures.append(Failure(error.path or group[0].path, "writer", str(error)))
        else:
            ids = {finding.id for finding, _ in made}
            fixed = [finding for finding in group if finding.id in ids]
            on_written(patch, Report(fixed=tuple(fixed)))
            for finding in fixed:
                context.learning.record(finding, "fixed")
            written |= {_identity(file.before): file.after for file in patch.files}
            has_redefined |= redefines
            context = context.with_buffers(file.after for file in patch.files)
    left = Report(failures=tuple(failures), notes=tuple(spared), usage=job.budget.usage - spent_before)
    return Applied(left, _targets(job, {_identity(file.before): file.after for file in first} | written))


async def _why_only_suggested(context: Context, finding: Finding, fix: Fix) -> str | None:
    if finding.rests_on_model:
        return "only the model says what the right result is"
    if breaks_unseen_callers(fix.patch):
        return "it renames or drops a parameter, and a caller that no tool can follow may pass that"
    guess = "a search over small edits found it, and an edit can pass the tests without being right"
    return await objection(context, finding, fix) or (guess if fix.source == "search" else None)


async def _write_together(
    context: Context, files: Sequence[FixedFile], interrupt: asyncio.Event, on_written: OnWritten
) -> tuple[list[FileEdits], list[Failure]]:
    written: dict[Hashable, FileEdits] = {}
    failures = []
    for fixed in files:
        await _stop_if(interrupt)
        if _identity(fixed.file.before) in written:
            continue
        try:
            write_sources(Patch((fixed.file,)))
        except WriteError as error:
            failures.append(Failure(fixed.file.before.path, "writer", str(error)))
            continue
        on_written(Patch((fixed.file,)), Report(fixed=fixed.findings))
        for finding in fixed.findings:
            context.learning.record(finding, "fixed")
        written[_identity(fixed.file.before)] = fixed.file
    return list(written.values()), failures


async def _stop_if(interrupt: asyncio.Event) -> None:
    # A signal reaches its event only while the loop runs.
    await asyncio.sleep(0)
    if interrupt.is_set():
        raise asyncio.CancelledError


def _targets(job: Job, written: Mapping[Hashable, Snapshot]) -> tuple[Target, ...]:
    return tuple(_updated(target, written.get(_identity(target.snapshot))) for target in job.targets)


def _groups(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Fixes that share a file are made together."""
    groups: dict[frozenset[Path | None], list[Finding]] = {}
    for finding in findings:
        assert finding.any_fix is not None
        paths = frozenset(file.before.path for file in finding.any_fix.patch.files)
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
