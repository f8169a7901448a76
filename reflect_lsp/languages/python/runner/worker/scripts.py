"""A model's script, which is run for what it prints."""

from __future__ import annotations

import ast
import contextlib
import io
from typing import Any

from .calls import awaited
from .trial import Trial, summary

_MOST_OUTPUT = 6000


class _Output(io.StringIO):
    def write(self, text: str) -> int:
        return super().write(text[: _MOST_OUTPUT + 1]) if self.tell() <= _MOST_OUTPUT else len(text)


def run_script(trial: Trial, _name: str, source: str) -> None:
    try:
        code = compile(source, "<script>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError) as error:
        trial.broken(f"it is not Python ({summary(error)})")
        return
    output = _Output()
    names: dict[str, Any] = {**vars(trial.project.module), "__name__": "__main__"}

    def execute() -> None:
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            awaited(eval(code, names))  # reflect: ignore[code-injection]

    raised = trial.attempt(execute)
    printed = output.getvalue().encode(errors="backslashreplace").decode()
    printed = printed if len(printed) <= _MOST_OUTPUT else printed[:_MOST_OUTPUT] + "..."
    if raised is None:
        trial.passed(actual=printed)
    else:
        trial.failed(raised, actual=printed)
