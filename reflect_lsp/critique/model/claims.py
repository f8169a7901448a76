"""Turns a model's claim into a finding. Its quote decides where it lies; its path, symbol and line break ties."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Self

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.model.items import ReviewItem, principles_for, words_in
from reflect_lsp.critique.model.prompts import plain
from reflect_lsp.critique.model.request import CritiqueRequest
from reflect_lsp.findings import NO_GROUNDS, UNMET_GOAL, Category, Evidence, Finding, ProofFile, Severity
from reflect_lsp.text import MODULE, FileUnit, Snapshot, Span
from reflect_lsp.text.anchoring import Anchor, anchor_among, find_quote, unfenced, unnumbered

if TYPE_CHECKING:
    from reflect_lsp.critique.model.replies import Claim

CRITIC = "correctness"
_LONGEST_TEXT, _LONGEST_EXPLANATION, _LONGEST_WITNESS, _LONGEST_TEST = 500, 1500, 4000, 30_000


@dataclass(frozen=True)
class PlacedClaim:
    """Holds a claim as it is cached. Its offsets count from the start of its unit, so that it moves with it."""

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
    test: Sequence[str]
    """It holds a path and a source, or nothing."""
    blames_change: bool = False
    elsewhere: str = ""
    """It names the claim's unit, when that is not the one under review."""
    reply: str = ""
    """It is a digest of the conversation in which the claim was made."""

    @classmethod
    def of(cls, claim: "Claim", one: FileUnit, anchor: Anchor, context: Context) -> Self:
        rules = {rule.id for rule in principles_for(context, one.snapshot)}
        witness, test = (claim.witness or "").encode(errors="replace").decode(), claim.test
        return cls(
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
            [test.path, test.source] if test and 0 < len(test.source) <= _LONGEST_TEST else [],
        )

    def finding(self, one: FileUnit, context: Context) -> Finding:
        rule = context.rulebook.get(self.rule)
        rule = rule if rule and rule.principle else None
        is_style = self.category == "style" and self.rule != UNMET_GOAL
        grounds = () if self.explanation else (NO_GROUNDS,)
        return Finding(
            one.snapshot,
            Span(one.unit.absolute(self.start), one.unit.absolute(self.end)),
            critic=context.rulebook.critic_of(rule).name if rule else CRITIC,
            engine="model",
            rule=self.rule,
            category=self.category,
            severity=rule.severity if rule and rule.severity else "minor" if is_style else self.severity,
            grounding="unverified",
            message=self.message or self.rule,
            confidence=self.confidence,
            evidence=(Evidence("model", self.trigger),) if self.trigger else grounds,
            explanation=self.explanation or None,
            suggestion=self.suggestion or None,
            why=rule.why or rule.principle if rule else None,
            witness=self.witness or None,
            test=ProofFile(*self.test) if self.test else None,
            ambiguous=self.ambiguous,
            node=self.node,
            method="opinion",
            blames_change=self.blames_change,
            reply=self.reply,
        )


@dataclass(frozen=True)
class Placement:
    unit: FileUnit
    anchor: Anchor
    owners: Sequence[ReviewItem]
    """The claim may be about these units under review. There are none when it concerns other code."""


@dataclass(frozen=True)
class _Match:
    unit: FileUnit
    span: Span
    is_removed: bool = False
    """The quote is of lines that the change removed there."""


def is_about_goal(claim: "Claim", request: CritiqueRequest) -> bool:
    is_unmet = claim.rule == UNMET_GOAL or (claim.category == "requirement" and not claim.rule)
    return request.scope.job.must_meet_goal and is_unmet


