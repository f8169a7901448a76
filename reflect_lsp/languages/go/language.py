"""Go, as the rest of the product sees it."""

from pathlib import Path

from reflect_lsp.languages import Edits, Language, Runner, Setup
from reflect_lsp.languages.go import kinds
from reflect_lsp.languages.go.grammar import GRAMMAR
from reflect_lsp.languages.go.reach import reached
from reflect_lsp.languages.go.toolchain import GoToolchain
from reflect_lsp.languages.servers.language import ServedLanguage
from reflect_lsp.repo.revision import Revision
from reflect_lsp.text.snapshot import Snapshot


class Go(ServedLanguage):
    title = "Go"
    grammar = GRAMMAR
    server = "gopls"
    toolchain = GoToolchain

    async def reached(self, head: Revision, edits: Edits) -> set[Path] | None:
        return await reached(head, edits)

    def is_test(self, snapshot: Snapshot, root: Path) -> bool:
        return kinds.is_test(snapshot, root)

    def not_written_here(self, name: Path, data: bytes) -> str | None:
        return kinds.not_written_here(name, data)

    def runner(self, setup: Setup) -> Runner | None:
        from reflect_lsp.languages.go.runner.adapter import GoTest
        from reflect_lsp.languages.running.runner import ToolRunner

        return ToolRunner(setup, GoTest())


LANGUAGE: Language = Go()
