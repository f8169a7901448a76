"""What is the same for every language that is a grammar, a language server and a test runner."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.jobs import Declined
from reflect_lsp.languages import Edits, Proof, Runner, Setup, Toolchain
from reflect_lsp.languages.servers.toolchain import ServerToolchain
from reflect_lsp.languages.wording import wording_in
from reflect_lsp.repo.revision import Revision, Tree
from reflect_lsp.settings.files import Files
from reflect_lsp.text.snapshot import Grammar


class ServedLanguage(ABC):
    title: str
    grammar: Grammar
    server: str
    """The name of its one tool."""
    toolchain: type[ServerToolchain]

    def __init__(self) -> None:
        self.family = self.grammar.name
        self.analysers: Mapping[str, Literal["lint", "types"]] = {self.server: "types"}

    @abstractmethod
    def not_written_here(self, name: Path, data: bytes) -> str | None: ...

    @abstractmethod
    def runner(self, setup: Setup) -> Runner | None:
        """Asked only with permission to run code."""

    @property
    def wording(self) -> Mapping[str, str]:
        return wording_in(type(self).__module__.rpartition(".")[0])

    def holds(self, path: Path, tree: Tree) -> bool:
        return False

    def why_skipped(self, path: Path, revision: Revision) -> str | None:
        name = path.relative_to(revision.top) if path.is_relative_to(revision.top) else Path(path.name)
        return self.not_written_here(name, revision.read(path) or b"")

    def bears_on_tools(self, path: Path) -> bool:
        return self.toolchain.reads(path)

    async def reached(self, head: Revision, edits: Edits) -> set[Path] | None:
        return None

    def tool_settings(self, path: Path, files: Files) -> object:
        return None

    def reads_settings_in_place(self, path: Path, base: Files, head: Files) -> bool:
        return self.tool_settings(path, base) != self.tool_settings(path, head)

    def candidates(self, finding: Finding) -> Iterator[Candidate]:
        return iter([finding.proposal] if finding.proposal else [])

    async def proof(self, finding: Finding, head: Revision, root: Path) -> Proof | Declined:
        return Declined(f"a witness cannot be kept as a test in {self.title}")

    def open(self, setup: Setup) -> Toolchain:
        return self.toolchain(setup, self.runner)
