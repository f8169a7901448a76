"""Loads cases, and scores them in turn. Each finished score is cached, so a run that was stopped resumes."""

import ast
import contextlib
import itertools
import json
import textwrap
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import AfterValidator, BaseModel, Field, PositiveInt, ValidationError, model_validator

from reflect_lsp.findings import UsageError
from reflect_lsp.settings.files import TableError, decode_text
from reflect_lsp.settings.loading import load_settings
from reflect_lsp.settings.places import cache_folder
from reflect_lsp.store.database import Cache, cache_key, digest
from reflect_lsp.text import listed

M = TypeVar("M", bound=BaseModel)

MODULE = "program"
"""A case's tests import its program under this name."""
Score = dict[str, Any]
"""It is one arm's result on one case, as the JSON gives it. Each has `case`, `tokens` and `failures`."""

_GIVE_UP_AFTER = 3
"""The run ends when so many cases in a row fail alike with nothing spent, as with a dead endpoint."""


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


C = TypeVar("C", BuggyProgram, Commit)


class Campaign(ABC, Generic[C]):
    """Its results can be read at any time."""

    def __init__(self, cases: Sequence[C], flags: Mapping[str, Any]) -> None:
        """`flags` are the user's. Raises UsageError."""
        self._cases: Sequence[C] = cases
        self._scores: dict[str, list[Score]] = {}
        """Each arm that is measured has an entry."""
        self._inputs: dict[str, object] = {}
        """It holds what decides each arm's scores, apart from the case and our own code."""
        self._resumed = 0
        # What the user has dismissed or taught elsewhere must not tilt a measurement.
        self._flags = {**flags, "learn": False}
        # The cases are reviewed in folders of their own, from which a relative path leads nowhere.
        if flags["python"] and Path(flags["python"]).exists():
            self._flags["python"] = str(Path(flags["python"]).absolute())
        loaded = load_settings(cache_folder() / "eval", self._flags)
        if loaded.problems:
            raise UsageError("; ".join(problem.message for problem in loaded.problems))
        # The API key changes no answer, and is never stored.
        self._settings = replace(loaded.settings, api_key=None)

    @abstractmethod
    async def _score(self, case: C, arm: str) -> Score: ...

    @abstractmethod
    def lines(self) -> list[str]: ...

    def _is_final(self, score: Score) -> bool:
        """Returns False when measuring again may give another score."""
        return not score["failures"]

    async def run(self, on_progress: Callable[[int, int], None]) -> None:
        steps, build = list(itertools.product(self._cases, self._scores)), _build()
        with contextlib.closing(Cache(cache_folder())) as cache:
            for done, (case, arm) in enumerate(steps):
                on_progress(done, len(steps))
                key = cache_key("eval", build, case.model_dump(), arm, self._inputs[arm])
                if (score := cache.get(key)) and self._is_final(score):
                    self._resumed += 1
                elif self._is_final(score := await self._score(case, arm)):
                    cache.set(key, score)
                self._scores[arm].append(score)
                if _is_hopeless(self._scores[arm]):
                    return

    @property
    def is_complete(self) -> bool:
        return all(sum(map(self._is_final, scores)) == len(self._cases) for scores in self._scores.values())

    def failures(self) -> list[str]:
        """Returns one line for each cause, with the cases that it struck."""
        struck: dict[str, dict[str, None]] = defaultdict(dict)
        for score in itertools.chain(*self._scores.values()):
            for message in score["failures"]:
                struck[message][score["case"]] = None
        return [f"{listed(list(cases))}: {message}" for message, cases in struck.items()]

    def json(self) -> dict[str, Any]:
        status = "complete" if self.is_complete else "incomplete"
        return {"version": 1, "status": status, "cases": len(self._cases), "resumed": self._resumed}

    def _notes(self) -> Iterator[str]:
        yield f"Cases: {len(self._cases)}. Model: {self.json()['model'] or 'none'}."
        if self._resumed:
            yield f"Scores from the cache: {self._resumed}."
        if any(len(scores) < len(self._cases) for scores in self._scores.values()):
            yield "It stopped early; run it again to go on."
        if not self._settings.run:
            yield "No code was run; --run adds evidence from runs, and lets hidden tests judge fixes."


def _is_hopeless(scores: Sequence[Score]) -> bool:
    latest = [(score["failures"], score["tokens"]) for score in scores[-_GIVE_UP_AFTER:]]
    return bool(scores[-1]["failures"]) and latest == [(scores[-1]["failures"], 0)] * _GIVE_UP_AFTER


def _build() -> str:
    """Returns a digest of our code, prompts and critics, so that an edited checkout is measured afresh."""
    folders = [Path(str(files(package))) for package in ("reflect_lsp", "reflect_lsp.critics")]
    paths = [path for folder in folders for path in sorted(folder.rglob("*"))]
    return digest(*(path.read_bytes() for path in paths if path.suffix in (".py", ".txt", ".toml")))


def chosen(cases: list[C], ids: Sequence[str], limit: int | None) -> list[C]:
    if unknown := set(ids) - {case.id for case in cases}:
        raise UsageError(f"there is no case {min(unknown)}; the first is {cases[0].id}")
    return [case for case in cases if case.id in ids or not ids][:limit]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lays out a table whose first column is set left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
