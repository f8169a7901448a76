"""Which units of a project use which, by a language's index. It holds only what a model may see."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from reflect_lsp.critique.sources import Sources
from reflect_lsp.processes import ToolError
from reflect_lsp.text.snapshot import FileUnit, Snapshot
from reflect_lsp.text.spans import Span

Site = tuple[Snapshot, Span]
Place = tuple[Path, int]
"""A file, and a line in it from 0."""

_MOST_FILES = 30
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


class CodeGraph:
    """Names find the candidates, and the index decides. What it cannot resolve is no link."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._context = sources.context
        self._grammar_of = cache(self._context.head.grammar_of)
        self._sites_in = cache(_sites_in)
        self._places: dict[Site, Sequence[Place]] = {}
        self.is_test = cache(self._context.is_test)

    def has_index(self, snapshot: Snapshot) -> bool:
        return bool(self._context.language_of(snapshot).analysers)

    async def places(self, sites: Sequence[Site]) -> list[Sequence[Place]]:
        """Where each site of one language is defined, perhaps outside the project."""
        if due := [site for site in dict.fromkeys(sites) if site not in self._places]:
            try:
                answers = await self._context.toolchain_of(due[0][0]).definitions(self._context.head, due)
            except ToolError:
                # The tools' own review reports that.
                answers = [[]] * len(due)
            self._places.update(zip(due, answers, strict=True))
        return [self._places[site] for site in sites]

    async def resolve(self, sites: Sequence[Site]) -> list[list[Link]]:
        """The project's definitions for each site."""
        answers = await self.places(sites)
        own = set(await self.sources.sendable({path for places in answers for path, _ in places}))
        snapshots = {path: self._context.head.find(path) for path in own if self._grammar_of(path)}
        return [
            list(dict.fromkeys(_definition_on(s, row) for path, row in places if (s := snapshots.get(path))))
            for places in answers
        ]

    async def users(
        self, name: str, meant: Sequence[FileUnit], in_tests: bool = False, effort: Effort = THOROUGH
    ) -> list[Link]:
        """The places that use a name for one of some units, the likeliest files first."""
        if not self.has_index(meant[0].snapshot):
            return []
        sites = await self._sites(name, meant[0], in_tests, effort)
        wanted = {(one.snapshot.path, one.unit.symbol) for one in meant}
        module = meant[0].snapshot if meant[0].unit.kind == "module" else None
        found = []
        for (snapshot, span), links in zip(sites, await self.resolve(sites), strict=True):
            # The index follows a name that a module imports out of that module.
            is_imported = snapshot is module and any(
                p != module.path for p, _ in self._places[snapshot, span]
            )
            if is_imported or any((link.to.snapshot.path, link.to.unit.symbol) in wanted for link in links):
                found.append(
                    Link(FileUnit(snapshot, snapshot.unit_at(span.start)), snapshot.lines.line_of(span.start))
                )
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

    async def superclasses(self, child: FileUnit) -> list[FileUnit]:
        """The nearest first."""
        family = [child]
        for member in family:
            sites = [(member.snapshot, base) for base in member.snapshot.syntax.bases(member.unit)]
            for links in await self.resolve(sites) if len(family) < _MOST_CLASSES else ():
                parents = [x.to for x in links if x.to.unit.kind == "class" and x.to not in family]
                family += parents  # reflect: ignore[mutated-while-iterating]
        return family[1:]

    async def _sites(self, name: str, home: FileUnit, in_tests: bool, effort: Effort) -> list[Site]:
        head, texts, path = self._context.head, await self.sources.texts(), home.snapshot.path
        module = home.snapshot.grammar.module_name(path) if path else name
        clues = [word.encode(errors="replace") for word in (module, home.unit.symbol.partition(".")[0])]
        paths = [
            p for p in await self.sources.containing(name) if self._grammar_of(p) is home.snapshot.grammar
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


def _sites_in(snapshot: Snapshot, name: str) -> list[Site]:
    return [(snapshot, span) for span in snapshot.syntax.sites_of(name)]


def members(owner: FileUnit, names: Iterable[str]) -> list[FileUnit]:
    """A class's own methods of some names."""
    symbols = {f"{owner.unit.symbol}.{name}" for name in names}
    return [FileUnit(owner.snapshot, unit) for unit in owner.snapshot.units if unit.symbol in symbols]


def owner_of(one: FileUnit) -> FileUnit | None:
    """A class itself, or the class in which a unit is defined."""
    name = one.unit.symbol if one.unit.kind == "class" else one.unit.symbol.rpartition(".")[0]
    return next((FileUnit(one.snapshot, unit) for unit in one.snapshot.units if unit.symbol == name), None)


def link_to(one: FileUnit) -> Link:
    return Link(one, one.snapshot.lines.line_of(one.unit.span.start))


def unit_on(snapshot: Snapshot, row: int) -> FileUnit:
    return FileUnit(snapshot, snapshot.unit_at(snapshot.stripped(snapshot.lines.span(row)).start))


def _definition_on(snapshot: Snapshot, row: int) -> Link:
    """An overload's stub stands for the function that follows it."""
    one = unit_on(snapshot, row)
    later = (unit for unit in snapshot.units if unit.symbol == one.unit.symbol and not unit.trivial)
    whole = next(later, None) if one.unit.trivial and one.unit.kind == "function" else None
    return link_to(FileUnit(snapshot, whole)) if whole else Link(one, row)
