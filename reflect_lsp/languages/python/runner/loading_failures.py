"""Modules and test files that could be imported at the base, and no longer can."""

import re
from collections.abc import Sequence
from dataclasses import replace

from reflect_lsp.findings import Finding
from reflect_lsp.languages.python.runner.causes import nearest_user
from reflect_lsp.languages.python.runner.dating import IMPORT, Dating, Failing
from reflect_lsp.languages.python.runner.failure_findings import with_date
from reflect_lsp.languages.python.runner.import_crashes import import_crash
from reflect_lsp.languages.python.runner.outcomes import Outcome
from reflect_lsp.languages.python.runner.subjects import Subject
from reflect_lsp.languages.python.tools.packages import is_lost
from reflect_lsp.repo.change import Change


async def newly_unloadable(subjects: Sequence[Subject], change: Change, dating: Dating) -> dict[str, Finding]:
    """By the file that cannot be loaded. Files that fail for one reason share one finding."""
    context = subjects[0].runner.context
    outcomes = {s.runner.path: s.runner.loading.module for s in subjects if s.runner.loading}
    failures = [
        Failing(path, IMPORT, failed)
        for path, outcome in {**context.uncollected, **outcomes}.items()
        if (failed := await _as_failure(outcome, subjects[0], path, change))
    ]
    found: dict[str, Finding] = {}
    for failure, dated in zip(failures, await dating.date(failures), strict=True):
        cause = nearest_user(context, failure.outcome.frames or [(failure.source, 1)], frozenset())
        if dated.since != "change" or cause is None:
            continue
        shown = replace(failure.outcome, call=f"Importing {failure.source}")
        seconds = context.launch.settings.run_timeout
        finding = import_crash(cause.snapshot, cause.span, shown, seconds, "import")
        same = (other for other in found.values() if (other.path, other.span) == (finding.path, finding.span))
        found[failure.source] = next(same, with_date(finding, dated))
    return found


async def _as_failure(outcome: Outcome, subject: Subject, path: str, change: Change) -> Outcome | None:
    """The worker takes a module that the change deleted for a package that nobody installed."""
    if outcome.status == "failed":
        return outcome if outcome.error != "SystemExit" else None
    missing = re.match(r"the package `(\w+)` is not installed", outcome.message)
    sources = subject.runner.context.sources
    if not (missing and await is_lost(missing[1], sources.root / path, sources.root, change)):
        return None
    snapshot = sources.snapshot(path)
    importer = re.search(rf"(?m)^[ \t]*(?:from|import) {missing[1]}\b", snapshot.text) if snapshot else None
    frames = outcome.frames or (
        ((path, importer.string.count("\n", 0, importer.start()) + 1),) if importer else ()
    )
    message = f"No module named {missing[1]!r}"
    return replace(outcome, status="failed", error="ModuleNotFoundError", message=message, frames=frames)
