"""Talks to the model in rounds of look-ups, and asks for a critique until each claim has a place or is dropped."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from reflect_lsp.critique.model.cache import Input, UnitCritique, unit_inputs, unit_name
from reflect_lsp.critique.model.claims import PlacedClaim, Placement, is_about_goal, likely_owners, locate
from reflect_lsp.critique.model.items import ReviewItem, principles_for, words_in
from reflect_lsp.critique.model.lookups import Found, Lookups
from reflect_lsp.critique.model.prompts import fenced, plain, sections
from reflect_lsp.critique.model.replies import (
    CRITIQUE,
    MOST_FINDINGS,
    MOST_LOOKUPS,
    Claim,
    Critique,
    Question,
    Verdict,
)
from reflect_lsp.critique.model.request import CritiqueRequest
from reflect_lsp.findings import UNANCHORED, UNMET_GOAL
from reflect_lsp.model.budget import estimate_tokens
from reflect_lsp.model.client import Answer, Prompt, Turn
from reflect_lsp.model.conversation import Role
from reflect_lsp.model.errors import ModelError, TooLongError
from reflect_lsp.processes import together
from reflect_lsp.store.cache import digest
from reflect_lsp.text import FileUnit, Masker

R = TypeVar("R", bound=Critique | Verdict)

_AGAIN = "Reply again, in full. Rounds of look-ups left: {}."
_LAST = "There are no more look-ups. Give your final reply now, in full."
_NO_ROOM = Found("There was no room for this answer in this round. Ask again if you still need it.")
_MORE = "Your list of findings was full. Reply with only those that you had no room for, if any."
_MISQUOTED = (
    "The quote of each of these findings is not in the code. Reply with only these findings again, each with "
    "its path and a short quote that is copied exactly from one line"
)
_STOPPED = "The model asked for look-ups after its last round and was stopped; its findings so far stand"
_SYNTAX = re.compile(
    r"(?i)syntax ?error|invalid (\w+ )?syntax|indentation ?error|(not|n't|fails? to) parse\b"
)
_OTHER_SYNTAX = re.compile(
    r"(?i)\b(sql|regex|pattern|json|yaml|template|shell|generate|eval|exec|input|string|text|date|value|url)"
)
_MOST_LISTS = 4
# These count characters.
_LONGEST_ROUND, _LONGEST_SUMMARY = 60_000, 600


@dataclass
class Conversation(Generic[R]):
    """Each request repeats the last one and adds to it, so that a provider's cache serves the rounds."""

    lookups: Lookups
    role: Role[R]
    prompt: Prompt
    masker: Masker
    rounds: int
    model: str | None = None
    found: dict[Question, Found] = field(default_factory=dict)
    replies: list[R] = field(default_factory=list)
    _answer: Answer[R] | None = None

    @property
    def units_read(self) -> list[FileUnit]:
        return [one for answer in self.found.values() for one in answer.units]

    @property
    def other_inputs(self) -> set[Input]:
        return {one for answer in self.found.values() for one in answer.inputs}

    async def reply(self, message: str = "") -> R:
        """Gets the reply to the prompt, or later to a message. It has look-ups only if no round was left.

        Raises ModelError.
        """
        reply, budget = await self._send(message), self.lookups.scope.job.budget
        while reply.lookups and self.rounds and budget:
            text, found = await self._look_up(reply.lookups)
            # This round and a larger one must be paid for. A final reply is worth more than another round.
            can_go_on = budget.tokens_left > 3 * estimate_tokens(self.prompt.text() + text)
            self.rounds = self.rounds - 1 if can_go_on else 0
            try:
                reply = await self._send(sections(text, _AGAIN.format(self.rounds) if self.rounds else _LAST))
                self.found |= found
            except TooLongError:
                self.rounds = 0
                reply = await self._send(f"The answers do not fit your context. {_LAST}")
        return reply

    async def _send(self, message: str) -> R:
        scope, prompt = self.lookups.scope, self.prompt
        assert scope.context.model is not None and scope.job.budget is not None
        if self._answer:
            turn = Turn(self._answer.message, self.masker.hide(message), self._answer.prompt_tokens)
            prompt = replace(prompt, turns=(*prompt.turns, turn))
        elif not self.rounds:
            prompt = replace(prompt, user=sections(prompt.user, _LAST))
        self._answer = await scope.context.model.converse(self.role, prompt, scope.job.budget, self.model)
        self.prompt = prompt
        self.replies.append(self._answer.value)
        return self._answer.value

    async def _look_up(self, questions: Sequence[Question]) -> tuple[str, dict[Question, Found]]:
        found: dict[Question, Found] = {}
        blocks, room = [], min(_LONGEST_ROUND, self.lookups.scope.room)
        for question in list(dict.fromkeys(questions))[: 4 * MOST_LOOKUPS]:
            if len(found) < MOST_LOOKUPS and room > 0:
                found[question] = await self.lookups.answer(question)
                room -= len(found[question].text)
            title = f"Look-up: {plain(question.kind)[:20]}"
            title += "" if question.kind == "run" else f" {plain(question.target)[:200]}"
            title += f" in {plain(question.path)[:200]}" if question.path else ""
            blocks.append(fenced(title, found.get(question, _NO_ROOM).text))
        return sections(*blocks), found


