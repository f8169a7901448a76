"""Converts between byte offsets and the lines and columns that editors and tools count."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

from reflect_lsp.text.spans import Span

UTF8, UTF16, CODE_POINTS = "utf-8", "utf-16", "utf-32"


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
        line = self.line_of(offset)
        before = self._data[self._starts[line] : offset].rstrip(b"\r")
        if encoding == UTF8 or before.isascii():
            return line, len(before)
        text = before.decode(errors="ignore")
        return line, len(text.encode("utf-16-le")) // 2 if encoding == UTF16 else len(text)

    def offset(self, line: int, column: int, encoding: str = CODE_POINTS) -> int:
        """A column past the end of its line counts as that end, and one inside a character as its start."""
        span = self.span(line)
        data = self._data[span.start : span.end]
        if data.isascii():
            return span.start + min(column, len(data))
        if encoding == UTF8:
            before = data[:column].decode(errors="ignore")
        elif encoding == UTF16:
            before = data.decode().encode("utf-16-le")[: 2 * column].decode("utf-16-le", errors="ignore")
        else:
            before = data.decode()[:column]
        return span.start + len(before.encode())


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]
