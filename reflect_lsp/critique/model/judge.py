"""Settling a model's claim: by running what came with it, and by a second conversation.

That conversation is a second opinion, and where code may run also the prover. It drops a claim only by quoting what
refutes it, or by agreeing with a test that passes on the flagged lines.
"""

from dataclasses import asdict, dataclass, replace

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.model.claims import BARE_WORD
from reflect_lsp.critique.model.desk import Desk
from reflect_lsp.critique.model.dossier import claim_text, earlier_version, principle_of
from reflect_lsp.critique.model.prompting import prompt_text
from reflect_lsp.critique.model.readings import Readings
from reflect_lsp.critique.runs import try_claim
from reflect_lsp.execution.attempts import ProofAttempt, ProofOutcome
from reflect_lsp.findings import UNMET_GOAL, Evidence, Failure, Finding, ProofFile
from reflect_lsp.jobs import Job
from reflect_lsp.model.errors import ModelError
from reflect_lsp.store.cache import cache_key
from reflect_lsp.store.memo import Codec
from reflect_lsp.text.snapshot import FileUnit

KIND = "second-opinion"
_SURE = 0.8
"""With no run to show it anything new, a second reading seldom overturns a claim of this confidence."""
_NO_FIX = "proves nothing: it cannot run before the change, and no fix was found under which it passes"


@dataclass(frozen=True)
class Judgement:
    finding: Finding
    is_refuted: bool = False
    failures: tuple[Failure, ...] = ()


@dataclass(frozen=True)
class Opinion:
    """How a conversation ended."""

    is_refuted: bool
    words: str
    outcome: str
    """The name of the last run's outcome. The opinion holds while that test gives the same."""
    test: ProofFile | None = None
    obstacle: str = ""
    """Why no test could be written."""
    was_requested: bool = False


_OPINION = Codec[Opinion](
    asdict,
    lambda stored: Opinion(
        stored["is_refuted"] is True,
        str(stored["words"]),
        str(stored["outcome"]),
        stored["test"] and ProofFile(str(stored["test"]["path"]), str(stored["test"]["source"])),
        str(stored["obstacle"]),
        stored["was_requested"] is True,
    ),
)


async def attempt(desk: Desk, claim: Finding) -> ProofAttempt:
    """Runs its test or witness. A test that fails on its own assertion in new code must also be able to pass.

    Raises ModelError.
    """
    tried = await try_claim(desk.context, claim, desk.job)
    found = tried.finding
    if tried.outcome == ProofOutcome.REPRODUCED:
        evidence = tuple(item for item in found.evidence if item != BARE_WORD)
        tried = replace(tried, finding=replace(found, evidence=evidence))
    if not (found.proof and found.rests_on_model and found.since is None and desk.context.model):
        return tried
    key = cache_key("passes once fixed", found.proof.source, found.snapshot.unit_at(found.span.start).text)
    memo, codec = desk.context.memo, Codec[bool](bool, bool)
    if memo.recall(key, codec):
        return tried
    fix = await desk.context.fix_for(desk.context, found, desk.job.budget) if desk.job.budget else None
    if fix and fix.checks.get("witness") == "passed":
        memo.keep(key, codec, True)
        return tried
    if desk.job.budget is None:
        return ProofAttempt(ProofOutcome.NOT_TRIED, claim)
    unproved = replace(claim, evidence=(Evidence("witness", _NO_FIX), *claim.evidence))
    return ProofAttempt(ProofOutcome.PROVES_NOTHING, unproved, f"{tried.feedback}\n\nIt {_NO_FIX}.")


async def prove(context: Context, claim: Finding, job: Job) -> Judgement:
    """For a finding that somebody wants proved, whatever came of it before."""
    context = context.with_buffers([claim.snapshot])
    return await Judge(Desk(context, job, await context.change()), insists=True).settle(as_claimed(claim))


def as_claimed(finding: Finding) -> Finding:
    """Without what runs and verdicts have added."""
    evidence = tuple(item for item in finding.evidence if item.kind == "model")
    return replace(
        finding, grounding="unverified", evidence=evidence, since=None, proof=None, rests_on_model=False
    )


