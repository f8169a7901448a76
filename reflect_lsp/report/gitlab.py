"""GitLab's Code Quality report. It has no place for a status, so what failed is an entry too."""

from typing import Any

from reflect_lsp.findings import Failure, Finding
from reflect_lsp.report.escaping import as_json, defused, well_formed
from reflect_lsp.report.summary import DROPPED_RULE, INCOMPLETE_RULE, Summary, digest, located


def render(summary: Summary) -> str:
    failures = [_failure(summary, failure) for failure in summary.report.failures]
    findings = [_finding(summary, finding) for finding in summary.report.findings]
    dropped = [_remark(summary.dropped, DROPPED_RULE, "info", "")] if summary.dropped else []
    return as_json([*failures, *findings, *dropped])


def _finding(summary: Summary, finding: Finding) -> dict[str, Any]:
    lines = finding.snapshot.file_lines(finding.span)
    return {
        "description": defused(located(finding)),
        "check_name": finding.rule,
        "fingerprint": summary.fingerprint(finding),
        "severity": finding.severity,
        "location": _location(summary.name(finding.path), lines[0], lines[-1]),
    }


def _failure(summary: Summary, failure: Failure) -> dict[str, Any]:
    return _remark(
        defused(summary.unreviewed(failure)), INCOMPLETE_RULE, "blocker", summary.name(failure.path)
    )


def _remark(sentence: str, rule: str, severity: str, path: str) -> dict[str, Any]:
    return {
        "description": sentence,
        "check_name": rule,
        "fingerprint": digest(sentence),
        "severity": severity,
        "location": _location(path or ".", 1, 1),
    }


def _location(path: str, begin: int, end: int) -> dict[str, Any]:
    return {"path": well_formed(path), "lines": {"begin": begin, "end": end}}
