"""Cutting lines that no grammar divides into units.

Whether a line starts a block depends on its own text and the few lines around it, and never on its number. So an
edit leaves the other blocks as they were.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal
from zlib import crc32

from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import MODULE, Unit

_ONE_PARAGRAPH_IN, _ONE_LINE_IN = 4, 64
_FEWEST_LINES, _MOST_LINES, _MOST_BYTES = 10, 160, 20_000
_SHORTEST_FIRST_LINE = 8
"""A closing bracket or tag starts nothing, and the same one stands on many lines."""


def whole_file(snapshot: Snapshot) -> Unit:
    """The module of a file whose own lines are all in blocks."""
    return Unit(MODULE, "module", snapshot.span, (), "", trivial=True)


def blocks(
    snapshot: Snapshot, rows: range, symbol: str = MODULE, kind: Literal["block", "module"] = "block"
) -> Iterator[Unit]:
    """All have one symbol, so a finding's id does not depend on where the cuts fall."""
    lines = [snapshot.data[span.start : span.end].strip() for span in map(snapshot.lines.span, rows)]
    due = [0, *(index for index in range(1, len(lines) - _FEWEST_LINES // 2) if _may_start(lines, index))]
    starts = [0, *(index for above, index in pairwise(due) if index - above >= _FEWEST_LINES)]
    stack = [range(*ends) for ends in pairwise([*starts, len(lines)])][::-1]
    while stack:
        part = stack.pop()
        size = sum(len(lines[index]) for index in part)
        if len(part) > _MOST_LINES or (size > _MOST_BYTES and len(part) > 1):
            middle = part[max(1, len(part) // 4) : len(part) - len(part) // 4]
            cut = min(middle, key=lambda index: (bool(lines[index - 1]), crc32(lines[index])))
            stack += [range(cut, part.stop), range(part.start, cut)]
        elif filled := [rows[index] for index in part if lines[index]]:
            span = Span(snapshot.lines.start(filled[0]), snapshot.lines.span(filled[-1]).end)
            yield Unit(symbol, kind, span, (span,), snapshot.slice(span), trivial=False)


def _may_start(lines: list[bytes], index: int) -> bool:
    line = lines[index]
    if (
        len(line) < _SHORTEST_FIRST_LINE
        or line.startswith((b"</", b"}", b")", b"{% end"))
        or lines[index - 1].endswith(b"\\")
    ):
        return False
    return crc32(line) % (_ONE_LINE_IN if lines[index - 1] else _ONE_PARAGRAPH_IN) == 0
