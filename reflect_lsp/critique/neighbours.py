"""Finds the code that a reader needs beside some units: what uses them or builds on them, and what they use."""

from collections.abc import AsyncGenerator, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, chain, zip_longest

from reflect_lsp.critique.graph import CodeGraph, Effort, Link, link_to, members, owner_of, statement_rows
from reflect_lsp.languages import grouped
from reflect_lsp.processes import together
from reflect_lsp.text import FileUnit, Snapshot, Span

_MOST_REFERENCES = 60
_MOST_NAMES = 4
_MOST_SUBJECTS = 24
_WHOLE = 1400
"""A longer neighbour is shown around the lines that matter."""
_LEAST_ROOM = 200
_TITLE = 90
"""A neighbour's title and fence take about this many characters."""
_AROUND = 4
_MOST_PACKAGES = 4
_QUICK, _OWN_FILE = Effort(files=5, sites=16, packages=0), Effort(files=0)


@dataclass(frozen=True)
class Subject:
    """A subject is a unit whose neighbours are wanted."""

    own: FileUnit
    rows: Collection[int] = ()
    """These of its lines are changed."""
    removed: str = ""
    """It lost the lines of this text."""
    is_new: bool = False
    is_edit: bool = False

    @cached_property
    def references(self) -> list[Span]:
        """Gives one place for each name on its changed lines, or on all of them when none is changed."""
        snapshot = self.own.snapshot
        spans = [span for piece in self.own.unit.pieces for span in snapshot.syntax.references(piece)]
        if self.own.unit.kind == "module":
            imports = [statement.span for statement in snapshot.syntax.imports()]
            spans = [span for span in spans if not any(statement.contains(span) for statement in imports)]

        def distance(span: Span) -> int:
            line = snapshot.lines.line_of(span.start)
            return 0 if line in self.rows else min((abs(line - row) for row in self.rows), default=0)

        near = sorted((span for span in spans if distance(span) <= _AROUND), key=distance)
        return [places[0] for places in grouped(near, snapshot.slice).values()][:_MOST_REFERENCES]


@dataclass(frozen=True)
class Neighbour:
    unit: FileUnit
    relation: str
    """It reads like "it uses `total`"."""
    rows: tuple[int, ...]
    """These lines are shown."""
    of: set[FileUnit] = field(default_factory=set, compare=False)
    """It is known to be linked with these subjects."""

    @property
    def size(self) -> int:
        return _TITLE + sum(len(self.unit.snapshot.lines.text(row)) + 5 for row in self.rows)


async def neighbours_of(
    graph: CodeGraph, subjects: Sequence[Subject], room: int, shown: Collection[FileUnit] = ()
) -> list[Neighbour]:
    """The subjects take turns, so that none goes without. The search ends when `room` characters are used."""
    subjects = [subject for subject in subjects if graph.has_index(subject.own.snapshot)][:_MOST_SUBJECTS]
    # The index reads a file anew each time that it is asked, so it is asked once for all of a file's units.
    for file in dict.fromkeys(subject.own.snapshot for subject in subjects if room >= _LEAST_ROOM):
        sites = [(file, span) for one in subjects if one.own.snapshot is file for span in one.references]
        await together(graph.places(sites), graph.untracked())
    effort = Effort(packages=_MOST_PACKAGES)
    searches = {subject.own: _search(graph, subject, effort) for subject in subjects}
    found: dict[FileUnit, Neighbour] = {}
    while searches and room >= _LEAST_ROOM:
        own = next(iter(searches))
        async for option in (search := searches.pop(own)):
            if option.unit in found:
                found[option.unit].of.add(own)
            elif option.unit not in shown and option.size <= room:
                option.of.add(own)
                found[option.unit], searches[own] = option, search
                room -= option.size
                break
    return list(found.values())


