"""Writes reports and refinements as the JSON of the contract.

Lines and columns count from 1, columns in code points, and ends are exclusive. Beside a `cell`, they count
within that cell.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from reflect_lsp.findings import Failure, Finding, Fix, Report
from reflect_lsp.report import Summary, shown_path
from reflect_lsp.report.escaping import as_json
from reflect_lsp.text import FileEdits, Position, Snapshot, Span

if TYPE_CHECKING:
    from reflect_lsp.fix.refine import Refinement

FORMAT = 1
_AS_THEY_ARE = (
    *("critic", "rule", "category", "severity", "confidence", "grounding"),
    *("message", "explanation", "suggestion", "lead", "since"),
)


def range_json(ends: Sequence[Position]) -> dict[str, dict[str, int]]:
    start, end = ({"line": place.line, "column": place.column} for place in ends)
    return {"start": start, "end": end}


def _place_json(cell: int | None, snapshot: Snapshot, span: Span) -> dict[str, Any]:
    return ({"cell": cell} if cell else {}) | {"range": range_json(snapshot.ends(span))}


def _edits_json(file: FileEdits) -> list[dict[str, Any]]:
    return [
        _place_json(part.cell, part.before, edit.span) | {"text": edit.text}
        for part in file.parts
        for edit in part.edits
    ]


def _fix_json(fix: Fix, **edits: object) -> dict[str, Any]:
    about = {"checks": dict(fix.checks), "title": fix.title, "source": fix.source, "notes": list(fix.notes)}
    return edits | about


def _patch_json(fix: Fix) -> dict[str, Any]:
    files = {shown_path(file.before.path): _edits_json(file) for file in fix.patch.files if file.edits}
    return _fix_json(fix, files=files) | {"added": [shown_path(file.before.path) for file in fix.patch.added]}


def evidence_json(finding: Finding) -> list[dict[str, str]]:
    return [{"kind": evidence.kind, "text": evidence.text} for evidence in finding.evidence]


def finding_json(finding: Finding) -> dict[str, Any]:
    """A fix that goes beyond the finding's file or cell is `patch`, so that nobody applies half of it."""
    snapshot, fix, is_wide = finding.snapshot, finding.fix, finding.has_wide_fix
    related = ((snapshot.position(other.span.start).cell, other) for other in finding.related)
    return {
        "id": finding.id,
        "path": shown_path(finding.path),
        "symbol": finding.symbol,
        "node": finding.node,
        **_place_json(finding.cell, snapshot, finding.span),
        **{name: getattr(finding, name) for name in _AS_THEY_ARE},
        "proof": asdict(finding.proof) if finding.proof else None,
        "evidence": evidence_json(finding),
        "related": [_place_json(cell, snapshot, r.span) | {"message": r.message} for cell, r in related],
        "fix": _fix_json(fix, edits=_edits_json(fix.patch.files[0])) if fix and not is_wide else None,
        "patch": _patch_json(fix) if fix and is_wide else None,
    }


def _failure_json(failure: Failure) -> dict[str, Any]:
    return asdict(failure) | {"path": shown_path(failure.path), "symbols": list(failure.symbols)}


def report_json(report: Report) -> dict[str, Any]:
    return {
        "version": FORMAT,
        "status": report.status,
        "findings": list(map(finding_json, report.findings)),
        "failures": list(map(_failure_json, report.failures)),
        "usage": asdict(report.usage),
        "files": report.files,
        "hidden": dict(sorted(report.hidden.items())),
        "notes": list(report.notes),
        "fixed": list(map(finding_json, report.fixed)),
        "summary": report.summary,
        "reviewed": [{"path": shown_path(file.path), "by": list(file.by)} for file in report.reviewed],
        "skipped": [{"path": shown_path(file.path), "reason": file.reason} for file in report.skipped],
        **({"ran": asdict(report.ran)} if report.ran else {}),
    }


def render_json(summary: Summary) -> str:
    data = report_json(summary.report)
    return as_json(data | {"notes": [*data["notes"], *filter(None, [summary.excuse])]})


def refinement_json(result: "Refinement") -> dict[str, Any]:
    return {
        "version": FORMAT,
        "stop_reason": result.stop_reason,
        "changed": result.changed,
        "written": result.written,
        "diff": result.diff,
        "rounds": list(map(asdict, result.rounds)),
        "remaining": list(map(finding_json, result.remaining)),
        "usage": asdict(result.usage),
        "score": {"before": result.original.score, "after": result.best.score},
        "fixes": [{"rule": finding.rule, **_fix_json(fix)} for finding, fix in result.best.fixes],
        "failures": list(map(_failure_json, result.failures)),
        "notes": list(result.notes),
    }
