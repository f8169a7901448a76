"""The code that a reader needs beside a unit: what uses it, what builds on it, and what it uses."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from reflect_lsp.review.graph import THOROUGH, CodeGraph, Effort, Link, link_to, members, owner_of
from reflect_lsp.text.snapshot import FileUnit, Snapshot
from reflect_lsp.text.spans import Span

# How much each kind tends to tell a reviewer of a change. Each further one of a kind counts for less.
_CALLED_BY_CHANGED_LINE, _OVERRIDE, _CALLER, _OVERRIDDEN = 10.0, 9.0, 8.5, 8.0
_MAKES_IT, _SUBCLASS, _CALLED, _STATE = 7.0, 7.0, 6.0, 4.0
_UNSURE, _EACH_FURTHER, _REMOTE = 1.5, 0.5, 4.0
_MOST_REFERENCES = 150
_MOST_NAMES = 6
_WHOLE = 1400
"""A longer neighbour is shown around the lines that matter."""
_AROUND = 4


@dataclass(frozen=True)
class Subject:
    """A unit whose neighbours are wanted."""

    own: FileUnit
    """For a deleted one, as the base has it."""
    home: Snapshot | None
    """Its file as it is now."""
    rows: Collection[int] = ()
    """Its lines that are changed."""
    removed: str = ""
    """The text of the lines that it lost."""
    earlier: FileUnit | None = None
    effort: Effort = THOROUGH

    @property
    def is_deleted(self) -> bool:
        return self.home is not self.own.snapshot

    @property
    def is_changed(self) -> bool:
        return bool(self.rows) or self.is_deleted

    def distance(self, span: Span) -> int:
        """In lines, from the nearest that is changed."""
        line = self.own.snapshot.lines.line_of(span.start)
        return min((abs(line - row) for row in self.rows), default=1)

    @cached_property
    def references(self) -> list[Span]:
        """The names in it that are worth following."""
        snapshot, pieces = self.own.snapshot, self.own.unit.pieces
        spans = sorted(
            (span for piece in pieces for span in snapshot.syntax.references(piece)), key=self.distance
        )
        if not self.is_changed:
            # Every save asks this of every unit of a file.
            spans = sorted({snapshot.slice(span): span for span in reversed(spans)}.values())
        return spans[:_MOST_REFERENCES]


@dataclass(frozen=True)
class Neighbour:
    unit: FileUnit
    relation: str
    """As in "it calls `total`"."""
    rows: tuple[int, ...]
    """Those that are shown."""
    score: float

    @property
    def text(self) -> str:
        return "\n".join(map(self.unit.snapshot.lines.text, self.rows))


@dataclass(frozen=True)
class _Option:
    link: Link
    relation: str
    score: float


async def resolve_together(graph: CodeGraph, subjects: Iterable[Subject]) -> None:
    """Ahead of `neighbours_of`, for the units of one file. The index reads that anew each time it is asked."""
    await graph.resolve([(one.own.snapshot, span) for one in subjects for span in one.references])


async def neighbours_of(graph: CodeGraph, subject: Subject, characters: int) -> list[Neighbour]:
    """The most telling first, as many as fit."""
    options = [*await _callees(graph, subject), *await _relatives(graph, subject)]
    by_unit: dict[FileUnit, list[_Option]] = {}
    for option in sorted(options, key=lambda option: -option.score):
        other = option.link.to
        is_own = (other.snapshot.path, other.unit.symbol) == (
            subject.own.snapshot.path,
            subject.own.unit.symbol,
        )
        if (
            (not is_own or (other.is_cell and other != subject.own))
            and other.unit.pieces
            and (graph.is_test(subject.own.snapshot) or not graph.is_test(other.snapshot))
        ):
            by_unit.setdefault(other, []).append(option)
    found = []
    for other, (best, *rest) in by_unit.items():
        rows = excerpt(other, [option.link.row for option in (best, *rest[:2])])
        neighbour = Neighbour(other, best.relation, rows, best.score)
        if len(neighbour.text) <= characters:
            found.append(neighbour)
            characters -= len(neighbour.text)
    return found


def excerpt(one: FileUnit, focus: Sequence[int] = (), characters: int = _WHOLE) -> tuple[int, ...]:
    """A unit's lines, without most of its documentation. A class comes with the first line of each method."""
    snapshot, unit = one.snapshot, one.unit
    rows = snapshot.rows_of(unit)
    if unit.kind == "module":
        heads = (snapshot.head_at(snapshot.stripped(snapshot.lines.span(row))) for row in focus)
        return _within(
            snapshot, sorted({row for head in heads for row in snapshot.lines.covered(head)}), characters
        )
    documentation = snapshot.syntax.documentation(unit)
    hidden = snapshot.lines.covered(documentation)[2:-1] if documentation else ()
    rows = [row for row in rows if row not in hidden and snapshot.lines.text(row).strip()]
    if unit.kind == "class":
        methods = (other for other in snapshot.units if other.symbol.rpartition(".")[0] == unit.symbol)
        heads = (snapshot.head_at(snapshot.stripped(method.span)) for method in methods)
        named = (
            next((r for r in snapshot.lines.covered(h) if "@" not in snapshot.lines.text(r)), None)
            for h in heads
        )
        rows = sorted({*rows, *(row for row in named if row is not None)})
    inner = [row for row in focus if row in rows[2:]]
    near = [row for row in rows if any(abs(row - other) <= _AROUND for other in inner)]
    if len(whole := _within(snapshot, rows, characters)) == len(rows) or not near:
        return whole
    return tuple(sorted(_within(snapshot, list(dict.fromkeys([*rows[:2], *near])), characters)))


