"""Defines byte ranges, the lines and columns that editors and tools count, and the edits that move ranges."""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher, unified_diff
from itertools import accumulate, pairwise

UTF8, UTF16, CODE_POINTS = "utf-8", "utf-16", "utf-32"
_CODECS = {UTF8: ("utf-8", 1), UTF16: ("utf-16-le", 2), CODE_POINTS: ("utf-32-le", 4)}
"""Gives the codec of each way to count columns, and the bytes that it takes for one column."""
_TOKEN = re.compile(rb"[\w\x80-\xff]+|\r\n|[=!<>]=|.", re.DOTALL)


@dataclass(frozen=True, order=True, slots=True)
class Span:
    """Counts in bytes of UTF-8, and excludes its end."""

    start: int
    end: int

    def contains(self, other: "Span") -> bool:
        return self.start <= other.start and other.end <= self.end

    def overlaps(self, other: "Span") -> bool:
        """Returns True when the two share a byte, or an empty one lies in or at the edge of the other."""
        if self.start == self.end or other.start == other.end:
            return self.touches(other)
        return self.start < other.end and other.start < self.end

    def touches(self, other: "Span") -> bool:
        return self.start <= other.end and other.start <= self.end

    def moved(self, by: int) -> "Span":
        return Span(self.start + by, self.end + by)

    def clipped(self, bounds: "Span") -> "Span":
        return Span(max(self.start, bounds.start), min(self.end, bounds.end))

    def gaps(self, inner: Sequence["Span"]) -> list["Span"]:
        """Returns what lies before, between and after some spans in it, which are in order."""
        starts = [self.start, *(span.end for span in inner)]
        return list(map(Span, starts, [*(span.start for span in inner), self.end]))


def cover(spans: Iterable[Span]) -> Span:
    """Returns the smallest span that holds them all."""
    spans = list(spans)
    return Span(min(span.start for span in spans), max(span.end for span in spans))


