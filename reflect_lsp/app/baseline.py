"""Accepting today's findings, so that later reviews show only new ones."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_lsp.app.batch import Batch
from reflect_lsp.critique.identity import dismissal_of, statement_key
from reflect_lsp.findings import Failure, Finding, Report
from reflect_lsp.store.dismissals import FILE, Dismissal, update_dismissals
from reflect_lsp.store.writing import WriteError, replace_file

REASON = "baseline"
_ATTRIBUTES = (
    f"# Each line stands alone, so a merge keeps the lines of both sides.\n{FILE.name} merge=union\n"
)


@dataclass(frozen=True)
class Accepted:
    counts: dict[Path, int]
    """How many entries each dismissals file gained."""
    failures: tuple[Failure, ...]


def accept(batch: Batch, report: Report) -> Accepted:
    """Adds a batch's findings to their projects' dismissals. It teaches the memory nothing: nobody judged them."""
    entries: dict[Path, list[Dismissal]] = defaultdict(list)
    for finding in report.findings:
        assert finding.path is not None
        project = batch.project_of(finding.path.parent)
        entries[project.root].append(_entry(finding, project.relative(finding.path)))
    counts, failures = {}, []
    for root, some in entries.items():
        path = root / FILE
        try:
            update_dismissals(root, some)
            counts[path] = len(some)
            path = path.with_name(".gitattributes")
            if not path.exists():
                replace_file(path, _ATTRIBUTES.encode())
        except WriteError as error:
            failures.append(Failure(path, "writer", str(error)))
    return Accepted(counts, tuple(failures))


def _entry(finding: Finding, name: str | None) -> Dismissal:
    entry = dismissal_of(finding, name, REASON)
    # A model's echo of a lead stands alone again once that lead is held back.
    echoed = any(evidence.kind == "model" for evidence in finding.evidence)
    return replace(entry, statement=statement_key(finding)) if echoed else entry
