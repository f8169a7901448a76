"""Settles a model's claim by running what came with it, and by a second conversation.

That conversation is a second opinion, and where code may run also the prover. It drops a claim only by quoting what
refutes it, or by agreeing with a test that passes on the flagged lines.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from string import Template
from typing import TYPE_CHECKING

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.graph import unit_on
from reflect_lsp.critique.model.items import PROMPT_VERSION, earlier_version, marked_lines, name_of, words_in
from reflect_lsp.critique.model.prompts import fenced, fitting, plain, prompt_text, sections, size_of, written
from reflect_lsp.critique.model.scope import Input, ModelScope
from reflect_lsp.critique.tools import within_deadline
from reflect_lsp.execution.proof_files import Guide, ProofAttempt, ProofOutcome
from reflect_lsp.findings import NO_GROUNDS, UNMET_GOAL, Evidence, Failure, Finding, ProofFile
from reflect_lsp.jobs import Job
from reflect_lsp.languages import Proof
from reflect_lsp.model.conversation import Prompt
from reflect_lsp.model.errors import ModelError
from reflect_lsp.processes import ToolError
from reflect_lsp.store.database import cache_key
from reflect_lsp.text import FileUnit, UnreadableError
from reflect_lsp.text.anchoring import find_quote, unfenced

if TYPE_CHECKING:
    from reflect_lsp.critique.model.replies import Citation, Verdict

KIND = "second-opinion"
_SURE = 0.8
"""With no run to show it anything new, a second reading seldom overturns a claim of this confidence."""
_TRIES = 3
_AROUND, _QUOTED_LINES, _MOST_RELATED = 30, 5, 8
# These count characters.
_OWN, _EACH, _READ, _TESTS, _MESSAGES = 8000, 3000, 10_000, 4000, 3000
_NEIGHBOUR, _FIXTURES, _SHORTEST_QUOTE = 5000, 12_000, 4

_NO_FIX = "proves nothing: it cannot run before the change, and no fix was found under which it passes"
_REPRODUCED = "The claim is reproduced. Give your final verdict, with no test: is this unintended?"
_CANNOT_RUN = "Another test will hardly help, unless it does without that."
_TRY_AGAIN = "Give a better test, or your final verdict with no test. Tries left: {}."
_NO_TRIES = "There are no more tries. Give your final verdict, with no test."


@dataclass(frozen=True)
class Judgement:
    finding: Finding
    is_refuted: bool = False
    failures: tuple[Failure, ...] = ()


@dataclass(frozen=True)
class _Opinion:
    """Records how a conversation ended. That holds while its test has the same outcome."""

    is_refuted: bool
    words: str
    outcome: str
    test: ProofFile | None
    obstacle: str
    """It says why no test could be written."""
    was_requested: bool


async def prove(context: Context, finding: Finding, job: Job) -> Judgement:
    """Judges a finding that somebody wants proved, without what earlier runs and verdicts added to it."""
    said = tuple(item for item in finding.evidence if item.kind == "model")
    claim = replace(
        finding, grounding="unverified", evidence=said, since=None, proof=None, rests_on_model=False
    )
    scope = await ModelScope.of(context.with_buffers([claim.snapshot]), job)
    return await Judge(scope, claim, is_requested=True).settle()


class Judge:
    """It settles one claim. If that `is_requested` by somebody, even a minor one goes to the prover."""

    def __init__(self, scope: ModelScope, claim: Finding, is_requested: bool = False) -> None:
        self._scope, self._claim, self._is_requested = scope, claim, is_requested
        self._context, self._job, self._settings = scope.context, scope.job, scope.settings
        self._own = FileUnit(claim.snapshot, claim.snapshot.unit_at(claim.span.start))
        self._principle = (claim.why or "") if scope.context.rulebook.is_the_teams(claim.rule) else ""
        self._read: set[Input] = set()
        self._latest = ProofAttempt(ProofOutcome.NOT_TRIED, claim)

    async def settle(self) -> Judgement:
        try:
            await self._run(self._claim.test)
            key, memo = self._key(), self._context.memo
            opinion = await memo.get(key, _Opinion, holds=self._scope.are_as) if self._context.model else None
            # What somebody once had proved or refuted stays so, however minor the claim.
            if not (self._is_due() or (opinion and opinion.was_requested)):
                return self._judgement(self._latest.finding, self._latest.outcome == ProofOutcome.REFUTED)
            if not (opinion and await self._holds(opinion)):
                if self._job.budget is None:
                    return self._unjudged(None)
                opinion = await self._converse()
                if not self._latest.failure:
                    memo.keep(key, opinion, await self._scope.reads_of(self._read))
        except ModelError as error:
            return self._unjudged(error)
        finding = _noted(self._latest.finding, opinion.words)
        if opinion.obstacle and not opinion.is_refuted:
            finding = _noted(finding, f"none could be written: {opinion.obstacle}", "proof")
        return self._judgement(finding, opinion.is_refuted)

    def _judgement(self, finding: Finding, is_refuted: bool, error: ModelError | None = None) -> Judgement:
        unjudged = error.failure(finding.path, KIND, finding.symbol) if error else None
        return Judgement(finding, is_refuted, tuple(filter(None, [self._latest.failure, unjudged])))

    @property
    def _is_reproduced(self) -> bool:
        return self._latest.outcome == ProofOutcome.REPRODUCED

    async def _run(self, test: ProofFile | None) -> None:
        """Runs a test, or else the witness. One that fails on its own assertion in new code must be able to pass."""
        context, budget, claim = self._context, self._job.budget, replace(self._claim, test=test)
        run = await try_claim(context, claim, self._job)
        found = run.finding
        if run.outcome == ProofOutcome.REPRODUCED:
            evidence = tuple(item for item in found.evidence if item != NO_GROUNDS)
            run = replace(run, finding=replace(found, evidence=evidence))
        needs_fix = found.proof and found.rests_on_model and found.since is None and context.model
        key = cache_key("passes once fixed", found.proof and found.proof.source, self._own.unit.text)
        if needs_fix and not context.memo.recall(key, bool):
            fix = await context.fix_for(context, found, budget) if budget else None
            if fix and fix.checks.get("witness") == "passed":
                context.memo.keep(key, True)
            elif budget:
                unproved = replace(claim, evidence=(Evidence("witness", _NO_FIX), *claim.evidence))
                run = ProofAttempt(ProofOutcome.PROVES_NOTHING, unproved, f"{run.feedback}\n\nIt {_NO_FIX}.")
            else:
                run = ProofAttempt(ProofOutcome.NOT_TRIED, claim)
        self._latest = run

    def _is_due(self) -> bool:
        """A run cannot tell whether a difference is intended, or whether the model expects the right value."""
        claim, settings = self._latest.finding, self._settings
        is_open = claim.grounding == "unverified" or claim.since == "change" or claim.rests_on_model
        is_grave = settings.second_opinion and claim.at_least("major") and claim.rule != UNMET_GOAL
        is_worthwhile = is_grave and (settings.run or claim.confidence < _SURE) and self._job.wanted(claim)
        return self._context.model is not None and is_open and (is_worthwhile or self._is_requested)

    async def _holds(self, opinion: _Opinion) -> bool:
        if opinion.test and opinion.test != self._claim.test:
            await self._run(opinion.test)
        is_alike = self._latest.outcome.name in (opinion.outcome, ProofOutcome.NOT_TRIED.name)
        return is_alike and (opinion.is_refuted or self._is_reproduced or not self._is_requested)

    def _key(self) -> str:
        claim, settings, unit = self._claim, self._settings, self._own.unit
        earlier = earlier_version(self._scope, self._own)
        return cache_key(
            "verdict",
            [unit.identity, earlier and earlier.unit.identity, unit.relative(claim.span.start)],
            [PROMPT_VERSION, *(prompt_text(__package__, name) for name in ("verdict", "proving"))],
            [_claim_text(claim), claim.witness, self._principle, self._job.goal],
            [settings.run, settings.test_command, settings.reasoning_effort, settings.proof_grants],
            [settings.provider, settings.base_url, settings.second_opinion_model or settings.model],
        )

    async def _converse(self) -> _Opinion:
        """The model may look things up, write a test, and see what came of it."""
        # These load pydantic.
        from reflect_lsp.critique.model.lookups import Conversation, Lookups
        from reflect_lsp.critique.model.replies import VERDICT

        scope, claim, guide, obstacle = self._scope, self._claim, None, ""
        if (runner := self._context.runner) and not self._is_reproduced:
            found = await runner.guide(await self._context.change(), claim.snapshot)
            guide, obstacle = (found, "") if isinstance(found, Guide) else (None, found.reason)
        code, shown = await _code_around(scope, claim, self._own)
        versions = (version for one in (self._own, *shown) for version in (one, earlier_version(scope, one)))
        masker = scope.masker(*(version.snapshot for version in versions if version))
        proving = f"\n{prompt_text(__package__, 'proving')}\n" if guide else ""
        template = Template(prompt_text(__package__, "verdict"))
        system = template.substitute(proving=proving, lookups=prompt_text(__package__, "lookups"))
        prompt = Prompt(system, masker.hide(await self._question(code, guide)))
        model = self._settings.second_opinion_model
        talk = Conversation(Lookups(scope, [claim.snapshot]), VERDICT, prompt, masker, scope.rounds, model)
        verdict = await talk.reply()
        for left in reversed(range(_TRIES)) if guide else ():
            test = verdict.test and scope.from_root(verdict.test)
            if test in (None, self._latest.finding.test) or self._is_reproduced:
                break
            await self._run(test)
            hint = _CANNOT_RUN if self._latest.outcome == ProofOutcome.CANNOT_RUN else ""
            advice = _REPRODUCED if self._is_reproduced else _TRY_AGAIN.format(left) if left else _NO_TRIES
            verdict = await talk.reply(sections(self._result(), hint, advice))
        test = self._latest.finding.test
        if guide and test is None:
            obstacle = "the model gave no test"
        current = (one for one in shown if scope.is_in_head(one.snapshot))
        self._read |= scope.unit_inputs([*current, *talk.units_read]) | talk.other_inputs
        is_refuted, words = await self._conclusion(verdict)
        return _Opinion(is_refuted, words, self._latest.outcome.name, test, obstacle, self._is_requested)

    async def _question(self, code: str, guide: Guide | None) -> str:
        claim, tried = self._claim, self._latest.finding
        test = tried.test.source if tried.test else tried.witness or ""
        return sections(
            fenced("Goal", self._job.goal or ""),
            "Running is permitted." if self._settings.run else "",
            await _how_tests_are_written(self._scope, guide) if guide else "",
            fenced("The team's principle", self._principle),
            code,
            fenced(f"Claim about line {claim.line} of {self._scope.name_of(claim.path)}", _claim_text(claim)),
            fenced("Its test", test) if self._latest.feedback else "",
            self._result(),
        )

    def _result(self) -> str:
        return fenced("What came of running the test", self._latest.feedback)

    async def _conclusion(self, verdict: "Verdict") -> tuple[bool, str]:
        """Returns whether the claim is refuted, and the words that say so."""
        if verdict.upheld is None and not verdict.test:
            raise ModelError("the model only asked for look-ups, and never gave its verdict")
        reason = plain(verdict.reason)[:500]
        if verdict.upheld is not False:
            return False, f"upheld: {reason}"
        grounds = await self._quoted(verdict.because) if verdict.because else None
        if grounds is None and self._latest.outcome != ProofOutcome.REFUTED:
            return False, f"doubted, but not refuted: {reason}"
        self._read.update(grounds or ())
        return True, f"refuted: {reason}"

    async def _quoted(self, citation: "Citation") -> set[Input] | None:
        """Finds what a refutation rests on, unless it does not really quote the code, a commit message or the goal."""
        scope, own, quote = self._scope, self._claim.snapshot, citation.quote or ""
        if len("".join(unfenced(quote).split())) < _SHORTEST_QUOTE:
            return None
        if not citation.path:
            intent: Input = "intent", unfenced(quote)
            return {intent} if await scope.state_of(*intent) else None
        is_own = f"/{scope.name_of(own.path)}".endswith(f"/{citation.path}")
        paths = [] if is_own else await scope.named(citation.path.partition(":")[0])
        for now in [own] if is_own else filter(None, map(self._context.head.find, paths[:3])):
            for file in filter(None, (now, await scope.old_version(now.path) if now.path else None)):
                if places := find_quote(file, (file.span,), scope.masker(file).reveal(quote)):
                    one = unit_on(file, file.lines.line_of(places[0].start))
                    return scope.unit_inputs([one]) if file is now else {("base", str(file.path))}
        return None

    def _unjudged(self, error: ModelError | None) -> Judgement:
        """A claim that waits for its proof is only unverified. One that waits to be judged must fail no build."""
        claim = self._latest.finding
        if self._settings.run and claim.grounding == "unverified":
            claim = _noted(claim, f"not proved, because {error}" if error else "not proved yet")
        else:
            why = "none could be had" if error else "not asked yet"
            claim = replace(_noted(claim, f"{why}, so this is shown as minor"), severity="minor")
        return self._judgement(claim, False, error)


async def try_claim(context: Context, claim: Finding, job: Job) -> ProofAttempt:
    """Runs its test, or else its witness. Raises DeadlineError."""
    if context.runner is None:
        return ProofAttempt(ProofOutcome.NOT_TRIED, claim)
    async with within_deadline(job.budget):
        attempt = await context.runner.prove(await context.change(), claim, job)
    if attempt.outcome == ProofOutcome.REPRODUCED and not claim.test:
        with suppress(ToolError, UnreadableError):
            proof = await context.language_of(claim.snapshot).proof(claim, context.head, context.root)
            if isinstance(proof, Proof) and not proof.patch.files:
                suite, _, name = proof.test.partition("::")
                return replace(attempt, finding=replace(attempt.finding, failing=((suite, name),)))
    return attempt


def _noted(claim: Finding, text: str, kind: str = KIND) -> Finding:
    return replace(claim, evidence=(*claim.evidence, Evidence(kind, text)))


def _claim_text(claim: Finding) -> str:
    triggers = (item.text for item in claim.evidence if item.kind == "model" and item != NO_GROUNDS)
    quote = claim.snapshot.slice(claim.span).splitlines()[:_QUOTED_LINES]
    return "\n".join([*quote, *filter(None, [claim.message, claim.explanation, *triggers])])


async def _code_around(scope: ModelScope, claim: Finding, own: FileUnit) -> tuple[str, list[FileUnit]]:
    """Shows the commit messages, the flagged unit, what the critic read for it, and the changed tests.

    Returns the text, which is not yet masked, and the other units that it quotes.
    """
    lines, sends_others = marked_lines(scope, own), scope.settings.send_other_files
    if size_of(lines) > _OWN:
        lines = [line for line in lines if line is lines[0] or abs(line.row + 1 - claim.line) <= _AROUND]
    read = [one for one in claim.read if one != own and (sends_others or one.snapshot.path == claim.path)]
    read.sort(key=lambda one: name_of(one) not in words_in(_claim_text(claim)))
    changed = [one for one in await _changed_tests(scope) if one not in (own, *read)] if sends_others else []
    changed.sort(key=lambda test: name_of(own) not in words_in(test.unit.text))
    related = dict(islice(_listings(scope, read, min(_READ, scope.room // 3)), _MOST_RELATED))
    tests = dict(_listings(scope, changed, min(_TESTS, scope.room // 6)))
    text = sections(
        fenced("Commit messages", scope.commit_messages(_MESSAGES)),
        fenced(f"Unit {scope.title_of(own)}", written(lines)),
        *(fenced(f"Related: {scope.title_of(one)}", code) for one, code in related.items()),
        *(fenced(f"Changed test {scope.title_of(one)}", code) for one, code in tests.items()),
    )
    return text, [*related, *tests]


def _listings(scope: ModelScope, units: Iterable[FileUnit], room: int) -> Iterator[tuple[FileUnit, str]]:
    for one in units:
        lines = marked_lines(scope, one, _EACH)
        if 0 < size_of(lines) <= min(room, 2 * _EACH):
            room -= size_of(lines)
            yield one, written(lines)


async def _changed_tests(scope: ModelScope) -> list[FileUnit]:
    change, head = scope.change, scope.change.head
    paths = await scope.sendable(sorted(change.moves) if change.base else ())
    files = (head.find(path) for path in paths if head.grammar_of(path) and not head.why_skipped(path))
    tests = filter(scope.is_test, filter(None, files))
    return [FileUnit(file, unit) for file in tests for unit in change.of(file).units if not unit.trivial]


async def _how_tests_are_written(scope: ModelScope, guide: Guide) -> str:
    path = os.path.relpath(scope.context.root / guide.path, scope.folder).replace(os.sep, "/")
    blocks, room = [fenced(f"A new test at {plain(path)} would be run with", guide.command)], _FIXTURES
    files = [guide.neighbour, *guide.fixtures] if scope.settings.send_other_files else []
    for file in dict.fromkeys(filter(None, files)):
        if (snapshot := await scope.find(file)) and room > 0:
            lines, name, is_test = scope.masked_lines(snapshot), scope.name_of(file), file == guide.neighbour
            kept = fitting(lines, _NEIGHBOUR if is_test else min(room, _FIXTURES // 2))
            title = f"{'A neighbouring test' if is_test else 'Fixtures'} in {name}"
            if any(lines[len(kept) :]):
                title += f" (cut; `read` {name}:{len(kept) + 1}- for the rest)"
            blocks.append(fenced(title, "\n".join(kept).strip()))
            room -= 0 if is_test else len(blocks[-1])
    return sections(*blocks)
