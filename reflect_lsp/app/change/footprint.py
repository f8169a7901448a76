"""The units and lines that a change touched. Code that only moved, even to another file, is not touched."""

from collections.abc import Iterable
from dataclasses import dataclass

from reflect_lsp.text.diffing import line_edits
from reflect_lsp.text.lines import LineIndex
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import Unit

Pair = tuple[Snapshot | None, Snapshot | None]
"""A file in the base and in the head."""


@dataclass(frozen=True)
class Footprint:
    units: frozenset[Span] = frozenset()
    """The first piece of each changed unit, which no other unit has."""
    rows: frozenset[int] = frozenset()
    """Lines that are new or edited, or that border a deletion, counted from 0."""

    def holds(self, unit: Unit) -> bool:
        return bool(unit.pieces) and unit.pieces[0] in self.units

    def touches(self, snapshot: Snapshot, span: Span) -> bool:
        return not self.rows.isdisjoint(snapshot.lines.covered(span))


class Departed:
    """The definitions that left their files, and may turn up in others."""

    def __init__(self, pairs: Iterable[Pair]) -> None:
        self.by_symbol: dict[str, Unit] = {}
        self.texts: set[str] = set()
        for before, after in pairs:
            staying = {unit.symbol for unit in after.units} if after else set()
            for unit in before.units if before else ():
                if unit.symbol not in staying:
                    self.texts.add(unit.identity[1])
                    if unit.kind != "module":
                        self.by_symbol.setdefault(unit.symbol, unit)


def footprint(before: Snapshot | None, after: Snapshot, departed: Departed) -> Footprint:
    if before and before.data == after.data:
        return Footprint()
    earlier = before.units if before else ()
    same = {unit.identity for unit in earlier}
    symbols = {unit.symbol for unit in earlier}
    rewritten = _changed_rows(before.data if before else b"", after.data)
    units, rows = set(), set[int]()
    for unit in after.units:
        is_new = unit.symbol not in symbols
        if not unit.pieces or unit.identity in same or (is_new and unit.identity[1] in departed.texts):
            continue
        own = [row for piece in unit.pieces for row in after.lines.covered(piece)]
        namesakes = [old for old in earlier if old.symbol == unit.symbol]
        if is_new and unit.symbol in departed.by_symbol:
            namesakes = [departed.by_symbol[unit.symbol]]
        # A property and its setter share a symbol, and the nearer one is the earlier version.
        versions = [_changed_rows(old.text.encode(), unit.text.encode()) for old in namesakes]
        if versions:
            rows |= {own[index] for index in min(versions, key=len) if 0 <= index < len(own)}
        else:
            rows |= rewritten.intersection(own) or set(own)
        units.add(unit.pieces[0])
    return Footprint(frozenset(units), frozenset(rows))


def _changed_rows(before: bytes, after: bytes) -> set[int]:
    """Line ends do not count: git may convert them between a commit and the work tree."""
    before, after = (b"".join(line + b"\n" for line in data.splitlines()) for data in (before, after))
    lines, rows, moved = LineIndex(before), set[int](), 0
    for edit in line_edits(before, after):
        first = lines.line_of(edit.span.start) + moved
        removed, added = before.count(b"\n", edit.span.start, edit.span.end), edit.text.count("\n")
        rows.update(range(first, first + added))
        if removed > added:
            rows.update((first - 1, first + added))
        moved += added - removed
    return rows
