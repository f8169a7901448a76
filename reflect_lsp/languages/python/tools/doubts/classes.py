"""Classes that have more to them than their bodies say: a metaclass, `setattr`, or a subclass."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reflect_lsp.languages.python.syntax.grammar import CLASS, DECORATED
from reflect_lsp.languages.python.syntax.nodes import code_children, text_of
from reflect_lsp.languages.python.tools.doubts.expressions import around, field, scope_of, sources_of
from reflect_lsp.languages.python.tools.inspector import FileNode, Inspector
from reflect_lsp.repo.walking import FOREIGN_MARKS, FOREIGN_NAMES
from reflect_lsp.text.spans import Span

_SUBCLASS = re.compile(rb"class[ \t]+(\w+)(?:\[[^\]\n]*\])?\(([^)]*)\)")
_BASE = re.compile(rb"(\w+)\s*(?:[,\[]|$)")
_SETS_ANY_NAME = re.compile(
    r"""setattr(__)?\(\s*(self|cls)\s*,\s*(f["']|[^"'\s])|(self\.__dict__|vars\(self\))\s*(\.update|\[.*\]\s*=[^=]|=[^=])"""
)
_MOST_RELATIVES = 200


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

    def subclasses(self, name: str) -> Iterator[FileNode]:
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


def name_of(definition: FileNode) -> str:
    return text_of(field(definition.node, "name"))


@dataclass(frozen=True)
class Lineage:
    classes: tuple[FileNode, ...]
    """A class, then its ancestors."""
    makers: tuple[FileNode, ...]
    """Its metaclasses, and the calls that made its bases. Python's own are left out."""
    sets_any_name: bool

    @cached_property
    def declares_its_fields(self) -> bool:
        """The metaclass tells type checkers what it does, as pydantic's does."""
        return any("dataclass_transform" in text_of(maker.node.parent)[:300] for maker in self.makers)

    @cached_property
    def members(self) -> set[str]:
        texts = (text_of(place.node) for place in self.classes)
        pattern = r"(?m)(?:\bdef |\bself\.)(\w+)|^\s+(\w+)\s*[:=]"
        return {first or second for text in texts for first, second in re.findall(pattern, text)}


class Classes:
    """For one check. What it learns holds for as long as the files do."""

    def __init__(self, root: Path, inspector: Inspector, unstubbed: set[str]) -> None:
        self.inspector = inspector
        self.project = Package(root, inspector, is_library=False)
        self._unstubbed = unstubbed
        self._libraries: dict[Path, Package] = {}
        self._lineages: dict[tuple[str, int], Lineage] = {}
        self._field_classes: dict[str, bool] = {}
        self.made: set[tuple[str, str]] = set()
        """The attributes that turned out to be made at run time, each with the place of its class."""

    async def of(self, value: FileNode) -> list[FileNode]:
        names = await self.inspector.classes_of(value)
        if not names and "Self@" in await self.inspector.type_of(value):
            return [value.at(owner)] if (owner := around(value.node, CLASS)) else []
        return [
            name.at(name.node.parent) for name in names if name.node.parent and name.node.parent.type == CLASS
        ]

    async def lineage(self, definition: FileNode) -> Lineage:
        key = (definition.uri, definition.node.start_byte)
        if key not in self._lineages:
            # A class may be named as its own base, by mistake.
            self._lineages[key] = Lineage((definition,), (), False)
            self._lineages[key] = await self._trace(definition)
        return self._lineages[key]

    async def _trace(self, definition: FileNode) -> Lineage:
        classes = [definition]
        makers: list[FileNode] = []
        is_open = not definition.is_standard and await self._sets_any_name(definition)
        bases = field(definition.node, "superclasses")
        for base in code_children(bases) if bases and not definition.is_standard else ():
            is_metaclass = text_of(field(base, "name")) == "metaclass"
            if base.type == "keyword_argument" and not is_metaclass:
                continue
            named = field(base, "value") or base
            found = await self.inspector.declarations(definition.at(named))
            for place in found[:1] or [definition.at(named)]:
                parent = place.node.parent or place.node
                if parent.type == CLASS and not is_metaclass:
                    inherited = await self.lineage(place.at(parent))
                    classes += inherited.classes
                    makers += inherited.makers
                    is_open |= inherited.sets_any_name
                elif not place.is_standard:
                    makers.append(place.at(parent))
        return Lineage(tuple(classes), tuple(makers), is_open)

    async def _sets_any_name(self, definition: FileNode) -> bool:
        """In its own methods, further down its file, or in a decorator."""
        if _SETS_ANY_NAME.search(text_of(definition.node)):
            return True
        if f"setattr({name_of(definition)},".encode() in definition.data:
            return True
        whole = definition.node.parent
        for decorator in whole.named_children[:-1] if whole and whole.type == DECORATED else ():
            used = decorator.named_children[0] if decorator.named_children else decorator
            for place in await self.inspector.declarations(definition.at(field(used, "function") or used)):
                if not place.is_stub and re.search(r"setattr\(|\bcls\.\w+ = ", text_of(place.node.parent)):
                    return True
        return False

    def packages(self, lineage: Lineage) -> list[Package]:
        """The project, and the libraries that a class comes from."""
        first = lineage.classes[0]
        tops = [first.path] if first.is_standard else [place.library for place in lineage.classes]
        found = [self.project]
        for top in dict.fromkeys(filter(None, tops)):
            found.append(self._libraries.setdefault(top, Package(top, self.inspector, is_library=True)))
        return found

    def descendants(self, lineage: Lineage) -> Iterator[FileNode]:
        """By name alone, so a namesake's count too."""
        first = lineage.classes[0]
        packages = self.packages(lineage) if first.library or first.is_standard else [self.project]
        pending, seen = [name_of(first)], {name_of(first)}
        while pending and len(seen) < _MOST_RELATIVES:
            name = pending.pop(0)
            for subclass in (found for package in packages for found in package.subclasses(name)):
                yield subclass
                if name_of(subclass) not in seen:
                    seen.add(name_of(subclass))
                    pending.append(name_of(subclass))

    async def is_exact(self, value: FileNode) -> bool:
        """False for a value whose class may well be another than the one declared."""
        found = await self.of(value)
        for definition in found:
            if definition.is_standard and definition.path.stem in ("typing", "__init__", "abc", "numbers"):
                return False
            lineage = await self.lineage(definition)
            if not definition.is_standard and next(self.descendants(lineage), None):
                return False
        return bool(found)

    async def names_a_field(self, types: str) -> bool:
        """`name = CharField()` in the body of a class with a metaclass says little of what `item.name` is."""
        for name in sorted(
            set(re.findall(r"\b[A-Z]\w+", types)) - {"None", "Literal", "Unknown", "Any", "Self"}
        ):
            if await self._is_field_class(name):
                return True
        return False

    async def involves_a_field(self, value: FileNode, types: str) -> bool:
        if await self.names_a_field(types):
            return True
        for part in sources_of(value.node):
            if part.type == "attribute" and await self._is_field(value.at(part)):
                return True
        return False

    async def _is_field(self, attribute: FileNode) -> bool:
        for place in await self.inspector.declarations(attribute):
            assignment = place.node.parent
            if assignment and assignment.type == "assignment" and await self.has_a_maker(place):
                value, owner = field(assignment, "right"), field(attribute.node, "object")
                if value and value.type == "call" and not field(assignment, "type"):
                    return True
                # On the class itself, a declared field may be a column.
                if owner and (await self.inspector.type_of(attribute.at(owner))).startswith(
                    ("<class", "type[")
                ):
                    return True
        return False

    async def _is_field_class(self, name: str) -> bool:
        if name not in self._field_classes:
            self._field_classes[name] = False
            for uri, found in self.project.search(f"{name}(", rf"[ \t]\w+ = (?:\w+\.)*({name})\("):
                place = self.inspector.place(uri, Span(*found.span(1)))
                if place and await self.has_a_maker(place):
                    self._field_classes[name] = any(
                        d.library for d in await self.inspector.declarations(place)
                    )
                    break
        return self._field_classes[name]

    async def has_a_maker(self, member: FileNode) -> bool:
        """True in the body of a class whose metaclass no stub describes."""
        owner = scope_of(member.node)
        if owner.type != CLASS or member.is_stub:
            return False
        return any(map(self.is_unstubbed, (await self.lineage(member.at(owner))).makers))

    def is_unstubbed(self, maker: FileNode) -> bool:
        if maker.library and not maker.is_stub:
            self._unstubbed.add(maker.library.stem)
        return not maker.is_stub
