"""Turns a worker's outcomes into the reports that every adapter gives, and words what happened."""

import ast
import os
import re
from dataclasses import replace
from pathlib import Path

from reflect_lsp.execution.results import Executed, TestReport, clipped
from reflect_lsp.findings import FAILING_DOCTEST, FAILING_TEST, IMPORT_CRASH
from reflect_lsp.languages.python.nodes import Node, header, module_statements, root_of, statement_at
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.launch import PATIENCE
from reflect_lsp.languages.python.runner.records import Example, Outcome
from reflect_lsp.languages.python.runner.suites import parsed
from reflect_lsp.languages.syntax.nodes import text_of
from reflect_lsp.text import Snapshot

_WIDTH = 300
_OUTSIDE_STATE = ("argv", "environ", "getenv", "stdin", "open(", "read_text(", "read_bytes(")
_SCRIPT_ADVICE = '; put what a script does under `if __name__ == "__main__":`'
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "in": "to hold", "not in": "not to hold"}


def report_of(context: RunContext, example: Example, outcome: Outcome, executed: Executed) -> TestReport:
    is_doctest = example.kind == "doctest"
    outcome = _with_fault_for_a_lack(context, example.source, outcome)
    shown = _as_written(context, example, outcome) if outcome.assertion or outcome.failing else outcome
    report = TestReport(
        *example.id,
        "passed",
        executed=executed,
        rule=FAILING_DOCTEST if is_doctest else FAILING_TEST,
        title=f"the docstring of `{example.name}`" if is_doctest else "",
        call=shown.call,
        lacks=frozenset(outcome.unset),
    )
    if outcome.status == "passed":
        return replace(report, account=f"{shown.call} gave {shown.actual}") if outcome.assertion else report
    if outcome.status == "broken":
        return replace(report, status="skipped" if report.name else "unloadable", message=outcome.message)
    is_optional = is_doctest and context.tests.leaves_out_doctests(example.source)
    return _with_outcome(context, replace(report, is_optional=is_optional), outcome, shown)


def loading_report(context: RunContext, file: str, outcome: Outcome) -> TestReport:
    """A file that cannot be imported has failed where some module's own statements are at fault."""
    outcome = _with_fault_for_a_lack(context, file, outcome)
    report = TestReport(file, "", "passed", rule=IMPORT_CRASH)
    report = _with_outcome(context, report, outcome, replace(outcome, call=f"Importing {file}"))
    if not report.failing or _is_a_crash(context, outcome):
        return report
    where = " at {}:{}".format(*report.frames[0]) if report.frames else ""
    advice = _SCRIPT_ADVICE if outcome.error == "SystemExit" or outcome.status == "hung" else ""
    return replace(report, status="unloadable", account=report.account + where + advice)


def _with_outcome(context: RunContext, report: TestReport, outcome: Outcome, shown: Outcome) -> TestReport:
    """`shown` is the outcome as a person is told it."""
    seconds, frames = context.launch.settings.run_timeout, outcome.frames[::-1]
    if outcome.status in ("blocked", "slow"):
        slow = f"it was still running after {PATIENCE * seconds:g} s (`run-timeout`)"
        return replace(report, status="blocked", message=slow if outcome.timed_out else outcome.message)
    if not outcome.failing:
        return replace(report, status="skipped", message=outcome.message)

    def hide(text: str) -> str:
        return context.masker((report.suite,)).hide(text).replace(f"{context.sources.folder}/", "")

    is_in_product = bool(frames) and not context.tests.is_test_code(frames[0][0])
    is_assertion = outcome.error == "Failed" or (outcome.error == "AssertionError" and not is_in_product)
    values = (outcome.case if "[" in outcome.case else "", outcome.message, outcome.actual, outcome.expected)
    is_hung = outcome.status == "hung"
    return replace(
        report,
        status="hung" if is_hung else "failed",
        message=f"did not finish in {seconds:g} s" if is_hung else hide(" ".join(filter(None, values))),
        error="" if is_assertion else outcome.error,
        frames=frames,
        doubt=outcome.caveat,
        cases=max(outcome.failures, 1),
        is_deliberate=outcome.deliberate and is_in_product,
        account=hide(_sentence(shown, seconds)),
    )


def _with_fault_for_a_lack(context: RunContext, file: str, outcome: Outcome) -> Outcome:
    """The worker takes any missing name for something that nobody installed. A change or a model may be at fault."""
    is_models = context.launch.author != "project" and all(path == file for path, _ in outcome.frames)
    if outcome.lacks and (is_models or outcome.lacks in context.deleted):
        message = outcome.message if is_models else f"No module named {outcome.lacks!r}"
        return replace(outcome, status="failed", message=message)
    earlier = filter(None, (context.change.before(context.root / name) for name in context.changed))
    definition = rf"""(?:def |name=["']){re.escape(outcome.lacks)}\b"""
    if outcome.error == "FixtureLookupError" and any(re.search(definition, old.text) for old in earlier):
        message = f"the fixture `{outcome.lacks}` is not defined"
        return replace(outcome, status="failed", message=message, caveat="a plugin may be missing")
    root, top = context.sources.root, context.sources.revision.top
    if outcome.lacks and outcome.error == "ModuleNotFoundError":
        near = [*(f for f in root.parents if f.is_relative_to(top)), *filter(Path.is_dir, root.iterdir())]
        for folder in (folder for folder in near if any((folder / outcome.lacks).glob("*.py"))):
            cure = "set `test-command` to put it there" if root in folder.parents else "`pip install -e` it"
            place = os.path.relpath(folder / outcome.lacks, root)
            return replace(outcome, message=f"{place} is not on the import path; {cure}")
    return outcome


