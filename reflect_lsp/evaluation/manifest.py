"""The commits to measure on: one on each line of a manifest."""

import json
from pathlib import Path, PurePosixPath
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, Field, PositiveInt, ValidationError, model_validator

from reflect_lsp.evaluation.cases import CaseError, first_problem, read_text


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


def load_commits(path: Path) -> list[Commit]:
    """Raises CaseError."""
    commits: dict[str, Commit] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            commit = Commit.model_validate(json.loads(line))
        except ValidationError as error:
            raise CaseError(f"{path}:{number}: {first_problem(error)}") from None
        except (ValueError, RecursionError):
            raise CaseError(f"{path}:{number} is not JSON; each line must be one commit") from None
        if commit.id in commits:
            raise CaseError(f"{path}:{number}: the id {commit.id} is used twice")
        commits[commit.id] = commit
    if not commits:
        raise CaseError(f"{path} holds no commit")
    return list(commits.values())
