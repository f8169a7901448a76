"""The languages that are reviewed, and which of them a file is in."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from reflect_lsp.languages import Language, Setup, Toolchain
from reflect_lsp.languages.python.language import LANGUAGE as PYTHON
from reflect_lsp.repo.revision import Tree
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.snapshot import Grammar


@dataclass(frozen=True)
class Known:
    """All that is needed of a language before one of its files is reviewed."""

    name: str
    """As the `languages` setting has it. The `language` module of the package of that name holds `LANGUAGE`."""
    title: str
    suffixes: str
    buffer_ids: str
    """The editors' words for it."""


KNOWN = (
    Known("python", "Python", ".py .pyw", "python"),
    Known("notebook", "notebook", ".ipynb", ""),
    Known(
        "typescript", "TypeScript", ".ts .tsx .mts .cts .js .jsx .mjs .cjs", "typescript javascript tsx jsx"
    ),
    Known("go", "Go", ".go", "go"),
)


class _Languages(dict[str, Language]):
    """By name. Each is imported when it is first asked for, so the values are the languages in use."""

    def __missing__(self, name: str) -> Language:
        self[name] = import_module(f"reflect_lsp.languages.{name}.language").LANGUAGE
        return self[name]


class Toolchains(dict[str, Toolchain]):
    """One project's, by the language's name. Each is opened when it is first asked for."""

    def __init__(self, setup: Setup) -> None:
        super().__init__({DEFAULT.grammar.name: DEFAULT.open(setup)})
        self._setup = setup

    def __missing__(self, name: str) -> Toolchain:
        self[name] = LANGUAGES[name].open(self._setup)
        return self[name]


DEFAULT = PYTHON
"""That of a named file whose name says nothing, of standard input, and of a query that names none."""
LANGUAGES = _Languages({DEFAULT.grammar.name: DEFAULT})

_BY_SUFFIX = {suffix: known for known in KNOWN for suffix in known.suffixes.split()}
_OTHERS = {
    "C": ".c .h",
    "C++": ".cc .cpp .cxx .hh .hpp .cu",
    "C#": ".cs",
    "Cython": ".pyx .pxd",
    "Dart": ".dart",
    "Elixir": ".ex .exs",
    "Haskell": ".hs",
    "Java": ".java",
    "Julia": ".jl",
    "Kotlin": ".kt .kts",
    "Lua": ".lua",
    "Objective-C": ".m .mm",
    "Perl": ".pl .pm",
    "PHP": ".php",
    "R": ".r",
    "Ruby": ".rb",
    "Rust": ".rs",
    "Scala": ".scala",
    "A shell script": ".sh .bash .zsh .ps1",
    "SQL": ".sql",
    "Svelte": ".svelte",
    "Swift": ".swift",
    "Vue": ".vue",
    "Zig": ".zig",
}
_OTHER_BY_SUFFIX = {suffix: name for name, suffixes in _OTHERS.items() for suffix in suffixes.split()}
_STUB = ".pyi"
_NOT_SOURCE = frozenset(
    {".md", ".rst", ".txt", ".toml", ".json", ".yml", ".yaml", ".cfg", ".ini", ".html", ".css"}
)


def known_for(path: Path) -> Known | None:
    return _BY_SUFFIX.get(path.suffix.lower())


def grammar_named(name: str) -> Grammar:
    """Raises KeyError."""
    return LANGUAGES[{known.name: known for known in KNOWN}[name].name].grammar


def why_skipped(path: Path, is_named: bool) -> str | None:
    """For source in a language that is not reviewed, or not switched on."""
    if known := known_for(path):
        return (
            None
            if is_named
            else f"add `{known.name}` to `--languages` or the `languages` setting to review it"
        )
    if name := _OTHER_BY_SUFFIX.get(path.suffix.lower()):
        return f"{name} is not reviewed"
    return "a stub is reviewed only when it is named" if path.suffix == _STUB and not is_named else None


def is_source(path: Path) -> bool:
    """In any language."""
    return path.suffix.lower() in (*_BY_SUFFIX, *_OTHER_BY_SUFFIX, _STUB)


def language_of_buffer(language_id: str, path: Path | None) -> Language | None:
    """By the editor's word for it, or else by its name. A word may name a flavour, as `python.django` does."""
    word = (
        DEFAULT.grammar.name
        if language_id.startswith(DEFAULT.grammar.name)
        else language_id.partition(".")[0].removesuffix("react")
    )
    known = next((k for k in KNOWN if word in k.buffer_ids.split()), None) or (path and known_for(path))
    return LANGUAGES[known.name] if known else None


class Grammars:
    """`is_on` says whether the language of some name is reviewed at a path."""

    def __init__(
        self, is_on: Callable[[str, Path], bool] = lambda name, path: name == DEFAULT.grammar.name
    ) -> None:
        self._is_on = is_on

    def grammar_of(self, path: Path, tree: Tree) -> Grammar | None:
        if known := known_for(path):
            return LANGUAGES[known.name].grammar if self._is_on(known.name, path) else None
        is_default = DEFAULT.holds(path, tree) and self._is_on(DEFAULT.grammar.name, path)
        return DEFAULT.grammar if is_default else None

    def default_for(self, path: Path) -> Grammar:
        if path.suffix.lower() in _NOT_SOURCE or why_skipped(path, is_named=True):
            raise UnreadableError(f"is not a {DEFAULT.title} source file")
        known = known_for(path)
        return LANGUAGES[known.name].grammar if known else DEFAULT.grammar