async def _search(graph: CodeGraph, subject: Subject, usual: Effort) -> AsyncGenerator[Neighbour, None]:
    """Yields the most telling first. Each step of the search is taken only when its neighbours are asked for."""
    own, unit = subject.own, subject.own.unit
    callees = list(_usable(graph, own, await _callees(graph, subject), f"`{unit.symbol}` uses it"))
    for callee in callees[:1]:
        yield callee
    # No other code can have come to rely on a new test.
    is_new_test = subject.is_new and graph.is_test(own.snapshot)
    effort = _OWN_FILE if is_new_test else usual if subject.rows else _QUICK
    owner, constructor = owner_of(own), own.snapshot.grammar.constructor
    parents = await graph.superclasses(owner) if owner else []
    inherited = [method for parent in parents for method in members(parent, unit.name)]
    children = await graph.subclasses(owner, effort) if owner and subject.rows else []
    overrides = [method for child in children for method in members(child, unit.name)]
    # A name that a module only gains has no user outside the change.
    added = () if unit.kind == "module" and subject.is_edit else sorted(subject.rows)
    lines = "\n".join([subject.removed, *map(own.snapshot.lines.text, added)])
    names = sorted(own.snapshot.syntax.names_defined(unit, lines), key=lambda name: (name != unit.name, name))
    # A constructor, an operator and a class's fields are used by naming the class.
    is_implicit = unit.kind == "class" or unit.name == constructor or unit.name[:2] == unit.name[-2:] == "__"
    names += [owner.unit.name] if owner and is_implicit else []
    meant, users = [own, *inherited, *filter(None, [owner])], list[Neighbour]()
    for name in list(dict.fromkeys(names))[:_MOST_NAMES]:
        users += _usable(graph, own, await graph.users(name, meant, effort), f"it uses `{name}`")
    kinds = [
        _usable(graph, own, map(link_to, overrides), f"it overrides `{unit.symbol}`"),
        users,
        _usable(graph, own, map(link_to, inherited[:1]), f"`{unit.symbol}` overrides it"),
        callees[1:],
    ]
    if owner and (is_implicit or subject.is_new):
        # Every subclass gains such a method, whether or not that suits its own state.
        family = [one for child in children for one in (child, *members(child, constructor))]
        kinds.append(_usable(graph, own, map(link_to, family), f"it inherits from `{owner.unit.name}`"))
    for neighbour in filter(None, chain.from_iterable(zip_longest(*kinds))):
        yield neighbour


async def _callees(graph: CodeGraph, subject: Subject) -> list[Link]:
    """Finds functions, constructors and constants, without what only leads to a module or a local name."""
    snapshot, found = subject.own.snapshot, list[Link]()
    for links in await graph.resolve([(snapshot, span) for span in subject.references]):
        for link in links:
            other = link.to.snapshot
            head = other.head_at(other.stripped(link.to.unit.span))
            if link.to.unit.kind == "module":
                statements = other.syntax.statements_in(other.stripped(other.lines.span(link.row)))
                found += [link] if link.row and any(statement.binds for statement in statements) else []
            elif link.to.unit.kind == "class":
                found += map(link_to, members(link.to, other.grammar.constructor) or [link.to])
            elif link.row <= other.lines.covered(head)[-1]:
                found.append(link)
    return found


def _usable(graph: CodeGraph, own: FileUnit, links: Iterable[Link], relation: str) -> Iterator[Neighbour]:
    """Yields one for each unit. A declaration with no body tells nothing, and a test says little about other code."""
    for other, own_links in grouped(links, lambda link: link.to).items():
        rows = [link.row for link in own_links[:3]]
        is_wanted = graph.is_test(own.snapshot) or not graph.is_test(other.snapshot)
        if other != own and is_wanted and not other.unit.trivial and (shown := excerpt(other, rows)):
            yield Neighbour(other, relation, shown)


def excerpt(one: FileUnit, focus: Sequence[int] = (), characters: int = _WHOLE) -> tuple[int, ...]:
    """Picks a unit's lines, without most of its documentation. A long one is shown around the lines in `focus`."""
    snapshot, unit = one.snapshot, one.unit
    if unit.kind == "module":
        rows = sorted({row for start in focus for row in statement_rows(snapshot, start)})
        return _within(snapshot, rows, characters)
    documentation = snapshot.syntax.documentation(unit)
    hidden = snapshot.lines.covered(documentation)[2:-1] if documentation else ()
    rows = [row for row in snapshot.rows_of(unit) if row not in hidden and snapshot.lines.text(row).strip()]
    inner = [row for row in focus if row in rows[2:]]
    near = [row for row in rows if any(abs(row - other) <= _AROUND for other in inner)]
    if len(whole := _within(snapshot, rows, characters)) == len(rows) or not near:
        return whole
    return tuple(sorted(_within(snapshot, list(dict.fromkeys([*rows[:2], *near])), characters)))


def _within(snapshot: Snapshot, rows: Sequence[int], characters: int) -> tuple[int, ...]:
    sizes = accumulate(len(snapshot.lines.text(row)) + 1 for row in rows)
    return tuple(row for row, size in zip(rows, sizes, strict=True) if size <= characters)