async def locate(claim: "Claim", request: CritiqueRequest, read: Sequence[FileUnit]) -> Placement | None:
    """Returns None when the quote fits nothing. `read` is what the model looked up."""
    own, symbol = {item.own: item for item in request.items}, _symbol(claim)
    files = await _files_meant(claim, request, [*own, *(n.unit for n in request.neighbours), *read])
    quote = request.masker(*files).reveal(claim.quote)
    matches = [
        _Match(one, span)
        for file in files
        for span in find_quote(file, (file.span,), quote)
        # The rest of a file's old version is no place for a finding.
        if (one := FileUnit(file, file.unit_at(span.start))) in own or request.scope.is_in_head(file)
    ]
    matches += (gap for item in own.values() if item.own.snapshot in files for gap in _removed(item, quote))
    if not matches:
        # What a goal asks for is often absent, so there may be nothing to quote.
        item = next((item for item in request.items if _is_named(item.own, symbol)), request.items[0])
        whole = Anchor(item.own.snapshot.stripped(item.own.unit.span), "block", False)
        return Placement(item.own, whole, [item]) if is_about_goal(claim, request) else None

    def rank(one: _Match) -> tuple[bool, ...]:
        rows = one.unit.snapshot.lines.covered(one.span)
        is_shown = one.unit in own and any(line.row in rows for line in own[one.unit].lines)
        is_on_its_line = (claim.line or 0) - 1 in rows
        return not _is_named(one.unit, symbol), not is_on_its_line, not is_shown, one.is_removed

    best = min(matches, key=lambda one: (rank(one), distance(claim, one.unit.snapshot, one.span)))
    one, anchor = best.unit, Anchor(best.span, "", False)
    if not best.is_removed:
        rivals = [other.span for other in matches if other.unit == one and rank(other) == rank(best)]
        anchor = anchor_among(one.snapshot, one.unit, rivals, claim.line)
    return Placement(one, anchor, [own[one]] if one in own else _causes(one, claim, request))


def distance(claim: "Claim", file: Snapshot, span: Span) -> int:
    return abs(file.lines.line_of(span.start) + 1 - (claim.line or 0))


async def _files_meant(claim: "Claim", request: CritiqueRequest, shown: Sequence[FileUnit]) -> list[Snapshot]:
    """Returns the file that a claim names, in each version that was shown, or else all that were shown."""
    scope, homes = request.scope, (item.home for item in request.items if item.home)
    files = list(dict.fromkeys([*(one.snapshot for one in shown), *homes]))
    if not (name := re.sub(r":\d[\d-]*$", "", claim.path or "")):
        return files
    paths = await scope.sources.named(name, dict.fromkeys(file.path for file in files if file.path))
    if not paths and request.is_about_a_change and scope.settings.send_other_files:
        others = map(scope.context.head.find, (await scope.sources.named(name))[:3])
        return list(filter(None, others)) or files
    return [file for file in files if file.path in paths] or files


def _symbol(claim: "Claim") -> str:
    symbol = re.sub(r"^(?:\w+ )+(?!in )|\(.*| in .*", "", claim.symbol.strip(" `")).strip()
    return MODULE if symbol.lower() in ("module", "__main__") else re.sub("::|#", ".", symbol)


def _is_named(one: FileUnit, symbol: str) -> bool:
    """Models give the class or the method alone, or an inner function."""
    return f".{symbol}." in f".{one.unit.symbol}." or symbol.startswith(f"{one.unit.symbol}.")


def _removed(item: ReviewItem, quote: str) -> Iterator[_Match]:
    """A fault that is a lost line sits on the statement that now stands in its place."""
    parts = ["".join(line.split()) for line in unnumbered(unfenced(quote)).splitlines() if line.strip()]
    # A quote may run on from a removed line into the lines around it, as the old version had them.
    old = [line for line in item.lines if line.mark != "+"]
    if item.state != "edited" or "".join(parts) not in "".join("".join(line.text.split()) for line in old):
        return
    snapshot, rows = item.own.snapshot, item.own.snapshot.rows_of(item.own.unit)
    for row, lost in groupby((line for line in old if line.mark), lambda line: line.row):
        text = "".join("".join(line.text.split()) for line in lost)
        if any(part in text for part in parts):
            head = snapshot.first_head(r for r in rows if r >= row) or snapshot.first_head(rows[-1:])
            yield _Match(item.own, head or snapshot.lines.span(row), is_removed=True)


def _causes(one: FileUnit, claim: "Claim", request: CritiqueRequest) -> Sequence[ReviewItem]:
    """A change can break code that it leaves alone. Without a change, only what is under review is judged."""
    if not request.is_about_a_change:
        return []
    beside = {own for neighbour in request.neighbours if neighbour.unit == one for own in neighbour.of}
    words = words_in(claim.quote)
    linked = [
        item
        for item in request.items
        if item.own in beside
        or item.is_linked_with(one)
        or any(line.mark and words & words_in(line.text) for line in item.lines)
    ]
    return linked or request.items


def likely_owners(claim: "Claim", request: CritiqueRequest) -> Sequence[ReviewItem]:
    """For a claim with no place, returns the units that it names, or those of its file, or else all."""
    name, symbol = (claim.path or "").strip(" `").removeprefix("./"), _symbol(claim)
    in_file = [item for item in request.items if f"/{request.scope.name_of(item.path)}".endswith(f"/{name}")]
    items = in_file or request.items
    return [item for item in items if _is_named(item.own, symbol)] or items
