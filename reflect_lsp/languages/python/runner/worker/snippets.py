"""Code that runs among a module's names: doctests, a model's witness or script, and a call with generated arguments."""

from __future__ import annotations

import ast
import contextlib
import doctest
import functools
import importlib
import inspect
import io
import itertools
import math
import sys
import traceback
import unittest
from collections.abc import Callable, Iterator
from typing import Any

from .cases import ADDRESS, ExampleRun, clipped, compared_by_unittest, shown, summary
from .tracing import SNIPPET

_OPERATORS = {"Eq": "==", "NotEq": "!=", "Lt": "<", "LtE": "<=", "Gt": ">", "GtE": ">=", "Is": "is"}
_OPERATORS.update({"IsNot": "is not", "In": "in", "NotIn": "not in"})
_LENIENT = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
_MOST_ITEMS = 200
_MOST_OUTPUT = 1_000_000


class _Output(io.StringIO):
    def write(self, text: str) -> int:
        return super().write(text) if self.tell() < _MOST_OUTPUT else len(text)


def run_call(run: ExampleRun, symbol: str, arguments: str) -> None:
    try:
        function: Any = functools.reduce(getattr, symbol.split("."), run.project.module)
        gather = {"gather": lambda *positional, **named: (positional, named)}
        positional, named = eval(f"gather({arguments})", gather)  # reflect: ignore[code-injection]
    except (AttributeError, SyntaxError) as error:
        run.broken(summary(error))
        return
    if inspect.iscoroutinefunction(function):
        # Loading the event loop must not count against the call's time.
        importlib.import_module("asyncio")
    details = {"call": f"{symbol}({arguments})"}

    def call() -> None:
        run.auditor.forbids_effects = True
        details["actual"] = shown(_settled(_awaited(function(*positional, **named))), 2000)
        details["arguments_after"] = shown((positional, named), 2000)

    raised = run.attempt(call)
    conclude = run.failed if run.auditor.obstacle else run.ended
    conclude(raised, **details)


def run_script(run: ExampleRun, _name: str, source: str) -> None:
    """What it prints is the outcome's actual value."""
    output, names = _Output(), {**vars(run.project.module), "__name__": "__main__"}

    def execute() -> None:
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            _awaited(eval(code, names))  # reflect: ignore[code-injection]

    if code := _compiled(run, source):
        raised = run.attempt(execute)
        run.ended(raised, actual=clipped(output.getvalue(), 6000))


def run_witness(run: ExampleRun, _name: str, source: str) -> None:
    """It also runs the tests that the witness defines."""
    if not _compiled(run, source):
        return
    tree = ast.parse(source)
    seen: dict[str, str] = {}
    _record_asserts(tree, source)

    def record(value: object, side: str, statement: str, operator: str) -> object:
        if side == "actual":
            seen.clear()
        seen.update({side: shown(value), "assertion": statement, "operator": operator})
        return value

    def execute() -> None:
        names = {**vars(run.project.module), "__record__": record}
        _awaited(eval(_compile(tree), names))  # reflect: ignore[code-injection]
        for node in tree.body:
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                _run_if_a_test(node.name, names.get(node.name))

    raised = run.attempt(execute)
    if raised is None and not seen and _has_unrun_asserts(tree):
        run.broken("none of its assertions ran")
        return
    entry = raised.__traceback__ if raised else None
    frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(entry)]
    own_raises = {(SNIPPET, n.lineno) for n in ast.walk(tree) if isinstance(n, ast.Raise) and n.exc}
    if raised and frames[-1] in own_raises and not any(run.project.relative(name) for name, _ in frames):
        # A `raise` is a script's other way to say that a result is wrong.
        run.failed(AssertionError(str(raised)).with_traceback(raised.__traceback__))
    elif raised is None or (isinstance(raised, AssertionError) and frames[-1][0] == SNIPPET):
        run.ended(raised, **seen)
    else:
        run.failed(raised, **compared_by_unittest(raised))


