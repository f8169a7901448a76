"""Loads the cases from a HumanEvalFix file, a folder of buggy and fixed pairs, or a manifest of commits."""

import ast
import json
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Self, TypeVar

from pydantic import AfterValidator, BaseModel, Field, PositiveInt, ValidationError, model_validator

from reflect_lsp.findings import UsageError
from reflect_lsp.settings.files import TableError, decode_text

M = TypeVar("M", bound=BaseModel)

MODULE = "program"
"""A case's tests import its program under this name."""


class BuggyProgram(BaseModel):
    id: str
    buggy: str
    fixed: str
    examples: str = ""
    """It is a pytest file that the reviewer may see."""
    hidden: str = ""
    """It is a pytest file that only judges fixes."""


class _Task(BaseModel):
    task_id: str
    prompt: str
    buggy_solution: str
    canonical_solution: str
    entry_point: str
    test: str
    example_test: str = ""


def _inside(name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise ValueError("it must count from the top of the repository, and stay inside it")
    return path.as_posix()


_Inside = Annotated[str, AfterValidator(_inside)]
_CommitId = Annotated[str, Field(pattern="^[0-9a-fA-F]{7,64}$")]


class Commit(BaseModel, frozen=True, str_strip_whitespace=True):
    """A control has no `path`. Other keys, such as the bug's description, are for people."""

    id: str = Field(min_length=1)
    repo: str = Field(min_length=1)
    base: _CommitId
    head: _CommitId
    kind: str | None = None
    source_root: _Inside = "."
    requires: tuple[str, ...] = ()
    path: _Inside | None = None
    symbol: str | None = None
    lines: tuple[PositiveInt, PositiveInt] | None = None

    @model_validator(mode="after")
    def _places_its_bug(self) -> Self:
        if bool(self.path) != bool(self.symbol or self.lines):
            raise ValueError("a bug needs `path`, and `symbol` or `lines`; a control has none of them")
        if self.kind and (self.kind == "control") == bool(self.path):
            raise ValueError("a case has a `path` unless its `kind` is control")
        if self.lines and self.lines[0] > self.lines[1]:
            raise ValueError("`lines` are the first and the last, in that order")
        return self

    @property
    def clone_name(self) -> str:
        return self.repo.rstrip("/").rpartition("/")[2].removesuffix(".git")


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None
    except TableError as error:
        raise UsageError(f"{path} {error}") from None


def _records(path: Path, model: type[M], noun: str) -> Iterator[tuple[str, M]]:
    """Yields the place and the record of each line of a JSON Lines file."""
    text = read_text(path)
    if not text.strip():
        raise UsageError(f"{path} holds no {noun}")
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield f"{path}:{number}", model.model_validate(json.loads(line))
        except ValidationError as error:
            problem = error.errors()[0]
            key, message = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
            advice = "; a manifest of commits needs --clones" if model is _Task and '"head"' in line else ""
            raise UsageError(f"{path}:{number}: {key or 'the line'}: {message}{advice}") from None
        except (ValueError, RecursionError):
            raise UsageError(f"{path}:{number} is not JSON; each line must be one {noun}") from None


def load_commits(path: Path) -> list[Commit]:
    commits: dict[str, Commit] = {}
    for place, commit in _records(path, Commit, "commit"):
        if commits.setdefault(commit.id, commit) is not commit:
            raise UsageError(f"{place}: the id {commit.id} is used twice")
    return list(commits.values())


def load_programs(path: Path) -> list[BuggyProgram]:
    cases = list(_pairs(path) if path.is_dir() else _tasks(path))
    if not cases:
        raise UsageError(f"{path} holds no subfolder with a buggy.py and a fixed.py")
    for case in cases:
        if case.buggy == case.fixed:
            raise UsageError(f"{path}: the buggy and the fixed program of {case.id} are the same")
    return cases


def _pairs(top: Path) -> Iterator[BuggyProgram]:
    for folder in sorted({file.parent for name in ("buggy", "fixed") for file in top.glob(f"*/{name}.py")}):
        buggy, fixed = read_text(folder / "buggy.py"), read_text(folder / "fixed.py")
        tests = [folder / "test_examples.py", folder / "test_hidden.py"]
        examples, hidden = (read_text(file) if file.exists() else "" for file in tests)
        yield BuggyProgram(id=folder.name, buggy=buggy, fixed=fixed, examples=examples, hidden=hidden)


def _tasks(path: Path) -> Iterator[BuggyProgram]:
    for place, task in _records(path, _Task, "task"):
        try:
            examples = _one_test_per_assert(task)
        except (SyntaxError, ValueError, RecursionError) as error:
            raise UsageError(f"{place}: `example_test` is not Python: {error}") from None
        # The hidden test is a script that runs after the program, among its names.
        hidden = f"import {MODULE}\n\n\ndef test_hidden():\n    exec({task.test!r}, dict(vars({MODULE})))\n"
        buggy, fixed = task.prompt + task.buggy_solution, task.prompt + task.canonical_solution
        yield BuggyProgram(id=task.task_id, buggy=buggy, fixed=fixed, examples=examples, hidden=hidden)


def _one_test_per_assert(task: _Task) -> str:
    """Turns `example_test` into a pytest file. Each statement that asserts gets the set-up that comes before it."""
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
