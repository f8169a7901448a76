"""GitLab's Code Quality report. It has no place for a status, so what failed is an entry too."""

from typing import Any

from reflect_lsp.cli.formats.escaping import as_json, defused, well_formed
from reflect_lsp.cli.formats.outcome import INCOMPLETE_RULE, Outcome, digest, labelled
from reflect_lsp.findings import Failure, Finding


def render(outcome: Outcome) -> str:
    failures = [_failure(outcome, failure) for failure in outcome.report.failures]
    return as_json([*failures, *(_finding(outcome, finding) for finding in outcome.report.findings)])


def _finding(outcome: Outcome, finding: Finding) -> dict[str, Any]:
    rows = finding.snapshot.lines.covered(finding.span)
    return {
        "description": defused(labelled(finding)),
        "check_name": finding.rule,
        "fingerprint": outcome.fingerprint(finding),
        "severity": finding.severity,
        "location": _location(outcome.name(finding.path), rows[0] + 1, rows[-1] + 1),
    }


def _failure(outcome: Outcome, failure: Failure) -> dict[str, Any]:
    sentence = defused(outcome.unreviewed(failure))
    return {
        "description": sentence,
        "check_name": INCOMPLETE_RULE,
        "fingerprint": digest(sentence),
        "severity": "blocker",
        "location": _location(outcome.name(failure.path) or ".", 1, 1),
    }


def _location(path: str, begin: int, end: int) -> dict[str, Any]:
    return {"path": well_formed(path), "lines": {"begin": begin, "end": end}}
