"""GitLab's Code Quality report. It has no place for a status, so what failed is an entry too."""

from typing import Any

from reflect_lsp.findings import Failure, Finding
from reflect_lsp.report.escaping import as_json, defused, well_formed
from reflect_lsp.report.summary import INCOMPLETE_RULE, Summary, digest, located


def render(summary: Summary) -> str:
    failures = [_failure(summary, failure) for failure in summary.report.failures]
    return as_json([*failures, *(_finding(summary, finding) for finding in summary.report.findings)])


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
    sentence = defused(summary.unreviewed(failure))
    return {
        "description": sentence,
        "check_name": INCOMPLETE_RULE,
        "fingerprint": digest(sentence),
        "severity": "blocker",
        "location": _location(summary.name(failure.path) or ".", 1, 1),
    }


def _location(path: str, begin: int, end: int) -> dict[str, Any]:
    return {"path": well_formed(path), "lines": {"begin": begin, "end": end}}
