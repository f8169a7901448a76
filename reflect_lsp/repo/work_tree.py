"""Reads the files on disk."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.repo.places import Checkout
from reflect_lsp.repo.walking import OnError, names_under, without_foreign
from reflect_lsp.store.cache import digest

_CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".git"})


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

    async def files(
        self, folder: Path, wanted: Callable[[Path], bool], on_error: OnError | None = None
    ) -> list[Path]:
        return list(filter(wanted, map(Path, await self.names(folder, on_error))))

    async def deleted_lately(self) -> list[Path]:
        return []

    async def materialized(self, wanted: Callable[[Path], bool]) -> Checkout:
        """Returns a folder that holds at least the wanted files."""
        return Checkout(self.top, self.top)
