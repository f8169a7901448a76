"""What differs between two versions of one file."""

from collections import OrderedDict
from dataclasses import dataclass

from reflect_lsp.text.diffing import line_edits
from reflect_lsp.text.lines import LineIndex
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.units import Unit

_REMEMBERED = 600


@dataclass(frozen=True)
class Difference:
    old: tuple[Unit, ...] = ()
    """The earlier version's units that the later lacks as they were."""
    new: tuple[Unit, ...] = ()
    gone: tuple[Unit, ...] = ()
    """Those of `old` whose symbol the later version lacks."""
    definitions: frozenset[tuple[str, str]] = frozenset()
    """Each name whose definition changed, with the top-level name that it is found under."""


_known: OrderedDict[int, tuple[int, Difference]] = OrderedDict()
"""For each earlier text, only its latest difference. Typing would otherwise add one with every save."""


def difference(before: Snapshot | None, after: Snapshot | None) -> Difference:
    """Remembered by hash: an editor asks again on every save, and the texts are too large to keep."""
    if before and after and before.data == after.data:
        return Difference()
    if not (before and after):
        return _compare(before, after)
    key, later = hash(before.data), hash(after.data)
    if key not in _known or _known[key][0] != later:
        _known[key] = later, _compare(before, after)
        if len(_known) > _REMEMBERED:
            _known.popitem(last=False)
    return _known[key][1]


def _compare(before: Snapshot | None, after: Snapshot | None) -> Difference:
    earlier, later = (
        [unit for unit in side.units if unit.pieces] if side else [] for side in (before, after)
    )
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


def changed_rows(before: bytes, after: bytes) -> set[int]:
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
