"""From a model's claims to anchored remarks, which are cached, and from those to findings."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from reflect_lsp.findings import GROUNDS, UNMET_GOAL, Category, Evidence, Finding, Severity
from reflect_lsp.review.model.briefs import Brief, Briefing
from reflect_lsp.review.model.prompting import plain
from reflect_lsp.review.rules.rulebook import Rulebook
from reflect_lsp.settings.tables import read_table
from reflect_lsp.store.memo import Codec
from reflect_lsp.text.anchoring import Anchor, anchor
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import MODULE

if TYPE_CHECKING:
    from reflect_lsp.review.model.roles import Claim

CRITIC = "correctness"
_LONGEST_TEXT = 500
_LONGEST_WITNESS = 4000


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
    suggestion: str
    witness: str


REMARKS = Codec[list[Remark]](
    lambda remarks: list(map(asdict, remarks)),
    lambda stored: [Remark(**read_table(Remark, item)[0]) for item in stored],
)


def place(
    claim: "Claim", briefing: Briefing, briefs: Sequence[Brief], has_goal: bool
) -> tuple[Brief, Remark] | None:
    """None when the quote is not in the unit that the claim names."""
    snapshot, quote = briefing.snapshot, briefing.masker.reveal(claim.quote)
    named = _named(claim, briefing, briefs)
    found = [(brief, spot) for brief in named if (spot := anchor(snapshot, brief.unit, quote, claim.line))]
    is_goal = has_goal and (claim.rule == UNMET_GOAL or (claim.category == "requirement" and not claim.rule))
    if not found and is_goal and named:
        # What a goal asks for is often absent, so there may be nothing to quote.
        found = [(named[0], Anchor(snapshot.stripped(named[0].unit.span), "block", False))]
    if not found:
        return None
    brief, spot = min(
        found, key=lambda pair: abs(snapshot.lines.line_of(pair[1].span.start) + 1 - (claim.line or 0))
    )
    message, trigger, suggestion = (
        plain(t or "")[:_LONGEST_TEXT] for t in (claim.message, claim.trigger, claim.suggestion)
    )
    witness = (claim.witness or "").encode(errors="replace").decode()
    return brief, Remark(
        brief.unit.relative(spot.span.start),
        brief.unit.relative(spot.span.end),
        spot.node,
        spot.ambiguous,
        UNMET_GOAL
        if is_goal
        else claim.rule
        if claim.rule in briefing.rules and claim.rule
        else claim.category,
        claim.category,
        claim.severity,
        claim.confidence,
        message,
        trigger,
        suggestion,
        witness if len(witness) <= _LONGEST_WITNESS else "",
    )


def _named(claim: "Claim", briefing: Briefing, briefs: Sequence[Brief]) -> list[Brief]:
    """The units that a claim may mean. Models give the class or the method alone, or an inner function."""
    symbol = re.sub(r"^(?:async |def |class |Unit )+|\(.*", "", claim.symbol.strip(" `")).strip()
    symbol = MODULE if symbol.lower() in ("module", "__main__") else symbol
    if any(unit.symbol == symbol for unit in briefing.snapshot.units):
        return [brief for brief in briefs if f"{brief.unit.symbol}.".startswith(f"{symbol}.")]
    inner = re.compile(rf"\b(?:def|class) {re.escape(symbol.rpartition('.')[2])}\b")
    return [brief for brief in briefs if not symbol or inner.search(brief.unit.text)]


def finding_of(remark: Remark, brief: Brief, briefing: Briefing, rulebook: Rulebook) -> Finding:
    rule = briefing.rules.get(remark.rule)
    is_style = remark.category == "style" and remark.rule != UNMET_GOAL
    return Finding(
        briefing.snapshot,
        Span(brief.unit.absolute(remark.start), brief.unit.absolute(remark.end)),
        critic=rulebook.critic_of(rule).name if rule else CRITIC,
        engine="model",
        rule=remark.rule,
        category=remark.category,
        severity=rule.severity if rule and rule.severity else "minor" if is_style else remark.severity,
        grounding="unverified",
        message=remark.message or remark.rule,
        confidence=remark.confidence,
        evidence=(Evidence("model", remark.trigger or GROUNDS["unverified"]),),
        suggestion=remark.suggestion or None,
        why=rule.why or rule.principle if rule else None,
        witness=remark.witness or None,
        ambiguous=remark.ambiguous,
        node=remark.node,
        method="opinion",
    )
