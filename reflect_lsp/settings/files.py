"""A project's settings, critics and dismissals are read from `Files`: the disk, or a commit."""

import os
from pathlib import Path
from typing import Protocol

from reflect_lsp.settings.tables import TableError, lookup, parse_toml


class Files(Protocol):
    def read(self, path: Path) -> bytes | None:
        """Returns None when there is no such file. May raise OSError."""

    def children(self, folder: Path) -> list[Path]:
        """The list is sorted, and empty when there is no such folder."""


class Disk:
    """Remembers what it was asked for, so that a server can tell when to read it all again."""

    def __init__(self) -> None:
        self._seen: dict[Path, tuple[int, int] | None] = {}

    def watch(self, path: Path) -> None:
        self._seen.setdefault(path, stamp(path))

    def read(self, path: Path) -> bytes | None:
        self.watch(path)
        try:
            return path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def children(self, folder: Path) -> list[Path]:
        self.watch(folder)
        return sorted(folder.iterdir()) if folder.is_dir() else []

    def changed(self) -> bool:
        return any(stamp(path) != seen for path, seen in self._seen.items())


def tool_table(path: Path, files: Files, tool: str) -> object:
    """Returns a tool's table in pyproject.toml, or all of another file, for telling whether it changed."""
    try:
        raw = files.read(path)
        return lookup(parse_toml(raw or b""), "tool", tool) if path.name == "pyproject.toml" else raw
    except (TableError, OSError) as error:
        return str(error)


def stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
