"""Which files a folder holds and which are ignored, as git would say, with or without a repository."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from reflect_lsp.processes import ToolError
from reflect_lsp.repo.git import Repository
from reflect_lsp.settings.places import find_repository

FOREIGN_NAMES = frozenset({".git", ".hg", ".tox", ".nox", "__pycache__", "node_modules", "site-packages"})
FOREIGN_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})
"""A folder that holds one of these is an environment."""

OnError = Callable[[OSError], None]


def matcher(patterns: Iterable[str]) -> Callable[[str], bool | None]:
    """For gitignore patterns: True for a relative path they match, False where `!` wins, else None."""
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
    """For patterns in settings, where stray spaces, `./` and Windows's slashes are meant as they look."""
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


def is_foreign(folder: Path) -> bool:
    """Other people's code, even where nobody told git so."""
    return folder.name in FOREIGN_NAMES or any(os.path.exists(f"{folder}/{mark}") for mark in FOREIGN_MARKS)


async def files_under(folder: Path, root: Path, on_error: OnError | None = None) -> list[Path]:
    """A folder that is itself ignored was asked for by name, so it is walked all the same."""
    repository, paths = Repository.around(folder), None
    if repository:
        with contextlib.suppress(ToolError):
            if folder == repository.top or not await repository.ignored([folder]):
                paths = await repository.files(folder)
    if paths is None:
        top = find_repository(folder) or root
        paths = _walk(folder, _ignore_files(folder if _ignore_files(top)(folder, True) else top), on_error)
    return paths


def without_foreign(paths: Iterable[Path], folder: Path) -> list[Path]:
    """Sorted."""

    @cache
    def foreign(parent: Path) -> bool:
        return parent != folder and (is_foreign(parent) or foreign(parent.parent))

    return sorted({path for path in paths if not foreign(path.parent)}, key=lambda path: path.parts)


def _walk(folder: Path, ignored: Callable[[Path, bool], bool], on_error: OnError | None) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = [
            f for f in folders if not is_foreign(Path(parent, f)) and not ignored(Path(parent, f), True)
        ]
        found += (path for name in names if not ignored(path := Path(parent, name), False))
    return found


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
