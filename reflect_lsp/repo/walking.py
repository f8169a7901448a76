"""Tells which files a folder holds and which are ignored, as git would, with or without a repository."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from reflect_lsp.processes import ToolError
from reflect_lsp.repo.git import Repository
from reflect_lsp.settings.places import find_repository

FOREIGN_NAMES = frozenset({".git", ".hg", ".tox", ".nox", "__pycache__", "node_modules", "site-packages"})
FOREIGN_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})
"""A folder that holds one of these is an environment."""

OnError = Callable[[OSError], None]
_Name = TypeVar("_Name", bound=str | Path)


def matcher(patterns: Iterable[str]) -> Callable[[str], bool | None]:
    """Compiles gitignore patterns. The result is True for a path that they match, and False where `!` wins."""
    lines = [line for line in patterns if line.strip()]
    if not lines:
        return lambda _: None
    from pathspec import GitIgnoreSpec

    valid: list[Any] = []
    for line in lines:
        # git passes over a pattern that it cannot read.
        with contextlib.suppress(ValueError):
            valid += GitIgnoreSpec.from_lines([line]).patterns
    spec = GitIgnoreSpec(valid)
    return lambda name: spec.check_file(name).include


def typed_matcher(patterns: Iterable[str]) -> Callable[[str], bool | None]:
    """Compiles the patterns of settings, where stray spaces, `./` and Windows's slashes are meant as they look."""
    return matcher(re.sub(r"^(!?)\./", r"\1/", pattern.strip().replace("\\", "/")) for pattern in patterns)


def _ignore_files(top: Path) -> Callable[[Path, bool], bool]:
    """Reads the `.gitignore` files from `top` down, for where git cannot be asked."""

    @cache
    def patterns(folder: Path) -> Callable[[str], bool | None]:
        try:
            return matcher((folder / ".gitignore").read_text("utf-8-sig", "replace").splitlines())
        except OSError:
            return matcher([])

    def ignored(path: Path, is_folder: bool) -> bool:
        for folder in (parent for parent in path.parents if parent.is_relative_to(top)):
            verdict = patterns(folder)(path.relative_to(folder).as_posix() + "/" * is_folder)
            if verdict is not None:
                return verdict
        return False

    return ignored


def is_foreign(folder: Path | str) -> bool:
    """Returns True for other people's code, even where nobody told git so."""
    name = os.path.basename(folder)
    return name in FOREIGN_NAMES or any(os.path.exists(f"{folder}/{mark}") for mark in FOREIGN_MARKS)


async def names_under(folder: Path, root: Path, on_error: OnError | None = None) -> list[str]:
    """Lists the files that are not ignored, as strings: making a `Path` of each would take longer than git does.

    A folder that is itself ignored was asked for by name, so it is walked all the same.
    """
    if repository := Repository.around(folder):
        with contextlib.suppress(ToolError):
            if folder == repository.top or not await repository.ignored([folder]):
                return await repository.files(folder)
    top = repository.top if repository else root
    ignored = _ignore_files(folder if _ignore_files(top)(folder, True) else top)
    found: list[str] = []
    for parent, folders, names in os.walk(folder, onerror=on_error):
        inner = (Path(parent, name) for name in folders)
        folders[:] = [path.name for path in inner if not is_foreign(path) and not ignored(path, True)]
        found += (str(path) for name in names if not ignored(path := Path(parent, name), False))
    return found


def without_foreign(paths: Iterable[_Name], folder: Path) -> list[_Name]:
    """Sorts paths under a folder, and leaves out those of installed packages."""

    @cache
    def foreign(parent: str) -> bool:
        return len(parent) > len(str(folder)) and (is_foreign(parent) or foreign(os.path.dirname(parent)))

    own = {path for path in paths if not foreign(os.path.dirname(str(path)))}
    return sorted(own, key=lambda path: str(path).split(os.sep))


async def ignored_files(paths: Sequence[Path], root: Path) -> set[Path]:
    by_repository: dict[Path | None, list[Path]] = defaultdict(list)
    repository_of = cache(find_repository)
    for path in paths:
        by_repository[repository_of(path.parent)].append(path)
    found: set[Path] = set()
    for top, some in by_repository.items():
        if top:
            with contextlib.suppress(ToolError):
                found |= await Repository(top).ignored(some)
                continue
        ignored = _ignore_files(top or root)
        found |= {path for path in some if ignored(path, False)}
    return found
