"""Accepts today's findings as dismissals, and finds the dismissals that match nothing any more."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.project import Project
from reflect_lsp.critique.dismissals import DismissalIndex, dismissal_of, statement_key
from reflect_lsp.findings import RUN_RULES, SYNTAX_ERROR, Finding, Report
from reflect_lsp.languages import grouped
from reflect_lsp.store.dismissals import FILE, Dismissal, update_dismissals
from reflect_lsp.store.writing import replace_file


def _unfolded(report: Report) -> list[Finding]:
    return [part for finding in report.findings for part in finding.parts or [finding]]


def new_entries(batch: Batch, report: Report) -> dict[Path, list[Dismissal]]:
    """Gives a dismissal for each finding, by the root of its project."""
    entries: dict[Path, list[Dismissal]] = {}
    for finding in _unfolded(report):
        assert finding.path is not None
        project = batch.projects.owner_of(finding.path)
        entry = dismissal_of(finding, project.relative(finding.path), "baseline")
        # A model's echo of a lead stands alone again once that lead is held back.
        if any(evidence.kind == "model" for evidence in finding.evidence):
            entry = replace(entry, statement=statement_key(finding))
        entries.setdefault(project.root, []).append(entry)
    return entries


def accept(root: Path, entries: Sequence[Dismissal]) -> None:
    """Dismisses them without teaching the memory, since nobody judged them. Raises WriteError."""
    update_dismissals(root, entries)
    attributes = (root / FILE).with_name(".gitattributes")
    if not attributes.exists():
        comment = "# Each line stands alone, so a merge keeps the lines of both sides."
        replace_file(attributes, f"{comment}\n{FILE.name} merge=union\n".encode())


def stale_entries(batch: Batch, report: Report) -> dict[Path, list[Dismissal]]:
    """Returns the entries that match nothing, by root. The batch must have shown dismissed findings."""
    stale = {root: _stale(batch, project, report) for root, project in batch.projects.opened.items()}
    return {root: entries for root, entries in stale.items() if entries}


def _stale(batch: Batch, project: Project, report: Report) -> list[Dismissal]:
    entries, root = project.dismissed.entries, project.root
    index = DismissalIndex(entries, lambda _, old: bool(old) and not (root / old).exists())
    findings = grouped(_unfolded(report), lambda finding: finding.path)
    unsure = {failure.path for failure in report.failures}
    unsure |= {finding.path for finding in report.findings if finding.rule == SYNTAX_ERROR}

    def was_checked(entry: Dismissal) -> bool:
        """Returns False for a model's entry too: a model may not repeat itself, so that lasts with the statement."""
        rule = project.rulebook.get(entry.rule)
        has_run = project.settings.run and entry.rule in RUN_RULES
        is_on = project.rulebook.setting(entry.rule) != "off" and None not in unsure
        return is_on and not entry.statement and (has_run or bool(rule and not rule.principle))

    symptoms = {symptom for finding in _unfolded(report) for symptom in finding.symptoms}
    kept = {entry for entry in entries if not symptoms.isdisjoint(entry.symptoms)}
    checked: set[str] = set()
    for snapshot in (target.snapshot for target in batch.reviewed):
        if snapshot.path and batch.projects.owner_of(snapshot.path) is project:
            name = project.relative(snapshot.path)
            for finding in findings.get(snapshot.path, ()):
                kept.update(index.covering(finding, name))
            kept.update(entry for entry in index.with_statements_in(snapshot, name) if not was_checked(entry))
            if snapshot.path not in unsure:
                checked.add(name)
    # A file that is gone may have moved to a place that this review did not cover.
    if not unsure and any(map(root.is_relative_to, batch.request.places)):
        checked.update(entry.path for entry in entries if not (root / entry.path).exists())
    return [entry for entry in entries if entry.path in checked and entry not in kept]
