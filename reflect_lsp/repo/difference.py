"""Finds what differs between two versions of one file."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass, replace

from reflect_lsp.text.diffing import line_edits, line_opcodes
from reflect_lsp.text.snapshot import FileUnit, Snapshot
from reflect_lsp.text.spans import cover
from reflect_lsp.text.units import Unit

_REMEMBERED = 600


@dataclass(frozen=True)
class Difference:
    old: tuple[Unit, ...] = ()
    """The later version lacks these units as they were."""
    new: tuple[Unit, ...] = ()
    gone: tuple[Unit, ...] = ()
    """The later version lacks even the symbols of these units."""
    definitions: frozenset[tuple[str, str]] = frozenset()
    """Pairs each name whose definition changed with the top-level name that it is found under."""


_known: OrderedDict[int, tuple[int, Difference]] = OrderedDict()
"""Keeps only the latest difference of each earlier text. Typing would otherwise add one with every save."""


def difference(before: Snapshot | None, after: Snapshot | None) -> Difference:
    """Remembers its answers by hash: an editor asks again on every save, and the texts are too large to keep."""
    if not (before and after):
        return _compare(before, after)
    if before.data == after.data:
        return Difference()
    key, later = hash(before.data), hash(after.data)
    if key not in _known or _known[key][0] != later:
        _known[key] = later, _compare(before, after)
        if len(_known) > _REMEMBERED:
            _known.popitem(last=False)
    return _known[key][1]


def _compare(before: Snapshot | None, after: Snapshot | None) -> Difference:
    earlier, later = ([u for u in side.units if u.pieces] if side else [] for side in (before, after))
    same = {unit.identity for unit in earlier} & {unit.identity for unit in later}
    old, new = (tuple(unit for unit in units if unit.identity not in same) for units in (earlier, later))
    staying = {unit.symbol for unit in later}
    was, now = ({unit.symbol: unit for unit in units} for units in (old, new))
    definitions: set[tuple[str, str]] = set()
    either = after or before
    for symbol, unit in (was | now).items():
        assert either is not None
        texts = [units[symbol].identity[1].encode() if symbol in units else b"" for units in (was, now)]
        edits = line_edits(*texts)
        lines = "\n".join(texts[0][e.span.start : e.span.end].decode() + "\n" + e.text for e in edits)
        names = either.syntax.names_defined(unit, lines)
        definitions |= {(name, name if unit.kind == "module" else symbol.partition(".")[0]) for name in names}
    return Difference(old, new, tuple(u for u in old if u.symbol not in staying), frozenset(definitions))


def blocks_of(snapshot: Snapshot) -> list[Unit]:
    """Returns the units that are only runs of lines. Their order matters, and no name says which is which."""
    return [unit for unit in snapshot.units[1:] if unit.kind in ("module", "block") and not snapshot.layout]


def aligned_blocks(before: Snapshot, after: Snapshot) -> dict[Unit, FileUnit | None]:
    """Pairs each changed block with the lines that stood in its place, wherever the earlier text was cut."""
    old = [row for unit in blocks_of(before) for row in before.rows_of(unit)]
    new = [(row, unit) for unit in blocks_of(after) for row in after.rows_of(unit)]
    was, now = [before.lines.text(row) for row in old], [after.lines.text(row) for row, _ in new]
    stood: dict[Unit, list[int]] = defaultdict(list)
    changed: set[Unit] = set()
    for tag, old_start, old_end, start, end in line_opcodes(was, now) if new else ():
        for offset, row in enumerate(old[old_start:old_end]):
            unit = new[min(start + offset, max(end - 1, start), len(new) - 1)][1]
            if tag == "equal" or was[old_start + offset].strip() or end > start:
                stood[unit].append(row)
                changed.update([unit] if tag != "equal" else ())
        changed.update(new[index][1] for index in range(start, end) if tag != "equal" and now[index].strip())
    return {unit: _block(before, unit, stood[unit]) for unit in blocks_of(after) if unit in changed}


def _block(snapshot: Snapshot, like: Unit, rows: list[int]) -> FileUnit | None:
    if not (pieces := snapshot.lines.runs(rows)):
        return None
    return FileUnit(snapshot, replace(like, span=cover(pieces), pieces=pieces, text=snapshot.text_of(pieces)))


def changed_rows(before: str, after: str) -> set[int]:
    """Line ends do not count: git may convert them between a commit and the work tree."""
    old, new, rows = before.encode().splitlines(), after.encode().splitlines(), set[int]()
    for tag, old_start, old_end, start, end in line_opcodes(old, new):
        if tag != "equal":
            rows.update(range(start, end))
            if old_end - old_start > end - start:
                rows.update((start - 1, end))
    return rows