def _compile(source: str | ast.Module) -> Any:
    return compile(source, SNIPPET, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def _compiled(run: ExampleRun, source: str) -> Any:
    """Returns None for source that is not Python, and marks the example as broken."""
    try:
        return _compile(source)
    except (SyntaxError, ValueError, RecursionError) as error:
        run.broken(f"it is not Python ({summary(error)})")
        return None


def _awaited(value: Any) -> Any:
    return importlib.import_module("asyncio").run(value) if inspect.iscoroutine(value) else value


def _run_if_a_test(name: str, defined: Any) -> None:
    """Runs a test function, or the tests of a TestCase or of a `Test...` class, until one raises."""
    if not isinstance(defined, type):
        if name.startswith("test"):
            _awaited(defined())
    elif issubclass(defined, unittest.TestCase):
        unittest.defaultTestLoader.loadTestsFromTestCase(defined).debug()
    elif name.startswith("Test"):
        for method in [each for each in vars(defined) if each.startswith("test")]:
            _awaited(getattr(defined(), method)())


def _has_unrun_asserts(tree: ast.Module) -> bool:
    """An `assert` outside any definition does not count: it may be passed over on purpose, as under `except`."""
    holding = [node for node in tree.body if any(isinstance(inner, ast.Assert) for inner in ast.walk(node))]
    names = [getattr(node, "name", "test") for node in holding]
    return bool(names) and not any(name.lower().startswith("test") for name in names)


def _record_asserts(tree: ast.Module, source: str) -> None:
    """Makes each `assert` hand what it compares to `__record__`."""

    def recorded(value: ast.expr, *words: str) -> ast.expr:
        return ast.Call(ast.Name("__record__", ast.Load()), [value, *map(ast.Constant, words)], [])

    for node in [node for node in ast.walk(tree) if isinstance(node, ast.Assert)]:
        test, statement = node.test, ast.get_source_segment(source, node) or ""
        if isinstance(test, ast.Compare) and len(test.ops) == 1:
            operator = _OPERATORS[type(test.ops[0]).__name__]
            test.left = recorded(test.left, "actual", statement, operator)
            test.comparators = [recorded(test.comparators[0], "expected", statement, operator)]
        else:
            node.test = recorded(test, "actual", statement, "")
    ast.fix_missing_locations(tree)


def run_doctest(run: ExampleRun, _name: str, docstring: str) -> None:
    """Results are compared by value, so `"a"` for `'a'` is no bug."""
    checker, configured = doctest.OutputChecker(), set(run.project.suite["doctest_flags"])
    # pytest's checker knows more flags, such as NUMBER, but importing it takes longer than most docstrings do.
    if configured or "doctest:" in docstring:
        with contextlib.suppress(ImportError):
            from _pytest.doctest import _get_checker, _get_flag_lookup

            _get_flag_lookup()
            checker = _get_checker()
    try:
        examples = doctest.DocTestParser().get_examples(docstring)
    except ValueError:
        run.broken("its examples are not laid out as doctests")
        return
    names = dict(vars(run.project.module))
    flags = _LENIENT | sum(doctest.OPTIONFLAGS_BY_NAME.get(name, 0) for name in configured)
    for example in examples:
        own = sum(flag for flag, is_on in example.options.items() if is_on)
        agree = functools.partial(checker.check_output, optionflags=flags | own)
        if not own & doctest.SKIP and (not _run_example(run, example, names, agree) or run.is_over):
            return


def _run_example(
    run: ExampleRun, example: doctest.Example, names: dict[str, Any], agree: Callable[[str, str], bool]
) -> bool:
    """Returns False when the examples that follow cannot be trusted."""
    try:
        if not (statements := ast.parse(example.source).body):
            return True
        code = compile(example.source, SNIPPET, "single", dont_inherit=True)
    except (SyntaxError, ValueError):
        run.broken(f"`{example.source.strip()}` is not Python")
        return False
    output, values, first = _Output(), [], statements[0]

    def display(value: object) -> None:
        values.append(value)
        if value is not None:
            names["_"] = value
            output.write(repr(value) + "\n")

    def execute() -> None:
        sys.displayhook = display
        with contextlib.redirect_stdout(output):
            exec(code, names)  # reflect: ignore[code-injection]

    error = run.attempt(execute)
    got, want = output.getvalue(), example.want
    call = clipped(" ".join((ast.get_source_segment(example.source, first) or example.source).split()), 200)
    expected = clipped((example.exc_msg or want).strip(), 200) or None
    if error is not None:
        if (example.exc_msg or "").partition(":")[0].strip().rpartition(".")[2] == type(error).__name__:
            run.ended()
            return True
        files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        in_project = any(map(run.project.relative, files)) or run.tracer.lines
        if not in_project and isinstance(error, (NameError, ImportError, OSError)):
            run.broken(f"`{call}` raises {summary(error)}")
        else:
            run.failed(error, call=call, expected=expected)
        return isinstance(first, ast.Expr)
    if want:
        holds = not example.exc_msg and _matches(want, got, values, agree)
    else:
        # Without an output, a comparison is a claim and anything else only shows how to call.
        is_claim = isinstance(first, ast.Expr) and isinstance(first.value, ast.Compare)
        holds, expected = not (is_claim and values and values[-1] is False), "True"
    if holds:
        run.ended()
    else:
        run.failed(None, call=call, actual=clipped(got.strip() or "None", 200), expected=expected)
    return True


def _matches(want: str, got: str, values: list[object], agree: Callable[[str, str], bool]) -> bool:
    if agree(ADDRESS.sub("", want), ADDRESS.sub("", got)):
        return True
    if not any(value is not None for value in values) and got.startswith("{"):
        # The order in which a set prints changes from one process to the next.
        with contextlib.suppress(Exception):
            return _equal(ast.literal_eval(want.strip()), ast.literal_eval(got.strip()))
    # Prose often follows the value with no blank line between.
    first, _, rest = want.partition("\n")
    for text in [want, first] if got.count("\n") <= 1 else [want]:
        with contextlib.suppress(Exception):
            return _equal(ast.literal_eval(text.strip()), values[-1])
    return bool(rest and values) and first.strip() == got.strip()


def _equal(wanted: Any, value: Any) -> bool:
    if isinstance(wanted, float) and isinstance(value, float):
        return math.isclose(wanted, value, rel_tol=1e-9, abs_tol=1e-12)
    if isinstance(wanted, (list, tuple)) and isinstance(value, type(wanted)):
        return len(wanted) == len(value) and all(map(_equal, wanted, value))
    return bool(wanted == value)


def _settled(value: Any, depth: int = 0) -> Any:
    """Draws a value's iterators out and rounds its floats, so that equal results print alike."""
    kind = type(value)
    if depth > 6:
        return value
    if kind is float:
        return float(f"{value:.10g}") + 0.0
    if kind in (list, tuple) and len(value) <= _MOST_ITEMS:
        return kind(_settled(item, depth + 1) for item in value)
    if kind is dict and len(value) <= _MOST_ITEMS:
        return {key: _settled(value[key], depth + 1) for key in sorted(value, key=shown)}
    if isinstance(value, Iterator):
        return [_settled(item, depth + 1) for item in itertools.islice(value, _MOST_ITEMS >> 2 * depth or 1)]
    return value
