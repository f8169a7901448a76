"""One request, with its rounds of look-ups."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from reflect_lsp.model.client import Turn
from reflect_lsp.model.errors import ModelError, TooLongError
from reflect_lsp.review.model.briefs import Brief
from reflect_lsp.review.model.claims import Placed, denies_the_grammar, place, subject_of
from reflect_lsp.review.model.lookups import IN_A_ROUND, ROUNDS, Found, Lookups, Question
from reflect_lsp.review.model.prompting import sections
from reflect_lsp.review.model.request import Request
from reflect_lsp.review.model.roles import CRITIQUE, LAST_CRITIQUE, MOST_FINDINGS, Critique

_AGAIN = "Reply again, with all of your findings. You may ask for one more round of look-ups."
_LAST = "There are no more look-ups. Reply now with all of your findings."
_STOPPED = (
    f"The model still asked for look-ups after {ROUNDS} rounds and was stopped; its findings until then stand"
)


@dataclass
class Answers:
    placed: list[Placed] = field(default_factory=list)
    looked_up: dict[Brief, list[Found]] = field(default_factory=lambda: defaultdict(list))
    errors: dict[Brief, ModelError] = field(default_factory=dict)
    dropped: dict[Brief, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    notes: list[str] = field(default_factory=list)


async def ask(request: Request, lookups: Lookups, answers: Answers) -> None:
    """What does not fit the model is split."""
    try:
        critique, found = await _converse(request, lookups)
        units = [one for answer in found for one in answer.units]
        placed, dropped = [], []
        for claim in critique.findings:
            if denies_the_grammar(claim):
                dropped.append((claim, "refuted"))
            elif spot := place(claim, request, units):
                placed.append(spot)
            else:
                dropped.append((claim, "unanchored"))
        # A full list may have had no room for the last units, which must not be cached as clean.
        if (
            len(critique.findings) == MOST_FINDINGS
            and len(placed) > MOST_FINDINGS // 2
            and len(request.briefs) > 1
        ):
            raise TooLongError
    except ModelError as error:
        smaller = request.smaller() if isinstance(error, TooLongError) else []
        if not smaller:
            answers.errors.update(dict.fromkeys(request.briefs, error))
        await asyncio.gather(*(ask(part, lookups, answers) for part in smaller))
        return
    answers.placed += placed
    for claim, reason in dropped:
        answers.dropped[subject_of(claim, request)][reason] += 1
    for brief in request.briefs:
        answers.looked_up[brief] += found
    if critique.lookups:
        answers.notes.append(_STOPPED)


async def _converse(request: Request, lookups: Lookups) -> tuple[Critique, list[Found]]:
    """Raises ModelError."""
    model, budget = request.shared.context.model, request.shared.job.budget
    assert model is not None and budget is not None
    prompt, found = request.prompt(), list[Found]()
    near = request.briefs[0].near
    name = request.shared.context.name_of(near) or ""
    # Where the model's context has proved small, answers would not fit.
    rounds = ROUNDS if request.share else 0
    said: Critique | None = None
    for number in range(1, rounds + 1):
        answer = await model.converse(CRITIQUE, prompt, budget)
        said = answer.value if answer.value.gives_findings else said
        if not answer.value.lookups:
            return answer.value, found
        questions = list(
            dict.fromkeys(Question(asked.kind, asked.target, name) for asked in answer.value.lookups)
        )
        new = [x for q in questions[:IN_A_ROUND] if (x := await lookups.answer(q, near))]
        found += new
        left = f"Only {IN_A_ROUND} look-ups are answered in a round." if len(questions) > IN_A_ROUND else ""
        text = sections(*(x.block for x in new), left, _LAST if number == rounds else _AGAIN)
        prompt = replace(prompt, turns=(*prompt.turns, Turn(answer.message, request.masker().hide(text))))
    if not rounds:
        prompt = replace(prompt, user=sections(prompt.user, _LAST))
    last = await model.ask(LAST_CRITIQUE, prompt, budget)
    if last.gives_findings:
        return last, found
    if said is None or not said.findings:
        raise ModelError("the model only asked for look-ups, and never gave its findings")
    return said, found
