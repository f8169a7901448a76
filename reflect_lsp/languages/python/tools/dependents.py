"""Finds the files in which ty may see a new fault after a change.

To use a name, a file spells it and its module. A declaration that uses a changed name passes the change on to
the names that it binds. Words are compared, not meanings, so this errs towards more files.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from reflect_lsp.languages import Edits
from reflect_lsp.languages.python.syntax.answers import GRAMMAR
from reflect_lsp.languages.python.tools.declarations import ANY, WORD, Declaration, declarations
from reflect_lsp.repo.revision import Revision
from reflect_lsp.text.snapshot import Snapshot

_WORD_BYTES = bytes(b if b > 127 or WORD.match(chr(b)) else 32 for b in range(256))
_STAR_IMPORT = re.compile(rb"import[\s\\]*\*")
_NOT_CALLED = re.compile(r"\w+\b(?!\()")
_FEW = 60
"""So many files are checked sooner than they are told apart."""
_MANY = 250
"""Past so many files, following a change costs more than it spares."""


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
        yield from (_Changed(place, ANY) for place in (path, before and before.path) if place)
        return
    own = declarations(after.data)
    old, new = _grouped(declarations(before.data)), _grouped(own)
    old_names, new_names = ({name for name, _ in keys} for keys in (old, new))
    for name, function in old.keys() | new.keys():
        had, has = old.get((name, function), []), new.get((name, function), [])
        if had == has or _texts(had, has) == _texts(has, had):
            continue
        if name != ANY and name not in old_names & new_names:
            # A new name may hide another: a submodule, or one from `import *`.
            spelled = {name}
        elif function and (not (had and has) or [d.result for d in had] == [d.result for d in has]):
            # A class that loses a method may no longer pass for what it did.
            spelled = {function} if has else {function, name}
        else:
            spelled = set()
        yield from (_Changed(path, other, frozenset(spelled)) for other in _passed_on(own, {name}))


def _texts(own: list[Declaration], others: list[Declaration]) -> list[str]:
    """Returns the texts of some declarations. A body that the other version has too is not looked into."""
    return [one.text for one in own if not (one.body and one in others) and one.text]


def _grouped(found: Iterable[Declaration]) -> dict[tuple[str, str], list[Declaration]]:
    groups = defaultdict(list)
    for declaration in found:
        for name in declaration.names or (ANY,):
            groups[name, declaration.function].append(declaration)
    return groups


def _passed_on(own: Sequence[Declaration], names: set[str], words: Iterable[str] = ()) -> set[str]:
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
        self._declarations = cache(lambda path: declarations(s.data) if (s := head.find(path)) else None)
        self._spelling: dict[str, list[Path]] = defaultdict(list)
        """Holds the files that spell each module's name, once one is asked for."""

    def handing_on(self, path: Path, words: set[str]) -> set[str]:
        """Returns a file's names that depend on one of some words as a value, and so may stand for it."""
        if (own := self._declarations(path)) is None:
            return {ANY}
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
        return names if is_starred else names & {ANY, *_words(data)}

    def _exported(self, path: Path, module: str, names: set[str]) -> set[str]:
        """Returns the names of a file that depend on some of a module's."""
        if (own := self._declarations(path)) is None:
            return {ANY}
        # `from . import name` does not say from where.
        whole = {module, "from"} if module in path.parts[:-1] else {module}
        stars = " ".join(declaration.text for declaration in own if ANY in declaration.names)
        is_starred = stars and module in (*WORD.findall(stars), *path.parts)
        return _passed_on(own, names if is_starred else set(), names | whole if ANY in names else names)
