"""Defines byte ranges, edits to them, and how edits move other ranges."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise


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

    def clipped(self, bounds: "Span") -> "Span":
        return Span(max(self.start, bounds.start), min(self.end, bounds.end))

    def gaps(self, inner: Sequence["Span"]) -> list["Span"]:
        """Returns what lies before, between and after some spans in it, which are in order."""
        starts = [self.start, *(span.end for span in inner)]
        return list(map(Span, starts, [*(span.start for span in inner), self.end]))


@dataclass(frozen=True, order=True, slots=True)
class Edit:
    span: Span
    text: str

    @property
    def growth(self) -> int:
        return len(self.text.encode()) - (self.span.end - self.span.start)


def cover(spans: Iterable[Span]) -> Span:
    """Returns the smallest span that holds them all."""
    spans = list(spans)
    return Span(min(span.start for span in spans), max(span.end for span in spans))


def merged(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Sorts spans, and joins those that touch."""
    apart: list[Span] = []
    for span in sorted(spans):
        apart.append(cover([apart.pop(), span]) if apart and span.start <= apart[-1].end else span)
    return tuple(apart)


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
    moved = 0
    for edit in edits:
        if edit.span.end <= span.start:
            moved += edit.growth
        elif edit.span.start < span.end:
            return None
    return Span(span.start + moved, span.end + moved)


def stretch(span: Span, edits: Sequence[Edit]) -> Span:
    """Returns where a span lies after edits, grown to hold what was written in it or at its edges."""
    inside = [edit for edit in edits if edit.span.overlaps(span)]
    whole = cover([span, *(edit.span for edit in inside)])
    moved = sum(edit.growth for edit in edits if edit not in inside and edit.span.end <= whole.start)
    return Span(whole.start + moved, whole.end + moved + sum(edit.growth for edit in inside))


def written(edits: Sequence[Edit]) -> list[Span]:
    """Returns the span of each edit's text in the result."""
    spans, moved = [], 0
    for edit in sorted(edits):
        start = edit.span.start + moved
        spans.append(Span(start, start + len(edit.text.encode())))
        moved += edit.growth
    return spans
