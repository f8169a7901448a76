"""What a witness showed, and what that makes of its claim."""

from dataclasses import dataclass, replace
from typing import Literal

from reflect_lsp.findings import Evidence, Finding, Since
from reflect_lsp.text.anchoring import unfenced

_ONLY_THE_MODEL = (
    "only the model says what the result should be: no crash, test, docstring or earlier version agrees"
)


@dataclass(frozen=True)
class Verdict:
    grounding: Literal["refuted", "reproduced", "unverified"]
    text: str = ""
    since: Since | None = None
    before: str = ""
    rests_on_model: bool = False


def witness_text(finding: Finding) -> str:
    """Empty unless it is a model's claim with a witness."""
    return unfenced(finding.witness or "").strip() if finding.method == "opinion" else ""


def judged(claim: Finding, verdict: Verdict) -> Finding | None:
    if verdict.grounding == "refuted":
        return None
    evidence = [Evidence("witness", verdict.text)]
    if verdict.before:
        evidence.append(Evidence("before", verdict.before))
    if verdict.rests_on_model:
        evidence.append(Evidence("expectation", _ONLY_THE_MODEL))
    return replace(
        claim,
        grounding=verdict.grounding,
        evidence=(*evidence, *claim.evidence),
        since=verdict.since,
        rests_on_model=verdict.rests_on_model,
    )
