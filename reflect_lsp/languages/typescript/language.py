"""TypeScript, as the rest of the product sees it."""

from pathlib import Path

from reflect_lsp.languages import ToolLanguage
from reflect_lsp.languages.servers.language import ServedLanguage
from reflect_lsp.languages.typescript import kinds, reach
from reflect_lsp.languages.typescript.grammar import GRAMMAR
from reflect_lsp.languages.typescript.toolchain import TypeScriptToolchain
from reflect_lsp.settings.files import Files, tool_table


class TypeScript(ServedLanguage):
    title = "TypeScript"
    grammar = GRAMMAR
    server = "tsc"
    toolchain = TypeScriptToolchain
    is_test = staticmethod(kinds.is_test)
    reached = staticmethod(reach.reached)

    def tool_settings(self, path: Path, files: Files) -> object:
        return tool_table(path, files, "tsc") if path.match("[jt]sconfig*.json") else None


LANGUAGE: ToolLanguage = TypeScript()
