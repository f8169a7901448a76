"""Finds the files in which ty may see a new fault after a change.

ty infers no function's result, so a body counts only where it sets an attribute or a global name. To use a name, a
file spells it and its module. A declaration that uses a changed name passes the change on to the names that it binds.
Words are compared, not meanings, so this errs towards more files. A lost attribute reaches every file that reads one of
its name, since a missing one is excused where a subclass defines it, other code sets it, or a string or keyword has it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from reflect_lsp.languages import Edits, grouped
from reflect_lsp.languages.python import nodes
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.python.nodes import BRANCHES, CLASS, FUNCTION, IMPORTS, Node, header
from reflect_lsp.languages.syntax.nodes import ancestors, text_of, walk
from reflect_lsp.repo import Revision
from reflect_lsp.text import Snapshot

_ANY = "*"
"""This stands for names that are not listed, as those of `import *` are not."""
_WORD = re.compile(r"\w+")
_SETS_ATTRIBUTE = re.compile(
    r"(?m)\.\w+[])]? *[-+*/|&]?=(?!=)|^\s*\w+\.\w+ *[:,]|\b(?:as|for) +\w+\.|\b(?:setattr|__dict__|vars)\b"
)
_GLOBAL = re.compile(r"global(?<!\wglobal) ([\w, ]+?) *(?:#.*)?\r?$", re.MULTILINE)
_DEFINED = re.compile(r"(?:\b(?:def|class) +|\bself\.(?=\w+ *[:=])|^)(?!__)(\w+) *[(\[:=]")
_SET_ON_AN_OBJECT = re.compile(r"\b(\w+)\.(\w+) *(?::[^=\n]+)?=(?!=)")
_STRING_OR_KEYWORD = re.compile(r"""(?<=["'])\w+(?=["'])|(?<=[(,\s])\w+(?==[^=])""")
_MAY_BIND_OR_NARROW = BRANCHES | IMPORTS | {FUNCTION, CLASS, nodes.DECORATED, "assert_statement"}
_DECIDE_ALL_NAMES = frozenset({"__all__", "__getattr__", "__path__"})
_REACHES_THE_MODULE = re.compile(r"__all__|__path__|\b(?:globals|locals|vars|exec|setattr|modules|_?exit)\b")
_WORD_BYTES = bytes(b if b > 127 or _WORD.match(chr(b)) else 32 for b in range(256))
_STAR_IMPORT = re.compile(rb"import[\s\\]*\*")
_MANY = 250
"""Past so many files, following a change costs more than it spares."""


@dataclass(frozen=True)
class _Declaration:
    names: frozenset[str]
    """It binds these in the module. A part of a class binds the class, and one that may affect any name has none."""
    text: str
    """Holds all that decides what they mean."""


def _of_module(snapshot: Snapshot | None) -> list[_Declaration]:
    root = nodes.root_of(snapshot) if snapshot and snapshot.grammar is GRAMMAR else None
    return list(_declarations(root, frozenset())) if root else []


def _declarations(scope: Node, owner: frozenset[str]) -> Iterator[_Declaration]:
    """Yields those of a module, or of the body of a class that binds `owner`, in source order."""
    for statement in _statements(scope):
        definition, head = nodes.definition_of(statement), _head(statement) + _conditions(statement)
        names = owner or frozenset({text_of(definition.child_by_field_name("name"))})
        body = definition.child_by_field_name("body")
        if body and definition.type == CLASS:
            yield _Declaration(names, head)
            yield from _declarations(body, names)
        elif body and definition.type == FUNCTION:
            yield from _of_function(head, body, frozenset({_ANY}) if "__getattr__" in names else names, owner)
        else:
            yield from [_Declaration(owner, head)] if owner else _of_statement(statement, head)


def _statements(scope: Node) -> list[Node]:
    return [statement for statement in nodes.scope_statements(scope) if not nodes.is_docstring(statement)]


def _head(statement: Node) -> str:
    """Returns a compound statement up to its colon, or all of a simple one."""
    return (statement.text or b"")[: header(statement).end - statement.start_byte].decode(errors="replace")


def _conditions(statement: Node) -> str:
    """Returns the heads of the branches that a statement is in."""
    return "".join(f"\n{_head(node)}" for node in ancestors(statement.parent) if node.type in BRANCHES)


def _of_statement(statement: Node, head: str) -> list[_Declaration]:
    if statement.type in IMPORTS:
        bound = nodes.bound_names(statement) or {_ANY: text_of(statement)}
        lines = ((frozenset({name}) - _DECIDE_ALL_NAMES, line) for name, line in bound.items())
        return [_Declaration(names, line + _conditions(statement)) for names, line in lines]
    names, is_a_call = _assigned(statement), [child.type for child in statement.children] == ["call"]
    if not names and (statement.type in BRANCHES or (is_a_call and not _REACHES_THE_MODULE.search(head))):
        return []
    return [_Declaration(frozenset() if names & _DECIDE_ALL_NAMES else names, head)]


def _of_function(
    head: str, body: Node, names: frozenset[str], owner: frozenset[str]
) -> Iterator[_Declaration]:
    text = text_of(body)
    yield _Declaration(names, head + (" yield" if "yield" in text and re.search(r"\byield\b", text) else ""))
    shared = frozenset(_WORD.findall(" ".join(_GLOBAL.findall(text))))
    may_set = shared or (owner and _SETS_ATTRIBUTE.search(text))
    if may_set and (setting := _assignments(body, shared)):
        yield _Declaration(shared | owner, f"{head}\n{setting}")
    if "globals()" in text:
        yield _Declaration(frozenset(), "".join(line for line in text.splitlines() if "globals()" in line))


def _assignments(body: Node, names: frozenset[str]) -> str:
    """Returns a function's statements that set attributes or some names, and those on which they depend."""
    kept, used = list[str](), set(names)
    for statement in reversed(_statements(body)):
        head = _head(statement)
        own = _WORD.findall(head) if statement.type in _MAY_BIND_OR_NARROW and kept else _assigned(statement)
        if _SETS_ATTRIBUTE.search(head) or not used.isdisjoint(own):
            kept.append(head + _conditions(statement))
            used |= set(_WORD.findall(head)) - {"self", "cls"}
    return "\n".join(kept)


def _assigned(statement: Node) -> frozenset[str]:
    """Returns the names in a statement's targets. For `for`, `with` and `:=`, it returns all in its head."""
    if statement.type in ("for_statement", "with_statement") or ":=" in _head(statement):
        return frozenset(text_of(n) for n in walk(statement, header(statement)) if n.type == "identifier")
    targets = []
    node: Node | None = statement.child(0) if statement.type == "expression_statement" else statement
    while node and node.type in ("assignment", "augmented_assignment", "type_alias_statement"):
        targets.append(text_of(node.child_by_field_name("left")))
        node = node.child_by_field_name("right")
    return frozenset(_WORD.findall(" ".join(targets)))


async def reverse_dependencies(head: Revision, edits: Edits) -> set[Path] | None:
    """Returns the files that some edits can break, or None for every file."""
    changed, lost, unwritten = defaultdict[Path, set[str]](set), set[str](), set[str]()
    for path, (before, after) in edits.items():
        own = _of_module(after)
        had, has = _texts_by_name(_of_module(before)), _texts_by_name(own)
        edited = {name for name in {*had, *has} if had.get(name) != has.get(name)}
        is_in_place = before and after and before.path == after.path
        is_comparable = is_in_place and not any(one and one.syntax.has_error() for one in (before, after))
        if names := _passed_on(own, edited) if is_comparable else {_ANY}:
            for place in filter(None, (path, before.path if before else None)):
                changed[place] |= names
        was, now = (snapshot.text if snapshot else "" for snapshot in (before, after))
        lost.update(name for _, name in _attributes(was, had) - _attributes(now, has))
        unwritten |= set(_STRING_OR_KEYWORD.findall(was)).difference(_STRING_OR_KEYWORD.findall(now))
    # A stub may stand for a module of another name, as those in `requests-stubs` do.
    if any(path.suffix == ".pyi" for path in changed):
        return None
    paths = await (head.files(head.top) if changed else head.mentioning(head.top, lost | unwritten))
    sources = (path for path in (*paths, *head.buffers) if head.grammar_of(path) is GRAMMAR)
    project = _Project(head, [*sources, *changed])
    found = project.spread(changed)
    lost.update(word for word in unwritten if not project.writes(word))
    return None if found is None else found | project.reading(lost)


def _attributes(text: str, declared: dict[str, list[tuple[str, str]]]) -> set[tuple[str, str]]:
    """Returns the attributes that a file defines, each after the head of its class or the name of its object."""
    found = set(_SET_ON_AN_OBJECT.findall(text))
    for (_, head), *members in declared.values():
        found.update((head, name) for _, member in members for name in _DEFINED.findall(member))
    return found


def _texts_by_name(found: Iterable[_Declaration]) -> dict[str, list[tuple[str, str]]]:
    bindings = ((name, one.text) for one in found for name in one.names or (_ANY,))
    return grouped(bindings, lambda binding: binding[0])


def _passed_on(own: Sequence[_Declaration], names: set[str], words: Iterable[str] = ()) -> set[str]:
    """Returns some names of a module, and all others there that depend on them or on some words."""
    found, due = set(names), [*names, *words]
    while due:
        word = due.pop()
        for one in own:
            if word in one.text and not one.names <= found and word in _WORD.findall(one.text):
                due += one.names - found
                found |= one.names
    return found


def _words(data: bytes) -> set[str]:
    return set(data.translate(_WORD_BYTES).decode(errors="replace").split())


class _Project:
    def __init__(self, head: Revision, paths: Sequence[Path]) -> None:
        self._texts = {path: head.read(path) or b"" for path in paths}
        self._importers = cache(self._find_importers)
        self._declarations = cache(lambda path: _of_module(file) if (file := head.find(path)) else None)
        self._spelling: dict[str, list[Path]] = defaultdict(list)
        """Holds the files that spell each word, or lie in a folder of that name."""
        for path, data in self._texts.items():
            for word in _words(data).union(path.parts[:-1]):
                self._spelling[word].append(path)

    def reading(self, names: set[str]) -> set[Path]:
        """Returns the files that read one of some attributes. A module's path in an import is no read."""
        uses = ((name, re.compile(rf"\.{re.escape(name)}\b(?![\w.]* import\b)".encode())) for name in names)
        return {path for name, use in uses for path in self._spelling[name] if use.search(self._texts[path])}

    def writes(self, word: str) -> bool:
        texts = (self._texts[path].decode(errors="replace") for path in self._spelling[word])
        return any(word in _STRING_OR_KEYWORD.findall(text) for text in texts)

    def spread(self, due: dict[Path, set[str]]) -> set[Path] | None:
        """Returns the files that use some modules' names, or what depends on those, or None for too many."""
        found, known = set[Path](), defaultdict[Path, set[str]](set)
        while due:
            uses = []
            for source, names in due.items():
                if new := names - known[source]:
                    known[source] |= new
                    uses += [(user, source, self._used(user, new)) for user in self._users(source, new)]
            found.update(user for user, _, names in uses if names)
            if len(found) > _MANY:
                return None
            due = defaultdict(set)
            for user, source, names in uses:
                if names and self._importers(user):
                    due[user] |= self._exported(user, GRAMMAR.module_name(source), names)
        return found

    def _users(self, path: Path, names: set[str]) -> set[Path]:
        """Returns a module's importers. Once one holds the module itself, any reader of its names may have got it."""
        module, importers = re.escape(GRAMMAR.module_name(path)), self._importers(path)
        as_a_value = re.compile(rf"{module}(?: +as\b| *(?:[,)\]}}#\r\n]|$))".encode(errors="replace"))
        is_held = any(as_a_value.search(self._texts[importer]) for importer in importers)
        return importers | self.reading(names) if is_held else importers

    def _find_importers(self, path: Path) -> set[Path]:
        """Returns the files that spell a module and its package. A relative import does not spell its own folders."""
        folder = path.parent.parent if path.stem == "__init__" else path.parent
        package = folder.name if folder / "__init__.py" in self._texts else ""
        named, word = self._spelling[GRAMMAR.module_name(path)], package.encode(errors="replace")
        return {other for other in named if package in other.parts or word in self._texts[other]}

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
