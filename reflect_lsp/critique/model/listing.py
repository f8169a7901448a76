"""Lines of code as the model reads them, with what the change removed and added."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from reflect_lsp.text.diffing import line_opcodes
from reflect_lsp.text.snapshot import FileUnit, Snapshot

Mark = Literal["", "+", "-"]

_SHORT_UNIT = 1200
"""In characters. A unit whose unchanged lines take no more is shown whole."""
_AROUND, _AROUND_IN_TESTS = 5, 3
_HEAD_LINES = 6
_LONGEST_UNCHANGED = 300


@dataclass(frozen=True)
class Line:
    mark: Mark
    row: int
    """From 0. For a removed line, that of the line which now stands at its place."""
    text: str

    def __str__(self) -> str:
        return f"-|{self.text}" if self.mark == "-" else f"{self.mark}{self.row + 1}|{self.text}"


def lines_of(one: FileUnit, mark: Mark = "") -> list[Line]:
    return [Line(mark, row, one.snapshot.lines.text(row)) for row in one.snapshot.rows_of(one.unit)]


def _with_comments(one: FileUnit) -> list[Line]:
    """A grammar may leave the comments between a class's or a module's statements out of its unit."""
    snapshot, unit = one.snapshot, one.unit
    if unit.kind == "function" or one.is_cell:
        return lines_of(one)
    inner = (other for other in snapshot.units if other != unit and unit.span.contains(other.span))
    taken = {row for other in inner if other.kind != "module" for row in snapshot.lines.covered(other.span)}
    loose = (
        row
        for row in snapshot.lines.covered(unit.span)
        if row not in taken and snapshot.lines.text(row).strip()
    )
    return [Line("", row, snapshot.lines.text(row)) for row in sorted({*snapshot.rows_of(unit), *loose})]


def compared(earlier: FileUnit, now: FileUnit) -> list[Line]:
    old, new, lines = [line.text for line in _with_comments(earlier)], _with_comments(now), list[Line]()
    for tag, old_start, old_end, start, end in line_opcodes(old, [line.text for line in new]):
        if tag == "equal":
            lines += new[start:end]
            continue
        row = new[min(start, len(new) - 1)].row if new else 0
        lines += (Line("-", row, text) for text in old[old_start:old_end])
        lines += (Line("+", line.row, line.text) for line in new[start:end])
    return lines


def hunks(earlier: FileUnit, now: FileUnit, is_test: bool = False) -> list[Line]:
    """An edited function whole where it is short. Otherwise a unit's head, and a window around each edit."""
    lines, snapshot = compared(earlier, now), now.snapshot
    is_short = sum(len(line.text) for line in lines if not line.mark) <= _SHORT_UNIT
    if is_short and now.unit.kind == "function" and not is_test:
        return lines
    head = snapshot.lines.covered(snapshot.head_at(snapshot.stripped(now.unit.span)))[:_HEAD_LINES]
    is_definition, around = now.unit.kind in ("function", "class"), _AROUND_IN_TESTS if is_test else _AROUND
    marked = [index for index, line in enumerate(lines) if line.mark]
    wanted = {near for index in marked for near in range(index - around, index + around + 1)}
    return [
        line if line.mark else Line("", line.row, shortened(line.text))
        for index, line in enumerate(lines)
        if index in wanted or (is_definition and line.row in head)
    ]


def shortened(text: str, most: int = _LONGEST_UNCHANGED) -> str:
    """The masker knows what is left of a credential before an ellipsis."""
    return text if len(text) <= most else f"{text[:most]}…"


def size_of(lines: Sequence[Line]) -> int:
    return sum(len(line.text) + 6 for line in lines)


def written(lines: Iterable[Line]) -> str:
    """An ellipsis stands for more than one line that is left out."""
    texts, next_row = list[str](), None
    for line in lines:
        texts += ["…", str(line)] if next_row is not None and line.row > next_row + 1 else [str(line)]
        next_row = line.row + (line.mark != "-")
    return "\n".join(texts)


def listing(snapshot: Snapshot, rows: Iterable[int]) -> str:
    return written(Line("", row, snapshot.lines.text(row)) for row in rows)
