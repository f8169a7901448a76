"""A separate request that tries to refute each grave claim that a run could not settle."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from string import Template

from reflect_lsp.findings import UNMET_GOAL, Evidence, Finding, Report
from reflect_lsp.jobs import Job
from reflect_lsp.model.client import Prompt
from reflect_lsp.model.errors import ModelError
from reflect_lsp.review.context import Context
from reflect_lsp.review.model.prompting import (
    fenced,
    plain,
    prompt_text,
    sections,
)
from reflect_lsp.store.cache import cache_key
from reflect_lsp.store.memo import Codec

KIND = "second-opinion"
_CODEC = Codec[tuple[bool, str]](list, lambda stored: (stored[0] is True, str(stored[1])))


class SecondOpinion:
    def __init__(self, context: "Context") -> None:
        self._context = context
        self._model = context.settings.second_opinion_model or context.settings.model

    async def check(self, claims: Sequence[Finding], job: Job) -> Report:
        return Report.merged(await asyncio.gather(*(self._judge(claim, job) for claim in claims)))

    async def _judge(self, claim: Finding, job: Job) -> Report:
        # A run cannot tell whether a difference is intended, or whether the model expects the right value.
        is_open = claim.grounding == "unverified" or claim.since == "change" or claim.rests_on_model
        if not is_open or claim.material is None or not claim.at_least("major") or claim.rule == UNMET_GOAL:
            return Report((claim,))
        try:
            verdict = await self._verdict(claim, job)
        except ModelError as error:
            failure = error.failure(claim.path, KIND, claim.symbol)
            return Report(
                (_noted(claim, "none could be had, so this is shown as minor", doubted=True),), (failure,)
            )
        if verdict is None:
            return Report((_noted(claim, "not asked yet, so this is shown as minor", doubted=True),))
        upheld, reason = verdict
        if upheld:
            return Report((_noted(claim, f"upheld: {reason}"),))
        return (
            Report((_noted(claim, f"refuted: {reason}", doubted=True),))
            if job.show_all
            else Report(hidden={"refuted": 1})
        )

    async def _verdict(self, claim: Finding, job: Job) -> tuple[bool, str] | None:
        """None when it is not cached and nothing may be spent."""
        assert claim.material is not None
        snapshot, context, settings = claim.snapshot, self._context, self._context.settings
        unit = snapshot.unit_at(claim.span.start)
        system = Template(prompt_text(__package__, "verdict")).substitute(
            context.language_of(snapshot).wording
        )
        said = "\n".join(
            [
                snapshot.slice(claim.span),
                claim.message,
                *(e.text for e in claim.evidence if e.kind == "model"),
            ]
        )
        shown = [f"{e.kind}: {e.text}" for e in claim.evidence if e.kind != "model"]
        ran = "\n".join([claim.witness or "", *shown]) if claim.grounding == "reproduced" else ""
        principle = claim.why or "" if context.rulebook.is_the_teams(claim.rule) else ""
        decisive = (
            claim.material.key,
            unit.symbol,
            unit.relative(claim.span.start),
            said,
            ran,
            principle,
            job.goal,
        )
        key = cache_key(
            "verdict", system, *decisive, settings.base_url, self._model, settings.reasoning_effort
        )
        if (known := context.memo.recall(key, _CODEC)) or job.budget is None or context.model is None:
            return known
        from reflect_lsp.review.model.roles import VERDICT

        user = sections(
            fenced("Goal", job.goal or ""),
            fenced("The team's principle", principle),
            claim.material.text,
            fenced(f"Claim about line {claim.line}, in {unit.symbol}", said),
            fenced("Its witness, and what came of running it", ran),
        )
        prompt = Prompt(system, context.head.masker([snapshot], job.goal or "").hide(user))
        verdict = await context.model.ask(VERDICT, prompt, job.budget, self._model)
        context.memo.keep(key, _CODEC, answer := (verdict.upheld, plain(verdict.reason)[:500]))
        return answer


def _noted(claim: Finding, text: str, doubted: bool = False) -> Finding:
    evidence = (*claim.evidence, Evidence(KIND, text))
    return replace(claim, evidence=evidence, severity="minor" if doubted else claim.severity)
