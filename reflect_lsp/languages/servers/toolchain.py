"""Finds and keeps a language's servers. A program inside the repository is its code, and needs permission."""

import asyncio
import os
import shutil
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reflect_lsp.languages import Diagnostics, Pass, Place, Setup, Site, Toolchain, grouped
from reflect_lsp.languages.servers.client import LanguageServer
from reflect_lsp.processes import ToolError
from reflect_lsp.repo import Checkout, Revision, Tree
from reflect_lsp.settings.files import stamp
from reflect_lsp.settings.places import comes_with
from reflect_lsp.text import Snapshot, listed

_FILES_NAMED = 3
_MOST_SERVERS = 4


class LspToolchain(Toolchain, ABC):
    """A server reads imports from the disk, so each tree has its own."""

    def __init__(self, setup: Setup, title: str) -> None:
        super().__init__(setup, title)
        self._servers: dict[tuple[Tree, Hashable], LanguageServer] = {}
        self._starting = asyncio.Lock()
        self._notes: dict[str, None] = {}

    @abstractmethod
    async def _new_server(self, checkout: Checkout, variant: Any) -> LanguageServer:
        """Makes a server, and lends a scratch folder the dependencies that the work tree has. Raises OSError."""

    async def _is_available(self) -> bool:
        return True

    def _variants(self, revision: Revision) -> Callable[[Snapshot], Hashable]:
        """Returns what tells apart the files that need servers with different settings. Most files get None."""
        return lambda snapshot: None

    @property
    def notes(self) -> Sequence[str]:
        by_reason: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for server in self._servers.values():
            gaps = {"Not type-checked": server.unchecked, "Type-checked in part": server.partly_checked}
            for how, reasons in gaps.items():
                for path, reason in reasons.items():
                    name = Path(os.path.relpath(path, self._setup.root)).as_posix() if path else "this buffer"
                    by_reason[how, reason][name] = None
        notes = [*self._notes, *(note for server in self._servers.values() for note in server.notes)]
        for (how, reason), names in by_reason.items():
            notes.append(f"{how}: {listed(list(names), _FILES_NAMED)}, because {reason}")
        return notes

    def judges(self, snapshot: Snapshot) -> bool:
        return not any(snapshot.path in server.unchecked for server in self._servers.values())

    async def analyse(self, tool: str, snapshots: Sequence[Snapshot], review: Pass) -> Diagnostics:
        found = await super().analyse(tool, snapshots, review)
        async for server, group in self._by_server(review.head, snapshots):
            found |= await server.check(group, review)
        return found

    async def definitions(self, revision: Revision, sites: Sequence[Site]) -> Sequence[Sequence[Place]]:
        found: dict[Site, list[Place]] = {}
        async for server, group in self._by_server(revision, dict.fromkeys(file for file, _ in sites)):
            own = [site for site in sites if site[0] in group]
            found.update(zip(own, await server.definitions(own, revision), strict=True))
        return [found.get(site, []) for site in sites]

    def files_changed(self, paths: Sequence[Path]) -> None:
        for server in self._servers.values():
            server.files_changed(paths)

    async def rest(self, revision: Revision | None = None) -> None:
        for (tree, _), server in list(self._servers.items()):
            if revision is None or tree == revision.tree:
                await server.close()

    async def _by_server(
        self, revision: Revision, snapshots: Iterable[Snapshot]
    ) -> AsyncIterator[tuple[LanguageServer, list[Snapshot]]]:
        """Yields each server with the files that are its to read. Raises ToolError."""
        groups = grouped(snapshots, self._variants(revision)) if await self._is_available() else {}
        for variant, group in groups.items():
            server = await self._server_for(revision, variant)
            yield server, group
            if variant and len(self._servers) > _MOST_SERVERS:
                await server.close_when_idle()

    async def _server_for(self, revision: Revision, variant: Hashable) -> LanguageServer:
        async with self._starting:
            checkout = await revision.tree.materialized(self.reads)
            if (revision.tree, variant) not in self._servers:
                try:
                    checkout.place(self._setup.root).mkdir(parents=True, exist_ok=True)
                    self._servers[revision.tree, variant] = await self._new_server(checkout, variant)
                except OSError as error:
                    raise ToolError(f"a scratch folder cannot be written: {error.strerror}") from None
        return self._servers[revision.tree, variant]


@dataclass(frozen=True)
class Executable:
    path: Path
    version: str


class NoServerError(Exception):
    """There is no usable program. The message says why, and what to do."""


class ServerToolchain(LspToolchain):
    """The user installs its server. Without that it says nothing of any file, and a note says why."""

    _program: Executable | None = None
    _why_missing = ""
    _stamps: Sequence[object] = ()

    @abstractmethod
    async def find(self) -> Executable:
        """Finds the server's program. Raises NoServerError and ToolError."""

    @property
    def notes(self) -> Sequence[str]:
        if self._why_missing and not self._program:
            return [f"{self._title} is not type-checked, because {self._why_missing}"]
        return super().notes

    def judges(self, snapshot: Snapshot) -> bool:
        return self._program is not None and super().judges(snapshot)

    async def outside_inputs(self, snapshots: Sequence[Snapshot]) -> list[Path] | None:
        return [self._program.path] if await self._is_available() and self._program else []

    async def _is_available(self) -> bool:
        """A missing program is looked for again each time, so that installing it takes effect at once."""
        async with self._starting:
            try:
                self._program = self._program or await self.find()
            except NoServerError as error:
                self._why_missing = str(error)
                return False
            before, self._stamps = self._stamps, [stamp(path) for path in self.watched()]
            for server in self._servers.values() if before != self._stamps else ():
                await server.close_when_idle()
        return True

    def _may_run(self, path: Path) -> bool:
        return self._setup.settings.run or not comes_with(self._setup.root, path)

    def _search_path(self) -> list[str]:
        """Returns PATH without the folders inside the repository, which `npm run` and direnv add."""
        folders = os.environ.get("PATH", "").split(os.pathsep)
        return [folder for folder in folders if os.path.isabs(folder) and self._may_run(Path(folder))]

    def _on_path(self, name: str) -> list[Path]:
        """Lists every program of a name, since the first may be too old."""
        found = dict.fromkeys(shutil.which(name, path=folder) for folder in self._search_path())
        return [Path(path) for path in found if path and self._may_run(Path(path))]

    def _chosen(self, setting: str) -> Path:
        """Finds the program that the user named, by its path or by its name on PATH."""
        is_bare = Path(setting).name == setting
        found = self._on_path(setting) if is_bare else [self._setup.root / os.path.expanduser(setting)]
        if not found:
            raise NoServerError(f"{setting} is not on PATH")
        if not (os.path.isabs(os.path.expanduser(setting)) or self._may_run(found[0])):
            raise NoServerError(f"{setting} is the project's own code, which needs permission to run (--run)")
        return found[0]
