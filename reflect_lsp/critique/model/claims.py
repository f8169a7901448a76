"""From a model's claims to remarks, which are cached, and from those to findings."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.model.instructions import rules_for
from reflect_lsp.critique.model.prompting import plain
from reflect_lsp.findings import GROUNDS, UNMET_GOAL, Category, Evidence, Finding, ProofFile, Severity
from reflect_lsp.text.anchoring import Anchor
from reflect_lsp.text.snapshot import FileUnit
from reflect_lsp.text.spans import Span

if TYPE_CHECKING:
    from reflect_lsp.critique.model.roles import Claim

CRITIC = "correctness"
BARE_WORD = Evidence("model", GROUNDS["unverified"])
"""All the evidence of a claim that came with no trigger and no explanation."""
_LONGEST_TEXT, _LONGEST_EXPLANATION = 500, 1500
_LONGEST_WITNESS, _LONGEST_TEST = 4000, 30_000
_SYNTAX = re.compile(
    r"(?i)syntax ?error|invalid (\w+ )?syntax|indentation ?error|(not|n't|fails? to) parse\b"
)
_OTHER_SYNTAX = re.compile(
    r"(?i)\b(sql|regex|pattern|json|yaml|template|shell|generate|eval|exec|input|string|text|date|value|url)"
)


@dataclass(frozen=True)
class Remark:
    """A claim whose place is relative to its unit, so that it moves with it."""

    start: int
    end: int
    node: str
    ambiguous: bool
    rule: str
    category: Category
    severity: Severity
    confidence: float
    message: str
    trigger: str
    explanation: str
    suggestion: str
    witness: str
    test_path: str
    test_source: str
    blames_change: bool = False
    elsewhere: str = ""
    """It names the unit, when that is not the one under review."""
    reply: str = ""
    """A digest of the conversation in which it was said."""


def denies_the_grammar(claim: "Claim", one: FileUnit, context: Context) -> bool:
    """Where a language has tools, they judge its syntax."""
    said = f"{claim.message} {claim.trigger or ''}"
    is_judged = context.toolchain_of(one.snapshot).judges(one.snapshot)
    return (
        is_judged and bool(_SYNTAX.search(said)) and not _OTHER_SYNTAX.search(f"{said} {claim.explanation}")
    )


def remark_of(claim: "Claim", one: FileUnit, anchor: Anchor, context: Context) -> Remark:
    rules = {rule.id for rule in rules_for(context, one.snapshot)}
    witness, test = (claim.witness or "").encode(errors="replace").decode(), claim.test
    test = test if test and len(test.source) <= _LONGEST_TEST else ProofFile("", "")
    return Remark(
        one.unit.relative(anchor.span.start),
        one.unit.relative(anchor.span.end),
        anchor.node,
        anchor.ambiguous,
        claim.rule if claim.rule and claim.rule in rules else claim.category,
        claim.category,
        claim.severity,
        claim.confidence,
        plain(claim.message)[:_LONGEST_TEXT],
        plain(claim.trigger or "")[:_LONGEST_TEXT],
        plain(claim.explanation or "")[:_LONGEST_EXPLANATION],
        plain(claim.suggestion or "")[:_LONGEST_TEXT],
        witness if len(witness) <= _LONGEST_WITNESS else "",
        test.path,
        test.source,
    )


def finding_of(remark: Remark, one: FileUnit, context: Context) -> Finding:
    rule = context.rulebook.get(remark.rule)
    rule = rule if rule and rule.principle else None
    is_style = remark.category == "style" and remark.rule != UNMET_GOAL
    grounds = (
        [Evidence("model", remark.trigger)] if remark.trigger else [] if remark.explanation else [BARE_WORD]
    )
    return Finding(
        one.snapshot,
        Span(one.unit.absolute(remark.start), one.unit.absolute(remark.end)),
        critic=context.rulebook.critic_of(rule).name if rule else CRITIC,
        engine="model",
        rule=remark.rule,
        category=remark.category,
        severity=rule.severity if rule and rule.severity else "minor" if is_style else remark.severity,
        grounding="unverified",
        message=remark.message or remark.rule,
        confidence=remark.confidence,
        evidence=tuple(grounds),
        explanation=remark.explanation or None,
        suggestion=remark.suggestion or None,
        why=rule.why or rule.principle if rule else None,
        witness=remark.witness or None,
        test=ProofFile(remark.test_path, remark.test_source) if remark.test_source else None,
        ambiguous=remark.ambiguous,
        node=remark.node,
        method="opinion",
        blames_change=remark.blames_change,
        reply=remark.reply,
    )
