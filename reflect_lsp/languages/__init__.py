"""What a language provides: a grammar, and tools that read code. Its test adapter is an `execution.version.Adapter`."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.jobs import Declined
from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.change import Change
from reflect_lsp.repo.revision import Revision
from reflect_lsp.settings import Settings
from reflect_lsp.settings.files import Files
from reflect_lsp.store.memo import Memo
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Grammar, Snapshot
from reflect_lsp.text.spans import Span

Codes = Mapping[str, Sequence[str]]
"""Diagnostic codes, by the tool's name."""
ChangeOf = Callable[[], Awaitable[Change]]
Diagnostics = Sequence[list[Diagnostic] | ToolError]
Edits = Mapping[Path, tuple[Snapshot | None, Snapshot | None]]
"""Changed files, before and after."""


@dataclass(frozen=True)
class Setup:
    """What a language is told of a project."""

    root: Path
    settings: Settings
    files: Files
    """Where the settings of its tools are read from."""
    codes: Codes
    memo: Memo


@dataclass(frozen=True)
class Proof:
    """A finding's witness as one of the project's tests."""

    patch: Patch
    test: str
    """As the project's test runner names it."""


class Toolchain(Protocol):
    """A language's programs for one project. Each starts when it is first needed."""

    install_advice: str
    """What to do about packages that are not installed."""

    @property
    def notes(self) -> Sequence[str]: ...

    def judges(self, snapshot: Snapshot) -> bool:
        """False where its tools are not installed, or found that they cannot check a file. `notes` says so."""

    async def analyse(
        self, tool: str, revision: Revision, snapshots: Sequence[Snapshot], change: ChangeOf
    ) -> Diagnostics:
        """For each snapshot, what a tool credibly says of it within a revision."""

    def silences(
        self, snapshot: Snapshot, span: Span, codes: Codes, diagnostic: Diagnostic | None, tool: str
    ) -> bool:
        """True when a comment or a setting for one of the tools silences a rule with these codes."""

    async def definitions(
        self, revision: Revision, sites: Sequence[tuple[Snapshot, Span]]
    ) -> Sequence[Sequence[tuple[Path, int]]]:
        """The files and lines, from 0, that define what each site names; none where the index cannot tell.

        Raises ToolError.
        """

    def libraries(self, snapshot: Snapshot) -> list[Path]:
        """The folders of the installed packages that a file may use. Each is its own real path."""

    def version(self, snapshot: Snapshot) -> str:
        """The language and the version of it that a file is written for, in words for a model."""

    def checks_syntax(self, snapshot: Snapshot) -> bool:
        """False where neither a tool nor a grammar can tell whether a file parses."""

    def compile_error(self, snapshot: Snapshot) -> str | None:
        """What the language's own compiler refuses beyond the tools, where that can be told."""

    def files_changed(self, paths: Sequence[Path]) -> None: ...

    def watched(self) -> list[Path]:
        """When one of these changes, the project has to be opened again."""

    async def rest(self, revision: Revision | None = None) -> None:
        """Ends its programs for one revision, or for all. They start again when they are needed."""


class Language(Protocol):
    """At any depth. Its grammar says whether it is text or has an outline."""

    title: str
    grammar: Grammar
    family: str
    """The language whose queries and principles hold for it: its own name, or that of one that it wraps."""
    analysers: Mapping[str, Literal["lint", "types"]]
    """Its tools, the slowest first, each with the check of a fix that it decides."""

    @property
    def wording(self) -> Mapping[str, str]:
        """Its part of what a model is told."""

    def is_test(self, snapshot: Snapshot, root: Path) -> bool:
        """True for tests and what supports them, where a rule with `tests = false` is silent."""

    def candidates(self, finding: Finding) -> Iterator[Candidate]:
        """Fixes that cost nothing to propose, the best first."""

    async def proof(self, finding: Finding, head: Revision, root: Path) -> Proof | Declined:
        """Nothing is run for it. Raises ToolError and UnreadableError."""

    def open(self, setup: Setup) -> Toolchain: ...


class ToolLanguage(Language, Protocol):
    """The third depth: its tools judge a file by the others, so a change can reach far."""

    def bears_on_tools(self, path: Path) -> bool:
        """True for a file that can change what the tools say of another."""

    async def reached(self, head: Revision, edits: Edits) -> set[Path] | None:
        """The files of which the tools may say something else after edits of its own files. None for all."""

    def tool_settings(self, path: Path, files: Files) -> object:
        """What a file tells the tools about how to judge, or None for a file that never does."""

    def reads_settings_in_place(self, path: Path, base: Files, head: Files) -> bool:
        """True when a change edits settings that a tool takes from the checkout, and not from us."""
