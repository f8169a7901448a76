"""Units are the grain of the model's review and of its cache. Every statement is in exactly one."""

from dataclasses import dataclass
from typing import Literal

from reflect_lsp.text.spans import Span

MODULE = "<module>"


@dataclass(frozen=True)
class Unit:
    """A unit is a function with its decorators, a class's or the module's own statements, or a block.

    Text, settings and markup are cut into blocks of lines, which never nest. Several may have one symbol.
    """

    symbol: str
    kind: Literal["function", "class", "module", "block"]
    span: Span
    """Covers whole lines, including the units nested in a class or module."""
    pieces: tuple[Span, ...]
    """These runs of whole lines are the unit's own. They lack their last line ends."""
    text: str
    """Joins the pieces by LF, and so stays the same when definitions move around the unit."""
    trivial: bool
    """The unit holds only imports, docstrings or `...`, so a model has nothing to judge."""

    @property
    def name(self) -> str:
        return self.symbol.rpartition(".")[2]

    @property
    def identity(self) -> tuple[str, str]:
        """Stays the same for a unit that is unchanged, wherever it moved and whatever its line ends."""
        return self.symbol, self.text.replace("\r\n", "\n")

    def overlaps(self, span: Span) -> bool:
        return any(piece.overlaps(span) for piece in self.pieces)

    def relative(self, offset: int) -> int:
        """Returns an offset in the file as one in `text`."""
        before = 0
        for piece in self.pieces:
            if offset <= piece.end:
                return before + max(0, offset - piece.start)
            before += piece.end - piece.start + 1
        return max(0, before - 1)

    def absolute(self, offset: int) -> int:
        """Returns an offset in `text` as one in the file."""
        for piece in self.pieces:
            if piece.start + offset <= piece.end:
                return piece.start + offset
            offset -= piece.end - piece.start + 1
        return self.span.end
