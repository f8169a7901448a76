"""What a run showed, in one line: the call, the actual value and the expected one."""

import ast
import warnings
from dataclasses import replace

from reflect_lsp.execution.sentences import clipped
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome
from reflect_lsp.languages.python.runner.sources import TracedSources
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.syntax.nodes import header, statement_at, text_of
from reflect_lsp.text.snapshot import Snapshot

_WIDTH = 300
_HOLDING = {"in": "to hold", "not in": "not to hold"}


def sentence(outcome: Outcome, seconds: float) -> str:
    call = clipped(outcome.call or outcome.case or "It", _WIDTH)
    expected = outcome.expected and clipped(outcome.expected, _WIDTH)
    if outcome.status == "hung":
        # It is stopped sooner where another example has hung already.
        waited = round(outcome.seconds, 1) if 0 < outcome.seconds < 0.9 * seconds else seconds
        return f"{call} did not finish in {waited:g} s"
    if outcome.actual is not None:
        relation = "" if outcome.operator in ("", "==", "is") else f"{outcome.operator} "
        verb = "returned" if outcome.call.endswith(")") else "was"
        wanted = f", expected {relation}{expected}" if expected else ""
        return f"{call} {verb} {clipped(outcome.actual, _WIDTH)}{wanted}"
    if outcome.error == "MemoryError":
        return f"{call} ran out of memory"
    detail = f": {clipped(outcome.message, _WIDTH)}" if outcome.message else ""
    if outcome.error in ("", "Failed") or (outcome.error == "AssertionError" and not outcome.deliberate):
        return f"{call} failed{detail}"
    return f"{call} raised {outcome.error}{detail}" + (f", expected {expected}" if expected else "")


def _assertion_of(snapshot: Snapshot, line: int) -> str:
    """The statement at which a test failed."""
    span = snapshot.stripped(snapshot.lines.span(line - 1))
    statement = statement_at(root_of(snapshot), span.start)
    if statement and header(statement).end < min(span.end, statement.end_byte):
        # `def test_it(): assert ...`
        statement = statement_at(root_of(snapshot), min(span.end, statement.end_byte) - 1)
    return text_of(statement)


def explained(sources: TracedSources, source: str, example: Example, outcome: Outcome) -> Outcome:
    """A test's outcome, with its two values told apart and the call as the test writes it."""
    snapshot, lines = sources.snapshot(source), [line for path, line in outcome.frames if path == source]
    named = replace(outcome, case=outcome.case or example.name.rpartition("::")[2])
    if example.kind != "test" or not lines or snapshot is None:
        return named
    statement = _assertion_of(snapshot, lines[-1])
    operands = _operands(statement)
    if outcome.actual is None:
        calls = [node for node in operands if isinstance(node, ast.Call)]
        is_assertion = outcome.error == "AssertionError" and outcome.frames[-1][0] == source
        if is_assertion and len(operands) == 1:
            return replace(named, call=ast.unparse(operands[0]), actual="a false value")
        # The last call into the product may be an earlier statement's.
        own = outcome.call if outcome.call.partition("(")[0] in statement else ""
        call = own or (ast.unparse(calls[0]) if calls else "")
        return replace(named, deliberate=outcome.deliberate and not is_assertion, call=call)
    if len(operands) != 2:
        return named
    subject, other = operands
    if outcome.operator in ("==", "!=", "is") and _looks_expected(subject) and not _looks_expected(other):
        subject, named = (
            other,
            replace(named, actual=outcome.expected, expected=outcome.actual),
        )
    elif outcome.operator in _HOLDING and _is_literal(subject):
        swapped = replace(named, actual=outcome.expected, expected=outcome.actual)
        subject, named = other, replace(swapped, operator=_HOLDING[outcome.operator])
    call = ast.unparse(subject)
    name = outcome.call.partition("(")[0]
    calls = [
        n for n in ast.walk(subject) if isinstance(n, ast.Call) and ast.unparse(n.func).split(".")[-1] == name
    ]
    if len(calls) == 1 and not calls[0].keywords and not all(map(_is_literal, calls[0].args)):
        # The values that it was called with say more than the names of the test's variables.
        call = call.replace(ast.unparse(calls[0]), outcome.call)
    elif isinstance(subject, ast.Name | ast.Attribute) and outcome.call:
        call = f"after {outcome.call}, {call}"
    return replace(named, call=call)


def _operands(source: str) -> list[ast.expr]:
    """The two sides of an `assert` or an `assertEqual`, or else all that is asserted."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statement = ast.parse(source).body[0]
    except (SyntaxError, IndexError, ValueError, RecursionError):
        return []
    if isinstance(statement, ast.Assert):
        test = statement.test
        return [test.left, *test.comparators] if isinstance(test, ast.Compare) else [test]
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(("Equal", "assertTrue")):
        return call.args[: 1 if ast.unparse(call.func).endswith("True") else 2]
    return []


def _is_literal(node: ast.AST) -> bool:
    return not any(isinstance(inner, ast.Name | ast.Call) for inner in ast.walk(node))


def _looks_expected(node: ast.expr) -> bool:
    if isinstance(node, ast.Name):
        return node.id.lower().startswith(("exp", "want"))
    return _is_literal(node)
