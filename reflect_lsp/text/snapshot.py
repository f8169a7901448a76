"""One version of one file. All work runs on snapshots, so typing never changes it underfoot."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from reflect_lsp.languages.python.syntax.grammar import Node, parse
from reflect_lsp.text.decoding import check_limits, decode, to_utf8
from reflect_lsp.text.lines import LineIndex
from reflect_lsp.text.spans import Edit, Span, apply_edits
from reflect_lsp.text.units import Unit, split_units


@dataclass(frozen=True, eq=False)
class Snapshot:
    data: bytes
    """The text as UTF-8 without a BOM, whatever the file holds. All offsets count these bytes."""
    path: Path | None = None
    """Absolute. None for a buffer that was never saved."""
    encoding: str = "utf-8"

    @classmethod
    def from_text(cls, text: str, path: Path | None = None) -> Self:
        return cls(to_utf8(text), path)

    @classmethod
    def from_bytes(cls, raw: bytes, path: Path | None = None) -> Self:
        """Raises UnreadableError for what is not Python text within the limits."""
        text, encoding = decode(raw)
        data = to_utf8(text)
        check_limits(data)
        return cls(data, path, encoding)

    def __repr__(self) -> str:
        return f"Snapshot({self.path}, {len(self.data)} bytes)"

    @property
    def text(self) -> str:
        return self.data.decode()

    @property
    def span(self) -> Span:
        return Span(0, len(self.data))

    @property
    def root(self) -> Node:
        return parse(self.data).root_node

    @cached_property
    def lines(self) -> LineIndex:
        return LineIndex(self.data)

    @cached_property
    def units(self) -> tuple[Unit, ...]:
        """The module first, then the definitions in source order."""
        return split_units(self.root, self.data, self.lines)

    @cached_property
    def newline(self) -> str:
        found = re.search(rb"\r\n|\r|\n", self.data)
        return found[0].decode() if found else "\n"

    def slice(self, span: Span) -> str:
        return self.data[span.start : span.end].decode(errors="replace")

    def stripped(self, span: Span) -> Span:
        """A span without the whitespace at its ends."""
        data = self.data[span.start : span.end]
        start = span.end - len(data.lstrip())
        return Span(start, start + len(data.strip()))

    def unit_at(self, offset: int) -> Unit:
        """The innermost unit around an offset."""
        index = bisect_right(self.units, offset, key=lambda unit: unit.span.start) - 1
        while index > 0 and self.units[index].span.end < offset:
            index -= 1
        return self.units[max(index, 0)]

    def units_over(self, span: Span | None) -> list[Unit]:
        """The units that have text in a span, or all of them."""
        return [unit for unit in self.units if span is None or unit.overlaps(span)]

    def line_range(self, first: int, last: int) -> Span:
        """Whole lines, counted from 1 and both included, without the last line end."""
        return Span(self.lines.start(first - 1), self.lines.span(last - 1).end)

    def edited(self, edits: Iterable[Edit]) -> Self:
        return replace(self, data=apply_edits(self.data, edits))
