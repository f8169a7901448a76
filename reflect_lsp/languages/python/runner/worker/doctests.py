"""The examples of a docstring, compared by value: `"a"` for `'a'` is no bug."""

from __future__ import annotations

import ast
import contextlib
import doctest
import functools
import io
import math
import sys
import traceback
from typing import Any, Callable  # noqa: UP035

from .trial import Trial, summary
from .values import ADDRESS, clipped

Agree = Callable[[str, str], bool]

_LENIENT = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
_MOST_OUTPUT = 1_000_000
_FILENAME = "<doctest>"


class _Output(io.StringIO):
    def write(self, text: str) -> int:
        return super().write(text) if self.tell() < _MOST_OUTPUT else len(text)


def run_doctest(trial: Trial, _name: str, docstring: str) -> None:
    # Importing pytest takes longer than most docstrings do.
    has_flags = trial.project.suite["doctest_flags"] or "doctest:" in docstring
    checker = _checker() if has_flags else doctest.OutputChecker()
    flags = sum(doctest.OPTIONFLAGS_BY_NAME.get(name, 0) for name in {*trial.project.suite["doctest_flags"]})
    try:
        examples = doctest.DocTestParser().get_examples(docstring)
    except ValueError:
        trial.broken("its examples are not laid out as doctests")
        return
    names = dict(vars(trial.project.module))
    for example in examples:
        own = sum(flag for flag, is_on in example.options.items() if is_on)
        agree = functools.partial(checker.check_output, optionflags=_LENIENT | flags | own)
        if not example.options.get(doctest.SKIP) and (not _run(trial, example, names, agree) or trial.over):
            return


def _checker() -> doctest.OutputChecker:
    """pytest's knows more flags, such as NUMBER."""
    try:
        from _pytest.doctest import _get_checker, _get_flag_lookup
    except ImportError:
        return doctest.OutputChecker()
    _get_flag_lookup()
    return _get_checker()


def _run(trial: Trial, example: doctest.Example, names: dict[str, Any], agree: Agree) -> bool:
    """False when the examples that follow cannot be trusted."""
    source = example.source.strip()
    try:
        statements = ast.parse(example.source).body
        code = compile(example.source, _FILENAME, "single", dont_inherit=True) if statements else None
    except (SyntaxError, ValueError):
        trial.broken(f"`{source}` is not Python")
        return False
    if code is None:
        return True
    output, values = _Output(), []

    def display(value: object) -> None:
        values.append(value)
        if value is not None:
            names["_"] = value
            output.write(repr(value) + "\n")

    def execute() -> None:
        sys.displayhook = display
        with contextlib.redirect_stdout(output):
            exec(code, names)  # reflect: ignore[code-injection]

    error = trial.attempt(execute)
    got, want = output.getvalue(), example.want
    call = clipped(" ".join((ast.get_source_segment(example.source, statements[0]) or source).split()), 200)
    expected = clipped((example.exc_msg or want).strip(), 200) or None
    if error is not None:
        if example.exc_msg and _class_name(example.exc_msg) == type(error).__name__:
            trial.passed()
            return True
        files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        in_project = any(map(trial.project.relative, files)) or trial.tracer.lines
        if not in_project and isinstance(error, (NameError, ImportError, OSError)):
            trial.broken(f"`{call}` raises {summary(error)}")
        else:
            trial.failed(error, call=call, expected=expected)
        return isinstance(statements[0], ast.Expr)
    if not want:
        # Without an output, a comparison is a claim and anything else only shows how to call.
        is_claim = isinstance(statements[0], ast.Expr) and isinstance(statements[0].value, ast.Compare)
        holds, expected = not (is_claim and values and values[-1] is False), "True"
    else:
        holds = not example.exc_msg and _matches(want, got, values, agree)
    if holds:
        trial.passed()
    else:
        trial.failed(None, call=call, actual=clipped(got.strip() or "None", 200), expected=expected)
    return True


def _class_name(message: str) -> str:
    return message.partition(":")[0].strip().rpartition(".")[2]


def _matches(want: str, got: str, values: list[object], agree: Agree) -> bool:
    if agree(ADDRESS.sub("", want), ADDRESS.sub("", got)):
        return True
    if not any(value is not None for value in values) and got.startswith("{"):
        # The order in which a set prints changes from one process to the next.
        with contextlib.suppress(Exception):
            return _equal(ast.literal_eval(want.strip()), ast.literal_eval(got.strip()))
    # Prose often follows the value with no blank line between.
    first, _, rest = want.partition("\n")
    for text in [want, first] if values and got.count("\n") <= 1 else [want] if values else []:
        with contextlib.suppress(Exception):
            return _equal(ast.literal_eval(text.strip()), values[-1])
    return bool(rest and values) and first.strip() == got.strip()


def _equal(wanted: Any, value: Any) -> bool:
    if isinstance(wanted, float) and isinstance(value, float):
        return math.isclose(wanted, value, rel_tol=1e-9, abs_tol=1e-12)
    if isinstance(wanted, (list, tuple)) and isinstance(value, type(wanted)):
        return len(wanted) == len(value) and all(map(_equal, wanted, value))
    return bool(wanted == value)
