"""Defines what a language provides: a grammar, and tools that read code. Its test adapter is in `execution`."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import resources
from pathlib import Path
from types import MappingProxyType
from typing import Literal, Protocol, TypeVar

from reflect_lsp.findings import Candidate, Declined, Finding, Related
from reflect_lsp.processes import ToolError
from reflect_lsp.repo import Change, Revision
from reflect_lsp.settings import BY_NAME, TEXT, Settings
from reflect_lsp.settings.files import Files, tool_table
from reflect_lsp.text import Grammar, Patch, Snapshot, Span

PARSE_ERROR = "invalid-syntax"
"""Every tool's syntax errors get this code."""
ANY_OTHER = "*"
"""This stands for each code of a tool that no rule takes."""

Certainty = Literal["sure", "unsure", "sometimes", "false"]
"""`unsure` may be false or do no harm, and `sometimes` holds for some values: both are minor. `false` is not shown."""


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    span: Span
    fix: Candidate | None = None
    related: tuple[Related, ...] = ()
    name: str = ""
    """Only ruff's have one. Its settings accept this word for the code too."""
    is_confirmed: bool = False
    """We know more than the tool does, so it is no lead whatever its rule."""
    missing_package: str = ""
    """It is about an import of somebody else's package, which is not installed."""
    certainty: Certainty = "sure"


Codes = Mapping[str, Sequence[str]]
"""Lists diagnostic codes by the tool's name."""
Diagnostics = dict[Snapshot, list[Diagnostic] | ToolError]
Site = tuple[Snapshot, Span]
Place = tuple[Path, int]
"""A place is a file, and a line in it from 0."""
Edits = Mapping[Path, tuple[Snapshot | None, Snapshot | None]]
"""Holds each changed file before and after the change."""

_T = TypeVar("_T")
_K = TypeVar("_K")
_TEXT_TITLES = {
    "SQL": ".sql",
    "Svelte": ".svelte",
    "Vue": ".vue",
    "Dockerfile": "dockerfile .dockerfile",
    "Makefile": "makefile .mk",
    "Markdown": ".md",
    "XML": ".xml",
}


@dataclass(frozen=True)
class Setup:
    """Tells a language about a project."""

    root: Path
    settings: Settings
    files: Files
    """The tools' settings are read from here."""
    codes: Codes


class Pass(Protocol):
    """Tells the tools what is under review. A critic's context is one."""

    @property
    def head(self) -> Revision: ...

    async def change(self) -> Change: ...


@dataclass(frozen=True)
class Proof:
    """A proof is a finding's witness, written as one of the project's tests."""

    patch: Patch
    """It is empty where the project has that test already."""
    test: str
    """The project's test runner knows the test by this name."""


class Toolchain:
    """Runs a language's programs for one project, each when it is first needed. This base class has none."""

    install_advice = ""
    """Tells the user what to do about packages that are not installed."""

    def __init__(self, setup: Setup, title: str) -> None:
        self._setup = setup
        self._title = title

    @staticmethod
    def reads(path: Path) -> bool:
        """Returns True for a file that can change what the tools say of another."""
        return False

    @property
    def notes(self) -> Sequence[str]:
        return ()

    def judges(self, snapshot: Snapshot) -> bool:
        """Returns False where the tools are not installed, or cannot check a file. `notes` then says so."""
        return False

    async def analyse(self, tool: str, snapshots: Sequence[Snapshot], review: Pass) -> Diagnostics:
        """Returns what a tool credibly says of each snapshot within the head."""
        return {snapshot: [] for snapshot in snapshots}

    def silences(self, snapshot: Snapshot, span: Span, codes: Codes, found: Diagnostic | None) -> bool:
        """Returns True when a comment or a setting silences these codes, and the tool does not heed it itself."""
        return False

    async def definitions(self, revision: Revision, sites: Sequence[Site]) -> Sequence[Sequence[Place]]:
        """Finds where each site's name is defined, as far as the index can tell. Raises ToolError."""
        return [[] for _ in sites]

    def libraries(self, snapshot: Snapshot) -> list[Path]:
        """Lists the real paths of the folders of installed packages that a file may use."""
        return []

    def version(self, snapshot: Snapshot) -> str:
        """Tells a model the language and the version of it that a file is written for."""
        word = (snapshot.path.suffix or snapshot.path.name).lower() if snapshot.path else ""
        return next((title for title, words in _TEXT_TITLES.items() if word in words.split()), self._title)

    def checks_syntax(self, snapshot: Snapshot) -> bool:
        """Returns False where neither a tool nor a grammar can tell whether a file parses."""
        # To the grammar of HTML, `{% if a < b %}` opens a tag.
        is_template = snapshot.grammar.name == "html" and re.search(rb"\{[{%]|<[%?]", snapshot.data)
        return snapshot.grammar.name != TEXT.name and not is_template

    def compile_error(self, snapshot: Snapshot) -> str | None:
        """Says why a file does not parse. A grammar rejects some valid code, so it is asked only without tools."""
        if self.judges(snapshot) or not self.checks_syntax(snapshot) or not snapshot.syntax.has_error():
            return None
        places = sum(1 for _ in snapshot.syntax.matches("[(ERROR) (MISSING)] @place"))
        return f"the result does not parse (errors: {places})"

    def files_changed(self, paths: Sequence[Path]) -> None:
        """Tells its running programs."""

    def watched(self) -> list[Path]:
        """Lists where packages are installed. No editor reports changes there, which call for a restart."""
        return []

    async def outside_inputs(self, snapshots: Sequence[Snapshot]) -> list[Path] | None:
        """Lists the programs, and what they may read outside the repository to check some files.

        A cached answer ends when one of these changes. None says that they cannot be listed, so nothing is cached.
        """
        return []

    async def rest(self, revision: Revision | None = None) -> None:
        """Ends its programs for one revision, or for all. They start again when they are needed."""


