"""Writing verified fixes to their files."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from reflect_lsp.app.project import Project
from reflect_lsp.findings import Failure, Finding, Report
from reflect_lsp.fix.fixer import Fixer, result_of
from reflect_lsp.fix.verifier import UncheckedError
from reflect_lsp.languages.python.syntax.statements import statements_in
from reflect_lsp.review.critic import Job, Target
from reflect_lsp.store.writing import WriteError, write_source
from reflect_lsp.text.diffing import minimal_edits
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import stretch

_SPARED = (
    "the fix is not written, because it deletes code that is not committed. "
    "If that code is meant to be there, the test is out of date"
)


async def apply_fixes(
    project: Project,
    fixer: Fixer,
    job: Job,
    report: Report,
    review: Callable[[Job], Awaitable[Report]],
    on_written: Callable[[Sequence[Finding]], None],
) -> Report:
    """Writes the fixes of findings that more than a model vouches for. Returns what remains afterwards."""
    assert job.budget is not None
    fixable: dict[Snapshot, list[Finding]] = defaultdict(list)
    spared: list[str] = []
    for finding in report.findings:
        if finding.fix and finding.grounding != "unverified":
            if await _discards_new_work(project, finding):
                spared.append(f"{project.name_of(finding.snapshot)}:{finding.line}: {_SPARED}")
            else:
                fixable[finding.snapshot].append(finding)
    spent_before = job.budget.usage
    targets, failures = [], []
    for target in job.targets:
        before = target.snapshot
        try:
            if before in fixable:
                made = await fixer.combine(fixable[before], job.budget)
                after, ids = result_of(made), {finding.id for finding, _ in made}
                fixed = [finding for finding in fixable[before] if finding.id in ids]
                write_source(before, after)
                project.ty.files_changed([before.path] if before.path else [])
                on_written(fixed)
                for finding in fixed:
                    project.learning.record(finding, "fixed")
                target = Target(
                    after,
                    target.selection and stretch(target.selection, minimal_edits(before.data, after.data)),
                )
        except UncheckedError as error:
            failures.append(error.failure)
        except WriteError as error:
            failures.append(Failure(before.path, "writer", str(error)))
        targets.append(target)
    if tuple(targets) == job.targets:
        return Report.merged([report, Report(failures=tuple(failures), notes=tuple(spared))])
    earlier = Report(
        failures=tuple(failures), notes=tuple(spared), usage=report.usage + (job.budget.usage - spent_before)
    )
    # A fix can change what is true of another file, and what did not change is cached.
    remaining = await review(replace(job, targets=tuple(targets)))
    return Report.merged([await fixer.suggest(remaining, job.budget), earlier])


async def _discards_new_work(project: Project, finding: Finding) -> bool:
    """A failing test says that code and test disagree, not which is right, and git has no copy of new code."""
    before = finding.snapshot
    base = await project.changes.base(before) if finding.engine == "run" else None
    if not (base and finding.fix):
        return False
    committed, now, after = (
        Counter(statement.tokens for statement in statements_in(version, version.span))
        for version in (base, before, before.edited(finding.fix.edits))
    )
    return after.total() < now.total() and bool((now - after) & (now - committed))
