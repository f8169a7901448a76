"""What the user's edits tell: which units matter most, and which findings were worth showing."""

from reflect_lsp.app.project import Project
from reflect_lsp.critique.ignore_comments import is_ignored
from reflect_lsp.findings import SYNTAX_ERROR, Finding, Report
from reflect_lsp.server.documents import Document
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.units import Unit


def edited_units(opened: Snapshot, snapshot: Snapshot, with_callers: bool) -> frozenset[Unit]:
    """The units that changed since the file was opened, and optionally those that use a changed signature."""
    try:
        known, units = {unit.identity: unit for unit in opened.units}, snapshot.units
    except UnreadableError:
        return frozenset()
    return frozenset(
        unit
        for unit in units
        if unit.identity not in known
        or (with_callers and opened.syntax.uses(known[unit.identity]) != snapshot.syntax.uses(unit))
    )


def learn_from_edits(
    document: Document, touched: dict[str, Finding], project: Project, report: Report
) -> None:
    """A finding whose text was edited, and that a complete review no longer makes, was worth showing."""
    if not touched or report.failures or any(f.rule == SYNTAX_ERROR for f in report.findings):
        return
    standing = {(finding.symbol, finding.rule) for finding in report.findings}
    symbols = {unit.symbol for unit in document.snapshot.units}
    for finding in touched.values():
        if finding.symbol in symbols and (finding.symbol, finding.rule) not in standing:
            now = document.placed([finding])
            ignored = bool(now) and is_ignored(document.snapshot, now[0].span, {finding.rule})
            project.learning.record(finding, "dismissed" if ignored else "fixed")
    touched.clear()
