"""Asks for a critique until each claim has a place or is dropped.

A claim's quote decides where it lies; its path, symbol and line break ties.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.model.cache import PlacedClaim, UnitCritique
from reflect_lsp.critique.model.items import ReviewItem, principles_for, words_in
from reflect_lsp.critique.model.lookups import Conversation, Lookups
from reflect_lsp.critique.model.prompts import fenced, plain
from reflect_lsp.critique.model.replies import CRITIQUE, MOST_FINDINGS, Claim
from reflect_lsp.critique.model.request import CritiqueRequest
from reflect_lsp.critique.model.scope import Input
from reflect_lsp.findings import NO_GROUNDS, UNANCHORED, UNMET_GOAL, Evidence
from reflect_lsp.model.errors import ModelError, TooLongError
from reflect_lsp.processes import together
from reflect_lsp.store.database import digest
from reflect_lsp.text import MODULE, FileUnit, Snapshot, Span
from reflect_lsp.text.anchoring import Anchor, anchor, find_quote, unfenced, unnumbered

_MORE = "Your list of findings was full. Reply with only those that you had no room for, if any."
_MISQUOTED = (
    "The quote of each of these findings is not in the code. Reply with only these findings again, each with "
    "its path and a short quote that is copied exactly from one line"
)
_STOPPED = "The model asked for look-ups after its last round and was stopped; its findings so far stand"
_SYNTAX = re.compile(r"(?i)(syntax|indentation) ?error|invalid (\w+ )?syntax|(not|n't|fails? to) parse\b")
_OTHER_SYNTAX = re.compile(
    r"(?i)\b(sql|regex|pattern|json|yaml|template|shell|generate|eval|exec|input|string|text|date|value|url)"
)
_MOST_LISTS = 4
# These count characters.
_LONGEST_TEXT, _LONGEST_EXPLANATION, _LONGEST_WITNESS, _LONGEST_TEST = 500, 1500, 4000, 30_000
_LONGEST_SUMMARY = 600


@dataclass
class ItemResult:
    """Holds what came of asking about one unit, perhaps in several parts."""

    critique: UnitCritique = field(default_factory=UnitCritique)
    inputs: set[Input] = field(default_factory=set)
    error: ModelError | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Placement:
    claim: Claim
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


async def ask(request: CritiqueRequest, results: Mapping[ReviewItem, ItemResult]) -> None:
    """Fills in the result of each unit. What does not fit the model is split."""
    exchange = _Exchange(request)
    try:
        await exchange.run()
    except ModelError as error:
        if isinstance(error, TooLongError) and not exchange.placed and (parts := request.smaller()):
            await together(*(ask(part, results) for part in parts))
            return
        for item in request.items:
            results[item].error = error
    exchange.record(results)


class _Exchange:
    def __init__(self, request: CritiqueRequest) -> None:
        self.placed: list[_Placement] = []
        self._lost: list[Claim] = []
        self._request, self._scope = request, request.scope
        lookups = Lookups(self._scope, list(dict.fromkeys(i.home or i.own.snapshot for i in request.items)))
        rounds = 0 if request.is_bare else self._scope.rounds
        self._talk = Conversation(lookups, CRITIQUE, request.prompt(), request.masker(), rounds)
        self._id = digest(self._talk.prompt.user)

    async def run(self) -> None:
        """Gets the critique. Raises ModelError, but what the model had said by then is placed all the same."""
        try:
            reply = await self._talk.reply()
        finally:
            said = next((r for r in reversed(self._talk.replies) if r.findings or not r.lookups), None)
            self._lost = await self._place(said.findings if said else ())
        if not (reply.gives_findings or said):
            raise ModelError("the model only asked for look-ups, and never gave its findings")
        count = 0
        for _ in range(_MOST_LISTS - 1):
            if len(reply.findings) == MOST_FINDINGS and len(self.placed) > count:
                count, reply = len(self.placed), await self._talk.reply(_MORE)
                self._lost += await self._place(reply.findings)
        if self._lost:
            listed = "\n".join(f"{plain(claim.message)}: {plain(claim.quote)}" for claim in self._lost)
            count, reply = len(self.placed), await self._talk.reply(fenced(_MISQUOTED, listed))
            await self._place(reply.findings)
            mended = [place.claim.message for place in self.placed[count:]]
            # A finding that comes back may be worded anew, so it is enough that as many came back.
            self._lost = sorted(self._lost, key=lambda claim: claim.message not in mended)[len(mended) :]

    async def _place(self, claims: Sequence[Claim]) -> list[Claim]:
        """Returns those that fit nothing."""
        lost: list[Claim] = []
        for claim in claims:
            made = {(at.claim.message, at.unit, at.anchor.span) for at in self.placed}
            if (place := await _locate(claim, self._request, self._talk.units_read)) is None:
                lost += [] if claim in (*lost, *self._lost) else [claim]
            elif (claim.message, place.unit, place.anchor.span) not in made:
                self.placed.append(place)
        return lost

    def record(self, results: Mapping[ReviewItem, ItemResult]) -> None:
        request, replies, kept = self._request, self._talk.replies, []
        for claim in self._lost:
            owners = _likely_owners(claim, request)
            results[owners[0]].critique.dropped.append(UNANCHORED)
            for item in owners:
                results[item].critique.is_open = True
        for place in self.placed:
            if reason := self._why_dropped(place):
                results[(place.owners or request.items)[0]].critique.dropped.append(reason)
            else:
                kept.append(place)
        summaries = [reply.summary for reply in replies if reply.summary and request.is_about_a_change]
        for item in request.items:
            result, own = results[item], [place for place in kept if item in place.owners]
            if summaries:
                result.critique.summary = plain(summaries[-1])[:_LONGEST_SUMMARY]
            if replies and replies[-1].lookups and not result.error:
                result.notes = (_STOPPED,)
            result.critique.claims += (self._placed_claim(place, item) for place in own)
            self._record_inputs(item, own, result)

    def _why_dropped(self, place: _Placement) -> str | None:
        claim, context, file = place.claim, self._scope.context, place.unit.snapshot
        rule = context.rulebook.get(claim.rule or "")
        is_the_teams = rule and rule.principle and context.rulebook.is_the_teams(rule.id)
        if not place.owners or (is_the_teams and rule not in principles_for(context, file)):
            return "outside"
        said = f"{claim.message} {claim.trigger or ''}"
        is_about_syntax = _SYNTAX.search(said) and not _OTHER_SYNTAX.search(f"{said} {claim.explanation}")
        # Where a language has tools, they judge its syntax.
        return "refuted" if is_about_syntax and context.toolchain_of(file).judges(file) else None

    def _placed_claim(self, place: _Placement, owner: ReviewItem) -> PlacedClaim:
        claim, is_own = place.claim, place.unit == owner.own
        placed = placed_claim(claim, place.unit, place.anchor, self._scope.context)
        # Unless it says otherwise, a claim about code that the change leaves alone can only be about its effects.
        is_effect = claim.new if claim.new is not None else not is_own
        return replace(
            placed,
            rule=UNMET_GOAL if _is_about_goal(claim, self._request) else placed.rule,
            test=placed.test and self._scope.from_root(placed.test),
            blames_change=is_effect or (is_own and owner.state == "deleted"),
            elsewhere="" if is_own else self._scope.unit_name(place.unit),
            reply=self._id,
        )

    def _record_inputs(self, item: ReviewItem, places: Sequence[_Placement], result: ItemResult) -> None:
        """A finding rests on all that was read. A clean unit leaves out what is judged by itself when it changes."""
        scope, items, looked_up = self._scope, self._request.items, self._talk.units_read
        read = [neighbour.unit for neighbour in self._request.neighbours if item.own in neighbour.of]
        if places:
            others = [other.own for other in items if other.state != "deleted" and other.key != item.key]
            read += [one for one in (*others, *looked_up) if one != item.own and item.is_linked_with(one)]
            read += looked_up
            is_cause = item.state != "deleted" and any(place.unit != item.own for place in places)
            telling = dict.fromkeys([item.own, *read] if is_cause else read)
            result.critique.read += (scope.unit_name(one) for one in telling if one.snapshot.path)
            read += (place.unit for place in places)
            partners = {other for place in places for other in place.owners} - {item}
            result.inputs.update((("item", other.key) for other in partners), self._sought(places))
        else:
            changed = {other.own.snapshot for other in items}
            read += (one for one in looked_up if one.snapshot not in changed or item.is_linked_with(one))
        result.inputs |= scope.unit_inputs(set(read) - {item.own}, "unit" if places else "seen")
        result.inputs |= self._talk.other_inputs

    def _sought(self, places: Sequence[_Placement]) -> Iterator[Input]:
        """Yields the words that a later push would add, if the findings are about something missing."""
        for question, answer in self._talk.found.items():
            if question.kind == "search":
                yield "mentions", question.search_text
            elif question.kind not in ("run", "old") and not answer.units:
                yield "mentions", _longest(words_in(question.target))
        for place in places:
            # These words are stored, so none may be part of a secret.
            file = place.unit.snapshot
            shown = words_in("\n".join(self._scope.masked_lines(file)))
            if word := _longest(words_in(file.slice(place.anchor.span)) & shown):
                yield "additions", word


def _longest(words: frozenset[str]) -> str:
    return max(sorted(words), key=len, default="")


def placed_claim(claim: Claim, one: FileUnit, at: Anchor, context: Context) -> PlacedClaim:
    rules = {rule.id for rule in principles_for(context, one.snapshot)}
    rule = claim.rule if claim.rule and claim.rule in rules else claim.category
    trigger, explanation = plain(claim.trigger or "")[:_LONGEST_TEXT], plain(claim.explanation or "")
    grounds = () if explanation else (NO_GROUNDS,)
    witness = (claim.witness or "").encode(errors="replace").decode()
    return PlacedClaim(
        Span(one.unit.relative(at.span.start), one.unit.relative(at.span.end)),
        at.node,
        at.ambiguous,
        rule,
        claim.category,
        claim.severity,
        claim.confidence,
        plain(claim.message)[:_LONGEST_TEXT] or rule,
        (Evidence("model", trigger),) if trigger else grounds,
        explanation[:_LONGEST_EXPLANATION] or None,
        plain(claim.suggestion or "")[:_LONGEST_TEXT] or None,
        witness if 0 < len(witness) <= _LONGEST_WITNESS else None,
        claim.test if claim.test and 0 < len(claim.test.source) <= _LONGEST_TEST else None,
    )


def _is_about_goal(claim: Claim, request: CritiqueRequest) -> bool:
    is_unmet = claim.rule == UNMET_GOAL or (claim.category == "requirement" and not claim.rule)
    return request.scope.job.must_meet_goal and is_unmet


async def _locate(claim: Claim, request: CritiqueRequest, read: Sequence[FileUnit]) -> _Placement | None:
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
        return _Placement(claim, item.own, whole, [item]) if _is_about_goal(claim, request) else None

    def rank(one: _Match) -> tuple[bool, ...]:
        rows = one.unit.snapshot.lines.covered(one.span)
        is_shown = one.unit in own and any(line.row in rows for line in own[one.unit].lines)
        is_on_its_line = (claim.line or 0) - 1 in rows
        return not _is_named(one.unit, symbol), not is_on_its_line, not is_shown, one.is_removed

    best = min(matches, key=lambda one: (rank(one), distance(claim, one.unit.snapshot, one.span)))
    one, at = best.unit, Anchor(best.span, "", False)
    if not best.is_removed:
        rivals = [other.span for other in matches if other.unit == one and rank(other) == rank(best)]
        at = anchor(one.snapshot, one.unit, rivals, claim.line)
    return _Placement(claim, one, at, [own[one]] if one in own else _causes(one, claim, request))


def distance(claim: Claim, file: Snapshot, span: Span) -> int:
    return abs(file.lines.line_of(span.start) + 1 - (claim.line or 0))


async def _files_meant(claim: Claim, request: CritiqueRequest, shown: Sequence[FileUnit]) -> list[Snapshot]:
    """Returns the file that a claim names, in each version that was shown, or else all that were shown."""
    scope, homes = request.scope, (item.home for item in request.items if item.home)
    files = list(dict.fromkeys([*(one.snapshot for one in shown), *homes]))
    if not (name := re.sub(r":\d[\d-]*$", "", claim.path or "")):
        return files
    paths = await scope.named(name, dict.fromkeys(file.path for file in files if file.path))
    if not paths and request.is_about_a_change and scope.settings.send_other_files:
        others = map(scope.head.find, (await scope.named(name))[:3])
        return list(filter(None, others)) or files
    return [file for file in files if file.path in paths] or files


def _symbol(claim: Claim) -> str:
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


def _causes(one: FileUnit, claim: Claim, request: CritiqueRequest) -> Sequence[ReviewItem]:
    """A change can break code that it leaves alone. Without a change, only what is under review is judged."""
    if not request.is_about_a_change:
        return []
    beside = {own for neighbour in request.neighbours if neighbour.unit == one for own in neighbour.of}
    words = words_in(claim.quote)
    items = request.items
    sharing = {item for item in items for line in item.lines if line.mark and words & words_in(line.text)}
    linked = [item for item in items if item.own in beside or item.is_linked_with(one) or item in sharing]
    return linked or items


def _likely_owners(claim: Claim, request: CritiqueRequest) -> Sequence[ReviewItem]:
    """For a claim with no place, returns the units that it names, or those of its file, or else all."""
    name, symbol = (claim.path or "").strip(" `").removeprefix("./"), _symbol(claim)
    in_file = [item for item in request.items if f"/{request.scope.name_of(item.path)}".endswith(f"/{name}")]
    items = in_file or request.items
    return [item for item in items if _is_named(item.own, symbol)] or items
