"""The cases to measure on: a HumanEvalFix file, or a folder of buggy and fixed pairs."""

import ast
import json
import textwrap
import warnings
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from reflect_lsp.settings.tables import TableError, decode_text

MODULE = "program"
"""The name under which a case's tests import it."""


class CaseError(Exception):
    """The message names the file, and says what is wrong with it."""


@dataclass(frozen=True)
class Case:
    name: str
    buggy: str
    fixed: str
    examples: str = ""
    """A pytest file that the reviewer may see."""
    hidden: str = ""
    """A pytest file that only judges fixes."""


class _Task(BaseModel):
    task_id: str
    prompt: str
    buggy_solution: str
    canonical_solution: str
    entry_point: str
    test: str
    example_test: str = ""


def load_cases(path: Path) -> list[Case]:
    cases = _pairs(path) if path.is_dir() else _tasks(path)
    if not cases:
        expected = "no subfolder with a buggy.py and a fixed.py" if path.is_dir() else "no task"
        raise CaseError(f"{path} holds {expected}")
    for case in cases:
        if case.buggy == case.fixed:
            raise CaseError(f"{path}: the buggy and the fixed program of {case.name} are the same")
    return cases


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise CaseError(f"{path} cannot be read: {error.strerror}") from None
    except TableError as error:
        raise CaseError(f"{path} {error}") from None


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return (
        f"{'.'.join(map(str, problem['loc'])) or 'the line'}: {problem['msg'].removeprefix('Value error, ')}"
    )


def _pairs(top: Path) -> list[Case]:
    cases = []
    for folder in sorted({file.parent for name in ("buggy", "fixed") for file in top.glob(f"*/{name}.py")}):
        tests = [folder / "test_examples.py", folder / "test_hidden.py"]
        examples, hidden = (read_text(file) if file.exists() else "" for file in tests)
        cases.append(
            Case(
                folder.name, read_text(folder / "buggy.py"), read_text(folder / "fixed.py"), examples, hidden
            )
        )
    return cases


def _tasks(path: Path) -> list[Case]:
    cases = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            cases += [_case(_Task.model_validate(json.loads(line)))] if line.strip() else []
        except ValidationError as error:
            advice = "; a manifest of commits needs --clones" if '"head"' in line else ""
            raise CaseError(f"{path}:{number}: {first_problem(error)}{advice}") from None
        except SyntaxError as error:
            raise CaseError(f"{path}:{number}: `example_test` is not Python: {error.msg}") from None
        except (ValueError, RecursionError):
            raise CaseError(f"{path}:{number} is not JSON; each line must be one HumanEvalFix task") from None
    return cases


def _case(task: _Task) -> Case:
    # The hidden test is a script that runs after the program, among its names.
    hidden = f"import {MODULE}\n\n\ndef test_hidden():\n    exec({task.test!r}, dict(vars({MODULE})))\n"
    buggy, fixed = task.prompt + task.buggy_solution, task.prompt + task.canonical_solution
    return Case(task.task_id, buggy, fixed, _one_test_per_assert(task), hidden)


def _one_test_per_assert(task: _Task) -> str:
    """`example_test` as a pytest file. Each statement that asserts gets the set-up that comes before it."""
    with warnings.catch_warnings(action="ignore"):
        body = ast.parse(task.example_test).body
    check = next((node for node in body if isinstance(node, ast.FunctionDef) and node.name == "check"), None)
    if check is None:
        return ""
    aliases = [argument.arg for argument in check.args.args[:1] if argument.arg != task.entry_point]
    setup, tests = [f"{alias} = {task.entry_point}" for alias in aliases], list[str]()
    for statement in check.body:
        if any(isinstance(node, ast.Assert) for node in ast.walk(statement)):
            source = textwrap.indent("\n".join([*setup, ast.unparse(statement)]), "    ")
            tests.append(f"def test_example_{len(tests) + 1}():\n{source}\n")
        else:
            setup.append(ast.unparse(statement))
    imports = [ast.unparse(node) for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    return "\n\n".join(["\n".join([*imports, f"from {MODULE} import *\n"]), *tests])
