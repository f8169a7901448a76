"""Makes the pieces that every prompt is built from: fenced blocks, and listings of code."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import accumulate
from typing import Literal

from reflect_lsp.text import Snapshot

Mark = Literal["", "+", "-"]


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
    parts = list(parts)
    sizes = accumulate(len(part) + 1 for part in parts)
    return parts[: max(1, sum(size <= characters for size in sizes))]


@dataclass(frozen=True)
class Line:
    mark: Mark
    row: int
    """It counts from 0. A removed line has the row of the line that now stands in its place."""
    text: str

    def __str__(self) -> str:
        return f"-|{self.text}" if self.mark == "-" else f"{self.mark}{self.row + 1}|{self.text}"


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
