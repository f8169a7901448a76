"""TypeScript, as the rest of the product sees it."""

from pathlib import Path

from reflect_lsp.languages import Edits, Language, Runner, Setup
from reflect_lsp.languages.servers.language import ServedLanguage
from reflect_lsp.languages.typescript import kinds
from reflect_lsp.languages.typescript.grammar import GRAMMAR
from reflect_lsp.languages.typescript.reach import reached
from reflect_lsp.languages.typescript.toolchain import TypeScriptToolchain
from reflect_lsp.repo.revision import Revision
from reflect_lsp.settings.files import Files, tool_table
from reflect_lsp.text.snapshot import Snapshot


class TypeScript(ServedLanguage):
    title = "TypeScript"
    grammar = GRAMMAR
    server = "tsc"
    toolchain = TypeScriptToolchain

    def tool_settings(self, path: Path, files: Files) -> object:
        return tool_table(path, files, "tsc") if path.match("[jt]sconfig*.json") else None

    async def reached(self, head: Revision, edits: Edits) -> set[Path] | None:
        return await reached(head, edits)

    def is_test(self, snapshot: Snapshot, root: Path) -> bool:
        return kinds.is_test(snapshot, root)

    def not_written_here(self, name: Path, data: bytes) -> str | None:
        return kinds.not_written_here(name, data)

    def runner(self, setup: Setup) -> Runner | None:
        from reflect_lsp.languages.running.runner import ToolRunner
        from reflect_lsp.languages.typescript.runner.adapter import NodeTests

        return ToolRunner(setup, NodeTests())


LANGUAGE: Language = TypeScript()
