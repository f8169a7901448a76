"""A unit's lines as the model reads them, with what the change removed and added."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from reflect_lsp.text.snapshot import FileUnit, Snapshot


@dataclass(frozen=True)
class Line:
    mark: Literal["", "+", "-"]
    row: int
    """From 0. For a removed line, that of the line which now stands at its place."""
    text: str
    is_replaced: bool = False
    """A removed line that others took the place of."""

    def __str__(self) -> str:
        return f"-|{self.text}" if self.mark == "-" else f"{self.mark}{self.row + 1}|{self.text}"


def lines_of(one: FileUnit, mark: Literal["", "+", "-"] = "") -> list[Line]:
    return [Line(mark, row, one.snapshot.lines.text(row)) for row in one.snapshot.rows_of(one.unit)]


def compared(earlier: FileUnit, now: FileUnit) -> list[Line]:
    old, new = lines_of(earlier), lines_of(now)
    matcher = SequenceMatcher(None, [x.text for x in old], [x.text for x in new], autojunk=len(old) > 2000)
    lines = []
    for tag, old_start, old_end, start, end in matcher.get_opcodes():
        if tag == "equal":
            lines += new[start:end]
            continue
        row = new[min(start, len(new) - 1)].row
        lines += (Line("-", row, line.text, tag == "replace") for line in old[old_start:old_end])
        lines += (Line("+", line.row, line.text) for line in new[start:end])
    return lines


def near_changes(lines: list[Line], around: int = 3) -> list[Line]:
    """The first line, the marked ones, and a few on each side of those."""
    marked = [index for index, line in enumerate(lines) if line.mark]
    wanted = {0, *(near for index in marked for near in range(index - around, index + around + 1))}
    return [line for index, line in enumerate(lines) if index in wanted]


def written(lines: Iterable[Line]) -> str:
    return "\n".join(map(str, lines))


def listing(snapshot: Snapshot, rows: Iterable[int]) -> str:
    return written(Line("", row, snapshot.lines.text(row)) for row in rows)
