"""What a witness expects, held against the project's own tests and docstrings."""

import ast
import re
import warnings

from reflect_lsp.findings import Finding
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import RunOptions
from reflect_lsp.languages.python.runner.suspects import quick_limit, quickest
from reflect_lsp.languages.python.syntax.nodes import (
    code_children,
    definition_of,
    is_docstring,
    text_of,
)
from reflect_lsp.languages.python.syntax.outline import docstring_of, parameters, statement_of
from reflect_lsp.store.memo import Codec, Recording
from reflect_lsp.text.spans import Edit, Span

_MOST_TESTS = 100


async def contradicts_tests(runner: ModuleRunner, claim: Finding, witness: str) -> bool:
    """True when a passing example of the project fails once the function gives what the witness expects."""
    context, unit = runner.context, claim.snapshot.unit_at(claim.span.start)
    edit = _obeying(runner, claim, witness)
    results = await runner.results([unit.symbol]) if edit else []
    passing = [r for r in results if r.outcome.status == "passed" and (runner.path, unit.symbol) in r.reach]
    passing = quickest(passing, _MOST_TESTS)
    if edit is None or not passing:
        return False

    async def run(recording: Recording) -> bool:
        options = RunOptions(seconds=1 + quick_limit(passing), failures=1)
        outcomes = await runner.trial([edit], [result.example for result in passing], options)
        return any(outcome.status == "failed" for outcome in outcomes)

    key = context.key(
        "contradiction", runner.path, unit.symbol, edit.text, sorted(r.fingerprint for r in passing)
    )
    return bool(await context.memo.get(key, Codec(bool, bool), run if context.may_run else None))


def is_documented(claim: Finding, witness: str) -> bool:
    """True when the flagged function's docstring shows the same call and result."""
    unit = claim.snapshot.unit_at(claim.span.start)
    documented = "".join(text_of(docstring_of(claim.snapshot, unit)).split()).replace('"', "'")
    pairs = (
        ["".join(ast.unparse(node).split()) for node in pair] for pair in expectations(witness, unit.name)
    )
    return any(
        re.search(rf"{re.escape(call)}(==|->|=>|returns|is|gives)?{re.escape(value)}(?!\d)", documented)
        for call, value in pairs
    )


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
    for call, expected in expectations(witness, unit.name):
        given = [*zip(names, call.args, strict=False), *((k.arg or "", k.value) for k in call.keywords)]
        if len(given) == len(names) and all(name in names and name.isidentifier() for name, _ in given):
            same = " and ".join(f"repr({name}) == {repr(ast.literal_eval(value))!r}" for name, value in given)
            lines.append(f"if {same or True}: return {ast.unparse(expected)}{snapshot.newline}{indent}")
    return (
        Edit(Span(first.start_byte, first.start_byte), "".join(lines))
        if lines and not indent.strip()
        else None
    )


def expectations(witness: str, name: str) -> list[tuple[ast.Call, ast.expr]]:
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
