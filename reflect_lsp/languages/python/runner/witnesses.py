"""A model's claims, settled by running the code that it says will fail."""

import ast
import asyncio
import math
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from reflect_lsp.findings import Finding
from reflect_lsp.languages.python.runner.dating import Dated, Dating, Failing
from reflect_lsp.languages.python.runner.expectations import contradicts_tests, expectations
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.wording import sentence
from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.syntax.nodes import (
    definition_of,
    header,
    statement_at,
    text_of,
)
from reflect_lsp.languages.python.syntax.outline import docstring_of
from reflect_lsp.languages.running.verdicts import Verdict, judged, witness_text
from reflect_lsp.repo.change import Change, FileChange
from reflect_lsp.store.memo import Codec, Recording, typed
from reflect_lsp.text.spans import cover

_SHARE_OF_TESTS = 0.9
_CODEC: Codec[Verdict] = typed(Verdict)


def witness_of(finding: Finding) -> Example | None:
    source = witness_text(finding)
    return Example("witness", finding.symbol, source) if source else None


class Witnesses:
    """For one file. `runner` runs the model's code, and `project` the project's own tests."""

    def __init__(self, runner: ModuleRunner, project: ModuleRunner, change: Change, dating: Dating) -> None:
        self._runner, self._project, self._change, self._dating = runner, project, change, dating
        self._tests_end: float | None = None
        self._is_late = False

    async def settle(self, claims: Sequence[Finding], seconds: float) -> list[Finding | None]:
        """Each claim with what its witness showed, or None when it is refuted. `seconds` are left to the review.

        All witnesses run first, and no further tests start meanwhile. The tests may then overrule one.
        """
        context, outcomes = self._runner.context, {}
        if seconds < math.inf:
            self._tests_end = asyncio.get_running_loop().time() + _SHARE_OF_TESTS * seconds
        with context.turns.first():
            for index, claim in enumerate(claims if context.may_run else ()):
                witness = witness_of(claim)
                if witness and not await context.memo.get(
                    self._key(claim, witness), _CODEC, None, context.sources
                ):
                    outcomes[index] = await self._tried(witness)
        return [await self._settled(claim, outcomes.get(index)) for index, claim in enumerate(claims)]

    def _key(self, claim: Finding, witness: Example) -> str:
        runner, unit = self._runner, claim.snapshot.unit_at(claim.span.start)
        place = unit.identity, unit.relative(claim.span.start), unit.relative(claim.span.end)
        base = self._change.base and self._change.base.tree.commit
        said = claim.message, claim.suggestion
        return runner.context.key("witness", runner.path, place, witness.text, *said, base)

    async def _tried(self, witness: Example) -> tuple[Outcome, Dated]:
        outcome, dated = await _outcome(self._runner, witness), Dated()
        # What the code hands back can make the witness's own lines raise.
        if outcome.failing or outcome.message.startswith("it raises"):
            (dated,) = await self._dating.date([Failing(self._runner.path, witness, outcome)])
        return outcome, dated

    async def _settled(self, claim: Finding, tried: tuple[Outcome, Dated] | None) -> Finding | None:
        runner, context, witness = self._runner, self._runner.context, witness_of(claim)
        if witness is None:
            return claim

        async def run(recording: Recording) -> Verdict:
            outcome, dated = tried or await self._tried(witness)
            verdict = await self._verdict(claim, witness, outcome, dated)
            recording.lasts = outcome.status not in ("blocked", "flaky") and not self._is_late
            if recording.lasts:
                # The tests can overrule a witness that fails, so that verdict rests on them too.
                tests = context.sources.needs([], runner.test_files if outcome.failing else (), whole=True)
                context.sources.record(recording, runner.needs_of([outcome]) | tests)
            return verdict

        key = self._key(claim, witness)
        verdict = await context.memo.get(key, _CODEC, run if context.may_run else None, context.sources)
        return judged(claim, verdict) if verdict else claim

    async def _verdict(self, claim: Finding, witness: Example, outcome: Outcome, dated: Dated) -> Verdict:
        runner = self._runner
        if outcome.status == "passed":
            return Verdict("refuted")
        unit = claim.snapshot.unit_at(claim.span.start)
        is_changed = self._change.base is not None and unit in self._change.of(runner.snapshot).units
        doubt = _doubt(runner, claim, outcome, is_changed)
        if doubt and not (dated.since == "change" and self._meets_the_change(witness, outcome, dated)):
            return Verdict("unverified", f"proves nothing: {doubt}")
        if await self._in_time(lambda: contradicts_tests(self._project, claim, witness)):
            return Verdict("refuted")
        shown = outcome if outcome.call else replace(outcome, call="the witness")
        text = (
            sentence(shown, runner.context.launch.settings.run_timeout)
            if outcome.failing
            else outcome.message
        )
        is_an_opinion = _is_assertion(outcome) and dated.since != "change"
        rests_on_model = is_an_opinion and not await self._is_seconded(claim, witness)
        return Verdict("reproduced", text, dated.since, _at_the_base(dated, outcome), rests_on_model)

    def _meets_the_change(self, witness: Example, outcome: Outcome, dated: Dated) -> bool:
        """False for a witness that tells the versions apart without using changed code, as by reading its text."""
        sources, change = self._runner.context.sources, self._change
        ran = sources.places(outcome.reach) | dated.reach
        loaded = self._runner.loading.files if self._runner.loading else ()
        for path in {*loaded, *outcome.files, self._runner.path}:
            snapshot = sources.snapshot(path) if sources.root / path in change.moves else None
            own = change.of(snapshot) if snapshot else FileChange()
            for unit in (*own.units, *(gone.unit for gone in own.deleted)):
                # A call with arguments that are no longer taken does not get as far as the body.
                is_refused = outcome.status == "broken" and unit.name in witness.text
                if (path, unit.symbol) in ran or is_refused or (unit.kind != "function" and not unit.trivial):
                    return True
        return False

    async def _is_seconded(self, claim: Finding, witness: Example) -> bool:
        """True when a docstring shows the same call and result, or an example of the project fails there too."""
        snapshot, unit = claim.snapshot, claim.snapshot.unit_at(claim.span.start)
        documented = "".join(text_of(docstring_of(snapshot, unit)).split()).replace('"', "'")
        for call, expected in expectations(witness.text, unit.name):
            written, value = ("".join(ast.unparse(node).split()) for node in (call, expected))
            if re.search(
                rf"{re.escape(written)}(==|->|=>|returns|is|gives)?{re.escape(value)}(?!\d)", documented
            ):
                return True

        async def fails_there() -> bool:
            results = await self._project.results([unit.symbol])
            return any(r.outcome.failing and (self._project.path, unit.symbol) in r.reach for r in results)

        return await self._in_time(fails_there)

    async def _in_time(self, ask_tests: Callable[[], Awaitable[bool]]) -> bool:
        """False when the tests take too long. What a witness showed must not be lost to the deadline."""
        try:
            async with asyncio.timeout_at(self._tests_end):
                return not self._is_late and await ask_tests()
        except TimeoutError:
            self._is_late = True
            return False