@dataclass
class ItemResult:
    """Holds what came of asking about one unit, perhaps in several parts."""

    critique: UnitCritique = field(default_factory=UnitCritique)
    inputs: set[Input] = field(default_factory=set)
    error: ModelError | None = None
    notes: tuple[str, ...] = ()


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
        self.placed: list[tuple[Claim, Placement]] = []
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
            mended = [claim.message for claim, _ in self.placed[count:]]
            # A finding that comes back may be worded anew, so it is enough that as many came back.
            self._lost = sorted(self._lost, key=lambda claim: claim.message not in mended)[len(mended) :]

    async def _place(self, claims: Sequence[Claim]) -> list[Claim]:
        """Returns those that fit nothing."""
        lost: list[Claim] = []
        for claim in claims:
            made = {(earlier.message, at.unit, at.anchor.span) for earlier, at in self.placed}
            if (place := await locate(claim, self._request, self._talk.units_read)) is None:
                lost += [] if claim in (*lost, *self._lost) else [claim]
            elif (claim.message, place.unit, place.anchor.span) not in made:
                self.placed.append((claim, place))
        return lost

    def record(self, results: Mapping[ReviewItem, ItemResult]) -> None:
        request, replies, kept = self._request, self._talk.replies, []
        for claim in self._lost:
            owners = likely_owners(claim, request)
            results[owners[0]].critique.drop(UNANCHORED)
            for item in owners:
                results[item].critique.is_open = True
        for claim, place in self.placed:
            if reason := self._why_dropped(claim, place):
                results[(place.owners or request.items)[0]].critique.drop(reason)
            else:
                kept.append((claim, place))
        summaries = [reply.summary for reply in replies if reply.summary and request.is_about_a_change]
        for item in request.items:
            result, own = results[item], [(claim, place) for claim, place in kept if item in place.owners]
            if summaries:
                result.critique.summary = plain(summaries[-1])[:_LONGEST_SUMMARY]
            if replies and replies[-1].lookups and not result.error:
                result.notes = (_STOPPED,)
            result.critique.claims += (self._placed_claim(claim, place, item) for claim, place in own)
            self._record_inputs(item, [place for _, place in own], result)

    def _why_dropped(self, claim: Claim, place: Placement) -> str | None:
        context, file = self._scope.context, place.unit.snapshot
        rule = context.rulebook.get(claim.rule or "")
        is_the_teams = rule and rule.principle and context.rulebook.is_the_teams(rule.id)
        if not place.owners or (is_the_teams and rule not in principles_for(context, file)):
            return "outside"
        said = f"{claim.message} {claim.trigger or ''}"
        is_about_syntax = _SYNTAX.search(said) and not _OTHER_SYNTAX.search(f"{said} {claim.explanation}")
        # Where a language has tools, they judge its syntax.
        return "refuted" if is_about_syntax and context.toolchain_of(file).judges(file) else None

    def _placed_claim(self, claim: Claim, place: Placement, owner: ReviewItem) -> PlacedClaim:
        claim = claim.model_copy(update={"test": claim.test and self._scope.from_root(claim.test)})
        placed = PlacedClaim.of(claim, place.unit, place.anchor, self._scope.context)
        is_own = place.unit == owner.own
        # Unless it says otherwise, a claim about code that the change leaves alone can only be about its effects.
        is_effect = claim.new if claim.new is not None else not is_own
        return replace(
            placed,
            rule=UNMET_GOAL if is_about_goal(claim, self._request) else placed.rule,
            blames_change=is_effect or (is_own and owner.state == "deleted"),
            elsewhere="" if is_own else unit_name(self._scope, place.unit),
            reply=self._id,
        )

    def _record_inputs(self, item: ReviewItem, places: Sequence[Placement], result: ItemResult) -> None:
        """A finding rests on all that was read. A clean unit leaves out what is judged by itself when it changes."""
        scope, items, looked_up = self._scope, self._request.items, self._talk.units_read
        read = [neighbour.unit for neighbour in self._request.neighbours if item.own in neighbour.of]
        if places:
            others = [other.own for other in items if other.state != "deleted" and other.key != item.key]
            read += [one for one in (*others, *looked_up) if one != item.own and item.is_linked_with(one)]
            read += looked_up
            is_cause = item.state != "deleted" and any(place.unit != item.own for place in places)
            telling = dict.fromkeys([item.own, *read] if is_cause else read)
            result.critique.read += (unit_name(scope, one) for one in telling if one.snapshot.path)
            read += (place.unit for place in places)
            partners = {other for place in places for other in place.owners} - {item}
            result.inputs.update((("item", other.key) for other in partners), self._sought(places))
        else:
            changed = {other.own.snapshot for other in items}
            read += (one for one in looked_up if one.snapshot not in changed or item.is_linked_with(one))
        result.inputs |= unit_inputs(scope, set(read) - {item.own}, "unit" if places else "seen")
        result.inputs |= self._talk.other_inputs

    def _sought(self, places: Sequence[Placement]) -> Iterator[Input]:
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
