"""A model's witness, and a call with generated arguments."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import os
import sys
import traceback
import types
from importlib.machinery import SourceFileLoader
from typing import Any

from .trial import Trial, summary
from .values import clipped, literal, settled, shown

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
        details.update(is_plain=literal(value) is not None, actual=shown(settled(value), 2000))
        details["arguments_after"] = shown((positional, named), 2000)

    raised = trial.attempt(call)
    if raised is None and not trial.auditor.obstacle:
        trial.passed(**details)
    else:
        trial.failed(raised, **details)


def run_start(trial: Trial, path: str, _text: str) -> None:
    """Starts a file as `python path` would, and stops it at its first side effect."""
    filename = os.path.join(trial.project.root, *path.split("/"))
    package = trial.project.dotted_name(path).rpartition(".")[0]

    def start() -> None:
        sys.argv[:] = [filename]
        sys.path.insert(0, os.path.dirname(filename))
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main).update(__file__=filename, __package__=package or None)
        code: Any = SourceFileLoader("__main__", filename).get_code("__main__")
        trial.auditor.forbid_effects = True
        exec(code, vars(main))  # reflect: ignore[code-injection]

    raised = trial.attempt(start)
    if raised is None or isinstance(raised, SystemExit):
        trial.passed()
    else:
        trial.failed(raised)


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

    raised = trial.attempt(execute)
    if raised is None and not seen and _asserts_only_in_definitions(tree, tests):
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
    # pytest's `Failed` is how `pytest.raises` says that nothing was raised.
    asserted = type(raised).__name__ == "Failed" or (
        isinstance(raised, AssertionError) and files[-1] == _WITNESS
    )
    if asserted:
        trial.failed(raised, **seen)
    elif trial.over or any(map(trial.project.relative, files)):
        trial.failed(raised)
    else:
        trial.broken(f"it raises {summary(raised)}")


def _asserts_only_in_definitions(tree: ast.Module, called: list[str]) -> bool:
    """An assertion outside them may be passed over on purpose, as under `except` or `else`."""
    holding = [node for node in tree.body if any(isinstance(inner, ast.Assert) for inner in ast.walk(node))]
    names = [getattr(node, "name", None) for node in holding]
    return bool(names) and all(name and name not in called for name in names)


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
