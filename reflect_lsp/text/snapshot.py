"""A snapshot is one version of one file. All work runs on snapshots, so typing never changes it underfoot.

Code that is kept in cells is joined into one text, in which a marker line opens each cell. The markers alone say
where the cells lie, so an edited text needs no bookkeeping.
"""

import codecs
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

from reflect_lsp.text.spans import CODE_POINTS, Edit, LineIndex, Span, apply_edits
from reflect_lsp.text.syntax import BadQueryError, Syntax, Unit

MAX_BYTES = 2_000_000
MAX_FILE_BYTES = 100_000_000
"""A file of cells may be this large, since most of it is not code."""
_MARKER = b"# %% cell"
HOLDS_NUL = "is binary, or UTF-16: it holds NUL bytes; save it as UTF-8"
_SURROGATE = re.compile("[\ud800-\udfff]")


class UnreadableError(Exception):
    """A file cannot be reviewed. The message says why, without the path."""


class UnsupportedError(UnreadableError):
    """A file is sound, but of a kind that is not reviewed. It is skipped, unless it was named."""


def to_utf8(text: str) -> bytes:
    """JSON can carry half a surrogate pair. U+FFFD takes as many units in every position encoding."""
    return _SURROGATE.sub("\ufffd", text).encode()


def decode_utf8(raw: bytes) -> tuple[str, str]:
    """Returns the text, and the encoding that writes it back with or without its BOM. Raises UnreadableError."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UnreadableError("is UTF-16; save it as UTF-8")
    # A string may hold a NUL, but not every other byte does.
    if raw.count(b"\0") * 8 > len(raw):
        raise UnreadableError(HOLDS_NUL)
    encoding = "utf-8-sig" if raw.startswith(codecs.BOM_UTF8) else "utf-8"
    try:
        return raw.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UnreadableError(f"is not valid utf-8 at line {line}; save it as UTF-8") from None


def decode_text(raw: bytes) -> tuple[str, str]:
    """Decodes UTF-8, or the UTF-16 that Windows tools save. Raises UnreadableError."""
    if raw.startswith(codecs.BOM_UTF16_LE):
        with suppress(UnicodeDecodeError):
            return raw.decode("utf-16"), "utf-16"
    if b"\0" in raw:
        raise UnreadableError("holds NUL bytes; save it as UTF-8")
    return decode_utf8(raw)


def check_size(data: bytes) -> None:
    if len(data) > MAX_BYTES:
        raise UnreadableError(f"is larger than the limit of {MAX_BYTES // 1_000_000} MB")


@dataclass(frozen=True)
class Cell:
    number: int
    """Counts cells of every kind, from 1."""
    span: Span
    """Covers the cell's text, without the marker."""


@dataclass(frozen=True)
class Position:
    """Counts from 1, and columns in code points. In a file of cells, the line counts within the cell."""

    cell: int | None
    line: int
    column: int

    @property
    def words(self) -> str:
        return f"cell {self.cell}, line {self.line}" if self.cell else f"line {self.line}"

    def in_file(self, name: str) -> str:
        return f"{name}:cell {self.cell}:{self.line}" if self.cell else f"{name}:{self.line}"


class CellFile(Protocol):
    """Stands for the saved file that some cells came from. An index counts the cells of code, from 0."""

    def filled(self, sources: Sequence[str]) -> str:
        """Returns its text with other code in the cells, and all else as it was."""

    def position(self, index: int, characters: int, encoding: str) -> tuple[int, int]:
        """Returns the line and column in its text, from 0, of a place in a cell as it was read."""


@dataclass(frozen=True)
class Cells:
    """Says where the cells of a text belong."""

    numbers: tuple[int, ...]
    file: CellFile | None = None
    """There is none in an editor, which keeps the file to itself."""
    names: tuple[str, ...] = ()
    """An editor calls the cells by these names. A name stays with a cell that is moved."""


def joined(sources: Sequence[str]) -> bytes:
    texts = list(map(to_utf8, sources))
    newline = b"\r\n" if any(b"\r\n" in text for text in texts) else b"\n"
    taken = {line for text in texts if _MARKER in text for line in text.splitlines()}
    marker = next(one for one in (_MARKER + b"-" * n for n in range(len(taken) + 1)) if one not in taken)
    return b"".join(marker + newline + text + newline for text in texts)


def _cell_spans(data: bytes) -> list[Span] | None:
    """Returns the text of each cell. None when something stands before the first."""
    first = re.match(rb"(%b-*)(\r?\n)" % re.escape(_MARKER), data)
    if first is None:
        return None if data else []
    markers = list(re.finditer(rb"(?<![^\n])%b\r?\n" % re.escape(first[1]), data))
    spans = []
    for marker, end in zip(markers, [*(later.start() for later in markers[1:]), len(data)], strict=True):
        text = data[marker.end() : end]
        text = text.removesuffix(first[2] if text.endswith(first[2]) else b"\n")
        spans.append(Span(marker.end(), marker.end() + len(text)))
    return spans


