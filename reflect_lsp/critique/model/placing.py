"""Where a model's claim lies. Its quote decides; its path, symbol and line choose among the quote's places."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from reflect_lsp.critique.model.briefs import Brief, words_in
from reflect_lsp.critique.model.request import CritiqueRequest
from reflect_lsp.critique.model.roles import Claim
from reflect_lsp.findings import UNMET_GOAL
from reflect_lsp.text.anchoring import Anchor, anchor_among, find_quote, unfenced, unnumbered
from reflect_lsp.text.snapshot import FileUnit, Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import MODULE


@dataclass(frozen=True)
class Spot:
    unit: FileUnit
    """As a brief has it, so a deleted one is the base's."""
    anchor: Anchor
    owners: Sequence[Brief]
    """The units under review that it may be about. Empty for code that this request has no concern with."""


@dataclass(frozen=True)
class _Place:
    unit: FileUnit
    span: Span
    is_removed: bool = False
    """The quote is of lines that the change removed there."""


def is_about_goal(claim: Claim, request: CritiqueRequest) -> bool:
    is_unmet = claim.rule == UNMET_GOAL or (claim.category == "requirement" and not claim.rule)
    return request.desk.job.must_meet_goal and is_unmet


async def place(claim: Claim, request: CritiqueRequest, read: Sequence[FileUnit]) -> Spot | None:
    """None when its quote fits nothing. `read` is what the model looked up."""
    own = {brief.own: brief for brief in request.briefs}
    files = await _files_meant(claim, request, [*own, *(n.unit for n in request.neighbours), *read])
    quote = request.masker(*files).reveal(claim.quote)
    places = [
        _Place(one, span)
        for file in files
        for span in find_quote(file, (file.span,), quote)
        # The rest of a file's old version is no place for a finding.
        if (one := FileUnit(file, file.unit_at(span.start))) in own or _is_current(file, request)
    ]
    places += (gap for brief in own.values() if brief.own.snapshot in files for gap in _removed(brief, quote))
    symbol = _symbol(claim)
    if not places:
        return _without_quote(claim, request, symbol)

    def rank(one: _Place) -> tuple[bool, bool, bool, bool]:
        rows = one.unit.snapshot.lines.covered(one.span)
        is_shown = one.unit in own and any(line.row in rows for line in own[one.unit].lines)
        return (
            not _is_named(one.unit, symbol),
            (claim.line or 0) - 1 not in rows,
            not is_shown,
            one.is_removed,
        )

    def distance(one: _Place) -> int:
        return abs(one.unit.snapshot.lines.line_of(one.span.start) + 1 - (claim.line or 0))

    best = min(places, key=lambda one: (rank(one), distance(one)))
    rivals = [one.span for one in places if one.unit == best.unit and rank(one) == rank(best)]
    snapshot, unit = best.unit.snapshot, best.unit.unit
    anchor = (
        Anchor(best.span, "", False) if best.is_removed else anchor_among(snapshot, unit, rivals, claim.line)
    )
    return Spot(best.unit, anchor, [own[best.unit]] if best.unit in own else _causes(best, claim, request))


async def _files_meant(claim: Claim, request: CritiqueRequest, shown: Sequence[FileUnit]) -> list[Snapshot]:
    """The file that a claim names, in each version that was shown. Otherwise all that were shown."""
    desk = request.desk
    files = list(
        dict.fromkeys([*(one.snapshot for one in shown), *filter(None, (b.home for b in request.briefs))])
    )
    name = re.sub(r":\d[\d-]*$", "", claim.path or "")
    if not name:
        return files
    paths = await desk.sources.named(name, dict.fromkeys(file.path for file in files if file.path))
    if not paths and request.is_about_a_change and desk.context.settings.send_other_files:
        others = map(desk.context.head.find, (await desk.sources.named(name))[:3])
        return list(filter(None, others)) or files
    return [file for file in files if file.path in paths] or files


def _is_current(file: Snapshot, request: CritiqueRequest) -> bool:
    return file.path is None or request.desk.context.head.find(file.path) is file


def _symbol(claim: Claim) -> str:
    symbol = re.sub(r"^(?:\w+ )+(?!in )|\(.*| in .*", "", claim.symbol.strip(" `")).strip()
    return MODULE if symbol.lower() in ("module", "__main__") else re.sub("::|#", ".", symbol)


def _is_named(one: FileUnit, symbol: str) -> bool:
    """Models give the class or the method alone, or an inner function."""
    return f".{symbol}." in f".{one.unit.symbol}." or symbol.startswith(f"{one.unit.symbol}.")


def _removed(brief: Brief, quote: str) -> Iterator[_Place]:
    """A fault that is a lost line sits on the statement that now stands in its place."""
    if brief.state != "edited":
        return
    snapshot, rows = brief.own.snapshot, brief.own.snapshot.rows_of(brief.own.unit)
    bare = unnumbered(unfenced(quote))
    # A quote may run on from a removed line into the lines around it, as the old version had them.
    old = [line for line in brief.lines if line.mark != "+"]
    whole = "".join(bare.split())
    is_in_old = whole and whole in "".join("".join(line.text.split()) for line in old)
    wanted = ["".join(line.split()) for line in bare.splitlines() if line.strip()] if is_in_old else []
    for row, lost in groupby((line for line in old if line.mark), lambda line: line.row):
        text = "".join("".join(line.text.split()) for line in lost)
        if wanted and (whole in text or (len(wanted) > 1 and any(part in text for part in wanted))):
            head = snapshot.first_head(r for r in rows if r >= row) or snapshot.first_head(rows[-1:])
            yield _Place(brief.own, head or snapshot.lines.span(row), is_removed=True)


def _without_quote(claim: Claim, request: CritiqueRequest, symbol: str) -> Spot | None:
    """What a goal asks for is often absent, so there may be nothing to quote."""
    if not is_about_goal(claim, request):
        return None
    brief = next((brief for brief in request.briefs if _is_named(brief.own, symbol)), request.briefs[0])
    return Spot(brief.own, Anchor(brief.own.snapshot.stripped(brief.own.unit.span), "block", False), [brief])


def _causes(spot: _Place, claim: Claim, request: CritiqueRequest) -> list[Brief]:
    """A change can break code that it leaves alone. Without one, only what is under review is judged."""
    if not request.is_about_a_change:
        return []
    beside = {one for neighbour in request.neighbours if neighbour.unit == spot.unit for one in neighbour.of}
    words = words_in(claim.quote)
    linked = [
        brief
        for brief in request.briefs
        if brief.own in beside
        or brief.is_linked_with(spot.unit)
        or any(line.mark and words & words_in(line.text) for line in brief.lines)
    ]
    return linked or request.briefs


def suspects(claim: Claim, request: CritiqueRequest) -> list[Brief]:
    """For a claim with no place: the units that it names, or those of its file, or else all."""
    name, symbol = (claim.path or "").strip(" `").removeprefix("./"), _symbol(claim)
    in_file = [b for b in request.briefs if f"/{request.desk.name_of(b.path)}".endswith(f"/{name}")]
    briefs = in_file or request.briefs
    return [brief for brief in briefs if _is_named(brief.own, symbol)] or briefs
