"""A language with no tools: plain text, or an outline. Those that have tools build on it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Literal

from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.jobs import Declined
from reflect_lsp.languages import ChangeOf, Codes, Diagnostics, Proof, Setup, Toolchain
from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.wording import wording_in
from reflect_lsp.repo.revision import Revision
from reflect_lsp.settings.languages import TEXT
from reflect_lsp.text.snapshot import Grammar, Snapshot
from reflect_lsp.text.spans import Span

_TEST_FILE = re.compile(
    r"(?i:(.*[._-])?(tests?|spec)|test[._-].*)\.\w+|.*[a-z\d](Tests?|IT|Spec)\.\w+|.*\.bats"
)
_TEST_FOLDER = re.compile(
    r"(?i:_*(tests?|specs?|e2e|fixtures|testdata)_*|.+[._-]tests?)|.*[a-z](Tests?|UITests)"
)
_TEMPLATE = re.compile(rb"\{[{%]|<[%?]")
_TEXT_TITLES = {
    "SQL": ".sql",
    "Svelte": ".svelte",
    "Vue": ".vue",
    "Dockerfile": "dockerfile .dockerfile",
    "Makefile": "makefile .mk",
    "Markdown": ".md",
    "XML": ".xml",
}


class PlainToolchain:
    """It says nothing of any file."""

    install_advice = ""

    def __init__(self, setup: Setup, title: str) -> None:
        self._setup = setup
        self._title = title

    @property
    def notes(self) -> Sequence[str]:
        return ()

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

    def libraries(self, snapshot: Snapshot) -> list[Path]:
        return []

    def version(self, snapshot: Snapshot) -> str:
        word = (snapshot.path.suffix or snapshot.path.name).lower() if snapshot.path else ""
        return next((title for title, words in _TEXT_TITLES.items() if word in words.split()), self._title)

    def checks_syntax(self, snapshot: Snapshot) -> bool:
        """To the grammar of HTML, `{% if a < b %}` opens a tag."""
        is_template = snapshot.grammar.name == "html" and _TEMPLATE.search(snapshot.data)
        return snapshot.grammar.name != TEXT.name and not is_template

    def compile_error(self, snapshot: Snapshot) -> str | None:
        """The grammar rejects some that is valid, so it speaks only where no tool can."""
        if self.judges(snapshot) or not self.checks_syntax(snapshot) or not snapshot.syntax.has_error():
            return None
        places = sum(1 for _ in snapshot.syntax.matches("[(ERROR) (MISSING)] @place"))
        return f"the result does not parse (errors: {places})"

    def files_changed(self, paths: Sequence[Path]) -> None:
        pass

    def watched(self) -> list[Path]:
        return []

    async def rest(self, revision: Revision | None = None) -> None:
        pass


class PlainLanguage:
    analysers: Mapping[str, Literal["lint", "types"]] = MappingProxyType({})

    def __init__(self, title: str, grammar: Grammar) -> None:
        self.title, self.grammar, self.family = title, grammar, grammar.name

    @property
    def wording(self) -> Mapping[str, str]:
        return {
            **wording_in("reflect_lsp.languages"),
            "title": "source" if self.family == TEXT.name else self.title,
        }

    def is_test(self, snapshot: Snapshot, root: Path) -> bool:
        """The folders above the project's root say nothing."""
        path = snapshot.path
        folders = path.parent.relative_to(root).parts if path and path.is_relative_to(root) else ()
        is_named = path and snapshot.grammar.name not in ("yaml", "json") and _TEST_FILE.fullmatch(path.name)
        return bool(is_named) or any(map(_TEST_FOLDER.fullmatch, folders))

    def candidates(self, finding: Finding) -> Iterator[Candidate]:
        return iter([finding.proposal] if finding.proposal else [])

    async def proof(self, finding: Finding, head: Revision, root: Path) -> Proof | Declined:
        return Declined(f"a witness cannot be kept as a test in {self.title}")

    def open(self, setup: Setup) -> Toolchain:
        return PlainToolchain(setup, self.title)
