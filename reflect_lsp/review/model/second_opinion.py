"""A separate request that tries to refute each grave claim that nothing else could settle."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from reflect_lsp.findings import UNMET_GOAL, Evidence, Finding, Report
from reflect_lsp.languages.python.syntax.outline import Outline
from reflect_lsp.model.client import Prompt
from reflect_lsp.model.errors import ModelError
from reflect_lsp.review.critic import Job
from reflect_lsp.review.model.prompting import (
    fenced,
    listing,
    plain,
    prompt_text,
    rows_of,
    sections,
    within,
)
from reflect_lsp.store.cache import cache_key
from reflect_lsp.text.masking import Masker

if TYPE_CHECKING:
    from reflect_lsp.app.project import Project

KIND = "second-opinion"
_CONTEXT_CHARACTERS = 1500


class SecondOpinion:
    def __init__(self, project: "Project") -> None:
        self._project = project
        self._model = project.settings.second_opinion_model or project.settings.model

    async def check(self, claims: Sequence[Finding], job: Job) -> Report:
        outline = Outline(claims[0].snapshot)
        return Report.merged(await asyncio.gather(*(self._judge(claim, outline, job) for claim in claims)))

    async def _judge(self, claim: Finding, outline: Outline, job: Job) -> Report:
        if claim.grounding != "unverified" or not claim.at_least("major") or claim.rule == UNMET_GOAL:
            return Report((claim,))
        try:
            verdict = await self._verdict(claim, outline, job)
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

    async def _verdict(self, claim: Finding, outline: Outline, job: Job) -> tuple[bool, str] | None:
        """None when it is not cached and nothing may be spent."""
        snapshot, cache = claim.snapshot, self._project.cache
        unit, system = snapshot.unit_at(claim.span.start), prompt_text(__package__, "verdict")
        context = within(outline.context(unit), _CONTEXT_CHARACTERS)
        said = "\n".join(
            [
                snapshot.slice(claim.span),
                claim.message,
                *(e.text for e in claim.evidence if e.kind == "model"),
            ]
        )
        principle = claim.why or "" if self._project.rulebook.is_the_teams(claim.rule) else ""
        decisive = (unit.text, unit.relative(claim.span.start), context, said, principle, job.goal)
        key = cache_key("verdict", system, *decisive, self._project.settings.base_url, self._model)
        match cache.get(key):
            case [bool(upheld), str(reason)]:
                return upheld, reason
        if job.budget is None:
            return None
        from reflect_lsp.review.model.roles import VERDICT

        user = sections(
            fenced("Goal", job.goal or ""),
            fenced("The team's principle", principle),
            fenced("Uses", context),
            fenced(f"Unit {unit.symbol}", listing(snapshot, rows_of(snapshot, unit))),
            fenced(f"Claim about line {claim.line}", said),
        )
        prompt = Prompt(system, Masker(snapshot.text, job.goal or "").hide(user))
        verdict = await self._project.model.ask(VERDICT, prompt, job.budget, self._model)
        cache.set(key, answer := (verdict.upheld, plain(verdict.reason)[:500]))
        return answer


def _noted(claim: Finding, text: str, doubted: bool = False) -> Finding:
    evidence = (*claim.evidence, Evidence(KIND, text))
    return replace(claim, evidence=evidence, severity="minor" if doubted else claim.severity)
