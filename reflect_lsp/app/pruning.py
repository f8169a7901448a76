"""Dropping the dismissals that match nothing any more."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.project import Project
from reflect_lsp.critique.identity import DismissalIndex
from reflect_lsp.execution import rules as run_rules
from reflect_lsp.findings import SYNTAX_ERROR, Failure, Finding, Report
from reflect_lsp.settings.places import absolute
from reflect_lsp.store.dismissals import FILE, Dismissal, update_dismissals
from reflect_lsp.store.writing import WriteError
from reflect_lsp.text.snapshot import Snapshot


def prune(batch: Batch, report: Report) -> tuple[dict[Path, int], tuple[Failure, ...]]:
    """How many entries each dismissals file lost, and what could not be written.

    The batch must show dismissed findings. An entry that it could not check stays.
    """
    counts, failures = {}, []
    for project in batch.projects.opened.values():
        if stale := _stale(batch, project, report):
            try:
                update_dismissals(project.root, remove=[entry.id for entry in stale])
                counts[project.root / FILE] = len(stale)
            except WriteError as error:
                failures.append(Failure(project.root / FILE, "writer", str(error)))
    return counts, tuple(failures)


def _stale(batch: Batch, project: Project, report: Report) -> list[Dismissal]:
    entries, root = project.dismissed.entries, project.root
    index = DismissalIndex(entries, lambda _, old: bool(old) and not (root / old).exists())
    findings: dict[Path | None, list[Finding]] = defaultdict(list)
    for finding in report.findings:
        findings[finding.path].append(finding)
    unsure = {failure.path for failure in report.failures}
    unsure |= {finding.path for finding in report.findings if finding.rule == SYNTAX_ERROR}
    kept: set[Dismissal] = set()
    checked: set[str] = set()
    for snapshot in (target.snapshot for target in batch.reviewed):
        if snapshot.path and batch.project_of(snapshot.path.parent) is project:
            kept.update(_matching(project, index, snapshot, findings[snapshot.path], unsure))
            if snapshot.path not in unsure:
                checked.add(project.relative(snapshot.path))
    # A file that is gone may have moved to a place that this review did not cover.
    is_whole = not unsure and any(root.is_relative_to(absolute(path)) for path in batch.request.paths)
    return [
        entry
        for entry in entries
        if entry not in kept
        and entry.path
        and (entry.path in checked or (is_whole and not (root / entry.path).exists()))
    ]


def _matching(
    project: Project,
    index: DismissalIndex,
    snapshot: Snapshot,
    findings: Sequence[Finding],
    unsure: set[Path | None],
) -> list[Dismissal]:
    assert snapshot.path is not None
    name = project.relative(snapshot.path)
    found = [entry for finding in findings for entry in index.covering(finding, name)]

    def was_checked(entry: Dismissal) -> bool:
        """A model may not repeat itself, so its entry lasts as long as the statement."""
        rule = project.rulebook.get(entry.rule)
        has_run = project.settings.run and entry.rule in run_rules.RULES
        is_on = project.rulebook.setting(entry.rule) != "off" and None not in unsure
        return is_on and not entry.statement and (has_run or bool(rule and not rule.principle))

    return found + [entry for entry in index.with_statements_in(snapshot, name) if not was_checked(entry)]
