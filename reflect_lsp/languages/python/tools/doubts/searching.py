"""Searching the text of the project and of a library, for what ty does not follow."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from reflect_lsp.languages.python.syntax.grammar import CLASS
from reflect_lsp.languages.python.syntax.nodes import text_of
from reflect_lsp.languages.python.tools.doubts.reading import around, field
from reflect_lsp.languages.python.tools.inspector import Inspector, Place
from reflect_lsp.repo.walking import is_foreign
from reflect_lsp.text.spans import Span

_SUBCLASS = re.compile(rb"class[ \t]+(\w+)(?:\[[^\]\n]*\])?\(([^)]*)\)")


class Package:
    """The Python files under a folder, or one file. They are read when first searched."""

    def __init__(self, top: Path, inspector: Inspector, is_library: bool) -> None:
        self._top, self._inspector, self._is_library = top, inspector, is_library
        self._uris: list[str] | None = None
        self._subclasses: dict[bytes, list[tuple[str, Span]]] | None = None

    def search(self, word: str, pattern: str) -> Iterator[tuple[str, re.Match[bytes]]]:
        """The matches on the lines that hold a word, each with its file's address."""
        compiled, needle = re.compile(pattern.encode()), word.encode()
        for uri in self._files():
            data, end = self._inspector.read(uri), 0
            while (at := data.find(needle, end)) >= 0:
                end = data.find(b"\n", at) + 1 or len(data)
                if found := compiled.search(data, data.rfind(b"\n", 0, at) + 1, end):
                    yield uri, found

    def subclasses(self, name: str) -> Iterator[Place]:
        """The classes that list a base of some name."""
        if self._subclasses is None:
            self._subclasses = defaultdict(list)
            for uri in self._files():
                for found in _SUBCLASS.finditer(self._inspector.read(uri)):
                    for base in set(re.findall(rb"(\w+)\s*(?:[,\[]|$)", found[2])):
                        self._subclasses[base].append((uri, Span(*found.span(1))))
        for uri, span in self._subclasses.get(name.encode(), ()):
            place = self._inspector.place(uri, span)
            if place and place.node.type == "identifier" and (definition := around(place.node, CLASS)):
                yield place.at(definition)

    def _files(self) -> list[str]:
        if self._uris is None:
            self._uris = [self._top.as_uri()] if self._top.is_file() else []
            for parent, folders, names in os.walk(self._top):
                folders[:] = sorted(name for name in folders if self._is_searched(Path(parent, name)))
                self._uris += (Path(parent, n).as_uri() for n in sorted(names) if n.endswith((".py", ".pyi")))
        return self._uris

    def _is_searched(self, folder: Path) -> bool:
        if self._is_library:
            return folder.name not in ("tests", "__pycache__")
        return not folder.name.startswith(".") and not is_foreign(folder)


def name_of(definition: Place) -> str:
    return text_of(field(definition.node, "name"))
