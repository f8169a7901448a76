"""Units and statements from a file's lines and indentation alone. No complaint of a grammar can upset these.

Whether a line starts a block depends on its own text and the few lines around it, and never on its number. So an
edit leaves the other blocks as they were.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal
from zlib import crc32

from reflect_lsp.text.lines import indentation
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span, cover
from reflect_lsp.text.syntax import Extent, Statement, Tokens
from reflect_lsp.text.units import MODULE, Unit

_ONE_PARAGRAPH_IN, _ONE_LINE_IN = 4, 64
_FEWEST_LINES, _MOST_LINES, _MOST_BYTES = 10, 160, 20_000
_SHORTEST_FIRST_LINE = 8
"""A closing bracket or tag starts nothing, and the same one stands on many lines."""
_WORD = re.compile(r"\w+|[^\w\s,;]")
_ONLY_CLOSES = re.compile(r"(?:[\s})\];,]|end\b|fi\b|done\b|</[\w:.-]+>)*")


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


def words_in(snapshot: Snapshot, span: Span, comments: Sequence[Span]) -> Tokens:
    """Without comments, separators and the style of quotes."""
    starts = [span.start, *(comment.end for comment in comments)]
    ends = [*(comment.start for comment in comments), span.end]
    text = " ".join(
        snapshot.data[start:end].decode(errors="replace") for start, end in zip(starts, ends, strict=True)
    )
    return tuple(_WORD.findall(text.replace("'", '"')))


@dataclass
class _Line:
    head: Span
    end: int
    """Of the deeper lines below it."""
    margin: int

    @property
    def span(self) -> Span:
        return Span(self.head.start, self.end)


class LineStatements:
    def __init__(
        self, snapshot: Snapshot, continues: Callable[[int], bool], comments_in: Callable[[Span], list[Span]]
    ) -> None:
        self._snapshot, self._comments_in = snapshot, comments_in
        self._lines: list[_Line] = []
        lines, around, row = snapshot.lines, list[_Line](), 0
        while row < len(lines):
            first = row
            while row + 1 < len(lines) and lines.text(first).strip() and continues(row):
                row += 1
            head = snapshot.stripped(Span(lines.start(first), lines.span(row).end))
            row += 1
            if head.start == head.end or any(comment.contains(head) for comment in comments_in(head)):
                continue
            margin = len(indentation(lines.text(first)).expandtabs(4))
            while around and around[-1].margin >= margin:
                around.pop()
            for outer in around:
                outer.end = head.end
            around.append(_Line(head, head.end, margin))
            self._lines.append(around[-1])

    def at(self, offset: int) -> Extent | None:
        line = next(iter(self._overlapping(Span(offset, offset + 1))), None)
        return Extent(line.span, line.head) if line else None

    def over(self, span: Span) -> Span:
        return cover([span, *(line.head for line in self._overlapping(span))])

    def within(self, span: Span) -> list[Statement]:
        """A line that only closes a block is none: it moves with each statement that is added at the block's end."""
        lines = (
            x for x in self._overlapping(span) if not _ONLY_CLOSES.fullmatch(self._snapshot.slice(x.head))
        )
        return [
            Statement(line.span, line.head, self._words(line), "other", frozenset(), False) for line in lines
        ]

    def _overlapping(self, span: Span) -> list[_Line]:
        first = bisect_right(self._lines, span.start, key=lambda line: line.head.end)
        return self._lines[first : bisect_left(self._lines, span.end, key=lambda line: line.head.start)]

    def _words(self, line: _Line) -> Tokens:
        words = words_in(self._snapshot, line.head, self._comments_in(line.head))
        return words or (self._snapshot.slice(line.head),)