def _within(snapshot: Snapshot, rows: Sequence[int], characters: int) -> tuple[int, ...]:
    for index, row in enumerate(rows):
        characters -= len(snapshot.lines.text(row)) + 1
        if characters < 0:
            return tuple(rows[:index])
    return tuple(rows)


def _ranked(links: Iterable[Link], relation: str, score: float) -> Iterator[_Option]:
    ranks: dict[FileUnit, int] = {}
    for link in sorted(links, key=lambda link: not link.is_sure):
        rank = ranks.setdefault(link.to, len(ranks))
        yield _Option(link, relation, score - _EACH_FURTHER * rank - (0 if link.is_sure else _UNSURE))


async def _callees(graph: CodeGraph, subject: Subject) -> list[_Option]:
    snapshot, unit = subject.own.snapshot, subject.own.unit
    if subject.is_deleted:
        return []
    spans = subject.references
    changed: list[Link] = []
    others: list[Link] = []
    for span, links in zip(spans, await graph.resolve([(snapshot, span) for span in spans]), strict=True):
        name = snapshot.slice(span)
        if links is None and subject.is_changed and snapshot.data[span.start - 1 : span.start] == b".":
            links = await graph.guessed(name)
        (others if subject.distance(span) else changed).extend(links or ())
    for name in _lost_names(subject):
        changed += await graph.guessed(name)
    options: list[_Option] = []
    for links, score in ((changed, _CALLED_BY_CHANGED_LINE), (others, _CALLED)):
        # The file's own imports and constants are listed apart.
        links = [link for link in links if link.to.unit != unit and link.to.unit != snapshot.units[0]]
        definitions = [link for link in links if link.row in _head_rows(link.to)]
        made = [link for link in definitions if link.to.unit.kind == "class"]
        constructors = [m for link in made for m in members(link.to, [snapshot.grammar.constructor])]
        called = [*(link for link in definitions if link not in made), *map(link_to, constructors)]
        options += _ranked(called, f"`{unit.symbol}` uses it", score)
        options += _ranked(
            (link for link in links if link not in called), f"`{unit.symbol}` uses it", score - _REMOTE
        )
    return options


