"""Finds the files in which ty may see a new fault after a change.

ty infers no function's result, so a body counts only where it sets an attribute or a global name. To use a name, a
file spells it and its module. A declaration that uses a changed name passes the change on to the names that it binds.
Words are compared, not meanings, so this errs towards more files.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from reflect_lsp.languages import Edits
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.python.syntax.nodes import BRANCHES, CLASS, FUNCTION, IMPORTS, bound_names, header
from reflect_lsp.languages.python.tools.nodes import PyNode, SourceFile
from reflect_lsp.repo import Revision
from reflect_lsp.text import Snapshot, Span

_ANY = "*"
"""This stands for names that are not listed, as those of `import *` are not."""
_WORD = re.compile(r"\w+")

_SETS_ATTRIBUTE = re.compile(
    r"(?m)\.\w+[])]? *[-+*/|&]?=(?!=)|^\s*\w+\.\w+ *[:,]|\b(?:as|for) +\w+\.|\b(?:setattr|__dict__|vars)\b"
)
_GLOBAL = re.compile(r"global(?<!\wglobal) ([\w, ]+?) *(?:#.*)?\r?$", re.MULTILINE)
_CAPITALIZED = re.compile(r"\b(?!None\b)_*[A-Z]\w*")
_IS_A_DEMAND = re.compile(r"\b(?:abstract\w+|Protocol|overload)\b")
_DECIDE_ALL_NAMES = frozenset({"__all__", "__getattr__", "__path__"})
_REACHES_THE_MODULE = re.compile(r"__all__|__path__|\b(?:globals|locals|vars|exec|setattr|modules|_?exit)\b")
_WORD_BYTES = bytes(b if b > 127 or _WORD.match(chr(b)) else 32 for b in range(256))
_STAR_IMPORT = re.compile(rb"import[\s\\]*\*")
_NOT_CALLED = re.compile(r"\w+\b(?!\()")
_FEW = 60
"""So many files are checked sooner than they are told apart."""
_MANY = 250
"""Past so many files, following a change costs more than it spares."""


@dataclass(frozen=True)
class _Declaration:
    names: frozenset[str]
    """It binds these in the module. A part of a class binds the class, and one that may affect any name has none."""
    head: str
    """Holds its text, after the conditions around it."""
    function: str = ""
    """Holds the name of a function or a method that nobody can use without spelling it."""
    result: str = ""
    """Holds what decides the type of that function's result."""
    body: str = ""
    """Holds the body of a function that may set names or attributes. Few of these are ever looked into."""
    place: tuple[bytes, int] = field(default=(b"", 0), compare=False)
    """Holds the file's text, and where that function starts."""

    @cached_property
    def text(self) -> str:
        """Returns all that decides what its names mean. It is empty for a body that sets nothing."""
        if not self.body:
            return self.head
        data, start = self.place
        setting = _assignments(SourceFile(data).at(Span(start, start + 1))["body"], self.names)
        return setting and f"{self.head}\n{setting}"

    def uses(self, word: str) -> bool:
        return (word in self.head or word in self.body) and word in _WORD.findall(self.text)


def _declarations(data: bytes) -> list[_Declaration]:
    """Lists a module's declarations in source order. The parts of its classes come last."""
    found: list[_Declaration] = []
    scopes = [(SourceFile(data).root, frozenset[str](), "")]
    while scopes:
        body, owner, owners_head = scopes.pop()
        for statement, conditions in _statements(body):
            definition, head = statement["definition"] or statement, conditions + _head(statement)
            own = frozenset({definition["name"].text})
            if definition.type == CLASS:
                scopes.append((definition["body"], owner or own, head))
                found.append(_Declaration(owner or own, head))
            elif definition.type == FUNCTION:
                found += _of_function(definition, head, owner or own - _DECIDE_ALL_NAMES, owners_head)
            else:
                found += [_Declaration(owner, head)] if owner else _of_statement(statement, conditions)
    return found


def _statements(body: PyNode) -> Iterator[tuple[PyNode, str]]:
    """Yields the statements of one scope but for docstrings, each with the heads of the branches that it is in."""
    stack = [(node, "") for node in reversed(body.children)]
    while stack:
        node, conditions = stack.pop()
        if node.type != "expression_statement" or not node.child(0).type.endswith("string"):
            yield node, conditions
        if node.type in BRANCHES:
            inner = [
                n for child in node.children for n in (child.children if child.type == "block" else [child])
            ]
            head = f"{conditions}{_head(node)}\n"
            stack += ((one, head) for one in reversed(inner) if one.type in BRANCHES or one.parent != node)


def _head(statement: PyNode) -> str:
    """Returns a compound statement up to its colon, or all of a simple one."""
    end = header(statement.node).end if statement.node else 0
    return statement.file.data[statement.start : end].decode(errors="replace")


