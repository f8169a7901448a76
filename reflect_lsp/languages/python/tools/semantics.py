"""Asks a running ty about expressions, and finds what a metaclass or a subclass adds to a class."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from reflect_lsp.languages.python.nodes import CLASS, check_limits
from reflect_lsp.languages.python.tools.nodes import PyNode, SourceFile
from reflect_lsp.languages.servers.client import LanguageServer, path_of
from reflect_lsp.repo.work_tree import FOREIGN_MARKS, FOREIGN_NAMES
from reflect_lsp.text import LineIndex, Span, UnreadableError

_SUBCLASS = re.compile(rb"class[ \t]+(\w+)(?:\[[^\]\n]*\])?\(([^)]*)\)")
_BASE = re.compile(rb"(\w+)\s*(?:[,\[]|$)")
_MEMBER = re.compile(r"(?m)(?:\bdef |\bself\.)(\w+)|^\s+(\w+)\s*[:=]")
_ASSIGNED = re.compile(r"\bself\.(\w+)\s*(?::[^=\n]+)?=(?!=)")
_SETS_ANY_NAME = re.compile(
    r"""setattr(__)?\(\s*(self|cls)\s*,\s*(f["']|[^"'\s])|(self\.__dict__|vars\(self\))\s*(\.update|\[.*\]\s*=[^=]|=[^=])"""
)
_FIELD_CLASS = re.compile(r"\b(?:[A-Z]\w+Field|ForeignKey|^Column)\b")
_MOST_RELATIVES = 200


@dataclass(frozen=True)
class Lineage:
    classes: tuple[PyNode, ...]
    """Holds a class, then its ancestors."""
    makers: tuple[PyNode, ...] = ()
    """Holds its metaclasses, and the calls that made its bases. Python's own are left out."""
    sets_any_name: bool = False

    @cached_property
    def declares_its_fields(self) -> bool:
        """Returns True when the metaclass tells type checkers what it does, as pydantic's does."""
        return any("dataclass_transform" in maker.parent.text[:300] for maker in self.makers)

    @property
    def makes_attributes(self) -> bool:
        return bool(self.makers) and not self.declares_its_fields

    @cached_property
    def members(self) -> set[str]:
        return {first or second for one in self.classes for first, second in _MEMBER.findall(one.text)}

    @cached_property
    def assigned(self) -> set[str]:
        """Names what the methods set on `self`, even in inner functions, where ty does not look."""
        return {name for one in self.classes for name in _ASSIGNED.findall(one.text)}


class PackageText:
    """Searches the Python files under a folder, or one file. They are read when first searched."""

    def __init__(self, top: Path, read: Callable[[str], bytes], is_library: bool) -> None:
        self._top, self._read, self._is_library = top, read, is_library
        self.search = cache(self._search)

    def _search(self, word: str, pattern: str) -> list[re.Match[bytes]]:
        """Returns the matches on the lines that hold a word."""
        found, wanted, compiled = list[re.Match[bytes]](), word.encode(), re.compile(pattern.encode())
        for data in self._texts.values():
            end = 0
            while (at := data.find(wanted, end)) >= 0:
                end = data.find(b"\n", at) + 1 or len(data)
                found += filter(None, [compiled.search(data, data.rfind(b"\n", 0, at) + 1, end)])
        return found

    @cached_property
    def subclasses(self) -> Mapping[str, list[tuple[str, re.Match[bytes]]]]:
        """Lists the `class` lines with their files, by the name of each base."""
        found = defaultdict(list)
        for name, data in self._texts.items():
            for line in _SUBCLASS.finditer(data):
                for base in set(_BASE.findall(line[2])):
                    found[base.decode()].append((name, line))
        return found

    @cached_property
    def _texts(self) -> dict[str, bytes]:
        """Reads the texts by file name, since a `Path` takes longer to make than its file takes to read."""
        files = [str(self._top)] if self._top.is_file() else []
        for parent, folders, names in os.walk(self._top):
            if parent == str(self._top) or self._is_searched(os.path.basename(parent), [*folders, *names]):
                folders.sort()
                files += (os.path.join(parent, n) for n in sorted(names) if n.endswith((".py", ".pyi")))
            else:
                folders.clear()
        return {file: self._read(file) for file in files}

    def _is_searched(self, folder: str, entries: list[str]) -> bool:
        if self._is_library:
            return folder not in ("tests", "__pycache__")
        return not (folder.startswith(".") or folder in FOREIGN_NAMES or FOREIGN_MARKS.intersection(entries))


class Semantics:
    """Serves one check, while its documents are open. Ask one question at a time."""

    def __init__(self, server: LanguageServer, opened: Mapping[str, bytes]) -> None:
        """`opened` holds the texts that stand in for files, by URI."""
        self.project = PackageText(server.root, self.read, is_library=False)
        self.unstubbed: set[str] = set()
        """Names the libraries whose classes ty could not follow, and has no stubs for."""
        self._server = server
        self._texts = {str(path_of(uri)): data for uri, data in opened.items()}
        self._library_at = cache(partial(PackageText, read=self.read, is_library=True))
        self._lines_of = lru_cache(maxsize=64)(LineIndex)
        self._files: dict[str, SourceFile] = {}
        self._lineages: dict[PyNode, Lineage] = {}

    def drop_trees(self) -> None:
        """Frees the trees. One is some thirty times its text, so a large check does this after each batch."""
        self._files, self._lineages = {}, {}

    def read(self, name: str) -> bytes:
        """Reads each file once, so that a span stays true when the file is saved meanwhile."""
        if name not in self._texts:
            self._texts[name] = b""
            with suppress(OSError), open(name, "rb") as file:
                self._texts[name] = file.read()
        return self._texts[name]

    def file(self, uri: str) -> SourceFile:
        """A text past the limits counts as empty."""
        if uri not in self._files:
            try:
                check_limits(data := self.read(str(path_of(uri))))
            except UnreadableError:
                data = b""
            self._files[uri] = SourceFile(data, uri)
        return self._files[uri]

    async def declarations(self, node: PyNode) -> list[PyNode]:
        """Finds the declarations of a name, or of the last name of a dotted one."""
        name = _last_name(node)
        return self._places(await self._ask("declaration", name)) if name.type == "identifier" else []

    async def signature_of(self, callee: PyNode) -> str:
        return _hover_text(await self._ask("hover", _last_name(callee)))

    async def type_of(self, value: PyNode) -> str:
        return _hover_text(await self._ask_about_value("hover", value)) or "Unknown"

    async def type_definitions(self, value: PyNode) -> list[PyNode]:
        return self._places(await self._ask_about_value("typeDefinition", value))

    async def lineages_of(self, value: PyNode) -> list[Lineage]:
        """Returns a lineage for each class that a value may have."""
        found = [name.parent for name in await self.type_definitions(value)]
        if not found and "Self@" in await self.type_of(value):
            found = [value.around(CLASS)]
        return [await self.lineage(definition) for definition in found if definition.type == CLASS]

    async def lineage(self, definition: PyNode) -> Lineage:
        if definition not in self._lineages:
            # A class may be named as its own base, by mistake.
            self._lineages[definition] = Lineage((definition,))
            if not definition.file.is_standard:
                self._lineages[definition] = await self._trace(definition)
        return self._lineages[definition]

    def packages(self, lineage: Lineage) -> list[PackageText]:
        """Returns the project, and the libraries that a class comes from."""
        first = lineage.classes[0].file
        tops = [first.path] if first.is_standard else [one.file.library for one in lineage.classes]
        return [self.project, *map(self._library_at, dict.fromkeys(filter(None, tops)))]

    def descendants(self, lineage: Lineage) -> Iterator[PyNode]:
        """Yields a class's subclasses. They are found by name alone, so those of a namesake count too."""
        first = lineage.classes[0]
        packages = self.packages(lineage) if first.file.library or first.file.is_standard else [self.project]
        pending, seen = [first["name"].text], {first["name"].text}
        while pending and len(seen) < _MOST_RELATIVES:
            base = pending.pop(0)
            for file, line in (match for package in packages for match in package.subclasses.get(base, ())):
                name = self.file(Path(file).as_uri()).at(Span(*line.span(1)))
                if name.type == "identifier" and name.parent.type == CLASS:
                    yield name.parent
                    pending += {name.text} - seen
                    seen.add(name.text)

    async def is_exact(self, value: PyNode) -> bool:
        """Returns False for a value whose class may well be another than the one declared."""
        found = await self.lineages_of(value)
        for lineage in found:
            file = lineage.classes[0].file
            if file.is_standard and file.path.stem in ("typing", "__init__", "abc", "numbers"):
                return False
            if not file.is_standard and any(self.descendants(lineage)):
                return False
        return bool(found)

    async def involves_a_field(self, value: PyNode, types: str = "") -> bool:
        """`name = CharField()` in the body of a class with a metaclass says little of what `item.name` is."""
        for part in value.sources():
            if part.type == "attribute" and await self._is_field(part):
                return True
        # It may have been copied from a field in another function. The project's own classes only sound like one.
        return any(not self.project.search(name, rf"class {name}\b") for name in _FIELD_CLASS.findall(types))

    async def has_a_maker(self, member: PyNode) -> bool:
        """Returns True in the body of a class whose metaclass no stub describes."""
        may_have_one = member.scope.type == CLASS and not member.file.is_stub
        return may_have_one and self.lacks_stubs(await self.lineage(member.scope))

    def lacks_stubs(self, lineage: Lineage) -> bool:
        """Tells whether a metaclass has no stubs, and notes the libraries that lack them."""
        files = [maker.file for maker in lineage.makers if not maker.file.is_stub]
        self.unstubbed.update(file.library.stem for file in files if file.library)
        return bool(files)

    async def _is_field(self, attribute: PyNode) -> bool:
        for name in await self.declarations(attribute):
            if name.file.is_stub or (assignment := name.parent).type != "assignment":
                continue
            if await self.has_a_maker(name):
                if assignment["right"].type == "call" and not assignment["type"]:
                    return True
                # On the class itself, a declared field may be a column.
                if (await self.type_of(attribute["object"])).startswith(("<class", "type[")):
                    return True
        return False

    async def _trace(self, definition: PyNode) -> Lineage:
        classes, makers, is_open = [definition], list[PyNode](), await self._sets_any_name(definition)
        for base in definition["superclasses"].children:
            is_metaclass = base["name"].text == "metaclass"
            if base.type == "keyword_argument" and not is_metaclass:
                continue
            named = base["value"] or base
            found = await self.declarations(named)
            name = found[0] if found else named
            if name.parent.type == CLASS and not is_metaclass:
                inherited = await self.lineage(name.parent)
                classes += inherited.classes
                makers += inherited.makers
                is_open |= inherited.sets_any_name
            elif not name.file.is_standard:
                makers.append(name.parent or name)
        return Lineage(tuple(classes), tuple(makers), is_open)

    async def _sets_any_name(self, definition: PyNode) -> bool:
        """Looks in the class's own methods, further down its file, and in its decorators."""
        if f"setattr({definition['name'].text},".encode() in definition.file.data:
            return True
        for decorator in definition.parent.children[:-1] if definition.is_decorated else ():
            for name in await self.declarations(decorator.child(0)["function"] or decorator.child(0)):
                if not name.file.is_stub and re.search(r"setattr\(|\bcls\.\w+ = ", name.parent.text):
                    return True
        return bool(_SETS_ANY_NAME.search(definition.text))

    async def _ask_about_value(self, method: str, value: PyNode) -> Any:
        """ty answers for names only, so any other expression is given one for the time of the question."""
        if value.type in ("identifier", "attribute"):
            return await self._ask(method, _last_name(value))
        uri, data, start, end = value.file.uri, value.file.data, value.start, value.end
        self._server.change(uri, b"%b(_inspected := %b)%b" % (data[:start], data[start:end], data[end:]))
        try:
            return await self._ask(method, value, shift=1)
        finally:
            self._server.change(uri, data)

    async def _ask(self, method: str, node: PyNode, shift: int = 0) -> Any:
        line, column = self._lines_of(node.file.data).position(node.start, self._server.encoding)
        position = {"line": line, "character": column + shift}
        return await self._server.ask(method, node.file.uri, position=position)

    def _places(self, locations: Any) -> list[PyNode]:
        found = []
        for location in locations or ():
            uri = location["uri"]
            # ty escapes more of a path than Python does.
            file = self.file(path_of(uri).as_uri() if uri.startswith("file:") else uri)
            span = self._server.span_in(self._lines_of(file.data), location["range"])
            # A whole module has an empty range.
            found.append(file.at(span) if span.end else file.root)
        return found


def _last_name(node: PyNode) -> PyNode:
    while node.type in ("attribute", "dotted_name", "relative_import") and node.children:
        node = node.child(-1)
    return node


def _hover_text(hover: Any) -> str:
    """Returns a hover's text on one line, without the docstring."""
    return " ".join(hover["contents"]["value"].partition("\n---")[0].split()) if hover else ""
