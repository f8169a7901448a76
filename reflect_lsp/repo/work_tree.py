"""Reads the files on disk, and tells which are ignored, as git would, with or without a repository."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from glob import has_magic
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from reflect_lsp.processes import ToolError
from reflect_lsp.repo.git import Repository
from reflect_lsp.settings.files import text_of_file
from reflect_lsp.settings.places import absolute, find_repository
from reflect_lsp.store.database import digest

FOREIGN_NAMES = frozenset({".git", ".hg", ".tox", ".nox", "__pycache__", "node_modules", "site-packages"})
FOREIGN_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})
"""A folder that holds one of these is an environment."""

OnError = Callable[[OSError], None]
_Name = TypeVar("_Name", bound=str | Path)
_CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".git"})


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


def typed_matcher(patterns: Iterable[str], top: Path | None = None) -> Callable[[str], bool | None]:
    """Compiles the patterns of settings, where stray spaces, `./` and Windows's slashes are meant as they look.

    So are absolute paths and `~`, given the `top` from which names count.
    """
    lines = []
    for pattern in (pattern.strip().replace("\\", "/") for pattern in patterns):
        lines.append(re.sub(r"^(!?)\./", r"\1/", pattern))
        if top and (rest := _under(top, pattern.removeprefix("!"))):
            lines.append("!" * pattern.startswith("!") + rest)
    return matcher(lines)


def _under(top: Path, pattern: str) -> str | None:
    """Returns the pattern for what an absolute one names under a folder, which may be all of it."""
    if "\0" in pattern or not os.path.isabs(expanded := os.path.expanduser(pattern)):
        return None
    parts = absolute(expanded).parts
    # git's `/tmp/*` starts at the top, even of a project that lies in /tmp.
    if expanded == pattern and sum(not has_magic(part) for part in parts[1:]) < 2:
        return None
    above = list(zip(takewhile(lambda part: part != "**", parts), top.parts, strict=False))
    is_reached = all(part == folder or fnmatch(folder, part) for part, folder in above)
    return "/" + "/".join(parts[len(above) :] or ["**"]) if is_reached else None


def _ignore_files(top: Path) -> Callable[[Path, bool], bool]:
    """Reads the `.gitignore` files from `top` down, for where git cannot be asked."""

    @cache
    def patterns(folder: Path) -> Callable[[str], bool | None]:
        return matcher(text_of_file(folder / ".gitignore").splitlines())

    def ignored(path: Path, is_folder: bool) -> bool:
        above = (parent for parent in path.parents if parent.is_relative_to(top))
        verdicts = (patterns(up)(path.relative_to(up).as_posix() + "/" * is_folder) for up in above)
        return next((verdict for verdict in verdicts if verdict is not None), False)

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


@dataclass(frozen=True)
class Checkout:
    """A checkout is the work tree itself, or a scratch folder that holds a commit or the index."""

    top: Path
    """This is the work tree's top. All other modules use the work tree's paths."""
    folder: Path
    borrowed: tuple[Path, ...] = ()
    """Links in the scratch folder lead to these git-ignored folders of the work tree."""

    @property
    def is_work_tree(self) -> bool:
        return self.folder == self.top

    def place(self, path: Path) -> Path:
        if self.is_work_tree or not path.is_relative_to(self.top):
            return path
        return self.folder / path.relative_to(self.top)

    def origin(self, place: Path) -> Path:
        """Returns the work tree's path for one in the folder."""
        if self.is_work_tree or not place.is_relative_to(self.folder):
            return place
        return self.top / place.relative_to(self.folder)


@dataclass(frozen=True)
class WorkTree:
    """`StoredTree` has the same methods, for a commit or the index. Paths are always the work tree's."""

    top: Path
    commit: None = None

    def read(self, path: Path, limit: int = -1) -> bytes | None:
        """Returns None when there is no such file. It may stop after `limit` bytes, or raise OSError."""
        # Reading a pipe or a device could take for ever.
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            # A read with a limit first sets that much memory aside.
            return file.read(limit if 0 <= limit < os.fstat(file.fileno()).st_size else -1)

    def exists(self, path: Path) -> bool:
        return os.path.lexists(path)

    def is_folder(self, path: Path) -> bool:
        return os.path.isdir(path)

    def holds_link(self, path: Path) -> bool:
        """Returns True for a link that git has stored. Only the disk can say where any other leads."""
        return False

    def is_executable(self, path: Path) -> bool:
        return os.access(path, os.X_OK)

    def children(self, folder: Path) -> list[Path]:
        return sorted(folder.iterdir()) if folder.is_dir() else []

    def stamp(self, path: Path) -> str:
        """Changes with what is there: a file, a folder's names, or nothing. No file is read for it."""
        with contextlib.suppress(OSError, ValueError):
            if path.is_dir():
                return digest("<folder>", *sorted(set(os.listdir(path)) - _CACHES))
            status = path.stat()
            return digest("<file>", f"{status.st_size} {status.st_mtime_ns}")
        return digest("<none>")

    def deep_stamp(self, path: Path) -> str:
        """Changes with any file under a folder."""
        stamps = [self.stamp(path)] if not path.is_dir() else []
        for parent, folders, names in os.walk(path):
            is_environment = "pyvenv.cfg" in names
            folders[:] = [] if is_environment else sorted(set(folders) - _CACHES - {"node_modules"})
            stamps += (f"{parent}/{name} {self.stamp(Path(parent, name))}" for name in sorted(names))
        return digest(*stamps)

    async def names(self, folder: Path, on_error: OnError | None = None) -> list[str]:
        """Lists the files under a folder in order, without what git ignores and without installed packages."""
        names = without_foreign(await names_under(folder, self.top, on_error), folder)
        return list(filter(os.path.lexists, names))

    async def materialized(self, wanted: Callable[[Path], bool] = lambda path: True) -> Checkout:
        """Returns a folder with at least the wanted files, for a tool or a run. The caller adds the buffers."""
        return Checkout(self.top, self.top)
