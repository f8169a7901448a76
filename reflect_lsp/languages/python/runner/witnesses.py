"""A model's claims, settled by running the code that it says will fail."""

import ast
import warnings
from dataclasses import replace
from typing import Literal

from reflect_lsp.findings import Evidence, Finding
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.suspects import quick_limit, quickest
from reflect_lsp.languages.python.runner.wording import sentence
from reflect_lsp.languages.python.syntax import grammar
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.syntax.nodes import (
    code_children,
    definition_of,
    header,
    is_docstring,
    statement_at,
)
from reflect_lsp.languages.python.syntax.outline import parameters, statement_of
from reflect_lsp.store.memo import Codec, Recording, typed
from reflect_lsp.text.anchoring import unfenced
from reflect_lsp.text.spans import Edit, Span, cover

_MOST_TESTS = 100
_Verdict = Literal["refuted", "reproduced", "unverified"]
_CODEC: Codec[tuple[_Verdict, str]] = typed(tuple[_Verdict, str])


def witness_of(finding: Finding) -> Example | None:
    source = unfenced(finding.witness or "").strip()
    return Example("witness", finding.symbol, source) if source and finding.method == "opinion" else None


async def settle(runner: ModuleRunner, claim: Finding) -> Finding | None:
    """The claim with what its witness showed, or None when it is refuted."""
    witness = witness_of(claim)
    if witness is None:
        return claim
    context, unit = runner.context, claim.snapshot.unit_at(claim.span.start)
    place = unit.identity, unit.relative(claim.span.start), unit.relative(claim.span.end)
    key = context.key("witness", runner.path, place, witness.text, claim.message, claim.suggestion)

    async def run(recording: Recording) -> tuple[_Verdict, str]:
        outcome = await _outcome(runner, witness)
        verdict = await _verdict(runner, claim, witness, outcome)
        recording.lasts = outcome.status not in ("blocked", "flaky")
        if recording.lasts:
            # The tests can overrule a witness that fails, so that verdict rests on them too.
            tests = context.sources.needs([], runner.test_files if outcome.failing else (), whole=True)
            context.sources.record(recording, runner.needs_of([outcome]) | tests)
        return verdict

    verdict = await context.memo.get(key, _CODEC, run if context.may_run else None, context.sources)
    return _judged(claim, *verdict) if verdict else claim


async def _verdict(
    runner: ModuleRunner, claim: Finding, witness: Example, outcome: Outcome
) -> tuple[_Verdict, str]:
    if outcome.status == "passed":
        return "refuted", ""
    if doubt := _doubt(runner, claim, outcome):
        return "unverified", f"proves nothing: {doubt}"
    if await _contradicts_tests(runner, claim, witness):
        return "refuted", ""
    shown = outcome if outcome.call else outcome.model_copy(update={"call": "the witness"})
    return "reproduced", sentence(shown, runner.context.launch.settings.run_timeout)


def _judged(claim: Finding, verdict: _Verdict, text: str) -> Finding | None:
    if verdict == "refuted":
        return None
    return replace(claim, grounding=verdict, evidence=(Evidence("witness", text), *claim.evidence))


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


def _doubt(runner: ModuleRunner, claim: Finding, outcome: Outcome) -> str | None:
    """Why a witness that did not pass is still no proof."""
    if not outcome.failing:
        return outcome.message or "it did not run to its end"
    snapshot = claim.snapshot
    statement = statement_at(root_of(snapshot), claim.span.start)
    flagged = cover([claim.span, header(statement)]) if statement else claim.span
    if statement is None or definition_of(statement).type == grammar.FUNCTION:
        flagged = snapshot.unit_at(claim.span.start).span
    rows = {row + 1 for row in snapshot.lines.covered(flagged)}
    raised_at = {line for path, line in outcome.frames if path == runner.path}
    ran = raised_at.union(*(lines for _, lines in outcome.spectra))
    # The statements of a module or a class ran when it was imported.
    if snapshot.unit_at(claim.span.start).kind == "function" and rows.isdisjoint(ran):
        return "it fails without running the flagged code"
    if outcome.status == "hung":
        return None if raised_at else "it hangs outside the code under review"
    is_assertion = outcome.error in ("AssertionError", "Failed") and not outcome.frames
    is_named = outcome.error in f"{claim.message} {claim.suggestion}"
    if is_assertion or is_named:
        return None
    if outcome.deliberate:
        return f"the code rejects its input on purpose, with {outcome.error}"
    # Arguments of the wrong type break any code, so such an error has to be at the flagged place.
    if outcome.error in ("TypeError", "AttributeError") and rows.isdisjoint(raised_at):
        return f"it raises {outcome.error} elsewhere, which is not what was claimed"
    return None


async def _contradicts_tests(runner: ModuleRunner, claim: Finding, witness: Example) -> bool:
    """True when a passing example of the project fails once the function gives what the witness expects."""
    unit = claim.snapshot.unit_at(claim.span.start)
    edit = _obeying(runner, claim, witness.text)
    if edit is None:
        return False
    results = await runner.results([unit.symbol])
    passing = [r for r in results if r.outcome.status == "passed" and (runner.path, unit.symbol) in r.reach]
    passing = quickest(passing, _MOST_TESTS)
    options = RunOptions(seconds=1 + quick_limit(passing), failures=1)
    outcomes = await runner.trial([edit], [result.example for result in passing], options) if passing else []
    return any(outcome.status == "failed" for outcome in outcomes)


def _obeying(runner: ModuleRunner, claim: Finding, witness: str) -> Edit | None:
    """Lines that make the function return what each `assert f(literals) == literal` expects."""
    snapshot, unit = runner.snapshot, claim.snapshot.unit_at(claim.span.start)
    statement = statement_of(snapshot, unit) if unit.kind == "function" else None
    body = definition_of(statement).child_by_field_name("body") if statement else None
    first = next((s for s in code_children(body) if not is_docstring(s)), None) if body else None
    if statement is None or first is None or first.start_point.row == statement.start_point.row:
        return None
    names = [name for name in parameters(definition_of(statement)) if name not in ("self", "cls", "/", "*")]
    indent = snapshot.slice(Span(snapshot.lines.start(first.start_point.row), first.start_byte))
    lines = []
    for call, expected in _expectations(witness, unit.name):
        given = [*zip(names, call.args, strict=False), *((k.arg or "", k.value) for k in call.keywords)]
        if len(given) == len(names) and all(name in names and name.isidentifier() for name, _ in given):
            same = " and ".join(f"repr({name}) == {repr(ast.literal_eval(value))!r}" for name, value in given)
            lines.append(f"if {same or True}: return {ast.unparse(expected)}{snapshot.newline}{indent}")
    return (
        Edit(Span(first.start_byte, first.start_byte), "".join(lines))
        if lines and not indent.strip()
        else None
    )


def _expectations(witness: str, name: str) -> list[tuple[ast.Call, ast.expr]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tests = [node.test for node in ast.walk(ast.parse(witness)) if isinstance(node, ast.Assert)]
    except (SyntaxError, ValueError):
        return []
    found = []
    for test in tests:
        sides: tuple[ast.expr, ast.expr] = (test, ast.Constant(True))
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq | ast.Is):
            sides = (test.left, test.comparators[0])
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            sides = (test.operand, ast.Constant(False))
        for call, expected in (sides, sides[::-1]):
            if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == name:
                try:
                    for value in (*call.args, *(keyword.value for keyword in call.keywords), expected):
                        ast.literal_eval(value)
                except (ValueError, TypeError):
                    continue
                found.append((call, expected))
    return found
