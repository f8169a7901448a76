"""The languages that are reviewed, and which of them a file is in."""

from pathlib import Path

from reflect_lsp.languages import Language
from reflect_lsp.languages.python.language import PYTHON
from reflect_lsp.repo.revision import Tree
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.snapshot import Grammar

DEFAULT = PYTHON
"""That of a named file whose name says nothing, of standard input, and of a team's queries."""
LANGUAGES: dict[str, Language] = {language.grammar.name: language for language in (PYTHON,)}

_OTHERS = {
    "C": ".c .h",
    "C++": ".cc .cpp .cxx .hh .hpp .cu",
    "C#": ".cs",
    "Cython": ".pyx .pxd",
    "Dart": ".dart",
    "Elixir": ".ex .exs",
    "Go": ".go",
    "Haskell": ".hs",
    "Java": ".java",
    "JavaScript": ".js .jsx .mjs .cjs .vue .svelte",
    "Julia": ".jl",
    "Kotlin": ".kt .kts",
    "Lua": ".lua",
    "A notebook": ".ipynb",
    "Objective-C": ".m .mm",
    "Perl": ".pl .pm",
    "PHP": ".php",
    "R": ".r",
    "Ruby": ".rb",
    "Rust": ".rs",
    "Scala": ".scala",
    "A shell script": ".sh .bash .zsh .ps1",
    "SQL": ".sql",
    "Swift": ".swift",
    "TypeScript": ".ts .tsx .mts .cts",
    "Zig": ".zig",
}
_OTHER_BY_SUFFIX = {suffix: name for name, suffixes in _OTHERS.items() for suffix in suffixes.split()}
_STUB = ".pyi"
_NOT_SOURCE = frozenset(
    {".md", ".rst", ".txt", ".toml", ".json", ".yml", ".yaml", ".cfg", ".ini", ".html", ".css"}
)


def why_skipped(path: Path, is_named: bool) -> str | None:
    """For source in a language that is not reviewed."""
    if name := _OTHER_BY_SUFFIX.get(path.suffix.lower()):
        return f"{name} is not reviewed"
    return "a stub is reviewed only when it is named" if path.suffix == _STUB and not is_named else None


def is_source(path: Path) -> bool:
    """In any language."""
    suffixes = (suffix for language in LANGUAGES.values() for suffix in language.suffixes)
    return path.suffix.lower() in (*suffixes, *_OTHER_BY_SUFFIX, _STUB)


def language_of_buffer(language_id: str, path: Path | None) -> Language | None:
    """By the editor's word for it, or else by its name."""
    named = (x for name, x in LANGUAGES.items() if language_id.startswith(name))
    return next(named, None) or next(
        (x for x in LANGUAGES.values() if path and path.suffix in x.suffixes), None
    )


class Grammars:
    def grammar_of(self, path: Path, tree: Tree) -> Grammar | None:
        return next((language.grammar for language in LANGUAGES.values() if language.holds(path, tree)), None)

    def default_for(self, path: Path) -> Grammar:
        if path.suffix.lower() in _NOT_SOURCE or why_skipped(path, is_named=True):
            raise UnreadableError(f"is not a {DEFAULT.title} source file")
        return DEFAULT.grammar
