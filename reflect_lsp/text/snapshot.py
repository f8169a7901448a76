"""One version of one file. All work runs on snapshots, so typing never changes it underfoot."""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

from reflect_lsp.text.limits import to_utf8
from reflect_lsp.text.lines import LineIndex
from reflect_lsp.text.spans import Edit, Span, apply_edits
from reflect_lsp.text.syntax import Syntax
from reflect_lsp.text.units import Unit


class Grammar(Hashable, Protocol):
    name: str
    """As the `languages` setting has it."""
    comment: str
    """What opens a comment that runs to the end of the line."""
    constructor: str
    """The name of the method that sets an instance up."""
    suppression: re.Pattern[str]
    """A comment that silences any tool."""

    def decode(self, raw: bytes) -> tuple[str, str]:
        """The text, and the encoding that writes it back. Raises UnreadableError."""

    def check_limits(self, data: bytes) -> None:
        """Raises UnreadableError for a text that must not be parsed."""

    def syntax_of(self, snapshot: "Snapshot") -> Syntax: ...

    def module_name(self, path: Path) -> str:
        """The word by which other files import one."""

    def defines(self, name: str) -> re.Pattern[bytes]:
        """Matches a text that may define a function or a class of that name. It spares parsing the others."""

    def is_import(self, line: str) -> bool: ...

    def capture_names(self, source: str) -> set[str]:
        """Raises BadQueryError when a query does not compile."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    data: bytes
    """The text as UTF-8 without a BOM, whatever the file holds. All offsets count these bytes."""
    grammar: Grammar
    path: Path | None = None
    """Absolute. None for a buffer that was never saved."""
    encoding: str = "utf-8"

    @classmethod
    def from_text(cls, text: str, grammar: Grammar, path: Path | None = None) -> Self:
        return cls(to_utf8(text), grammar, path)

    @classmethod
    def from_bytes(cls, raw: bytes, grammar: Grammar, path: Path | None = None) -> Self:
        """Raises UnreadableError for what is not text within the limits."""
        text, encoding = grammar.decode(raw)
        snapshot = cls(to_utf8(text), grammar, path, encoding)
        snapshot.check_limits()
        return snapshot

    def check_limits(self) -> None:
        """Raises UnreadableError."""
        self.grammar.check_limits(self.data)

    def __repr__(self) -> str:
        return f"Snapshot({self.path}, {len(self.data)} bytes)"

    @property
    def text(self) -> str:
        return self.data.decode()

    @property
    def span(self) -> Span:
        return Span(0, len(self.data))

    @cached_property
    def syntax(self) -> Syntax:
        return self.grammar.syntax_of(self)

    @cached_property
    def lines(self) -> LineIndex:
        return LineIndex(self.data)

    @cached_property
    def units(self) -> tuple[Unit, ...]:
        """The module first, then the definitions in source order."""
        return self.syntax.units()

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

    def head_at(self, span: Span) -> Span:
        """The head of the statement in which a span starts, or else its lines."""
        statement = self.syntax.statement_at(span.start)
        return statement.head if statement else self.lines.whole(span)

    def first_head(self, rows: Iterable[int]) -> Span | None:
        """The head of the first statement that starts on one of some lines, or holds it."""
        for row in sorted(rows):
            code = self.stripped(self.lines.span(row))
            if code.start < code.end and not self.syntax.comments_in(Span(code.start, code.start + 1)):
                return self.head_at(code)
        return None

    def rows_of(self, unit: Unit) -> list[int]:
        """The lines of a unit, counted from 0."""
        return [row for piece in unit.pieces for row in self.lines.covered(piece)]

    def edited(self, edits: Iterable[Edit]) -> Self:
        return replace(self, data=apply_edits(self.data, edits))


@dataclass(frozen=True)
class FileUnit:
    """A unit, with the text that it is in."""

    snapshot: Snapshot
    unit: Unit
