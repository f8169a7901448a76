"""A file as statements, by its lines and their indentation. No complaint of a grammar can upset this."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reflect_lsp.text.lines import indentation
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span, cover
from reflect_lsp.text.syntax import Extent, Statement, Tokens

_WORD = re.compile(r"\w+|[^\w\s,;]")
_ONLY_CLOSES = re.compile(r"(?:[\s})\];,]|end\b|fi\b|done\b|</[\w:.-]+>)*")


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
    parent: "_Line | None"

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
            around.append(_Line(head, head.end, margin, around[-1] if around else None))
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
            Statement(
                line.span, line.head, self._words(line), "other", frozenset(), False, self._around(line)
            )
            for line in lines
        ]

    def _overlapping(self, span: Span) -> list[_Line]:
        first = bisect_right(self._lines, span.start, key=lambda line: line.head.end)
        return self._lines[first : bisect_left(self._lines, span.end, key=lambda line: line.head.start)]

    def _words(self, line: _Line) -> Tokens:
        words = words_in(self._snapshot, line.head, self._comments_in(line.head))
        return words or (self._snapshot.slice(line.head),)

    def _around(self, line: _Line) -> tuple[Tokens, ...]:
        heads = []
        while line.parent:
            line = line.parent
            heads.append(self._words(line))
        return tuple(reversed(heads))
