"""Finds the files that a model may read, and which of their units use which."""

import itertools
import math
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from reflect_lsp.critique.context import Context, name_in
from reflect_lsp.languages import Place, Site
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.git import Repository
from reflect_lsp.repo.work_tree import typed_matcher
from reflect_lsp.store.database import cache_key, digest
from reflect_lsp.text import FileUnit, Snapshot
from reflect_lsp.text.snapshot import to_utf8

_MOST_CANDIDATES, _MOST_CLASSES, _MOST_GLOBS, _BATCH = 30, 24, 64, 100
_MOST_FILES, _MOST_MEANT = 200, 6


@dataclass(frozen=True)
class Effort:
    """It limits each search for users in files and sites, and all of them together in other packages."""

    files: int = _MOST_CANDIDATES
    sites: int = 80
    packages: float = math.inf
    """An index takes about a second to load each package of a monorepo."""
    _loaded: set[object] = field(default_factory=set, init=False)

    def affords(self, package: object, is_likely: bool) -> bool:
        """Counts a package as loaded, if there is room. Half of the room is kept for the likely ones."""
        if len(self._loaded) < (self.packages if is_likely else self.packages / 2):
            self._loaded.add(package)
        return package in self._loaded


@dataclass(frozen=True)
class Link:
    """A link leads to the unit at the other end of a use."""

    to: FileUnit
    row: int
    """This line of the unit matters most. It counts from 0."""


@dataclass(frozen=True)
class DottedName:
    """Models write `Cart.total`, `total()`, `Cart::total`, `shop.cart.Cart.total` and `shop/cart.py:Cart.total`."""

    path: str
    parts: Sequence[str]
    name: str

    @classmethod
    def parse(cls, target: str) -> "DottedName":
        path, _, symbol = re.sub(r"::|->|#", ".", target.strip("`")).rpartition(":")
        parts = re.findall(r"[\w$?!-]+", re.sub(r"^(?:\w+ +)+|\(.*", "", symbol.strip())) or [""]
        return cls(path, parts, parts[-1])

    def among(self, snapshots: Iterable[Snapshot]) -> list[FileUnit]:
        """Finds the units of that name. Those with the right owner count first, and then those with a body."""
        found = [FileUnit(s, unit) for s in snapshots for unit in s.units if unit.name == self.name]
        ending = f".{'.'.join(self.parts[-2:])}"
        found = [one for one in found if f".{one.unit.symbol}".endswith(ending)] or found
        return [one for one in found if not one.unit.trivial or one.unit.kind == "class"] or found


