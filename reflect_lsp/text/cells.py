"""Joins code that is kept in cells into one text, in which a marker line opens each cell.

The markers alone say where the cells lie, so an edited text needs no bookkeeping.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from reflect_lsp.text.limits import to_utf8
from reflect_lsp.text.spans import Span

MAX_FILE_BYTES = 100_000_000
"""A file of cells may be this large, since most of it is not code."""
_MARKER = b"# %% cell"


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


def split(data: bytes) -> list[Span] | None:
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
