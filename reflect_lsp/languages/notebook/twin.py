"""A notebook's twin: a Python file with the same offsets, for the grammar and the tools to read."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property

from reflect_lsp.languages.notebook.magics import blank, parses, plain_cell
from reflect_lsp.languages.python.syntax.answers import GRAMMAR
from reflect_lsp.text.cells import Cell
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_OPENS_A_BLOCK = b"if 1:"


class Twin:
    """Each cell runs by itself, so one that does not parse can be left out, and the others still judged."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._data = data = snapshot.data
        self._path = snapshot.path and snapshot.path.with_name(f"{snapshot.path.name}.py")
        self._cells = {cell: plain_cell(data[cell.span.start : cell.span.end]) for cell in snapshot.cells}

    @cached_property
    def magics(self) -> list[Span]:
        return [
            Span(cell.span.start + magic.start, cell.span.start + magic.end)
            for cell, plain in self._cells.items()
            for magic in plain.magics
        ]

    def is_magic(self, offset: int) -> bool:
        index = bisect_right(self.magics, offset, key=lambda magic: magic.start)
        return index > 0 and offset < self.magics[index - 1].end

    @cached_property
    def suspects(self) -> list[Cell]:
        """The cells that may not parse."""
        return [cell for cell in self._cells if not parses(self.alone(cell))]

    def alone(self, cell: Cell) -> bytes:
        plain = self._cells[cell]
        return _OPENS_A_BLOCK + b"\n" + plain.data if plain.is_indented else plain.data

    def only(self, cell: Cell) -> Snapshot:
        """It ends with that cell, as a bracket that is left open must."""
        whole = self.without(other for other in self._cells if other != cell)
        return Snapshot(whole.data[: cell.span.end] + b"\n", GRAMMAR, self._path)

    def without(self, left_out: Iterable[Cell]) -> Snapshot:
        data, blanked = bytearray(self._data), set(left_out)
        for cell, plain in self._cells.items():
            data[cell.span.start : cell.span.end] = blank(plain.data) if cell in blanked else plain.data
            if plain.is_indented and cell not in blanked:
                marker = self._data.rfind(b"\n", 0, cell.span.start - 1) + 1
                rest = blank(self._data[marker + len(_OPENS_A_BLOCK) : cell.span.start])
                data[marker : cell.span.start] = _OPENS_A_BLOCK + rest
        return Snapshot(bytes(data), GRAMMAR, self._path)
