"""Loads the languages that are reviewed, and tells which of them a file is in."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from reflect_lsp.languages import Language, Setup, Toolchain
from reflect_lsp.languages.python.language import LANGUAGE as PYTHON
from reflect_lsp.languages.python.tools.kinds import SHEBANG as PYTHON_SHEBANG
from reflect_lsp.repo import Tree
from reflect_lsp.repo.file_kinds import is_prose, why_never_read
from reflect_lsp.settings import BY_NAME, SCRIPT_SUFFIXES, STUB, TEXT, Known, has_tools, known_for
from reflect_lsp.text import Grammar
from reflect_lsp.text.comments import has_known_comments

_OPENING_BYTES = 2000
_PYTHON_LINE = re.compile(rb"(?m)^(?:def \w+\(.*:|class \w.*:|from [\w.]+ import .*|import [\w., ]+)\r?$")
_SHEBANGS = {
    "python": PYTHON_SHEBANG,
    "shell": re.compile(rb"#![^\r\n]*\b(?:ba|da|a)?sh\b"),
    "ruby": re.compile(rb"#![^\r\n]*\bruby\b"),
    "php": re.compile(rb"#![^\r\n]*\bphp\b"),
}


class _Languages(dict[str, Language]):
    """Imports a language when its name is first looked up, so its values are the languages in use."""

    def __missing__(self, name: str) -> Language:
        known = BY_NAME[name]
        if known.depth == "toolchain":
            self[name] = import_module(f"reflect_lsp.languages.{known.name}.language").LANGUAGE
        else:
            from reflect_lsp.languages.syntax.outline import OutlineGrammar
            from reflect_lsp.languages.syntax.text import TextGrammar

            self[name] = Language(OutlineGrammar(known) if known.depth == "outline" else TextGrammar(known))
        return self[name]

    def with_tools(self) -> dict[str, Language]:
        return {name: language for name, language in self.items() if has_tools(name)}


class Toolchains(dict[str, Toolchain]):
    """Opens a project's toolchain for a language when that name is first looked up."""

    def __init__(self, setup: Setup) -> None:
        super().__init__({DEFAULT.grammar.name: DEFAULT.toolchain(setup, DEFAULT.title)})
        self._setup = setup

    def __missing__(self, name: str) -> Toolchain:
        self[name] = LANGUAGES[name].toolchain(self._setup, LANGUAGES[name].title)
        return self[name]


DEFAULT = PYTHON
"""This is the language of standard input that has no name, and of a query that names none."""
LANGUAGES = _Languages({DEFAULT.grammar.name: DEFAULT})


def grammar_named(name: str) -> Grammar:
    """Raises KeyError."""
    return LANGUAGES[name].grammar


def known_in(path: Path, tree: Tree, is_named: bool = False) -> Known:
    """Tells a file's language by its name, or else by its first line. A named Python script needs no `#!`."""
    known = known_for(path)
    if known is TEXT and path.suffix in SCRIPT_SUFFIXES and not path.name.startswith("."):
        with suppress(OSError):
            start = tree.read(path, _OPENING_BYTES) or b""
            if is_named and _PYTHON_LINE.search(start) and not start.startswith(b"#!"):
                return BY_NAME[DEFAULT.grammar.name]
            return next((BY_NAME[name] for name, line in _SHEBANGS.items() if line.match(start)), TEXT)
    return BY_NAME[DEFAULT.grammar.name] if path.suffix == STUB else known


def is_source(path: Path) -> bool:
    """Returns True for a file in a language that no report format uses."""
    if (known := known_for(path)) is not TEXT:
        return known.name not in ("json", "yaml", "html")
    return path.suffix == STUB or (has_known_comments(path) and not is_prose(path) and path.suffix != ".xml")


def language_of_buffer(language_id: str, path: Path | None) -> Language:
    """Goes by the editor's id, which may name a flavour such as `python.django`, or else by the file's name."""
    is_default = language_id.startswith(DEFAULT.grammar.name)
    word = DEFAULT.grammar.name if is_default else language_id.partition(".")[0].removesuffix("react")
    by_word = next((known for known in BY_NAME.values() if word in known.buffer_ids.split()), TEXT)
    by_name = known_for(path) if path else TEXT
    # A finding has the same id here and on the command line only if both cut the file into the same units.
    trusts_word = by_word.depth == "toolchain" or not (path and path.suffix)
    return LANGUAGES[(by_word if trusts_word and by_word is not TEXT else by_name).name]


@dataclass(frozen=True, eq=False)
class Grammars:
    is_on: Callable[[str, Path], bool] = lambda name, path: name == DEFAULT.grammar.name
    """Says whether the language of some name is reviewed at a path."""
    named: Collection[Path] = ()

    def grammar_of(self, path: Path, tree: Tree) -> Grammar | None:
        if why_never_read(path):
            return None
        name = known_in(path, tree, path in self.named).name
        return grammar_named(name) if self.is_on(name, path) else None

    def default_for(self, path: Path, tree: Tree) -> Grammar:
        return grammar_named(known_in(path, tree, is_named=True).name)
