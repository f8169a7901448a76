"""The files that a model may read, under the names by which it knows them."""

import asyncio
import os
from collections.abc import Iterable
from pathlib import Path

from reflect_lsp.critique.context import Context
from reflect_lsp.text.snapshot import Snapshot

UNSAVED = "this buffer"


class Sources:
    """The text files under one folder that nothing withholds. Each is listed and read once."""

    def __init__(self, context: Context, folder: Path | None = None) -> None:
        self.context = context
        self.folder = folder or context.root
        self._paths: dict[Path, None] | None = None
        self._texts: dict[Path, bytes] | None = None
        self._is_sendable: dict[Path, bool] = {}
        self._listing = asyncio.Lock()

    def name_of(self, path: Path | None) -> str:
        if path is None:
            return UNSAVED
        return path.relative_to(self.folder).as_posix() if path.is_relative_to(self.folder) else path.name

    def path_of(self, name: str) -> Path:
        return Path(os.path.normpath(self.folder / name.strip(" `\"'").replace("\\", "/").lstrip("/")))

    async def sendable(self, paths: Iterable[Path]) -> list[Path]:
        """Of paths that git or we have named. One that a model names goes through `named`."""
        paths = list(paths)
        if due := [path for path in paths if path not in self._is_sendable]:
            inside = [path for path in due if path.is_relative_to(self.folder)]
            allowed = set(inside) - (await self.context.head.withheld(inside)).keys()
            self._is_sendable |= {path: path in allowed for path in due}
        return [path for path in paths if self._is_sendable[path]]

    async def paths(self) -> dict[Path, None]:
        """In order."""
        async with self._listing:
            if self._paths is None:
                head = self.context.head
                listed = dict.fromkeys([*await head.files(self.folder), *head.buffers])
                self._paths = dict.fromkeys(await self.sendable(listed))
        return self._paths

    async def texts(self) -> dict[Path, bytes]:
        """Not masked: they only say which files are worth a closer look."""
        paths = await self.paths()
        if self._texts is None:
            self._texts = {path: self.context.head.read(path) or b"" for path in paths}
        return self._texts

    async def containing(self, text: str) -> list[Path]:
        wanted = text.encode(errors="replace")
        return [path for path, data in (await self.texts()).items() if wanted in data]

    async def named(self, name: str, among: Iterable[Path] | None = None) -> list[Path]:
        """The file of a name. Models often leave out its first folders, and then several may fit."""
        paths, path = list(await self.paths() if among is None else among), self.path_of(name)
        if path in paths or not path.is_relative_to(self.folder):
            return [path] if path in paths else []
        ending = f"/{self.name_of(path)}"
        return [other for other in paths if other.as_posix().endswith(ending)]

    async def find(self, path: Path) -> Snapshot | None:
        return self.context.head.find(path) if await self.sendable([path]) else None
