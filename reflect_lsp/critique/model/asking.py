"""One request for a critique, until each of the model's claims has a place or is counted as dropped."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from reflect_lsp.critique.model.briefs import Brief
from reflect_lsp.critique.model.claims import Remark, denies_the_grammar, remark_of
from reflect_lsp.critique.model.conversation import Conversation
from reflect_lsp.critique.model.critiques import Hearing
from reflect_lsp.critique.model.instructions import rules_for
from reflect_lsp.critique.model.lookups import Lookups
from reflect_lsp.critique.model.placing import Spot, is_about_goal, place, suspects
from reflect_lsp.critique.model.prompting import fenced, plain, sections
from reflect_lsp.critique.model.readings import Readings
from reflect_lsp.critique.model.request import CritiqueRequest
from reflect_lsp.critique.model.roles import CRITIQUE, MOST_FINDINGS, Claim
from reflect_lsp.findings import UNANCHORED, UNMET_GOAL
from reflect_lsp.model.errors import ModelError, TooLongError
from reflect_lsp.store.cache import digest

_MORE = "Your list of findings was full. Reply with only those that you had no room for, if any."
_MISQUOTED = (
    "The quote of each of these findings is not in the code. Reply with only these findings again, each with "
    "its path and a short quote that is copied exactly from one line"
)
_STOPPED = (
    "The model still asked for look-ups after its last round and was stopped; its findings until then stand"
)
_MOST_LISTS = 4
_LONGEST_SUMMARY = 600


@dataclass
class Answers:
    heard: dict[Brief, Hearing] = field(default_factory=lambda: defaultdict(Hearing))
    errors: dict[Brief, ModelError] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


async def ask(request: CritiqueRequest, lookups: Lookups, readings: Readings, answers: Answers) -> None:
    """What does not fit the model is split."""
    exchange = _Exchange(request, lookups)
    try:
        await exchange.run()
    except ModelError as error:
        smaller = request.smaller() if isinstance(error, TooLongError) and not exchange.placed else []
        if smaller:
            await asyncio.gather(*(ask(part, lookups, readings, answers) for part in smaller))
            return
        answers.errors.update(dict.fromkeys(request.briefs, error))
    exchange.record(readings, answers)


class _Exchange:
    def __init__(self, request: CritiqueRequest, lookups: Lookups) -> None:
        self.placed: list[tuple[Claim, Spot]] = []
        self._lost: list[Claim] = []
        self._request, self._desk = request, request.desk
        self._prompt = request.prompt()
        near = list(dict.fromkeys(brief.home or brief.own.snapshot for brief in request.briefs))
        rounds = 0 if request.is_bare else self._desk.rounds
        self._talk = Conversation(lookups, CRITIQUE, self._prompt, request.masker(), near, rounds)

    async def run(self) -> None:
        """Raises ModelError. What the model had said by then is placed all the same."""
        try:
            reply = await self._talk.reply()
        finally:
            said = next((r for r in reversed(self._talk.replies) if r.findings or not r.lookups), None)
            self._lost = await self._place(said.findings if said else ())
        if not (reply.gives_findings or said):
            raise ModelError("the model only asked for look-ups, and never gave its findings")
        for _ in range(_MOST_LISTS - 1):
            count = len(self.placed)
            if len(reply.findings) != MOST_FINDINGS or not count:
                break
            reply = await self._talk.reply(_MORE)
            self._lost += await self._place(reply.findings)
            if len(self.placed) == count:
                break
        if self._lost:
            await self._send_back()

    async def _send_back(self) -> None:
        listed = "\n".join(f"{plain(claim.message)}: {plain(claim.quote)}" for claim in self._lost)
        count = len(self.placed)
        reply = await self._talk.reply(sections(fenced(_MISQUOTED, listed)))
        await self._place(reply.findings)
        mended = [claim.message for claim, _ in self.placed[count:]]
        # A finding that comes back may be worded anew, so it is enough that as many came back.
        self._lost = sorted(self._lost, key=lambda claim: claim.message not in mended)[len(mended) :]

    async def _place(self, claims: Sequence[Claim]) -> list[Claim]:
        """Returns those that fit nothing."""
        read, lost = [one for answer in self._talk.found for one in answer.units], list[Claim]()
        for claim in claims:
            if (spot := await place(claim, self._request, read)) is None:
                lost += [] if claim in (*lost, *self._lost) else [claim]
            elif not any(_repeats(claim, spot, *earlier) for earlier in self.placed):
                self.placed.append((claim, spot))
        return lost

    def record(self, readings: Readings, answers: Answers) -> None:
        request, replies = self._request, self._talk.replies
        summaries = [plain(reply.summary or "")[:_LONGEST_SUMMARY] for reply in replies if reply.summary]
        for brief in request.briefs:
            hearing = answers.heard[brief]
            hearing.summary = summaries[-1] if summaries and request.is_about_a_change else hearing.summary
            hearing.found += self._talk.found
            hearing.neighbours += [n.unit for n in request.neighbours if brief.own in n.of]
            hearing.companions = request.briefs
        for claim in self._lost:
            first, *others = suspects(claim, request)
            answers.heard[first].dropped[UNANCHORED] += 1
            for brief in (first, *others):
                answers.heard[brief].is_open = True
        for claim, spot in self.placed:
            if reason := self._why_dropped(claim, spot):
                answers.heard[(spot.owners or request.briefs)[0]].dropped[reason] += 1
                continue
            for owner in spot.owners:
                hearing = answers.heard[owner]
                hearing.remarks.append((self._remark(claim, spot, owner, readings), spot.unit))
                hearing.partners += [other for other in spot.owners if other is not owner]
        if replies and replies[-1].lookups and not answers.errors:
            answers.notes.append(_STOPPED)

    def _why_dropped(self, claim: Claim, spot: Spot) -> str | None:
        context = self._desk.context
        rule = context.rulebook.get(claim.rule or "")
        is_the_teams = rule and rule.principle and context.rulebook.is_the_teams(rule.id)
        if not spot.owners or (is_the_teams and rule not in rules_for(context, spot.unit.snapshot)):
            return "outside"
        return "refuted" if denies_the_grammar(claim, spot.unit, context) else None

    def _remark(self, claim: Claim, spot: Spot, owner: Brief, readings: Readings) -> Remark:
        claim = claim.model_copy(update={"test": claim.test and self._desk.from_root(claim.test)})
        remark = remark_of(claim, spot.unit, spot.anchor, self._desk.context)
        is_own = spot.unit == owner.own
        # Unless it says otherwise, a claim about code that the change leaves alone can only be about its effects.
        is_effect = claim.new if claim.new is not None else not is_own
        return replace(
            remark,
            rule=UNMET_GOAL if is_about_goal(claim, self._request) else remark.rule,
            blames_change=is_effect or (is_own and owner.state == "deleted"),
            elsewhere="" if is_own else readings.name_of(spot.unit),
            reply=digest(self._prompt.user),
        )


def _repeats(claim: Claim, spot: Spot, earlier: Claim, its_spot: Spot) -> bool:
    is_there = (spot.unit, spot.anchor.span) == (its_spot.unit, its_spot.anchor.span)
    return is_there and claim.message == earlier.message
