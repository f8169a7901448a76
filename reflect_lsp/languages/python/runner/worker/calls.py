"""A model's witness, and a call with generated arguments."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import traceback
import unittest
from typing import Any

from .suite import unittest_values
from .trial import Trial, summary
from .values import clipped, settled, shown

_WITNESS = "<witness>"
_OPERATORS = {"Eq": "==", "NotEq": "!=", "Lt": "<", "LtE": "<=", "Gt": ">", "GtE": ">=", "Is": "is"}
_OPERATORS.update({"IsNot": "is not", "In": "in", "NotIn": "not in"})
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "in": "to hold", "not in": "not to hold"}
_AWAIT = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


def run_call(trial: Trial, symbol: str, arguments: str) -> None:
    try:
        function: Any = functools.reduce(getattr, symbol.split("."), trial.project.module)
        gather = {"gather": lambda *positional, **named: (positional, named)}
        positional, named = eval(f"gather({arguments})", gather)  # reflect: ignore[code-injection]
    except (AttributeError, SyntaxError) as error:
        trial.broken(summary(error))
        return
    if inspect.iscoroutinefunction(function):
        # Loading the event loop must not count against the call's time.
        importlib.import_module("asyncio")
    details: dict[str, Any] = {"call": f"{symbol}({arguments})"}

    def call() -> None:
        trial.auditor.forbid_effects = True
        value = awaited(function(*positional, **named))
        details["actual"] = shown(settled(value), 2000)
        details["arguments_after"] = shown((positional, named), 2000)

    raised = trial.attempt(call)
    if raised is None and not trial.auditor.obstacle:
        trial.passed(**details)
    else:
        trial.failed(raised, **details)


def run_witness(trial: Trial, _name: str, source: str) -> None:
    seen: dict[str, Any] = {}
    try:
        tree = ast.parse(source)
        _record_asserts(tree, source)
        code = compile(ast.fix_missing_locations(tree), _WITNESS, "exec", _AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError) as error:
        trial.broken(f"it is not Python ({summary(error)})")
        return

    def record(value: object, side: str, call: str, operator: str) -> object:
        if side in seen or seen.get("call") != call:
            seen.clear()
        seen.update({side: shown(value), "call": call, "operator": operator})
        return value

    names: dict[str, Any] = {**vars(trial.project.module), "__record__": record}
    functions = (node for node in tree.body if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)))
    tests = [node.name for node in functions if node.name.startswith("test")]

    def execute() -> None:
        awaited(eval(code, names))  # reflect: ignore[code-injection]
        for name in tests:
            awaited(names[name]())
        for name in (node.name for node in tree.body if isinstance(node, ast.ClassDef)):
            _run_class(names[name])

    raised = trial.attempt(execute)
    if raised is None and not seen and _has_unrun_asserts(tree):
        trial.broken("none of its assertions ran")
        return
    if raised is None:
        trial.passed(**seen)
        return
    frames = list(traceback.walk_tb(raised.__traceback__))
    files = [frame.f_code.co_filename for frame, _ in frames]
    own_raises = {node.lineno for node in ast.walk(tree) if isinstance(node, ast.Raise) and node.exc}
    if files[-1] == _WITNESS and frames[-1][1] in own_raises and not any(map(trial.project.relative, files)):
        # A script's other way to say that a result is wrong.
        raised = AssertionError(str(raised)).with_traceback(raised.__traceback__)
        seen.clear()
    is_own_assertion = isinstance(raised, AssertionError) and files[-1] == _WITNESS
    trial.failed(raised, **(seen if is_own_assertion else unittest_values(raised)))


def _has_unrun_asserts(tree: ast.Module) -> bool:
    """For a run that recorded none. One outside any definition may be passed over on purpose, as under `except`."""
    holding = [node for node in tree.body if any(isinstance(inner, ast.Assert) for inner in ast.walk(node))]
    names = [getattr(node, "name", "test") for node in holding]
    return bool(names) and not any(name.lower().startswith("test") for name in names)


def _run_class(kind: Any) -> None:
    """The tests of a TestCase or of a `Test...` class, until one raises."""
    if issubclass(kind, unittest.TestCase):
        unittest.defaultTestLoader.loadTestsFromTestCase(kind).debug()
    elif kind.__name__.startswith("Test"):
        for name in [name for name in vars(kind) if name.startswith("test")]:
            awaited(getattr(kind(), name)())


def awaited(value: Any) -> Any:
    if not inspect.iscoroutine(value):
        return value
    import asyncio

    return asyncio.run(value)


def _record_asserts(tree: ast.Module, source: str) -> None:
    """Makes each `assert` hand what it compares to `__record__`."""

    def recorded(node: ast.expr, side: str, subject: ast.expr, operator: str) -> ast.expr:
        call = clipped(" ".join((ast.get_source_segment(source, subject) or "").split()), 200)
        words = [ast.Constant(word) for word in (side, call, operator)]
        return ast.Call(ast.Name("__record__", ast.Load()), [node, *words], [])

    for node in [node for node in ast.walk(tree) if isinstance(node, ast.Assert)]:
        test = node.test
        if isinstance(test, ast.Compare) and len(test.ops) == 1:
            left, right, operator = test.left, test.comparators[0], _OPERATORS[type(test.ops[0]).__name__]
            subject, sides = left, ("actual", "expected")
            if isinstance(left, ast.Constant):
                subject, sides, operator = right, ("expected", "actual"), _MIRRORED.get(operator, operator)
            test.left = recorded(left, sides[0], subject, operator)
            test.comparators = [recorded(right, sides[1], subject, operator)]
        else:
            node.test = recorded(test, "actual", test, "")