class Language:
    """This base class serves plain text and outlines. A language with tools is a subclass."""

    toolchain = Toolchain
    analysers: Mapping[str, Literal["lint", "types"]] = MappingProxyType({})
    """Names the language's tools, the slowest first, each with the check of a fix that it decides."""
    settings_files: Mapping[str, str] = MappingProxyType({})
    """Holds a pattern for the names of each tool's files of settings."""
    test_files = r"(?i:(.*[._-])?(tests?|spec)|test[._-].*)\.\w+|.*[a-z\d](Tests?|IT|Spec)\.\w+|.*\.bats"
    test_folders = r"(?i:_*(tests?|specs?|e2e|fixtures|testdata)_*|.+[._-]tests?)|.*[a-z](Tests?|UITests)"
    data_suffixes: tuple[str, ...] = ()
    """`reverse_dependencies` also follows the edits of files with these suffixes."""

    def __init__(self, grammar: Grammar, family: str = "") -> None:
        self.grammar, self.title = grammar, BY_NAME[grammar.name].title
        self.family = family or grammar.name
        """The queries and principles of this language hold for it. It is its own, or one that it wraps."""

    @cached_property
    def wording(self) -> Mapping[str, str]:
        """Holds the values for the `$names` in the prompts."""
        package = f"{__name__}.{self.family}" if self.analysers else __name__
        own = tomllib.loads(resources.files(package).joinpath("wording.toml").read_text("utf-8"))
        return {"title": "source" if self.family == TEXT.name else self.title, **own}

    def is_test(self, snapshot: Snapshot, root: Path) -> bool:
        """Returns True for tests and what supports them, where a rule with `tests = false` is silent."""
        is_data = snapshot.grammar.name in ("yaml", "json")
        return is_test_path(snapshot.path, root, "" if is_data else self.test_files, self.test_folders)

    def candidates(self, finding: Finding) -> Iterator[Candidate]:
        """Yields the fixes that cost nothing to propose, the best first."""
        return iter([finding.proposal] if finding.proposal else [])

    async def proof(self, finding: Finding, head: Revision, root: Path) -> Proof | Declined:
        """Writes a finding's witness as a test, and runs nothing. Raises ToolError and UnreadableError."""
        return Declined(f"a witness cannot be kept as a test in {self.title}")

    async def reverse_dependencies(self, head: Revision, edits: Edits) -> set[Path] | None:
        """Finds the files of which the tools may say something else after some edits. None stands for all."""
        return set()

    def package_of(self, head: Revision, folder: Path) -> tuple[Path, str] | None:
        """Returns the folder and the name of the package around a folder, if the tools load each one apart."""
        return None

    def reconfigured(self, path: Path, base: Files, head: Files) -> list[str]:
        """Names the tools whose settings a change edits in a file."""
        readers = (tool for tool, names in self.settings_files.items() if re.fullmatch(names, path.name))
        return [tool for tool in readers if tool_table(path, base, tool) != tool_table(path, head, tool)]


def grouped(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups: dict[_K, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def reachable(starts: Iterable[_T], onward: Callable[[_T], Iterable[_T]]) -> list[_T]:
    """Returns some nodes of a graph, and then all that they lead to, the nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for node in found:
        new = [other for other in dict.fromkeys(onward(node)) if other not in seen]
        seen.update(new)
        found += new  # reflect: ignore[mutated-while-iterating]
    return found


@lru_cache(maxsize=1024)
def is_test_path(path: Path | None, root: Path, files: str, folders: str) -> bool:
    """Returns True when the file's name or a folder's matches its pattern. The folders above the root say nothing."""
    inner = path.parent.relative_to(root).parts if path and path.is_relative_to(root) else ()
    return bool(path and re.fullmatch(files, path.name)) or any(re.fullmatch(folders, f) for f in inner)