class Grammar(ABC):
    """Says how the files of one language are read. The defaults are those of plain text."""

    name: str
    """The `languages` setting uses this name."""
    comment: str
    """Holds what opens a comment, and after a space what closes it. `text/comments.py` knows the exceptions."""
    constructor = "<none>"
    """Names the method that sets an instance up."""
    suppression: re.Pattern[str]
    """Matches a comment that silences any tool."""
    import_line: re.Pattern[str]
    has_cells = False
    """Its files keep their code in cells, among things that are not reviewed."""
    definition = rb"(?!)"
    """`defines` uses this pattern, in which NAME stands for the name."""

    @abstractmethod
    def syntax_of(self, snapshot: "Snapshot") -> Syntax: ...

    def decode(self, raw: bytes) -> tuple[str, str]:
        """Returns the text, and the encoding that writes it back. Raises UnreadableError."""
        return decode_utf8(raw)

    def unpack(self, text: str) -> tuple[bytes, Cells | None]:
        """Returns the code in a decoded file, and where its cells belong. Raises UnreadableError."""
        return to_utf8(text), None

    def check_limits(self, data: bytes) -> None:
        """Raises UnreadableError for a text that must not be parsed."""
        check_size(data)

    def module_name(self, path: Path) -> str:
        """Returns the word by which other files import one."""
        return path.stem

    def defines(self, name: str) -> re.Pattern[bytes]:
        """Matches a text that may define a function or a class of that name. It spares parsing the others."""
        return re.compile(self.definition.replace(b"NAME", re.escape(name.encode(errors="replace"))))

    def is_import(self, line: str) -> bool:
        return bool(self.import_line.fullmatch(line.strip()))

    def capture_names(self, source: str) -> set[str]:
        """Raises BadQueryError when a query does not compile."""
        raise BadQueryError("plain text has no syntax tree, so write a `principle`")


