"""A language server and a runner, for one project."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from reflect_lsp.languages import ChangeOf, Codes, Diagnostics, Runner, Setup
from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.repo.revision import Revision
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span


class ServerToolchain:
    install_advice = ""

    def __init__(self, setup: Setup, title: str, runner: Callable[[Setup], Runner | None]) -> None:
        self._setup, self._title, self._runner = setup, title, runner

    @cached_property
    def runner(self) -> Runner | None:
        return self._runner(self._setup) if self._setup.settings.run else None

    @property
    def notes(self) -> Sequence[str]:
        return []

    def judges(self, snapshot: Snapshot) -> bool:
        return False

    async def analyse(
        self, tool: str, revision: Revision, snapshots: Sequence[Snapshot], change: ChangeOf
    ) -> Diagnostics:
        return [[] for _ in snapshots]

    def silences(
        self, snapshot: Snapshot, span: Span, codes: Codes, diagnostic: Diagnostic | None, tool: str
    ) -> bool:
        return False

    async def definitions(
        self, revision: Revision, sites: Sequence[tuple[Snapshot, Span]]
    ) -> Sequence[Sequence[tuple[Path, int]]]:
        return [[] for _ in sites]

    def version(self, snapshot: Snapshot) -> str:
        return self._title

    def compile_error(self, snapshot: Snapshot) -> str | None:
        return "the result does not parse" if snapshot.syntax.has_error() else None

    def files_changed(self, paths: Sequence[Path]) -> None:
        return None

    def watched(self) -> list[Path]:
        return []

    async def rest(self, revision: Revision | None = None) -> None:
        return None