def _is_a_crash(context: RunContext, outcome: Outcome) -> bool:
    """A script that wants arguments or a file has no fault."""
    is_own = outcome.error.endswith("Error") and outcome.error != "SyntaxError" and not outcome.in_library
    if not is_own or outcome.deliberate or outcome.caveat or not outcome.frames:
        return False
    path, line = outcome.frames[-1]
    snapshot = context.sources.snapshot(path)
    statement = _statement_on(snapshot, line) if snapshot else None
    if snapshot is None or statement is None or statement.type.startswith("import"):
        return False
    texts, ran = [snapshot.slice(header(statement))], context.sources.places_of(outcome.frames)
    # What was read earlier may be what fails here. No input makes up for a missing name.
    if outcome.error != "NameError":
        texts += (text_of(s) for s in module_statements(snapshot) if s.start_byte <= statement.start_byte)
        texts += (u.text for u in snapshot.units if (path, u.symbol) in ran and u.kind == "function")
    return not any(word in text for word in _OUTSIDE_STATE for text in texts)


def _statement_on(snapshot: Snapshot, line: int) -> Node | None:
    """Of a line such as `def test_it(): assert f()`, it returns the last statement."""
    if line > len(snapshot.lines):
        return None
    span = snapshot.stripped(snapshot.lines.span(line - 1))
    statement = statement_at(root_of(snapshot), span.start)
    if statement and header(statement).end < min(span.end, statement.end_byte):
        return statement_at(root_of(snapshot), min(span.end, statement.end_byte) - 1)
    return statement


def _sentence(outcome: Outcome, seconds: float) -> str:
    call = clipped(outcome.call or outcome.case, _WIDTH)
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


def _as_written(context: RunContext, example: Example, outcome: Outcome) -> Outcome:
    """Names the call as the example's assertion writes it."""
    named = replace(outcome, case=outcome.case or example.name.rpartition("::")[2] or f"the {example.kind}")
    if example.kind == "script":
        return replace(named, actual=None)
    if outcome.assertion:
        return _with_subject(replace(named, call=""), _operands(outcome.assertion))
    snapshot = context.sources.snapshot(example.source)
    lines = [line for path, line in outcome.frames if path == example.source]
    if example.kind != "test" or not lines or snapshot is None:
        return named
    statement = text_of(_statement_on(snapshot, lines[-1]))
    operands = _operands(statement)
    is_assertion = outcome.error == "AssertionError" and outcome.frames[-1][0] == example.source
    if outcome.actual is not None:
        return _with_subject(named, operands)
    if is_assertion and len(operands) == 1:
        return replace(named, call=ast.unparse(operands[0]), actual="a false value")
    # The last call into the product may be an earlier statement's.
    own = outcome.call if outcome.call.partition("(")[0] in statement else ""
    call = own or next((ast.unparse(node) for node in operands if isinstance(node, ast.Call)), "")
    return replace(named, deliberate=outcome.deliberate and not is_assertion, call=call)


def _with_subject(outcome: Outcome, operands: list[ast.expr]) -> Outcome:
    """Tells the value that an assertion judges from the one that it expects."""
    if len(operands) == 1 and not outcome.operator:
        return replace(outcome, call=ast.unparse(operands[0]))
    if len(operands) != 2:
        return outcome
    subject, other = operands
    is_membership = outcome.operator in ("in", "not in")
    if is_literal(subject) if is_membership else _looks_expected(subject) and not _looks_expected(other):
        subject, operator = other, _MIRRORED.get(outcome.operator, outcome.operator)
        outcome = replace(outcome, actual=outcome.expected, expected=outcome.actual, operator=operator)
    call, name = ast.unparse(subject), outcome.call.partition("(")[0]
    calls = [node for node in ast.walk(subject) if isinstance(node, ast.Call)]
    calls = [node for node in calls if ast.unparse(node.func).rpartition(".")[2] == name]
    if len(calls) == 1 and not calls[0].keywords and not all(map(is_literal, calls[0].args)):
        # The values that it was called with say more than the names of the test's variables.
        call = call.replace(ast.unparse(calls[0]), outcome.call)
    elif isinstance(subject, ast.Name | ast.Attribute) and outcome.call:
        call = f"after {outcome.call}, {call}"
    return replace(outcome, call=call)


def _operands(statement: str) -> list[ast.expr]:
    """Returns the two sides of an `assert` or an `assertEqual`, or else all that is asserted."""
    match parsed(statement):
        case [ast.Assert(ast.Compare(left, _, [right]))]:
            return [left, right]
        case [ast.Assert(test)]:
            return [test]
        case [ast.Expr(ast.Call(function, arguments))] if ast.unparse(function).endswith("Equal"):
            return arguments[:2]
        case [ast.Expr(ast.Call(ast.Attribute(attr="assertTrue"), arguments))]:
            return arguments[:1]
    return []


def is_literal(node: ast.AST) -> bool:
    return not any(isinstance(inner, ast.Name | ast.Call) for inner in ast.walk(node))


def _looks_expected(node: ast.expr) -> bool:
    return node.id.lower().startswith(("exp", "want")) if isinstance(node, ast.Name) else is_literal(node)