def merged(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Sorts spans, and joins those that overlap."""
    apart: list[Span] = []
    for span in sorted(spans):
        apart.append(cover([apart.pop(), span]) if apart and span.overlaps(apart[-1]) else span)
    return tuple(apart)


class LineIndex:
    """Lines and columns count from 0. As in Python and LSP, only LF, CRLF and CR end a line."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        # Unlike `str.splitlines`, this leaves form feeds and U+2028 alone.
        self._starts = [0, *accumulate(map(len, data.splitlines(keepends=True)))]
        if data and not data.endswith((b"\n", b"\r")):
            self._starts.pop()

    def __len__(self) -> int:
        """Returns the number of lines, counting the empty one after a final line end."""
        return len(self._starts)

    def line_of(self, offset: int) -> int:
        return bisect_right(self._starts, offset) - 1

    def start(self, line: int) -> int:
        return self._starts[line] if line < len(self._starts) else len(self._data)

    def span(self, line: int) -> Span:
        """Returns a line without its line end."""
        start = self.start(line)
        return Span(start, start + len(self._data[start : self.start(line + 1)].rstrip(b"\r\n")))

    def text(self, line: int) -> str:
        span = self.span(line)
        return self._data[span.start : span.end].decode()

    def covered(self, span: Span) -> range:
        """Returns the lines that a span has text on."""
        return range(self.line_of(span.start), self.line_of(max(span.start, span.end - 1)) + 1)

    def whole(self, span: Span) -> Span:
        """Returns a span grown to whole lines, without the last line end."""
        lines = self.covered(span)
        return Span(self.start(lines[0]), self.span(lines[-1]).end)

    def runs(self, lines: Iterable[int]) -> tuple[Span, ...]:
        """Returns a span for each run of lines that follow one another."""
        spans: list[Span] = []
        for previous, line in pairwise([-2, *lines]):
            start = spans.pop().start if line == previous + 1 else self.start(line)
            spans.append(Span(start, self.span(line).end))
        return tuple(spans)

    def position(self, offset: int, encoding: str = CODE_POINTS) -> tuple[int, int]:
        offset = max(0, min(offset, len(self._data)))
        line, (codec, width) = self.line_of(offset), _CODECS[encoding]
        before = self._data[self._starts[line] : offset].rstrip(b"\r").decode(errors="ignore")
        return line, len(before.encode(codec)) // width

    def offset(self, line: int, column: int, encoding: str = CODE_POINTS) -> int:
        """A column past the end of its line counts as that end, and one inside a character as its start."""
        codec, width = _CODECS[encoding]
        before = self.text(line).encode(codec)[: width * column].decode(codec, errors="ignore")
        return self.start(line) + len(before.encode())


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def aliases_in(data: bytes, name: bytes) -> list[Span]:
    """Finds each name that follows `name as`."""
    word = re.escape(name)
    return [Span(*found.span(1)) for found in re.finditer(rb"%b(?<=\b%b) +as +(\w+)" % (word, word), data)]


def whole_words(data: bytes, names: Iterable[bytes], letter: bytes = rb"\w") -> list[Span]:
    """`letter` is a pattern for what would make a name part of a longer one."""
    # A pattern starts with the name and then looks behind it: `re` can skip ahead to a name, but not to a boundary.
    each = (b"%b(?<!%b%b)" % (word, letter, word) for word in map(re.escape, names))
    return [Span(*found.span()) for found in re.finditer(b"(?:%b)(?!%b)" % (b"|".join(each), letter), data)]


@dataclass(frozen=True, order=True, slots=True)
class Edit:
    span: Span
    text: str

    @property
    def growth(self) -> int:
        return len(self.text.encode()) - (self.span.end - self.span.start)


def collide(edits: Iterable[Edit]) -> bool:
    """Returns True when edits overlap, or start at one place so that their order would matter."""
    return any(b.span.start < a.span.end or a.span.start == b.span.start for a, b in pairwise(sorted(edits)))


def apply_edits(data: bytes, edits: Iterable[Edit]) -> bytes:
    parts, done = [], 0
    for edit in sorted(edits):
        if edit.span.start < done:
            raise ValueError("edits overlap")
        parts += [data[done : edit.span.start], edit.text.encode()]
        done = edit.span.end
    return b"".join([*parts, data[done:]])


def shift(span: Span, edits: Sequence[Edit]) -> Span | None:
    """Returns where a span lies after edits around it, or None when one changed its text."""
    if any(span.start < edit.span.end and edit.span.start < span.end for edit in edits):
        return None
    return span.moved(sum(edit.growth for edit in edits if edit.span.end <= span.start))


def stretch(span: Span, edits: Sequence[Edit]) -> Span:
    """Returns where a span lies after edits, grown to hold what was written in it or at its edges."""
    inside = [edit for edit in edits if edit.span.overlaps(span)]
    whole = cover([span, *(edit.span for edit in inside)])
    moved = sum(edit.growth for edit in edits if edit not in inside and edit.span.end <= whole.start)
    return Span(whole.start + moved, whole.end + moved + sum(edit.growth for edit in inside))


def written(edits: Sequence[Edit]) -> list[Span]:
    """Returns the span of each edit's text in the result."""
    ordered = sorted(edits)
    moves = accumulate((edit.growth for edit in ordered), initial=0)
    return [stretch(edit.span, [edit]).moved(by) for edit, by in zip(ordered, moves, strict=False)]


def common_ends(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    """Returns how many items they share at the start, and how many others at the end."""
    most = min(len(old), len(new))
    head = next((i for i in range(most) if old[i] != new[i]), most)
    tail = next((i for i in range(most - head) if old[-1 - i] != new[-1 - i]), most - head)
    return head, tail


def trimmed(data: bytes, edit: Edit) -> Edit:
    """Returns an edit without the tokens that it leaves as they are at either end."""
    old, new = _TOKEN.findall(data[edit.span.start : edit.span.end]), _TOKEN.findall(edit.text.encode())
    head, tail = common_ends(old, new)
    start = edit.span.start + sum(map(len, old[:head]))
    end = start + sum(map(len, old[head : len(old) - tail]))
    return Edit(Span(start, end), b"".join(new[head : len(new) - tail]).decode())


def line_opcodes(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[str, int, int, int, int]]:
    """Returns opcodes as `difflib` does."""
    head, tail = common_ends(old, new)
    old_end, new_end = len(old) - tail, len(new) - tail
    # The exact match is quadratic in lines that repeat, such as blank ones.
    matcher = SequenceMatcher(None, old[head:old_end], new[head:new_end], autojunk=old_end - head > 2000)
    middle = [(tag, a + head, b + head, c + head, d + head) for tag, a, b, c, d in matcher.get_opcodes()]
    return [("equal", 0, head, 0, head), *middle, ("equal", old_end, len(old), new_end, len(new))]


def line_edits(before: bytes, after: bytes) -> list[Edit]:
    """Returns one edit for each run of whole lines that differs."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    starts = [0, *accumulate(map(len, old))]
    changes = (ends for tag, *ends in line_opcodes(old, new) if tag != "equal")
    return [Edit(Span(starts[a], starts[b]), b"".join(new[c:d]).decode()) for a, b, c, d in changes]


def minimal_edits(before: bytes, after: bytes) -> tuple[Edit, ...]:
    return tuple(trimmed(before, edit) for edit in line_edits(before, after))


def narrowed(data: bytes, edit: Edit) -> list[Edit]:
    """Returns an edit as the few small ones that do the same, all inside its span."""
    at = edit.span.start
    inner = minimal_edits(data[at : edit.span.end], edit.text.encode())
    return [Edit(small.span.moved(at), small.text) for small in inner]


def unified(before: bytes, after: bytes, name: str) -> str:
    """Returns a diff that `git apply` accepts."""
    old, new = ([line.decode() for line in data.splitlines(keepends=True)] for data in (before, after))
    return "".join(
        line if line.endswith(("\n", "\r")) else f"{line}\n\\ No newline at end of file\n"
        for line in unified_diff(old, new, f"a/{name}", f"b/{name}")
    )
