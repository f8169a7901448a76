"""What is the same for every language that is a grammar and a language server."""

from collections.abc import Mapping
from pathlib import Path

from reflect_lsp.languages import Edits, Setup, Toolchain
from reflect_lsp.languages.plain import PlainLanguage
from reflect_lsp.languages.servers.toolchain import ServerToolchain
from reflect_lsp.languages.wording import wording_in
from reflect_lsp.repo.revision import Revision
from reflect_lsp.settings.files import Files
from reflect_lsp.text.snapshot import Grammar


class ServedLanguage(PlainLanguage):
    title: str
    grammar: Grammar
    server: str
    """The name of its one tool."""
    toolchain: type[ServerToolchain]

    def __init__(self) -> None:
        super().__init__(self.title, self.grammar)
        self.analysers = {self.server: "types"}

    @property
    def wording(self) -> Mapping[str, str]:
        return wording_in(type(self).__module__.rpartition(".")[0])

    def bears_on_tools(self, path: Path) -> bool:
        return self.toolchain.reads(path)

    async def reached(self, head: Revision, edits: Edits) -> set[Path] | None:
        return None

    def tool_settings(self, path: Path, files: Files) -> object:
        return None

    def reads_settings_in_place(self, path: Path, base: Files, head: Files) -> bool:
        return self.tool_settings(path, base) != self.tool_settings(path, head)

    def open(self, setup: Setup) -> Toolchain:
        return self.toolchain(setup)
