"""Which units of a project use which. It holds only what a model may see."""

import asyncio
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from reflect_lsp.processes import ToolError
from reflect_lsp.review.context import Context
from reflect_lsp.text.snapshot import FileUnit, Snapshot
from reflect_lsp.text.spans import Span

Site = tuple[Snapshot, Span]

_MOST_FILES = 30
_NAMESAKES = 3
"""A name with more definitions than this says too little where the index cannot tell which is meant."""
_MOST_CLASSES = 24


@dataclass(frozen=True)
class Effort:
    """How many of the places that spell a name are followed, and in how many files."""

    files: int
    sites: int


THOROUGH, QUICK = Effort(_MOST_FILES, 80), Effort(5, 16)


@dataclass(frozen=True)
class Link:
    """A unit at the other end of a use."""

    to: FileUnit
    row: int
    """The line in it that matters, from 0."""
    is_sure: bool = True
    """False when only the name matches."""


class CodeGraph:
    """Names find the candidates, and the language's index decides. In untyped code that often cannot."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._texts: dict[Path, bytes] | None = None
        self._listing = asyncio.Lock()
        self._containing: dict[str, list[Path]] = {}
        self._grammar_of = cache(context.head.grammar_of)
        self._named: dict[tuple[str, int], list[FileUnit]] = {}
        self._sites_in = cache(_sites_in)
        self._tests: dict[Snapshot, bool] = {}
        self._resolved: dict[Site, list[Link] | None] = {}

    def is_test(self, snapshot: Snapshot) -> bool:
        if snapshot not in self._tests:
            self._tests[snapshot] = self._context.is_test(snapshot)
        return self._tests[snapshot]

    async def containing(self, text: str) -> list[Path]:
        if text not in self._containing:
            wanted = text.encode(errors="replace")
            self._containing[text] = [path for path, data in (await self._files()).items() if wanted in data]
        return self._containing[text]

    async def named(self, name: str, most_files: int = _MOST_FILES) -> list[FileUnit]:
        """The functions and classes of a name, outside the tests."""
        if (name, most_files) not in self._named:
            head, texts, found = self._context.head, await self._files(), list[FileUnit]()
            paths = await self.containing(name)
            defining = (p for p in paths if (g := self._grammar_of(p)) and g.defines(name).search(texts[p]))
            files = (s for s in map(head.find, defining) if s and not self.is_test(s))
            for snapshot in itertools.islice(files, most_files):
                found += (FileUnit(snapshot, unit) for unit in snapshot.units[1:] if unit.name == name)
            whole = [one for one in found if not one.unit.trivial or one.unit.kind == "class"]
            self._named[name, most_files] = whole or found
        return self._named[name, most_files]

    async def guessed(self, name: str) -> list[Link]:
        """What a name means, where there are few things that it can mean."""
        found = await self.named(name, _NAMESAKES + 1) if name.isidentifier() else []
        return (
            [Link(one, _first_row(one), is_sure=False) for one in found] if len(found) <= _NAMESAKES else []
        )

    async def resolve(self, sites: Sequence[Site]) -> list[list[Link] | None]:
        """The project's definitions for each site. None where the index cannot tell."""
        if due := [site for site in dict.fromkeys(sites) if site not in self._resolved]:
            try:
                answers = await self._context.toolchain_of(due[0][0]).definitions(self._context.head, due)
            except ToolError:
                # The tools' own review reports that.
                answers = [[]] * len(due)
            files = await self._files()
            for site, places in zip(due, answers, strict=True):
                own = ((self._context.head.find(path), row) for path, row in places if path in files)
                links = (_definition_on(snapshot, row) for snapshot, row in own if snapshot)
                self._resolved[site] = list(dict.fromkeys(links)) if places else None
        return [self._resolved[site] for site in sites]

    async def users(
        self, name: str, meant: Sequence[FileUnit], in_tests: bool = False, effort: Effort = THOROUGH
    ) -> list[Link]:
        """The places that use a name for one of some units, the likeliest files first."""
        sites = await self._sites(name, meant[0], in_tests, effort)
        wanted = {(one.snapshot.path, one.unit.symbol) for one in meant}
        owner = meant[0].unit.symbol.partition(".")[0].encode(errors="replace")
        found = []
        for (snapshot, span), links in zip(sites, await self.resolve(sites), strict=True):
            is_sure = any((link.to.snapshot.path, link.to.unit.symbol) in wanted for link in links or ())
            # A call through an interface may reach any method of that name.
            is_open = links is None or (
                bool(links) and "." in meant[0].unit.symbol and all(map(_is_promise, links))
            )
            if is_sure or (is_open and (owner in snapshot.data or await self._is_rare(name))):
                row = snapshot.lines.line_of(span.start)
                found.append(Link(FileUnit(snapshot, snapshot.unit_at(span.start)), row, is_sure))
        return found

    async def subclasses(self, parent: FileUnit, effort: Effort = THOROUGH) -> list[FileUnit]:
        """The direct ones first."""
        family = [parent]
        for member in family:
            if len(family) >= _MOST_CLASSES:
                break
            for link in await self.users(member.unit.name, [member], effort=effort):
                snapshot = link.to.snapshot
                rows = [snapshot.lines.line_of(base.start) for base in snapshot.syntax.bases(link.to.unit)]
                if link.row in rows and link.to not in family:
                    family.append(link.to)  # reflect: ignore[mutated-while-iterating]
        return family[1:_MOST_CLASSES]

    async def implementations(self, interface: FileUnit, method: str | None = None) -> list[FileUnit]:
        """The methods named like one that an interface promises. A type need not say that it has them all."""
        own = (
            unit
            for unit in interface.snapshot.units
            if unit.symbol.rpartition(".")[0] == interface.unit.symbol
        )
        promised = [unit.name for unit in own if unit.trivial and method in (None, unit.name)]
        found = [one for name in promised[:1] for one in await self.named(name)]
        return [one for one in found if "." in one.unit.symbol and not one.unit.trivial]

    async def superclasses(self, child: FileUnit) -> list[FileUnit]:
        """The nearest first."""
        family = [child]
        for member in family:
            sites = [(member.snapshot, base) for base in member.snapshot.syntax.bases(member.unit)]
            for links in await self.resolve(sites) if len(family) < _MOST_CLASSES else ():
                parents = [x.to for x in links or () if x.to.unit.kind == "class" and x.to not in family]
                family += parents  # reflect: ignore[mutated-while-iterating]
        return family[1:]

    async def _is_rare(self, name: str) -> bool:
        return len(await self.named(name, _NAMESAKES + 1)) <= _NAMESAKES

    async def _sites(self, name: str, home: FileUnit, in_tests: bool, effort: Effort) -> list[Site]:
        head, texts, path = self._context.head, await self._files(), home.snapshot.path
        module = home.snapshot.grammar.module_name(path) if path else name
        clues = [word.encode(errors="replace") for word in (module, home.unit.symbol.partition(".")[0])]
        paths = [
            other for other in await self.containing(name) if self._grammar_of(other) is home.snapshot.grammar
        ]
        paths.sort(key=lambda other: (other != path, -sum(clue in texts[other] for clue in clues)))
        sites: list[Site] = []
        files = (s for s in map(head.find, paths) if s and (self.is_test(s) == in_tests or s.path == path))
        by_file = (self._sites_in(snapshot, name) for snapshot in itertools.islice(files, _MOST_FILES))
        for some in itertools.islice(filter(None, by_file), effort.files):
            sites += some[: effort.sites // 2]
            if len(sites) >= effort.sites:
                break
        return sites

    async def _files(self) -> dict[Path, bytes]:
        async with self._listing:
            if self._texts is None:
                head, root = self._context.head, self._context.root
                paths = sorted(
                    {*await head.files(root), *(p for p in head.buffers if p.is_relative_to(root))}
                )
                withheld = await head.withheld(paths)
                self._texts = {path: head.read(path) or b"" for path in paths if path not in withheld}
        return self._texts


def _sites_in(snapshot: Snapshot, name: str) -> list[Site]:
    return [(snapshot, span) for span in snapshot.syntax.sites_of(name)]


def members(owner: FileUnit, names: Iterable[str]) -> list[FileUnit]:
    """A class's own methods of some names."""
    symbols = {f"{owner.unit.symbol}.{name}" for name in names}
    return [FileUnit(owner.snapshot, unit) for unit in owner.snapshot.units if unit.symbol in symbols]


def owner_of(symbol: str, snapshot: Snapshot) -> FileUnit | None:
    """The class in which a symbol is defined."""
    name = symbol.rpartition(".")[0]
    return next((FileUnit(snapshot, unit) for unit in snapshot.units if unit.symbol == name), None)


def link_to(one: FileUnit) -> Link:
    return Link(one, _first_row(one))


def _is_promise(link: Link) -> bool:
    """A method with no body."""
    unit = link.to.unit
    return unit.kind == "function" and unit.trivial and "." in unit.symbol


def _first_row(one: FileUnit) -> int:
    return one.snapshot.lines.line_of(one.unit.span.start)


def _definition_on(snapshot: Snapshot, row: int) -> Link:
    """An overload's stub stands for the function that follows it."""
    one = _unit_on(snapshot, row)
    later = (unit for unit in snapshot.units if unit.symbol == one.unit.symbol and not unit.trivial)
    whole = next(later, None) if one.unit.trivial and one.unit.kind == "function" else None
    return link_to(FileUnit(snapshot, whole)) if whole else Link(one, row)


def _unit_on(snapshot: Snapshot, row: int) -> FileUnit:
    return FileUnit(snapshot, snapshot.unit_at(snapshot.stripped(snapshot.lines.span(row)).start))