def _at_the_base(dated: Dated, now: Outcome) -> str:
    then = dated.then
    if dated.since != "change" or then is None:
        return "it fails alike at the base" if dated.since else ""
    # A witness that passes tells of its last assertion, which may not be the one that fails now.
    is_comparable = then.call and then.actual and (then.call == now.call or not _is_assertion(now))
    gave = f": {then.call} gave {then.actual}" if is_comparable else ""
    return f"it passes at the base{gave}"


def _is_assertion(outcome: Outcome) -> bool:
    return outcome.error in ("AssertionError", "Failed") and not outcome.frames


async def _outcome(runner: ModuleRunner, witness: Example) -> Outcome:
    module = (await runner.load()).module
    if module.status != "passed":
        return Outcome(
            status="blocked", message=f"{runner.path} cannot be imported: {module.message or module.error}"
        )
    (outcome,) = await runner.run([witness], RunOptions(trace="lines"))
    if outcome.status == "failed" and not (await runner.run([witness], RunOptions()))[0].failing:
        return Outcome(status="flaky", message="it fails only at times")
    return outcome


def _doubt(runner: ModuleRunner, claim: Finding, outcome: Outcome, is_changed: bool) -> str | None:
    """Why a witness that did not pass is still no proof."""
    if not outcome.failing:
        return outcome.message or "it did not run to its end"
    snapshot = claim.snapshot
    statement = statement_at(root_of(snapshot), claim.span.start)
    flagged = cover([claim.span, header(statement)]) if statement else claim.span
    # In changed code, the fault may be that the flagged statement is skipped.
    is_skipped = is_changed and _is_assertion(outcome)
    if statement is None or definition_of(statement).type == grammar.FUNCTION or is_skipped:
        flagged = snapshot.unit_at(claim.span.start).span
    rows = {row + 1 for row in snapshot.lines.covered(flagged)}
    raised_at = {line for path, line in outcome.frames if path == runner.path}
    ran = raised_at.union(*(lines for _, lines in outcome.spectra))
    # The statements of a module or a class ran when it was imported.
    if snapshot.unit_at(claim.span.start).kind == "function" and rows.isdisjoint(ran):
        return "it fails without running the flagged code"
    if outcome.status == "hung":
        return None if raised_at else "it hangs outside the code under review"
    is_named = outcome.error in f"{claim.message} {claim.suggestion}"
    if _is_assertion(outcome) or is_named:
        return None
    if outcome.deliberate:
        return f"the code rejects its input on purpose, with {outcome.error}"
    # Arguments of the wrong type break any code, so such an error has to be at the flagged place.
    if outcome.error in ("TypeError", "AttributeError") and rows.isdisjoint(raised_at):
        return f"it raises {outcome.error} elsewhere, which is not what was claimed"
    return None
