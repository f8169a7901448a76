"""Converts between byte offsets and the lines and columns that editors and tools count."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

from reflect_lsp.text.spans import Span

UTF8, UTF16, CODE_POINTS = "utf-8", "utf-16", "utf-32"
_CODECS = {UTF8: ("utf-8", 1), UTF16: ("utf-16-le", 2), CODE_POINTS: ("utf-32-le", 4)}
"""Gives the codec of each way to count columns, and the bytes that it takes for one column."""


class LineIndex:
    """Lines and columns count from 0. As in Python and LSP, only LF, CRLF and CR end a line."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        # Unlike `str.splitlines`, this leaves form feeds and U+2028 alone.
        self._starts = [0, *accumulate(map(len, data.splitlines(keepends=True)))]
        if data and not data.endswith((b"\n", b"\r")):
            self._starts.pop()

    def __len__(self) -> int:
        """Returns the number of lines, counting the empty one after a final line end."""
        return len(self._starts)

    def line_of(self, offset: int) -> int:
        return bisect_right(self._starts, offset) - 1

    def start(self, line: int) -> int:
        return self._starts[line] if line < len(self._starts) else len(self._data)

    def span(self, line: int) -> Span:
        """Returns a line without its line end."""
        start = self.start(line)
        return Span(start, start + len(self._data[start : self.start(line + 1)].rstrip(b"\r\n")))

    def text(self, line: int) -> str:
        span = self.span(line)
        return self._data[span.start : span.end].decode()

    def covered(self, span: Span) -> range:
        """Returns the lines that a span has text on."""
        return range(self.line_of(span.start), self.line_of(max(span.start, span.end - 1)) + 1)

    def whole(self, span: Span) -> Span:
        """Returns a span grown to whole lines, without the last line end."""
        lines = self.covered(span)
        return Span(self.start(lines[0]), self.span(lines[-1]).end)

    def runs(self, lines: Iterable[int]) -> tuple[Span, ...]:
        """Returns a span for each run of lines that follow one another."""
        spans, previous = list[Span](), -2
        for line in lines:
            start = spans.pop().start if line == previous + 1 else self.start(line)
            spans.append(Span(start, self.span(line).end))
            previous = line
        return tuple(spans)

    def position(self, offset: int, encoding: str = CODE_POINTS) -> tuple[int, int]:
        offset = max(0, min(offset, len(self._data)))
        line, (codec, width) = self.line_of(offset), _CODECS[encoding]
        before = self._data[self._starts[line] : offset].rstrip(b"\r").decode(errors="ignore")
        return line, len(before.encode(codec)) // width

    def offset(self, line: int, column: int, encoding: str = CODE_POINTS) -> int:
        """A column past the end of its line counts as that end, and one inside a character as its start."""
        codec, width = _CODECS[encoding]
        before = self.text(line).encode(codec)[: width * column].decode(codec, errors="ignore")
        return self.start(line) + len(before.encode())


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]