@dataclass(frozen=True, eq=False)
class Snapshot:
    data: bytes = field(repr=False)
    """Holds the text as UTF-8 without a BOM, whatever the file holds. All offsets count these bytes."""
    grammar: Grammar
    path: Path | None = None
    """The path is absolute. A buffer that was never saved has none."""
    encoding: str = "utf-8"
    layout: Cells | None = None
    """Only a file of cells has a layout. `data` then holds their code alone."""

    @classmethod
    def from_text(cls, text: str, grammar: Grammar, path: Path | None = None) -> Self:
        """`text` is the whole file's. Raises UnreadableError when its cells cannot be found."""
        data, layout = grammar.unpack(text)
        return cls(data, grammar, path, layout=layout)

    @classmethod
    def from_bytes(cls, raw: bytes, grammar: Grammar, path: Path | None = None) -> Self:
        """Raises UnreadableError for what is not text within the limits."""
        text, encoding = grammar.decode(raw)
        snapshot = replace(cls.from_text(text, grammar, path), encoding=encoding)
        snapshot.check_limits()
        return snapshot

    def check_limits(self) -> None:
        """Raises UnreadableError."""
        self.grammar.check_limits(self.data)
        spans = _cell_spans(self.data) if self.layout else None
        if self.layout and (spans is None or len(spans) != len(self.layout.numbers)):
            raise UnreadableError("joins or splits cells, or has code outside them")

    @cached_property
    def is_readable(self) -> bool:
        with suppress(UnreadableError):
            self.check_limits()
            return True
        return False

    @property
    def text(self) -> str:
        return self.data.decode()

    @property
    def file_text(self) -> str:
        """Returns what the file holds when it is saved. In an editor, a file of cells is known by its code only."""
        file = self.layout and self.layout.file
        return file.filled([self.slice(cell.span) for cell in self.cells]) if file else self.text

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
        """Lists the module first, then the definitions in source order."""
        return self.syntax.units()

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(map(Cell, self.layout.numbers, _cell_spans(self.data) or ())) if self.layout else ()

    @cached_property
    def newline(self) -> str:
        found = re.search(rb"\r\n|\r|\n", self.data)
        return found[0].decode() if found else "\n"

    def slice(self, span: Span) -> str:
        return self.data[span.start : span.end].decode(errors="replace")

    def text_of(self, pieces: Iterable[Span]) -> str:
        return "\n".join(map(self.slice, pieces))

    def stripped(self, span: Span) -> Span:
        """Returns a span without the whitespace at its ends."""
        data = self.data[span.start : span.end]
        start = span.end - len(data.lstrip())
        return Span(start, start + len(data.strip()))

    def unit_at(self, offset: int) -> Unit:
        """Returns the innermost unit around an offset."""
        index = bisect_right(self.units, offset, key=lambda unit: unit.span.start) - 1
        while index > 0 and self.units[index].span.end < offset:
            index -= 1
        return self.units[max(index, 0)]

    def cell_at(self, offset: int) -> Cell | None:
        """A marker counts to the cell before it, as the end of that cell's last line does."""
        index = bisect_right(self.cells, offset, key=lambda cell: cell.span.start) - 1
        return self.cells[max(index, 0)] if self.cells else None

    def position(self, offset: int, cell: Cell | None = None, encoding: str = CODE_POINTS) -> Position:
        """Counts as a person does. An offset outside `cell`, or outside its own, is that cell's edge."""
        if cell := cell or self.cell_at(offset):
            offset = min(max(offset, cell.span.start), cell.span.end)
        line, column = self.lines.position(offset, encoding)
        first = self.lines.line_of(cell.span.start) if cell else 0
        return Position(cell.number if cell else None, line - first + 1, column + 1)

    def ends(self, span: Span, encoding: str = CODE_POINTS) -> tuple[Position, Position]:
        """Counts both ends within the cell in which the span starts."""
        cell = self.cell_at(span.start)
        return self.position(span.start, cell, encoding), self.position(span.end, cell, encoding)

    def file_ends(self, span: Span, encoding: str = CODE_POINTS) -> tuple[Position, Position]:
        """Returns where a span lies in the saved file, for those who know nothing of cells."""
        file, cell = self.layout and self.layout.file, self.cell_at(span.start)
        if not (file and cell):
            return self.ends(span, encoding)
        before = (Span(cell.span.start, min(offset, cell.span.end)) for offset in (span.start, span.end))
        places = (file.position(self.cells.index(cell), len(self.slice(part)), encoding) for part in before)
        start, end = (Position(None, line + 1, column + 1) for line, column in places)
        return start, end

    def file_lines(self, span: Span) -> range:
        """Returns the lines of the saved file that a span has text on, counted from 1."""
        start, end = self.file_ends(span)
        return range(start.line, max(start.line, end.line - (end.column == 1)) + 1)

    def units_over(self, span: Span | None) -> list[Unit]:
        """Returns the units that have text in a span, or all of them."""
        return [unit for unit in self.units if span is None or unit.overlaps(span)]

    def line_range(self, first: int, last: int) -> Span:
        """Returns whole lines, counted from 1 and both included, without the last line end."""
        return Span(self.lines.start(first - 1), self.lines.span(last - 1).end)

    def head_at(self, span: Span) -> Span:
        """Returns the head of the statement in which a span starts, or else its lines."""
        statement = self.syntax.statement_at(span.start)
        return statement.head if statement else self.lines.whole(span)

    def first_head(self, rows: Iterable[int]) -> Span | None:
        """Returns the head of the first statement that starts on one of some lines, or holds it."""
        for row in sorted(rows):
            code = self.stripped(self.lines.span(row))
            if code.start < code.end and not self.syntax.comments_in(Span(code.start, code.start + 1)):
                return self.head_at(code)
        return None

    def rows_of(self, unit: Unit) -> list[int]:
        """Returns the lines of a unit, counted from 0."""
        return [row for piece in unit.pieces for row in self.lines.covered(piece)]

    def edited(self, edits: Iterable[Edit]) -> Self:
        return replace(self, data=apply_edits(self.data, edits))


@dataclass(frozen=True)
class FileUnit:
    """Pairs a unit with the text that it is in."""

    snapshot: Snapshot
    unit: Unit

    @property
    def is_cell(self) -> bool:
        """Returns True for a cell's own statements, or a block of lines. Their symbols do not tell them apart."""
        return self.unit.kind in ("module", "block") and self.unit != self.snapshot.units[0]


def only_reformatted(before: FileUnit | Snapshot, after: FileUnit | Snapshot) -> bool:
    """Returns True when two versions of a unit, or of a file, differ at most by what a formatter changes.

    That is spacing, wrapping, the style of quotes and trailing commas. The words of comments count, and so do
    strings, and indentation where it has a meaning.
    """
    (old, was), (new, now) = (
        (one, (one.span,)) if isinstance(one, Snapshot) else (one.snapshot, one.unit.pieces)
        for one in (before, after)
    )
    # Most edits change a word, and that shows without a tree.
    has_same_words = re.findall(r"\w+", old.text_of(was)) == re.findall(r"\w+", new.text_of(now))
    is_alike = has_same_words and old.grammar.name == new.grammar.name
    return is_alike and old.syntax.normal_form(was) == new.syntax.normal_form(now)