def _lost_names(subject: Subject) -> list[str]:
    """What the removed lines named, and the unit names no longer."""
    earlier, snapshot = subject.earlier, subject.own.snapshot
    if earlier is None:
        return []
    lost = earlier.snapshot.syntax.names_used(earlier.unit) - snapshot.syntax.names_used(subject.own.unit)
    used = (
        earlier.snapshot.slice(s)
        for piece in earlier.unit.pieces
        for s in earlier.snapshot.syntax.references(piece)
    )
    return [name for name in dict.fromkeys(used) if name in lost][: 2 * _MOST_NAMES]


def _head_rows(one: FileUnit) -> range:
    snapshot = one.snapshot
    return (
        range(0)
        if one.unit.kind == "module"
        else snapshot.lines.covered(snapshot.head_at(snapshot.stripped(one.unit.span)))
    )


async def _relatives(graph: CodeGraph, subject: Subject) -> list[_Option]:
    own, unit = subject.own, subject.own.unit
    constructor = own.snapshot.grammar.constructor
    owner = owner_of(unit.symbol, subject.home) if subject.home else None
    if unit.kind == "class" and not subject.is_deleted:
        owner = own
    options: list[_Option] = []
    meant = [own]
    # A constructor or an operator is used without being named.
    is_implicit = unit.kind == "class" or unit.name == constructor or unit.name[:2] == unit.name[-2:] == "__"
    if owner:
        inherited = [m for parent in await graph.superclasses(owner) for m in members(parent, [unit.name])]
        options += _ranked(map(link_to, inherited[:1]), f"`{unit.symbol}` overrides it", _OVERRIDDEN)
        meant += [*inherited, owner]
        options += _ranked(map(link_to, members(owner, [constructor])), "it sets the state up", _STATE)
    if owner and (subject.is_changed or is_implicit):
        options += await _family(graph, subject, owner, is_implicit)
    lines = "\n".join([subject.removed, *map(own.snapshot.lines.text, sorted(subject.rows))])
    names = own.snapshot.syntax.names_defined(unit, lines) - {owner.unit.name if owner else ""}
    for name in sorted(names, key=lambda name: (name != unit.name, name))[:_MOST_NAMES]:
        score = _CALLER if name == unit.name or unit.kind != "function" else _CALLED
        users = await graph.users(name, meant, effort=subject.effort)
        if unit.kind == "module" and subject.is_changed and not users:
            # The index follows an imported name out of the file.
            sites = own.snapshot.syntax.sites_of(name)
            users = [link_to(FileUnit(own.snapshot, own.snapshot.unit_at(site.start))) for site in sites]
        options += _ranked(users, f"it uses `{name}`", score)
    return options


async def _family(graph: CodeGraph, subject: Subject, owner: FileUnit, is_implicit: bool) -> list[_Option]:
    unit, name = subject.own.unit, owner.unit.name
    children = await graph.subclasses(owner, subject.effort)
    overrides = [method for child in children for method in members(child, [unit.name])]
    # Every subclass gains or loses a method that is added or deleted, whether or not that suits its own state.
    is_inherited = is_implicit or subject.earlier is None
    score = _SUBCLASS if is_inherited else _STATE
    constructors = [m for child in children for m in members(child, [owner.snapshot.grammar.constructor])]
    makers = [
        link
        for link in await graph.users(name, [owner], effort=subject.effort)
        if link.to not in children and link.to.unit.kind != "class"
    ]
    outside = [link for link in makers if not link.to.unit.symbol.startswith(f"{owner.unit.symbol}.")]
    return [
        *_ranked(map(link_to, overrides), f"it overrides `{unit.symbol}`", _OVERRIDE),
        *_ranked(map(link_to, children), f"a subclass of `{name}`", score),
        *_ranked(map(link_to, constructors), f"in a subclass of `{name}`", score - 1),
        *_ranked(outside, f"it uses `{name}`", _MAKES_IT if is_implicit else _STATE - 1),
    ]
