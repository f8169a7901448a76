"""Defines edits, how they move other ranges, and how to find those that turn one text into another."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher, unified_diff
from itertools import accumulate, pairwise

from reflect_lsp.text.spans import Span, cover

_TOKEN = re.compile(rb"[\w\x80-\xff]+|\r\n|[=!<>]=|.", re.DOTALL)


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
    return [
        Edit(Span(starts[a], starts[b]), b"".join(new[c:d]).decode())
        for tag, a, b, c, d in line_opcodes(old, new)
        if tag != "equal"
    ]


def minimal_edits(before: bytes, after: bytes) -> tuple[Edit, ...]:
    return tuple(trimmed(before, edit) for edit in line_edits(before, after))


def narrowed(data: bytes, edit: Edit) -> list[Edit]:
    """Returns an edit as the few small ones that do the same, all inside its span."""
    at = edit.span.start
    inner = minimal_edits(data[at : edit.span.end], edit.text.encode())
    return [Edit(Span(at + small.span.start, at + small.span.end), small.text) for small in inner]


def unified(before: bytes, after: bytes, name: str) -> str:
    """Returns a diff that `git apply` accepts."""
    old, new = ([line.decode() for line in data.splitlines(keepends=True)] for data in (before, after))
    return "".join(
        line if line.endswith(("\n", "\r")) else f"{line}\n\\ No newline at end of file\n"
        for line in unified_diff(old, new, f"a/{name}", f"b/{name}")
    )
