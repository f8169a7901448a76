"""Makes the pieces that every prompt is built from: fenced blocks, and listings of code."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

from reflect_lsp.text import FileUnit, Snapshot
from reflect_lsp.text.edits import line_opcodes

Mark = Literal["", "+", "-"]

_SHORT_UNIT = 1200
"""A function whose unchanged lines take no more characters is shown whole."""
_AROUND, _AROUND_IN_TESTS = 5, 3
_HEAD_LINES = 6
_LONGEST_UNCHANGED = 300


@cache
def prompt_text(package: str | None, name: str) -> str:
    return files(package or "").joinpath(f"{name}.txt").read_text("utf-8").strip()


def fenced(title: str, text: str) -> str:
    """Makes a titled block. Its fence is longer than any in the text, so the text cannot close it."""
    if not text:
        return ""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", text))])
    return f"{title}\n{fence}\n{text}\n{fence}"


def sections(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def within(lines: Iterable[str], characters: int) -> str:
    """Keeps as many whole lines as fit. Cutting one could hide from the masker that it holds a credential."""
    kept = []
    for line in dict.fromkeys(lines):
        if len(line) < characters:
            kept.append(line)
            characters -= len(line) + 1
    return "\n".join(kept)


def plain(text: str) -> str:
    """Makes one line of a model's words. Two spaces stay two, since a claim may be about them."""
    lines = "".join(c if c.isprintable() else "\n" for c in text).split("\n")
    return " ".join(filter(None, map(str.strip, lines)))


def fitting(parts: Iterable[str], characters: int) -> list[str]:
    """Keeps the first of some lines or blocks: as many as fit, and at least one."""
    kept: list[str] = []
    for part in parts:
        characters -= len(part) + 1
        if characters < 0 and kept:
            break
        kept.append(part)
    return kept


def shortened(text: str, most: int) -> str:
    """The masker recognises what is left of a credential before an ellipsis."""
    return text if len(text) <= most else f"{text[:most]}…"


@dataclass(frozen=True)
class Line:
    mark: Mark
    row: int
    """It counts from 0. A removed line has the row of the line that now stands in its place."""
    text: str

    def __str__(self) -> str:
        return f"-|{self.text}" if self.mark == "-" else f"{self.mark}{self.row + 1}|{self.text}"


def lines_of(one: FileUnit, mark: Mark = "") -> list[Line]:
    return [Line(mark, row, one.snapshot.lines.text(row)) for row in one.snapshot.rows_of(one.unit)]


def _with_comments(one: FileUnit) -> list[Line]:
    """A grammar may leave the comments between a class's or a module's statements out of its unit."""
    snapshot, unit, lines = one.snapshot, one.unit, one.snapshot.lines
    if unit.kind == "function" or one.is_cell:
        return lines_of(one)
    inner = (other for other in snapshot.units if other != unit and unit.span.contains(other.span))
    taken = {row for other in inner if other.kind != "module" for row in lines.covered(other.span)}
    loose = (row for row in lines.covered(unit.span) if row not in taken and lines.text(row).strip())
    return [Line("", row, lines.text(row)) for row in sorted({*snapshot.rows_of(unit), *loose})]


def whole_diff(earlier: FileUnit, now: FileUnit) -> list[Line]:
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
    """Shows a short function whole, and of any other unit the head and a window around each edit."""
    lines, snapshot = whole_diff(earlier, now), now.snapshot
    is_short = sum(len(line.text) for line in lines if not line.mark) <= _SHORT_UNIT
    if is_short and now.unit.kind == "function" and not is_test:
        return lines
    head = snapshot.lines.covered(snapshot.head_at(snapshot.stripped(now.unit.span)))[:_HEAD_LINES]
    is_definition, around = now.unit.kind in ("function", "class"), _AROUND_IN_TESTS if is_test else _AROUND
    marked = [index for index, line in enumerate(lines) if line.mark]
    wanted = {near for index in marked for near in range(index - around, index + around + 1)}
    return [
        line if line.mark else Line("", line.row, shortened(line.text, _LONGEST_UNCHANGED))
        for index, line in enumerate(lines)
        if index in wanted or (is_definition and line.row in head)
    ]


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
