"""A separate conversation that judges each grave claim. It drops one only by quoting what refutes it."""

from dataclasses import dataclass, replace
from string import Template
from typing import TYPE_CHECKING

from reflect_lsp.findings import UNMET_GOAL, Evidence, Finding, Report
from reflect_lsp.model.client import Prompt
from reflect_lsp.model.errors import ModelError
from reflect_lsp.review.graph import unit_on
from reflect_lsp.review.model.desk import Desk
from reflect_lsp.review.model.dossier import dossier_of, earlier_version
from reflect_lsp.review.model.prompting import fenced, plain, prompt_text, sections
from reflect_lsp.review.model.readings import Readings, joined, of_base
from reflect_lsp.store.cache import cache_key
from reflect_lsp.store.memo import Codec, Reads
from reflect_lsp.text.anchoring import find_quote, unfenced
from reflect_lsp.text.snapshot import FileUnit

if TYPE_CHECKING:
    from reflect_lsp.review.model.roles import Citation

KIND = "second-opinion"
_SURE = 0.8
"""With no run to show it anything new, a second reading seldom overturns a claim of this confidence."""
_SHORTEST_QUOTE = 4


@dataclass(frozen=True)
class _Opinion:
    is_refuted: bool
    words: str


_OPINION = Codec[_Opinion](
    lambda opinion: [opinion.is_refuted, opinion.words],
    lambda stored: _Opinion(stored[0] is True, str(stored[1])),
)


class SecondOpinion:
    """For one job."""

    def __init__(self, desk: Desk) -> None:
        self._desk, self._context, self._job = desk, desk.context, desk.job
        self._readings = Readings(desk)
        self._model = desk.context.settings.second_opinion_model or desk.context.settings.model

    def is_due(self, claim: Finding) -> bool:
        """A run cannot tell whether a difference is intended, or whether the model expects the right value."""
        settings = self._context.settings
        is_open = claim.grounding == "unverified" or claim.since == "change" or claim.rests_on_model
        is_grave = claim.at_least("major") and claim.rule != UNMET_GOAL
        return settings.second_opinion and is_open and is_grave and (settings.run or claim.confidence < _SURE)

    async def judge(self, claim: Finding) -> Report:
        """The claim, if it stands."""
        if not self.is_due(claim):
            return Report((claim,))
        key = self._key(claim)
        opinion = await self._context.memo.get(key, _OPINION, inputs=self._readings)
        if opinion is None and self._job.budget is None:
            return Report((_noted(claim, "not asked yet, so this is shown as minor", doubted=True),))
        try:
            opinion = opinion or await self._ask(claim, key)
        except ModelError as error:
            doubted = _noted(claim, "none could be had, so this is shown as minor", doubted=True)
            return Report((doubted,), (error.failure(claim.path, KIND, claim.symbol),))
        if opinion.is_refuted and not self._job.show_all:
            return Report(hidden={"refuted": 1})
        return Report((_noted(claim, opinion.words, doubted=opinion.is_refuted),))

    def _key(self, claim: Finding) -> str:
        settings, own = (
            self._context.settings,
            FileUnit(claim.snapshot, claim.snapshot.unit_at(claim.span.start)),
        )
        earlier = earlier_version(self._desk, own)
        return cache_key(
            "verdict",
            [own.unit.identity, earlier and earlier.unit.identity, own.unit.relative(claim.span.start)],
            [_system(), _said(claim), _run_of(claim), self._principle(claim), self._job.goal],
            [settings.provider, settings.base_url, self._model, settings.reasoning_effort],
        )

    def _principle(self, claim: Finding) -> str:
        return (claim.why or "") if self._context.rulebook.is_the_teams(claim.rule) else ""

    async def _ask(self, claim: Finding, key: str) -> _Opinion:
        """Raises ModelError."""
        from reflect_lsp.review.model.conversation import Conversation
        from reflect_lsp.review.model.lookups import Lookups
        from reflect_lsp.review.model.roles import VERDICT

        desk, dossier = self._desk, await dossier_of(self._desk, claim)
        user = sections(
            fenced("Goal", self._job.goal or ""),
            fenced("The team's principle", self._principle(claim)),
            dossier.text,
            fenced(f"Claim about line {claim.line} of {desk.name_of(claim.path)}", _said(claim)),
            fenced("Its witness, and what came of running it", _run_of(claim)),
        )
        masker = desk.masker(*dossier.files)
        prompt = Prompt(_system(), masker.hide(user))
        talk = Conversation(
            Lookups(desk), VERDICT, prompt, masker, [claim.snapshot], desk.rounds, self._model
        )
        verdict = await talk.reply()
        if verdict.upheld is None:
            raise ModelError("the model only asked for look-ups, and never gave its verdict")
        reason, grounds = plain(verdict.reason)[:500], None
        if not verdict.upheld and verdict.because:
            grounds = await self._grounds(verdict.because, claim)
        if grounds is not None:
            opinion = _Opinion(True, f"refuted: {reason}")
        else:
            opinion = _Opinion(
                False, f"{'upheld' if verdict.upheld else 'doubted, but not refuted'}: {reason}"
            )
        units = [*dossier.units, *(one for answer in talk.found for one in answer.units)]
        reads = joined(
            [self._readings.of_units(units), *(answer.others for answer in talk.found), grounds or {}]
        )
        self._context.memo.keep(key, _OPINION, opinion, reads)
        return opinion

    async def _grounds(self, citation: "Citation", claim: Finding) -> Reads | None:
        """What a refutation rests on. None unless it really quotes the code, a commit message or the goal."""
        desk, quote = self._desk, citation.quote or ""
        if len("".join(unfenced(quote).split())) < _SHORTEST_QUOTE:
            return None
        if not citation.path:
            return self._readings.of_intent(unfenced(quote))
        is_own = f"/{desk.name_of(claim.path)}".endswith(f"/{citation.path}")
        paths = [] if is_own else await desk.sources.named(citation.path.partition(":")[0])
        for now in [claim.snapshot] if is_own else filter(None, map(self._context.head.find, paths[:3])):
            for file in filter(None, (now, await desk.old_version(now.path) if now.path else None)):
                if places := find_quote(file, (file.span,), desk.masker(file).reveal(quote)):
                    one = unit_on(file, file.lines.line_of(places[0].start))
                    return self._readings.of_units([one]) if file is now else of_base(file)
        return None


def _system() -> str:
    text = Template(prompt_text(__package__, "verdict"))
    return text.substitute(lookups=prompt_text(__package__, "lookups"), proving="")


def _said(claim: Finding) -> str:
    words = [
        claim.message,
        claim.explanation,
        *(item.text for item in claim.evidence if item.kind == "model"),
    ]
    return "\n".join([claim.snapshot.slice(claim.span), *filter(None, words)])


def _run_of(claim: Finding) -> str:
    shown = [f"{item.kind}: {item.text}" for item in claim.evidence if item.kind != "model"]
    return "\n".join([claim.witness or "", *shown]) if claim.grounding == "reproduced" else ""


def _noted(claim: Finding, text: str, doubted: bool = False) -> Finding:
    evidence = (*claim.evidence, Evidence(KIND, text))
    return replace(claim, evidence=evidence, severity="minor" if doubted else claim.severity)
