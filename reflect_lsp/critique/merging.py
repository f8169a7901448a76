"""One finding for one fault, however many critics see it."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from reflect_lsp.critique.identity import statement_key
from reflect_lsp.findings import GROUNDINGS, SEVERITIES, SYNTAX_ERROR, UNMET_GOAL, Evidence, Finding
from reflect_lsp.languages import Language

_MISBEHAVING = ("logic", "edge-case", "error-handling")


def distinct(findings: Iterable[Finding], linters: Collection[str]) -> list[Finding]:
    """One finding for one fault. After the first syntax error a parser only guesses.

    Where several tools see it, the word of one of the `linters` leads, since that may come with a fix.
    """
    kept: list[Finding] = []
    latest: dict[str, int] = {}
    for finding in sorted(
        findings, key=lambda f: (f.span.start, f.engine not in linters, f.span.end, f.message)
    ):
        index = latest.get(finding.rule)
        if index is not None and finding.rule == SYNTAX_ERROR and kept[index].cell == finding.cell:
            continue
        if index is not None and _same_fault(kept[index], finding):
            kept[index] = _merged(kept[index], finding)
        else:
            latest[finding.rule] = len(kept)
            kept.append(finding)
    return kept


def _same_fault(one: Finding, other: Finding) -> bool:
    """One critic's nested findings are separate faults; two tools draw one fault's edges differently."""
    if one.method == other.method == "opinion" and one.message != other.message:
        return False
    repeated = one.lead and one.message == other.message and one.line == other.line
    return (
        repeated or one.span == other.span or (one.engine != other.engine and one.span.overlaps(other.span))
    )


def with_echoes_folded(findings: list[Finding]) -> list[Finding]:
    """A model that repeats what a tool, a run or another request found adds its words to that finding."""
    kept = [finding for finding in findings if finding.method != "opinion"]
    claims = (finding for finding in findings if finding.method == "opinion")
    for claim in sorted(claims, key=_strength):
        index = next((i for i, finding in enumerate(kept) if _echoes(claim, finding)), None)
        if index is None:
            kept.append(claim)
        else:
            kept[index] = _merged(
                kept[index], replace(claim, evidence=(Evidence("model", claim.message), *claim.evidence))
            )
    return sorted(kept, key=lambda finding: (finding.span, finding.rule))


def _strength(claim: Finding) -> tuple[int, int, float, str]:
    """The strongest sorts first."""
    return (
        GROUNDINGS.index(claim.grounding),
        SEVERITIES.index(claim.severity),
        -claim.confidence,
        claim.message,
    )


def _echoes(claim: Finding, finding: Finding) -> bool:
    """A graver claim stays apart, so that a minor finding never swallows it."""
    near = claim.span.overlaps(finding.span) and statement_key(claim) == statement_key(finding)
    alike = claim.span == finding.span or claim.category == finding.category
    if finding.method == "opinion":
        # Within one conversation the model tells faults apart itself.
        is_there = claim.snapshot.head_at(claim.span) == finding.snapshot.head_at(finding.span)
        near = claim.reply != finding.reply and (is_there or claim.span.overlaps(finding.span))
        alike = alike or claim.span.overlaps(finding.span)
    return (
        near
        and alike
        and (finding.at_least("major") or not claim.at_least("major"))
        and claim.rule != UNMET_GOAL
    )


def with_runs_folded(findings: list[Finding], language: Language) -> list[Finding]:
    """A run that fails on a statement where a tool sees a fault has shown that fault. The graver word leads."""
    kept = list(findings)
    for run in (finding for finding in findings if finding.method == "run"):
        causes = (found for found in kept if found.method == "analysis" and _explains(found, run))
        if cause := min(causes, key=lambda found: SEVERITIES.index(found.severity), default=None):
            both = _merged(run, cause) if run.at_least(cause.severity) else _merged(cause, run)
            fix = next(language.candidates(cause), None)
            kept[kept.index(run)] = replace(both, lead=run.lead and cause.lead, since=run.since, proposal=fix)
            kept.remove(cause)
    return kept


def _explains(cause: Finding, run: Finding) -> bool:
    head = cause.snapshot.head_at
    return cause.category in _MISBEHAVING and head(cause.span) == head(run.span)


def _merged(first: Finding, second: Finding) -> Finding:
    same_kind = (first.method == "opinion") == (second.method == "opinion")
    return replace(
        first,
        severity=min(first.severity, second.severity, key=SEVERITIES.index) if same_kind else first.severity,
        grounding=min(first.grounding, second.grounding, key=GROUNDINGS.index),
        evidence=tuple(dict.fromkeys((*first.evidence, *second.evidence))),
        suggestion=first.suggestion or second.suggestion,
        explanation=first.explanation or second.explanation,
        proof=first.proof or second.proof,
        proposal=first.proposal or second.proposal,
    )
