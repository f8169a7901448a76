"""reviewdog's diagnostics. Messages become Markdown comments, and columns count UTF-8 bytes."""

from typing import Any

from reflect_lsp.findings import Failure, Finding
from reflect_lsp.report.contract import shown_path
from reflect_lsp.report.escaping import as_json, prose, well_formed
from reflect_lsp.report.summary import DROPPED_RULE, INCOMPLETE_RULE, TOOL, Summary, explanation, located
from reflect_lsp.text.lines import UTF8
from reflect_lsp.text.patch import FileEdits
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, apply_edits, cover

_SEVERITIES = {"critical": "ERROR", "major": "WARNING", "minor": "INFO"}


def render(summary: Summary) -> str:
    failures = [_failure(summary, failure) for failure in summary.report.failures]
    diagnostics = [*failures, *map(_diagnostic, summary.report.findings)]
    diagnostics += [_remark(summary.dropped, DROPPED_RULE, "INFO", "")] if summary.dropped else []
    return as_json({"source": {"name": TOOL}, "diagnostics": diagnostics})


def _diagnostic(finding: Finding) -> dict[str, Any]:
    snapshot = finding.snapshot
    parts = "\n".join(f"- {prose(f'{label}: {text}')}" for label, text in explanation(finding))
    diagnostic: dict[str, Any] = {
        "message": f"{prose(located(finding))}\n\n{parts}",
        # reviewdog counts paths from the working directory.
        "location": {"path": well_formed(shown_path(finding.path)), "range": _range(snapshot, finding.span)},
        "severity": _SEVERITIES[finding.severity],
        "code": {"value": finding.rule},
    }
    # A suggestion replaces text of the saved file, where a cell's code is encoded.
    if finding.fix and not finding.cell and len(files := finding.fix.patch.files) == 1:
        edit = _as_one(files[0])
        if not FileEdits(snapshot, (edit,)).shows_secret:
            diagnostic["suggestions"] = [{"range": _range(snapshot, edit.span), "text": edit.text}]
    return diagnostic


def _as_one(file: FileEdits) -> Edit:
    """Each suggestion is accepted by itself, and only all of a fix was verified."""
    span = cover(edit.span for edit in file.edits)
    return Edit(span, apply_edits(file.before.data[: span.end], file.edits)[span.start :].decode())


def _failure(summary: Summary, failure: Failure) -> dict[str, Any]:
    return _remark(summary.unreviewed(failure), INCOMPLETE_RULE, "ERROR", shown_path(failure.path))


def _remark(sentence: str, rule: str, severity: str, path: str) -> dict[str, Any]:
    return {
        "message": prose(sentence),
        "location": {"path": well_formed(path) or ".", "range": {"start": {"line": 1}}},
        "severity": severity,
        "code": {"value": rule},
    }


def _range(snapshot: Snapshot, span: Span) -> dict[str, dict[str, int]]:
    ends = zip(("start", "end"), snapshot.file_ends(span, UTF8), strict=True)
    return {name: {"line": end.line, "column": end.column} for name, end in ends}
