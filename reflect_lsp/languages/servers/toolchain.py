"""A language server, for one project. A program inside the repository is its code, and needs permission to run."""

import asyncio
import os
import shutil
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.languages import ChangeOf, Diagnostics, Setup, Toolchain
from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.servers.checker import Checker
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.places import Checkout
from reflect_lsp.repo.revision import Revision, Tree
from reflect_lsp.settings.files import stamp
from reflect_lsp.settings.places import find_repository
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_FILES_NAMED = 3


@dataclass(frozen=True)
class Executable:
    path: Path
    version: str


class NoServerError(Exception):
    """There is no usable program. The message says why, and what to do."""


def search_path(setup: Setup) -> str:
    """PATH without what leads into the repository, as `npm run` and direnv make it do."""
    folders = os.environ.get("PATH", "").split(os.pathsep)
    return os.pathsep.join(f for f in folders if os.path.isabs(f) and may_run(Path(f), setup))


def may_run(path: Path, setup: Setup) -> bool:
    top = find_repository(setup.root) or setup.root
    is_personal = Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(top)
    is_inside = path.is_relative_to(top) or Path(os.path.realpath(path)).is_relative_to(top)
    return setup.settings.run or is_personal or not is_inside


def on_path(name: str, setup: Setup) -> list[Path]:
    """Every one, since the first may be too old."""
    found = (shutil.which(name, path=folder) for folder in search_path(setup).split(os.pathsep) if folder)
    return [Path(path) for path in dict.fromkeys(found) if path and may_run(Path(path), setup)]


def chosen(setting: str, setup: Setup) -> Path:
    """The program that the user named, by its path or by its name on PATH."""
    is_bare = Path(setting).name == setting
    found = on_path(setting, setup) if is_bare else [setup.root / Path(setting).expanduser()]
    if not found:
        raise NoServerError(f"{setting} is not on PATH")
    if not (os.path.isabs(os.path.expanduser(setting)) or may_run(found[0], setup)):
        raise NoServerError(f"{setting} is the project's own code, which needs permission to run (--run)")
    return found[0]


class ServerToolchain(Toolchain, ABC):
    """Without its server it says nothing of any file, and a note says why."""

    def __init__(self, setup: Setup, title: str) -> None:
        super().__init__(setup, title)
        self._program: Executable | NoServerError | None = None
        self._servers: dict[Tree, Checker] = {}
        """A server reads imports from the disk, so each tree has its own."""
        self._starting = asyncio.Lock()
        self._stamps: list[object] = []
        self._unseen: dict[Path | None, str] = {}
        """The files of which a claim was dropped because the server's view is not whole, each with the reason."""

    @abstractmethod
    async def find(self) -> Executable:
        """Raises NoServerError and ToolError."""

    @abstractmethod
    async def _server(self, program: Executable, checkout: Checkout) -> Checker:
        """A scratch folder is first given the dependencies that the work tree has. Raises OSError."""

    @abstractmethod
    async def _filter_diagnostics(
        self, found: list[Diagnostic], snapshot: Snapshot, revision: Revision, change: ChangeOf
    ) -> list[Diagnostic]:
        """What is credible of a file's diagnostics, given the rest of the project."""

    @property
    def notes(self) -> Sequence[str]:
        if isinstance(self._program, NoServerError):
            return [f"{self._title} is not type-checked, because {self._program}"]
        root = self._setup.root
        reasons = [
            (*pair, "Not type-checked") for s in self._servers.values() for pair in s.unchecked.items()
        ]
        by_reason: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for path, reason, how in (
            *reasons,
            *((*pair, "Type-checked in part") for pair in self._unseen.items()),
        ):
            by_reason[how, reason][
                Path(os.path.relpath(path, root)).as_posix() if path else "this buffer"
            ] = None
        notes = []
        for (how, reason), names in by_reason.items():
            more = f" and {len(names) - _FILES_NAMED} more" if len(names) > _FILES_NAMED else ""
            notes.append(f"{how}: {', '.join(list(names)[:_FILES_NAMED])}{more}, because {reason}")
        return notes

    def judges(self, snapshot: Snapshot) -> bool:
        is_refused = any(snapshot.path in server.unchecked for server in self._servers.values())
        return isinstance(self._program, Executable) and not is_refused

    async def analyse(
        self, tool: str, revision: Revision, snapshots: Sequence[Snapshot], change: ChangeOf
    ) -> Diagnostics:
        server = await self._server_for(revision)
        if server is None:
            return [[] for _ in snapshots]
        for snapshot in snapshots:
            self._unseen.pop(snapshot.path, None)
        results = await server.check(snapshots, _beside(revision, snapshots[0]))
        return [
            await self._filter_diagnostics(found, snapshot, revision, change)
            if isinstance(found, list) and found
            else found
            for snapshot, found in zip(snapshots, results, strict=True)
        ]

    async def definitions(
        self, revision: Revision, sites: Sequence[tuple[Snapshot, Span]]
    ) -> Sequence[Sequence[tuple[Path, int]]]:
        server = await self._server_for(revision)
        if server is None:
            return [[] for _ in sites]
        checkout = await revision.materialized(self.reads)
        found = await server.definitions(sites, _beside(revision, sites[0][0]))
        return [[(checkout.origin(path), line) for path, line in places] for places in found]

    def files_changed(self, paths: Sequence[Path]) -> None:
        for server in self._servers.values():
            server.files_changed(paths)

    async def rest(self, revision: Revision | None = None) -> None:
        for tree, server in list(self._servers.items()):
            if revision is None or tree == revision.tree:
                await server.close()

    async def _server_for(self, revision: Revision) -> Checker | None:
        """A missing program is looked for again each time, so that installing it takes effect at once."""
        async with self._starting:
            if not isinstance(self._program, Executable):
                try:
                    self._program = await self.find()
                except NoServerError as error:
                    self._program = error
                    return None
            before, self._stamps = self._stamps, [stamp(path) for path in self.watched()]
            for server in self._servers.values() if before != self._stamps else ():
                await server.rest()
            if revision.tree not in self._servers:
                checkout = await revision.materialized(self.reads)
                try:
                    checkout.place(self._setup.root).mkdir(parents=True, exist_ok=True)
                    self._servers[revision.tree] = await self._server(self._program, checkout)
                except OSError as error:
                    raise ToolError(f"a scratch folder cannot be written: {error.strerror}") from None
            return self._servers[revision.tree]


def _beside(revision: Revision, snapshot: Snapshot) -> list[Snapshot]:
    return [buffer for buffer in revision.buffers.values() if buffer.grammar is snapshot.grammar]
