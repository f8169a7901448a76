"""What a review of one commit comes to: whether it names the known bug, and what it cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from reflect_lsp.evaluation.clients import WAITING, Asked
from reflect_lsp.evaluation.manifest import Commit
from reflect_lsp.findings import Evidence, Finding, Report


@dataclass(frozen=True)
class Listed:
    """A finding, with enough for a reader to judge it."""

    path: str
    line: int
    symbol: str
    rule: str
    severity: str
    grounding: str
    since: str | None
    message: str
    evidence: tuple[Evidence, ...]
    names_bug: bool
    """It is major or above, and in the known bug's function or lines."""


@dataclass(frozen=True)
class CommitScore:
    case: str
    kind: str
    status: Literal["complete", "waiting", "incomplete"]
    named: bool
    reproduced: bool
    since: str | None
    """Of the findings that name the bug. `change` when any says so."""
    major_findings: int
    first_requests: int
    first_characters: int
    requests: int
    tokens: int
    units_cached: int
    findings: tuple[Listed, ...]
    asked: tuple[Asked, ...]
    failures: tuple[str, ...]
    notes: tuple[str, ...]


def score_commit(commit: Commit, top: Path, report: Report, asked: Sequence[Asked]) -> CommitScore:
    findings = tuple(_listed(finding, commit, top) for finding in report.findings)
    naming = [finding for finding in findings if finding.names_bug]
    dates = {finding.since for finding in naming}
    failures = dict.fromkeys(
        f"{_name(failure.path, top)}: {failure.message}" if failure.path else failure.message
        for failure in report.failures
        if WAITING not in failure.message
    )
    is_waiting = any(request.is_waiting for request in asked)
    first = [request for request in asked if request.is_first]
    return CommitScore(
        commit.id,
        commit.kind or ("bug" if commit.path else "control"),
        "waiting" if is_waiting else "incomplete" if report.failures else "complete",
        named=bool(naming),
        reproduced=any(finding.grounding == "reproduced" for finding in naming),
        since=next((since for since in ("change", "before") if since in dates), None),
        major_findings=sum(finding.at_least("major") for finding in report.findings),
        first_requests=len(first),
        first_characters=sum(request.characters for request in first),
        requests=max(len(asked), report.usage.requests),
        tokens=report.usage.tokens + sum(request.estimated_tokens for request in asked),
        units_cached=report.usage.units_cached,
        findings=findings,
        asked=tuple(asked),
        failures=tuple(failures),
        notes=report.notes,
    )


def commit_totals(scores: Sequence[CommitScore]) -> dict[str, int]:
    controls = [each for each in scores if each.kind == "control"]
    regressions = [each for each in scores if each.kind == "regression"]
    return {
        "cases": len(scores),
        "bugs": len(scores) - len(controls),
        "named": sum(each.named for each in scores),
        "reproduced": sum(each.reproduced for each in scores),
        "regressions": len(regressions),
        "since_change": sum(each.since == "change" for each in regressions),
        "controls": len(controls),
        "controls_flagged": sum(each.major_findings > 0 for each in controls),
        "major_findings_on_controls": sum(each.major_findings for each in controls),
        "first_requests": sum(each.first_requests for each in scores),
        "first_characters": sum(each.first_characters for each in scores),
        "requests": sum(each.requests for each in scores),
        "tokens": sum(each.tokens for each in scores),
        "units_cached": sum(each.units_cached for each in scores),
        "waiting": sum(each.status == "waiting" for each in scores),
        "incomplete": sum(each.status == "incomplete" for each in scores),
    }


def _listed(finding: Finding, commit: Commit, top: Path) -> Listed:
    path = _name(finding.path, top)
    in_function = f"{finding.symbol}.".startswith(f"{commit.symbol}.") if commit.symbol else False
    in_lines = commit.lines is not None and commit.lines[0] <= finding.line <= commit.lines[1]
    return Listed(
        path,
        finding.line,
        finding.symbol,
        finding.rule,
        finding.severity,
        finding.grounding,
        finding.since,
        finding.message,
        finding.evidence,
        names_bug=finding.at_least("major") and path == commit.path and (in_function or in_lines),
    )


def _name(path: Path | None, top: Path) -> str:
    return path.relative_to(top).as_posix() if path and path.is_relative_to(top) else str(path)