class Judge:
    """For one job. With `insists`, somebody asked about each claim, so even a minor one goes to the prover."""

    def __init__(self, desk: Desk, insists: bool = False) -> None:
        self._desk, self._context, self._job, self._insists = desk, desk.context, desk.job, insists
        self._readings = Readings(desk)

    async def settle(self, claim: Finding) -> Judgement:
        try:
            tried = await attempt(self._desk, claim)
        except ModelError as error:
            return self._unjudged(ProofAttempt(ProofOutcome.NOT_TRIED, claim), error)
        key = self._key(claim) if self._context.model else ""
        opinion = await self._context.memo.get(key, _OPINION, inputs=self._readings) if key else None
        # What somebody once had proved or refuted stays so, however minor the claim.
        if not (self._is_due(tried.finding) or (opinion and opinion.was_requested)):
            return Judgement(tried.finding, tried.outcome == ProofOutcome.REFUTED, _failures(tried))
        return await self._judged(claim, tried, key, opinion)

    def _is_due(self, claim: Finding) -> bool:
        """A run cannot tell whether a difference is intended, or whether the model expects the right value."""
        settings = self._context.settings
        is_open = claim.grounding == "unverified" or claim.since == "change" or claim.rests_on_model
        is_grave = settings.second_opinion and claim.at_least("major") and claim.rule != UNMET_GOAL
        is_worthwhile = is_grave and (settings.run or claim.confidence < _SURE) and self._job.wanted(claim)
        return self._context.model is not None and is_open and (is_worthwhile or self._insists)

    async def _judged(
        self, claim: Finding, tried: ProofAttempt, key: str, opinion: Opinion | None
    ) -> Judgement:
        try:
            if opinion and opinion.test and opinion.test != claim.test:
                tried = await attempt(self._desk, replace(claim, test=opinion.test))
        except ModelError as error:
            return self._unjudged(tried, error)
        if opinion and (tried.outcome.name == opinion.outcome or tried.outcome == ProofOutcome.NOT_TRIED):
            is_unproved = not opinion.is_refuted and tried.outcome != ProofOutcome.REPRODUCED
            if not (self._insists and is_unproved):
                return _concluded(tried, opinion)
        if self._job.budget is None:
            return self._unjudged(tried, None)
        # It loads pydantic.
        from reflect_lsp.critique.model.prover import Prover

        prover = Prover(self._desk, self._readings, claim, tried, attempt)
        try:
            is_refuted, words = await prover.converse()
        except ModelError as error:
            return self._unjudged(prover.tried, error)
        tried = prover.tried
        opinion = Opinion(
            is_refuted, words, tried.outcome.name, tried.finding.test, prover.obstacle, self._insists
        )
        if not tried.failure:
            self._context.memo.keep(key, _OPINION, opinion, prover.reads)
        return _concluded(tried, opinion)

    def _unjudged(self, tried: ProofAttempt, error: ModelError | None) -> Judgement:
        """A claim that waits for its proof is only unverified. One that waits to be judged must fail no build."""
        claim, failures = tried.finding, _failures(tried)
        if self._context.settings.run and claim.grounding == "unverified":
            claim = _noted(claim, f"not proved, because {error}" if error else "not proved yet")
        else:
            why = "none could be had" if error else "not asked yet"
            claim = replace(_noted(claim, f"{why}, so this is shown as minor"), severity="minor")
        failures += (error.failure(claim.path, KIND, claim.symbol),) if error else ()
        return Judgement(claim, failures=failures)

    def _key(self, claim: Finding) -> str:
        settings, own = (
            self._context.settings,
            FileUnit(claim.snapshot, claim.snapshot.unit_at(claim.span.start)),
        )
        earlier = earlier_version(self._desk, own)
        return cache_key(
            "verdict",
            [own.unit.identity, earlier and earlier.unit.identity, own.unit.relative(claim.span.start)],
            [prompt_text(__package__, name) for name in ("verdict", "proving")],
            [claim_text(claim), claim.witness],
            [principle_of(self._desk, claim), self._job.goal, settings.run, settings.test_command],
            [settings.provider, settings.base_url, settings.second_opinion_model or settings.model],
            [settings.reasoning_effort, settings.proof_grants],
        )


def _concluded(tried: ProofAttempt, opinion: Opinion) -> Judgement:
    finding = _noted(tried.finding, opinion.words)
    if opinion.obstacle and not opinion.is_refuted:
        finding = _noted(finding, f"none could be written: {opinion.obstacle}", "proof")
    return Judgement(finding, opinion.is_refuted, _failures(tried))


def _failures(tried: ProofAttempt) -> tuple[Failure, ...]:
    return (tried.failure,) if tried.failure else ()


def _noted(claim: Finding, text: str, kind: str = KIND) -> Finding:
    return replace(claim, evidence=(*claim.evidence, Evidence(kind, text)))