class CodeGraph:
    """Gives the text files under one folder that nothing withholds, by the names that a model knows them by.

    A text search finds the candidates for a use, and the language's index decides. What it cannot resolve is no link.
    """

    def __init__(self, context: Context, folder: Path | None = None, is_save: bool = False) -> None:
        self.context, self.head, self.folder = context, context.head, folder or context.root
        self._is_save = is_save
        self._is_sendable: dict[Path, bool] = {}
        self._untracked: list[Path] | None = None
        self._places: dict[Site, Sequence[Place]] = {}
        self._sites_in = cache(lambda file, name: [(file, span) for span in file.syntax.sites_of(name)])
        self._package_of = cache(lambda language, folder: language.package_of(context.head, folder))
        self.is_test = cache(context.is_test)

    def relative(self, path: Path | None) -> str:
        return name_in(self.folder, path) if path else "this buffer"

    def path_of(self, name: str) -> Path:
        return Path(os.path.normpath(self.folder / name.strip(" `\"'").replace("\\", "/").lstrip("/")))

    async def sendable(self, paths: Iterable[Path]) -> list[Path]:
        """Filters paths that git or we have named. One that a model names goes through `named`."""
        paths = list(paths)
        if due := [path for path in paths if path not in self._is_sendable]:
            inside = [path for path in due if path.is_relative_to(self.folder)]
            allowed = set(inside) - (await self.head.withheld(inside)).keys()
            self._is_sendable |= {path: path in allowed for path in due}
        return [path for path in paths if self._is_sendable[path]]

    async def paths(self) -> list[Path]:
        return await self.sendable(dict.fromkeys([*await self.head.files(self.folder), *self.head.buffers]))

    async def containing(self, text: str) -> list[Path]:
        """The search is of text that is not masked, so it only says which files are worth a closer look."""
        return await self.sendable(await self.head.containing(self.folder, text) if text else ())

    async def named(self, name: str, among: Iterable[Path] | None = None) -> list[Path]:
        """Finds the file of a name. Models often leave out its first folders, and then several may fit."""
        paths, path = list(await self.paths() if among is None else among), self.path_of(name)
        if path in paths or not path.is_relative_to(self.folder):
            return [path] if path in paths else []
        ending = f"/{self.relative(path)}"
        return [other for other in paths if other.as_posix().endswith(ending)]

    def matcher(self, glob: str) -> Callable[[Path], bool]:
        """Models mean a pattern as git or as a shell would, so either reading counts."""
        given = [re.sub(r"\*{3,}", "**", one) for one in itertools.islice(_expanded(glob), _MOST_GLOBS)]
        globs = [one.removeprefix("./") for one in given]
        folders = tuple("" if one in ("", ".") else f"{one.rstrip('/')}/" for one in globs)
        # git's reading backtracks on many stars, and the shell's does not.
        as_git = typed_matcher(one for one in given if one.count("*") <= 8)

        def matches(path: Path) -> bool:
            name = self.relative(path)
            return name.startswith(folders) or any(fnmatchcase(name, g) for g in globs) or bool(as_git(name))

        return matches

    async def find(self, path: Path) -> Snapshot | None:
        return self.head.find(path) if await self.sendable([path]) else None

    def has_index(self, snapshot: Snapshot) -> bool:
        return bool(self.context.language_of(snapshot).analysers)

    async def places(self, sites: Sequence[Site]) -> list[Sequence[Place]]:
        """Finds where each site of one language is defined, perhaps outside the project."""
        if due := [site for site in dict.fromkeys(sites) if site not in self._places]:
            try:
                answers = await self.context.toolchain_of(due[0][0]).definitions(self.head, due)
            except ToolError:
                # The tools' own review reports that.
                answers = [[]] * len(due)
            self._places.update(zip(due, answers, strict=True))
        return [self._places[site] for site in sites]

    async def resolve(self, sites: Sequence[Site]) -> list[list[Link]]:
        """Finds the project's definitions for each site."""
        answers = await self.places(sites)
        own = await self.sendable({path for places in answers for path, _ in places})
        files = {f.path: f for f in map(self.head.find, filter(self.head.grammar_of, own)) if f}
        return [
            list(dict.fromkeys(_definition_on(files[path], row) for path, row in places if path in files))
            for places in answers
        ]

    async def users(
        self, name: str, meant: Sequence[FileUnit], effort: Effort, in_tests: bool = False
    ) -> list[Link]:
        """Finds the places that use a name for one of some units, the likeliest files first."""
        sites, certain = await self._sites(name, meant, effort, in_tests)
        doubtful = [site for site in sites if site not in certain]
        wanted = {(one.snapshot.path, one.unit.symbol) for one in meant}
        module = meant[0].snapshot if meant[0].unit.kind == "module" else None
        for (file, span), links in zip(doubtful, await self.resolve(doubtful), strict=True):
            # The index follows a name that a module imports out of that module.
            is_imported = file is module and any(path != file.path for path, _ in self._places[file, span])
            if is_imported or any((link.to.snapshot.path, link.to.unit.symbol) in wanted for link in links):
                certain.add((file, span))
        starts = ((file, span.start) for file, span in sites if (file, span) in certain)
        return [Link(FileUnit(file, file.unit_at(at)), file.lines.line_of(at)) for file, at in starts]

    async def subclasses(self, parent: FileUnit, effort: Effort) -> list[FileUnit]:
        """Finds the classes that extend one, the direct ones first."""
        family = [parent]
        for member in family:
            is_full = len(family) >= _MOST_CLASSES
            for link in () if is_full else await self.users(member.unit.name, [member], effort):
                snapshot = link.to.snapshot
                rows = [snapshot.lines.line_of(base.start) for base in snapshot.syntax.bases(link.to.unit)]
                if link.row in rows and link.to not in family:
                    family.append(link.to)  # reflect: ignore[mutated-while-iterating]
        return family[1:_MOST_CLASSES]

    async def superclasses(self, child: FileUnit) -> list[FileUnit]:
        """Finds the classes that one extends, the nearest first."""
        family = [child]
        for member in family:
            sites = [(member.snapshot, base) for base in member.snapshot.syntax.bases(member.unit)]
            for links in await self.resolve(sites) if len(family) < _MOST_CLASSES else ():
                parents = [x.to for x in links if x.to.unit.kind == "class" and x.to not in family]
                family += parents  # reflect: ignore[mutated-while-iterating]
        return family[1:]

    async def definitions(self, symbol: DottedName, near: Sequence[Snapshot]) -> list[FileUnit]:
        """Finds the project's units of a name, the likeliest first."""
        head, paths = self.head, await self.containing(symbol.name)
        if symbol.path and (named := await self.named(symbol.path)):
            paths = [path for path in paths if path in named]
        elif "/" in symbol.path:
            return []
        files = (s for s in map(head.find, paths) if s and s.grammar.defines(symbol.name).search(s.data))
        words = {*symbol.parts, *re.findall(r"\w+", symbol.path)}

        def remoteness(one: FileUnit) -> tuple[bool, ...]:
            file = one.snapshot
            return not file.path or file.path.stem not in words, self.is_test(file), file not in near

        return sorted(symbol.among(itertools.islice(files, _MOST_FILES)), key=remoteness)[:_MOST_MEANT]

    async def links(self, kind: str, one: FileUnit) -> list[Link]:
        """Finds a unit's `callers`, `tests` or `subclasses`."""
        owner = owner_of(one)
        if kind == "subclasses":
            children = await self.subclasses(owner, Effort()) if owner else []
            found = [unit for child in children for unit in members(child, one.unit.name) or [child]]
            return list(map(link_to, found or await self._implementations(one)))
        named = owner if owner and one.unit.name == one.snapshot.grammar.constructor else one
        links = await self.users(named.unit.name, [named, one], Effort(), in_tests=kind == "tests")
        return [link for link in links if kind != "tests" or self.is_test(link.to.snapshot)]

    async def _implementations(self, interface: FileUnit) -> list[FileUnit]:
        """Finds the methods named like one with no body. A Go or TypeScript type need not say what it implements."""
        file, symbol = interface.snapshot, interface.unit.symbol
        own = (unit for unit in file.units if symbol in (unit.symbol, unit.symbol.rpartition(".")[0]))
        promised = next((unit.name for unit in own if unit.kind == "function" and unit.trivial), None)
        found = await self.definitions(DottedName.parse(promised), [file]) if promised else []
        return [one for one in found if "." in one.unit.symbol and not one.unit.trivial]

    async def _sites(
        self, name: str, meant: Sequence[FileUnit], effort: Effort, in_tests: bool
    ) -> tuple[list[Site], set[Site]]:
        """Returns the sites that may use a name, and those of them that an import shows to do so."""
        home, sites, certain = meant[0].snapshot, list[Site](), set[Site]()
        if not self.has_index(home):
            return sites, certain
        language, memo, searched, count = self.context.language_of(home), self.context.memo, [], 0
        package = home.path and self._package_of(language, home.path.parent)
        is_top_level = any(one.unit.symbol == name for one in meant)
        # One file is saved again and again, and the others need no new search while none of them changes.
        state = await self._state_beside(home.path) if self._is_save else None
        limits = in_tests, effort.files, effort.sites, len(self._sites_in(home, name))
        key = cache_key("files that use a name", state, str(home.path), meant[0].unit.symbol, name, limits)
        paths = known = memo.recall(key, list[Path]) if state else None
        if paths is None:
            paths = await self._mentioning(name, meant[0]) if effort.files else []
        async for file in self._candidates(home, paths, in_tests):
            if not (some := self._sites_in(file, name)[: effort.sites // 2]):
                continue
            searched.append(file.path)
            if package and file.path and (other := self._package_of(language, file.path.parent)) != package:
                if is_top_level and _imports(file, name, package[1]):
                    certain.update(some)
                elif not effort.affords(other, _names_package(file.data, package)):
                    continue
            sites, count = sites + some, count + 1
            if len(sites) >= effort.sites or count >= effort.files:
                break
        if state and known is None:
            memo.keep(key, [path for path in searched if path and path != home.path])
        return sites, certain

    async def _candidates(self, home: Snapshot, paths: list[Path], in_tests: bool) -> AsyncIterator[Snapshot]:
        """Yields a unit's own file, and then the first of some others that are tests, or that are not."""
        yield home
        left = _MOST_CANDIDATES
        # Thousands of files may spell a name, and git is asked only about those that get their turn.
        while paths and left:
            some, paths = await self.sendable(paths[:_BATCH]), paths[_BATCH:]
            files = (f for f in map(self.head.find, some) if f and self.is_test(f) == in_tests)
            for file in itertools.islice(files, left):
                left -= 1
                yield file

    async def _mentioning(self, name: str, home: FileUnit) -> list[Path]:
        """Lists the other files that spell a name. Those of its package, that also name its home, come first."""
        head, path, grammar = self.head, home.snapshot.path, home.snapshot.grammar
        language = self.context.language_of(home.snapshot)
        words = grammar.module_name(path) if path else name, home.unit.symbol.partition(".")[0]
        package = path and self._package_of(language, path.parent)

        def remoteness(other: Path) -> tuple[bool, bool, int]:
            data = head.read(other) or b""
            is_foreign = bool(package) and self._package_of(language, other.parent) != package
            is_stranger = bool(package and is_foreign and not _names_package(data, package))
            return is_stranger, is_foreign, sum(to_utf8(word) not in data for word in words)

        found = await head.mentioning(self.folder, [name])
        return sorted((p for p in found if p != path and head.grammar_of(p) is grammar), key=remoteness)

    async def untracked(self) -> list[Path]:
        """Only a save needs them. It asks early, since git takes about as long as the index's first answers."""
        if self._untracked is None and self._is_save and (await self.context.change()).base:
            self._untracked = await Repository(self.head.top).untracked()
        return self._untracked or []

    async def _state_beside(self, path: Path | None) -> str | None:
        """Returns a digest that changes with any file of the repository but one, or None outside git."""
        head, change = self.head, await self.context.change()
        if change.base is None:
            return None
        untracked = await self.untracked()
        stamps = (
            f"{other} {digest(head.buffers[other].data) if other in head.buffers else head.tree.stamp(other)}"
            for other in sorted({*change.moves, *untracked} - {path})
        )
        return digest(str(self.folder), str(change.base.tree.commit), *stamps)


def _expanded(glob: str) -> Iterator[str]:
    """Yields the patterns that a glob's braces stand for. Their number grows exponentially, so it is lazy."""
    if found := re.fullmatch(r"(.*?)\{([^{}]*)\}([^{}]*)", glob):
        for option in found[2].split(","):
            yield from _expanded(f"{found[1]}{option}{found[3]}")
    else:
        yield glob


def _names_package(data: bytes, package: tuple[Path, str]) -> bool:
    folder, name = package
    return to_utf8(name) in data or to_utf8(f"/{folder.name}/") in data


def _imports(file: Snapshot, name: str, package: str) -> bool:
    """Tells whether a file imports a name from a package, or from a module inside it."""
    pattern = rf"""\b{re.escape(name)}\b.*["']{re.escape(package)}["'/]"""
    return any(re.search(pattern, line) for one in file.syntax.imports() for line in one.names.values())


def members(owner: FileUnit, name: str) -> list[FileUnit]:
    """Returns a class's own methods of a name."""
    symbol = f"{owner.unit.symbol}.{name}"
    return [FileUnit(owner.snapshot, unit) for unit in owner.snapshot.units if unit.symbol == symbol]


def owner_of(one: FileUnit) -> FileUnit | None:
    """Returns a class itself, or the class in which a unit is defined."""
    name = one.unit.symbol if one.unit.kind == "class" else one.unit.symbol.rpartition(".")[0]
    return next((FileUnit(one.snapshot, unit) for unit in one.snapshot.units if unit.symbol == name), None)


def link_to(one: FileUnit) -> Link:
    return Link(one, one.snapshot.lines.line_of(one.unit.span.start))


def unit_on(snapshot: Snapshot, row: int) -> FileUnit:
    return FileUnit(snapshot, snapshot.unit_at(snapshot.stripped(snapshot.lines.span(row)).start))


def statement_rows(snapshot: Snapshot, row: int) -> range:
    return snapshot.lines.covered(snapshot.head_at(snapshot.stripped(snapshot.lines.span(row))))


def _definition_on(snapshot: Snapshot, row: int) -> Link:
    """An overload's stub stands for the function that follows it."""
    one = unit_on(snapshot, row)
    later = (unit for unit in snapshot.units if unit.symbol == one.unit.symbol and not unit.trivial)
    whole = next(later, None) if one.unit.trivial and one.unit.kind == "function" else None
    return link_to(FileUnit(snapshot, whole)) if whole else Link(one, row)
