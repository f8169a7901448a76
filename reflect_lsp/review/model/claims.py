"""From a model's claims to anchored remarks, which are cached, and from those to findings."""

import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from reflect_lsp.findings import GROUNDS, UNMET_GOAL, Category, Evidence, Finding, Material, Severity
from reflect_lsp.review.context import Context
from reflect_lsp.review.model.briefs import Brief
from reflect_lsp.review.model.prompting import plain
from reflect_lsp.review.model.request import Request
from reflect_lsp.settings.tables import read_table
from reflect_lsp.store.cache import digest
from reflect_lsp.store.memo import Codec
from reflect_lsp.text.anchoring import Anchor, anchor, unfenced, unnumbered
from reflect_lsp.text.snapshot import FileUnit
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import MODULE

if TYPE_CHECKING:
    from reflect_lsp.review.model.roles import Claim

CRITIC = "correctness"
_LONGEST_TEXT = 500
_LONGEST_WITNESS = 4000
_SYNTAX = re.compile(
    r"(?i)syntax ?error|invalid (\w+ )?syntax|indentation ?error|(not|n't|fails? to) (parse|compile)\b"
)
_OTHER_SYNTAX = re.compile(
    r"(?i)\b(sql|regex|pattern|json|yaml|template|shell|generate|eval|exec|input|string|text)"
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
    suggestion: str
    witness: str
    blames_change: bool = False
    path: str = ""
    symbol: str = ""
    """These two name the unit, when it is not the one under review."""


@dataclass(frozen=True)
class Said:
    """All that the model said of one unit."""

    remarks: list[Remark]
    dropped: dict[str, int]
    """How many of its claims were thrown out, by reason. Without them it would look as if it had found nothing."""


SAID = Codec[Said](
    asdict,
    lambda stored: Said(
        [Remark(**read_table(Remark, item)[0]) for item in stored["remarks"]],
        {reason: operator.index(count) for reason, count in stored["dropped"].items()},
    ),
)


@dataclass(frozen=True)
class Placed:
    remark: Remark
    unit: FileUnit
    owners: Sequence[Brief]
    """The units under review that it may be about. It holds while all of them stay as they are."""


def unit_digest(one: FileUnit) -> str:
    return digest(one.unit.text)


def unit_name(one: FileUnit) -> str:
    """Its symbol, with its text's digest where all cells share that."""
    return f"{one.unit.symbol}{unit_digest(one)}" if one.is_cell else one.unit.symbol


def denies_the_grammar(claim: "Claim") -> bool:
    """Only units that the tools can parse are sent, so their own syntax is not in question."""
    said = f"{claim.message} {claim.trigger or ''}"
    return bool(_SYNTAX.search(said)) and not _OTHER_SYNTAX.search(said)


def place(claim: "Claim", request: Request, looked_up: Sequence[FileUnit]) -> Placed | None:
    """None when the quote is not in the unit that the claim names."""
    quote, briefs, context = request.masker().reveal(claim.quote), request.briefs, request.shared.context
    own = {brief.own: brief for brief in briefs}
    # A change can break code that it leaves alone. Without one, only what is under review is judged.
    beside = (
        [*(n.unit for brief in briefs for n in brief.neighbours), *looked_up]
        if request.is_about_a_change
        else []
    )
    named = _named(claim, context, list(dict.fromkeys([*own, *beside])))
    found = [(one, spot) for one in named if (spot := anchor(one.snapshot, one.unit, quote, claim.line))]
    found = found or [pair for one in named if one in own for pair in _beside_removed_line(own[one], quote)]
    has_goal = request.shared.job.must_meet_goal
    is_goal = has_goal and (claim.rule == UNMET_GOAL or (claim.category == "requirement" and not claim.rule))
    if not found and is_goal and named and named[0] in own:
        # What a goal asks for is often absent, so there may be nothing to quote.
        found = [(named[0], Anchor(named[0].snapshot.stripped(named[0].unit.span), "block", False))]
    if not found:
        return None

    def remoteness(pair: tuple[FileUnit, Anchor]) -> tuple[int, bool]:
        return abs(pair[0].snapshot.lines.line_of(pair[1].span.start) + 1 - (claim.line or 0)), pair[
            0
        ] not in own

    one, spot = min(found, key=remoteness)
    owners = (
        [own[one]]
        if one in own
        else [b for b in briefs if any(n.unit == one for n in b.neighbours)] or briefs
    )
    message, trigger, suggestion = (
        plain(t or "")[:_LONGEST_TEXT] for t in (claim.message, claim.trigger, claim.suggestion)
    )
    witness = (claim.witness or "").encode(errors="replace").decode()
    rule = owners[0].instructions.rule(claim.rule)
    remark = Remark(
        one.unit.relative(spot.span.start),
        one.unit.relative(spot.span.end),
        spot.node,
        spot.ambiguous,
        UNMET_GOAL if is_goal else rule.id if rule else claim.category,
        claim.category,
        claim.severity,
        claim.confidence,
        message,
        trigger,
        suggestion,
        witness if len(witness) <= _LONGEST_WITNESS else "",
        claim.new if claim.new is not None else one not in own or own[one].state == "deleted",
        "" if one in own else context.name_of(one.snapshot) or "",
        "" if one in own else unit_name(one),
    )
    return Placed(remark, one, owners)


def subject_of(claim: "Claim", request: Request) -> Brief:
    """For a claim that is thrown out: the unit that it names, or one whose neighbour that is, or else the first."""
    shown = {brief.own: brief for brief in request.briefs}
    for brief in request.briefs:
        for neighbour in brief.neighbours:
            shown.setdefault(neighbour.unit, brief)
    named = _named(claim, request.shared.context, list(shown))
    return shown[named[0]] if named else request.briefs[0]


def _named(claim: "Claim", context: Context, shown: Sequence[FileUnit]) -> list[FileUnit]:
    """The units that a claim may mean. Models give the class or the method alone, or an inner function."""
    path = (claim.path or "").strip(" `").replace("\\", "/").removeprefix("./")
    shown = [one for one in shown if f"/{context.name_of(one.snapshot)}".endswith(f"/{path}")] or shown
    symbol = re.sub(r"^(?:\w+ )+(?!in )|\(.*| in .*", "", claim.symbol.strip(" `")).strip()
    symbol = MODULE if symbol.lower() in ("module", "__main__") else symbol
    if any(unit.symbol == symbol for snapshot in {one.snapshot for one in shown} for unit in snapshot.units):
        return [one for one in shown if f"{one.unit.symbol}.".startswith(f"{symbol}.")]
    name = symbol.rpartition(".")[2]
    return [
        one
        for one in shown
        if not symbol or one.snapshot.grammar.defines(name).search(one.unit.text.encode())
    ]


def _beside_removed_line(brief: Brief, quote: str) -> Iterator[tuple[FileUnit, Anchor]]:
    """A fault that is a lost line sits on the statement that now stands in its place."""
    wanted, snapshot = "".join(unnumbered(unfenced(quote)).split()), brief.own.snapshot
    lost = [line for line in brief.lines if line.mark == "-" and not line.is_replaced]
    for row in dict.fromkeys(line.row for line in lost):
        text = "".join("".join(line.text.split()) for line in lost if line.row == row)
        later = [other for other in snapshot.rows_of(brief.own.unit) if other >= row]
        if wanted and wanted in text and (head := snapshot.first_head(later)):
            yield brief.own, Anchor(head, "", False)


def finding_of(
    remark: Remark, one: FileUnit, span: Span, brief: Brief, context: Context, material: Material
) -> Finding:
    rule = brief.instructions.rule(remark.rule)
    is_style = remark.category == "style" and remark.rule != UNMET_GOAL
    return Finding(
        one.snapshot,
        span,
        critic=context.rulebook.critic_of(rule).name if rule else CRITIC,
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
        material=material,
        blames_change=remark.blames_change,
    )