def _of_statement(statement: PyNode, conditions: str) -> list[_Declaration]:
    if statement.node and statement.type in IMPORTS:
        bound = bound_names(statement.node) or {_ANY: statement.text}
        lines = ((frozenset({name}) - _DECIDE_ALL_NAMES, line) for name, line in bound.items())
        return [_Declaration(names, conditions + line) for names, line in lines]
    names, head = _assigned(statement), _head(statement)
    is_a_call = statement.type == "expression_statement" and statement.child(0).type == "call"
    if not names and (statement.type in BRANCHES or (is_a_call and not _REACHES_THE_MODULE.search(head))):
        return []
    return [_Declaration(frozenset() if names & _DECIDE_ALL_NAMES else names, conditions + head)]


def _of_function(definition: PyNode, head: str, names: frozenset[str], owner: str) -> Iterator[_Declaration]:
    name, parameters, body = (definition[part].text for part in ("name", "parameters", "body"))
    text = head + (" yield" if "yield" in body and re.search(r"\byield\b", body) else "")
    # An operator calls `__add__`, and an abstract method is missed, by code that spells neither.
    if name.endswith("__") or _IS_A_DEMAND.search(owner + text):
        yield _Declaration(names, text)
    else:
        # A type variable carries the parameters' types into the result.
        returned = _CAPITALIZED.findall(definition["return_type"].text)
        is_generic = not set(returned).isdisjoint(_CAPITALIZED.findall(parameters))
        yield _Declaration(names, text, name, text if is_generic else text.replace(parameters, ""))
    if it_sets := frozenset(_WORD.findall(" ".join(_GLOBAL.findall(body)))).union(names if owner else ()):
        yield _Declaration(it_sets, head, body=body, place=(definition.file.data, definition.start))
    if "globals()" in body:
        yield _Declaration(frozenset(), "".join(line for line in body.splitlines() if "globals()" in line))


def _assignments(body: PyNode, names: frozenset[str]) -> str:
    """Returns a function's statements that set attributes or some names, and those on which they depend."""
    kept, used = list[str](), set(names)
    for statement, conditions in reversed(list(_statements(body))):
        head = _head(statement)
        own = _WORD.findall(head) if statement.type in BRANCHES and kept else _assigned(statement)
        if _SETS_ATTRIBUTE.search(head) or not used.isdisjoint(own):
            kept.append(conditions + head)
            used |= set(_WORD.findall(head)) - {"self", "cls"}
    return "\n".join(kept)


def _assigned(statement: PyNode) -> frozenset[str]:
    """Returns the names in a statement's targets. For `for`, `with` and `:=`, it returns all in its head."""
    if statement.type in ("for_statement", "with_statement") or ":=" in _head(statement):
        parts = (part for part in statement.children if part.type not in ("block", *BRANCHES))
        return frozenset(name for part in parts for name in part.names())
    targets, node = [], statement.child(0) if statement.type == "expression_statement" else statement
    while node.type in ("assignment", "augmented_assignment", "type_alias_statement"):
        targets.append(node["left"].text)
        node = node["right"]
    return frozenset(_WORD.findall(" ".join(targets)))


@dataclass(frozen=True)
class _Changed:
    path: Path
    name: str
    """The module binds this name."""
    spelled: frozenset[str] = frozenset()
    """When no result has another type than before, it breaks only code that spells one of these, or is handed it."""


async def reverse_dependencies(head: Revision, edits: Edits) -> set[Path] | None:
    """Returns the files that some edits can break, or None for every file."""
    changed = {one for path, (before, after) in edits.items() for one in _changes(path, before, after)}
    if not changed:
        return set()
    # A stub may stand for a module of another name, as those in `requests-stubs` do.
    if any(one.path.suffix == ".pyi" for one in changed):
        return None
    paths = await head.files(head.top, lambda grammar: grammar is GRAMMAR)
    paths += (path for path, buffer in head.buffers.items() if buffer.grammar is GRAMMAR)
    project = _Project(head, [*paths, *(one.path for one in changed)])
    narrow = [one for one in changed if one.spelled]
    words = {word for one in narrow for word in one.spelled}
    spelling = set(await head.mentioning(head.top, words)).union(edits).intersection(paths)
    if len(spelling) > _FEW and (users := project.spread(narrow)) is not None:
        spelling &= users | edits.keys()
    handed_on = (_Changed(path, name) for path in spelling for name in project.handing_on(path, words))
    found = project.spread([*(one for one in changed if not one.spelled), *handed_on])
    return None if found is None else found | spelling


