"""Searching the text of the project and of a library, for what ty does not follow."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from reflect_lsp.languages.python.syntax.grammar import CLASS
from reflect_lsp.languages.python.syntax.nodes import text_of
from reflect_lsp.languages.python.tools.doubts.reading import around, field
from reflect_lsp.languages.python.tools.inspector import Inspector, Place
from reflect_lsp.repo.walking import FOREIGN_MARKS, FOREIGN_NAMES
from reflect_lsp.text.spans import Span

_SUBCLASS = re.compile(rb"class[ \t]+(\w+)(?:\[[^\]\n]*\])?\(([^)]*)\)")
_BASE = re.compile(rb"(\w+)\s*(?:[,\[]|$)")


class Package:
    """The Python files under a folder, or one file. They are read when first searched."""

    def __init__(self, top: Path, inspector: Inspector, is_library: bool) -> None:
        self._top, self._inspector, self._is_library = top, inspector, is_library
        self._subclasses: dict[bytes, list[tuple[str, Span]]] | None = None

    def search(self, word: str, pattern: str) -> Iterator[tuple[str, re.Match[bytes]]]:
        """The matches on the lines that hold a word, each with its file's address."""
        compiled, needle = re.compile(pattern.encode()), word.encode()
        for name, data in self._texts.items():
            end = 0
            while (at := data.find(needle, end)) >= 0:
                end = data.find(b"\n", at) + 1 or len(data)
                if found := compiled.search(data, data.rfind(b"\n", 0, at) + 1, end):
                    yield Path(name).as_uri(), found

    def subclasses(self, name: str) -> Iterator[Place]:
        """The classes that list a base of some name."""
        if self._subclasses is None:
            self._subclasses = defaultdict(list)
            for file, data in self._texts.items():
                for found in _SUBCLASS.finditer(data):
                    for base in set(_BASE.findall(found[2])):
                        self._subclasses[base].append((file, Span(*found.span(1))))
        for file, span in self._subclasses.get(name.encode(), ()):
            place = self._inspector.place(Path(file).as_uri(), span)
            if place and place.node.type == "identifier" and (definition := around(place.node, CLASS)):
                yield place.at(definition)

    @cached_property
    def _texts(self) -> dict[str, bytes]:
        """By the file's name. For thousands of files, a `Path` takes longer to make than they take to read."""
        files = [str(self._top)] if self._top.is_file() else []
        for parent, folders, names in os.walk(self._top):
            if parent == str(self._top) or self._is_searched(os.path.basename(parent), [*folders, *names]):
                folders.sort()
                files += (os.path.join(parent, n) for n in sorted(names) if n.endswith((".py", ".pyi")))
            else:
                folders.clear()
        return {file: self._inspector.read_file(file) for file in files}

    def _is_searched(self, folder: str, entries: list[str]) -> bool:
        if self._is_library:
            return folder not in ("tests", "__pycache__")
        return not (folder.startswith(".") or folder in FOREIGN_NAMES or FOREIGN_MARKS.intersection(entries))


def name_of(definition: Place) -> str:
    return text_of(field(definition.node, "name"))
