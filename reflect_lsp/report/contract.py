"""Reports and refinements as the JSON of the contract.

Lines and columns count from 1, columns in code points, and ends are exclusive. Beside a `cell`, they count
within that cell.
"""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reflect_lsp.findings import Failure, Finding, Fix, Report
from reflect_lsp.report.escaping import as_json
from reflect_lsp.report.summary import Summary
from reflect_lsp.text.patch import FileEdits
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

if TYPE_CHECKING:
    from reflect_lsp.fix.versions import Refinement

FORMAT = 1


def shown_path(path: Path | None) -> str:
    """Relative to the working directory, or empty for what has no file."""
    try:
        return Path(os.path.relpath(path)).as_posix() if path else ""
    except (ValueError, OSError):
        return str(path)


def range_json(snapshot: Snapshot, span: Span) -> dict[str, dict[str, int]]:
    ends = zip(("start", "end"), snapshot.ends(span), strict=True)
    return {name: {"line": end.line, "column": end.column} for name, end in ends}


def _cell_json(cell: int | None) -> dict[str, int]:
    return {"cell": cell} if cell else {}


def _place_json(snapshot: Snapshot, span: Span) -> dict[str, Any]:
    return {**_cell_json(snapshot.position(span.start).cell), "range": range_json(snapshot, span)}


def _edits_json(file: FileEdits) -> list[dict[str, Any]]:
    return [
        {**_cell_json(part.cell), "range": range_json(part.file.before, edit.span), "text": edit.text}
        for part in file.parts
        for edit in part.file.edits
    ]


def _fix_json(fix: Fix, **edits: object) -> dict[str, Any]:
    about = {"checks": dict(fix.checks), "title": fix.title, "source": fix.source, "notes": list(fix.notes)}
    return edits | about


def _patch_json(fix: Fix) -> dict[str, Any]:
    files = {shown_path(file.before.path): _edits_json(file) for file in fix.patch.files if file.edits}
    added = [shown_path(file.before.path) for file in fix.patch.added]
    return _fix_json(fix, files=files) | {"added": added}


def finding_json(finding: Finding) -> dict[str, Any]:
    snapshot, finding = finding.snapshot, finding.for_programs()
    fix = finding.fix
    return {
        "id": finding.id,
        "path": shown_path(finding.path),
        "symbol": finding.symbol,
        "node": finding.node,
        **_place_json(snapshot, finding.span),
        "critic": finding.critic,
        "rule": finding.rule,
        "category": finding.category,
        "severity": finding.severity,
        "confidence": finding.confidence,
        "grounding": finding.grounding,
        "message": finding.message,
        "explanation": finding.explanation,
        "proof": asdict(finding.proof) if finding.proof else None,
        "evidence": [asdict(evidence) for evidence in finding.evidence],
        "suggestion": finding.suggestion,
        "related": [{**_place_json(snapshot, r.span), "message": r.message} for r in finding.related],
        "lead": finding.lead,
        "fix": _fix_json(fix, edits=_edits_json(fix.patch.files[0])) if fix else None,
        "since": finding.since,
        "patch": _patch_json(finding.patch) if finding.patch else None,
    }


def failure_json(failure: Failure) -> dict[str, Any]:
    return asdict(failure) | {"path": shown_path(failure.path), "symbols": list(failure.symbols)}


def report_json(report: Report) -> dict[str, Any]:
    return {
        "version": FORMAT,
        "status": report.status,
        "findings": list(map(finding_json, report.findings)),
        "failures": list(map(failure_json, report.failures)),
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


def render(summary: Summary) -> str:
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
        "failures": list(map(failure_json, result.failures)),
        "notes": list(result.notes),
    }