def _changes(path: Path, before: Snapshot | None, after: Snapshot | None) -> Iterator[_Changed]:
    if before and after and before.path == after.path and before.data == after.data:
        return
    is_broken = any(version and version.syntax.has_error() for version in (before, after))
    if is_broken or not (before and after and before.path == after.path):
        yield from (_Changed(place, _ANY) for place in (path, before and before.path) if place)
        return
    own = _declarations(after.data)
    old, new = _grouped(_declarations(before.data)), _grouped(own)
    old_names, new_names = ({name for name, _ in keys} for keys in (old, new))
    for name, function in old.keys() | new.keys():
        had, has = old.get((name, function), []), new.get((name, function), [])
        if had == has or _texts(had, has) == _texts(has, had):
            continue
        if name != _ANY and name not in old_names & new_names:
            # A new name may hide another: a submodule, or one from `import *`.
            spelled = {name}
        elif function and (not (had and has) or [d.result for d in had] == [d.result for d in has]):
            # A class that loses a method may no longer pass for what it did.
            spelled = {function} if has else {function, name}
        else:
            spelled = set()
        yield from (_Changed(path, other, frozenset(spelled)) for other in _passed_on(own, {name}))


def _texts(own: list[_Declaration], others: list[_Declaration]) -> list[str]:
    """Returns the texts of some declarations. A body that the other version has too is not looked into."""
    return [one.text for one in own if not (one.body and one in others) and one.text]


def _grouped(found: Iterable[_Declaration]) -> dict[tuple[str, str], list[_Declaration]]:
    groups = defaultdict(list)
    for declaration in found:
        for name in declaration.names or (_ANY,):
            groups[name, declaration.function].append(declaration)
    return groups


def _passed_on(own: Sequence[_Declaration], names: set[str], words: Iterable[str] = ()) -> set[str]:
    """Returns some names of a module, and all others there that depend on them or on some words."""
    found, due = set(names), [*names, *words]
    while due:
        word = due.pop()
        for declaration in own:
            if not declaration.names <= found and declaration.uses(word):
                due += declaration.names - found
                found |= declaration.names
    return found


def _words(data: bytes) -> set[str]:
    return set(data.translate(_WORD_BYTES).decode(errors="replace").split())


class _Project:
    def __init__(self, head: Revision, paths: Sequence[Path]) -> None:
        self._texts = {path: head.read(path) or b"" for path in paths}
        self._importers = cache(self._find_importers)
        self._declarations = cache(lambda path: _declarations(s.data) if (s := head.find(path)) else None)
        self._spelling: dict[str, list[Path]] = defaultdict(list)
        """Holds the files that spell each module's name, once one is asked for."""

    def handing_on(self, path: Path, words: set[str]) -> set[str]:
        """Returns a file's names that depend on one of some words as a value, and so may stand for it."""
        if (own := self._declarations(path)) is None:
            return {_ANY}
        spelled = words & _words(self._texts[path])
        users = (one for one in own if any(map(one.uses, spelled)))
        holders = (one for one in users if spelled.intersection(_NOT_CALLED.findall(one.text)))
        return _passed_on(own, {name for one in holders for name in one.names} - words)

    def spread(self, changed: Iterable[_Changed]) -> set[Path] | None:
        """Returns the files that use what changed, or what depends on it. Returns None when they are too many."""
        found, known, due = set[Path](), defaultdict[Path, set[str]](set), defaultdict[Path, set[str]](set)
        for one in changed:
            due[one.path].add(one.name)
        while due:
            uses = []
            for source, names in due.items():
                if new := names - known[source]:
                    known[source] |= new
                    uses += [(user, source, self._used(user, new)) for user in self._importers(source)]
            found.update(user for user, _, names in uses if names)
            if len(found) > _MANY:
                return None
            due = defaultdict(set)
            for user, source, names in uses:
                if names and self._importers(user):
                    due[user] |= self._exported(user, GRAMMAR.module_name(source), names)
        return found

    def _find_importers(self, path: Path) -> list[Path]:
        """Lists the files that spell a module and its package. A relative import does not spell its own folders."""
        if not self._spelling:
            modules = {name for other in self._texts for name in (other.stem, *other.parts[:-1])}
            for other, data in self._texts.items():
                for name in modules & _words(data).union(other.parts[:-1]):
                    self._spelling[name].append(other)
        folder = path.parent.parent if path.stem == "__init__" else path.parent
        package = folder.name if folder / "__init__.py" in self._texts else ""
        named, word = self._spelling[GRAMMAR.module_name(path)], package.encode(errors="replace")
        return [other for other in named if package in other.parts or word in self._texts[other]]

    def _used(self, path: Path, names: set[str]) -> set[str]:
        is_starred = _STAR_IMPORT.search(data := self._texts[path])
        return names if is_starred else names & {_ANY, *_words(data)}

    def _exported(self, path: Path, module: str, names: set[str]) -> set[str]:
        """Returns the names of a file that depend on some of a module's."""
        if (own := self._declarations(path)) is None:
            return {_ANY}
        # `from . import name` does not say from where.
        whole = {module, "from"} if module in path.parts[:-1] else {module}
        stars = " ".join(declaration.text for declaration in own if _ANY in declaration.names)
        is_starred = stars and module in (*_WORD.findall(stars), *path.parts)
        return _passed_on(own, names if is_starred else set(), names | whole if _ANY in names else names)
